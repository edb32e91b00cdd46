"""Two hundred shadowed routes with prompts ten times the usual size, on one SQLite file or on
PostgreSQL behind PgBouncer. Exits with 1 if the store logs any error, or a record or a
chosen sample is lost, or the sanitizer takes more than its share or gives a route less than its."""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from contextlib import ExitStack

import aiohttp
import uvloop

from tests.bench import soak_callers as callers
from tests.bench.payloads import NUMBER, request_body
from tests.bench.processes import cpu_s, family
from tests.bench.soak import HEADERS, STORE_EVENTS, report, simulated, stored_requests, wait
from tests.bench.targets import SHADOWING
from tests.support.gateway import serve
from tests.support.postgres import Postgres
from understudy.evaluation.samples.throttle import CORE_SHARE, SAVED_CPU_S

_ROUTES, _PROMPT_BYTES, _PER_S = 200, 10_000, 100
# Its imports and word lists, and the passing of samples to and fro.
_OVERHEAD_CPU_S = 3


async def send(gateway, requests):
    async def ask(number):
        await asyncio.sleep(number / _PER_S)
        body = request_body(f"route-{number % _ROUTES}", size_bytes=_PROMPT_BYTES)
        url = f"{gateway.base_url}/chat/completions"
        async with client.post(url, data=body.replace(NUMBER, f"{number:x}").encode()) as reply:
            return reply.status == 200 and bool(await reply.read())

    async def longest_stall_s():
        longest = 0
        for _ in range(requests // _PER_S // 5):
            await asyncio.sleep(5)
            gauges = {it.name: it.value for it in await asyncio.to_thread(gateway.scrape)}
            for name in ("evaluator_seen", "store_written", "store_read"):
                longest = max(longest, time.time() - gauges[f"understudy_{name}_timestamp_seconds"])
        return longest

    async with aiohttp.ClientSession(headers=HEADERS) as client:
        stall_s, *answered = await asyncio.gather(longest_stall_s(), *map(ask, range(requests)))
    return sum(answered), stall_s


def checks(gateway, requests):
    metric = gateway.metric
    wait(lambda: metric("evaluator_seen_timestamp_seconds"), 60)
    began = time.monotonic()
    answered, stall_s = uvloop.run(send(gateway, requests))
    wait(lambda: time.sleep(3) or metric("samples_total") >= requests, 600)
    most_cpu_s = SAVED_CPU_S + CORE_SHARE * (time.monotonic() - began) + _OVERHEAD_CPU_S
    kept = Counter(
        {
            it.labels["route"]: it.value
            for it in gateway.scrape()
            if it.name == "understudy_samples_total" and it.labels["result"] == "kept"
        }
    )
    chosen = requests - metric("samples_total", result="sanitizer_busy")
    for role, process in family(gateway.processes()[0]).items():
        memory_mb, used_s = process.memory_info().rss / 1e6, sum(process.cpu_times()[:2])
        print(f"{role}: {memory_mb:.0f} MB, {used_s:.0f} s of CPU")
    errors = [line for event in STORE_EVENTS for line in gateway.logs(event)]
    print(*map(json.dumps, errors[:5]), sep="\n")
    yield "Requests answered", answered, requests, requests
    yield "Requests in the store", stored_requests(gateway), requests, requests
    yield "Samples kept, of those that workers chose", kept.total(), chosen, chosen
    # The draws are random, so the least of 200 routes is well under their mean.
    fewest = min(kept[f"route-{number}"] for number in range(_ROUTES))
    yield "Samples of the route with the fewest", fewest, max(1, chosen / _ROUTES / 3), None
    yield (
        "The sanitizer's seconds of CPU",
        cpu_s(gateway.processes()[0])["sanitizer"],
        0,
        most_cpu_s,
    )
    yield "Pairs scored", metric("shadow_pairs_total"), _ROUTES, None
    yield "Store errors in the log", len(errors), 0, 0
    yield "store_failures_total", metric("store_failures_total"), 0, 0
    yield "Seconds without progress, at worst", stall_s, 0, 30


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.soak_crowd", description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    shadow = SHADOWING["shadow"] | {"candidates": [callers.CANDIDATE]}
    route = {"primary": callers.FALLBACK, "shadow": shadow, "gate": SHADOWING["gate"]}
    routes = {f"route-{number}": route for number in range(_ROUTES)}
    with ExitStack() as stack:
        folder, upstream = stack.enter_context(simulated())
        store = {}
        if options.postgres:
            stack.callback((database := Postgres()).remove)
            port = stack.enter_context(database.pooler())
            store["store"] = database.new_database().replace(f":{database.port}/", f":{port}/")
        gateway = stack.enter_context(serve(folder, upstream, routes, flags=(), **store))
        return int(report(list(checks(gateway, options.requests))) > 0)


if __name__ == "__main__":
    sys.exit(main())
