"""Serves many requests through faults, reloads, a locked store and a killed evaluator.

Exits with 1 if a request that could be rescued was lost, if the counts disagree, or if memory or
sockets grew. docs/performance.md gives the method.
"""

import argparse
import asyncio
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import NamedTuple

import aiohttp
import uvloop

from tests.bench import soak_callers as callers
from tests.bench.processes import family, server, settle
from tests.bench.targets import SHADOWING
from tests.support.gateway import CLIENT_KEY, serve, write_policy
from tests.support.ports import free_port

HEADERS = {"authorization": f"Bearer {CLIENT_KEY}", "content-type": "application/json"}
STORE_EVENTS = ("store_unavailable", "reservation_kept", "shadow_paused", "watch_failed")
_CALLERS = 48
_ROUNDS = 5
# By the end of this round, everything has happened once, and every cache has had its fill.
_EARLY_ROUND = 2
_GROWTH_MB = 10
# Longer than the store waits for a lock, so that writes really fail.
_LOCKED_S = 12
# The last replays end, and then idle upstream connections are closed after 30 to 60 s.
_POOL_EMPTIES_S = 90


class Usage(NamedTuple):
    memory_mb: float
    # Connections to the upstream come and go with the pool, so they are counted apart.
    upstream_sockets: int
    other_descriptors: int


def routes(hedge_after_ms=250, candidates=(callers.CANDIDATE,)):
    route = {
        "primary": callers.PRIMARY,
        "fallback": [callers.FALLBACK],
        "hedge_after_ms": hedge_after_ms,
        "deadline_ms": 10_000,
        "stream_idle_ms": 2000,
        "stream_max_ms": 4000,
        # A long cooldown would spare the primary its share of the traffic.
        "breaker": {"cooldown_ms": 100},
        "answer": {"requires": "recommendations", "on_empty": "fallback"},
        "sample": {"percent": 5},
        "shadow": SHADOWING["shadow"] | {"candidates": candidates, "concurrency": 16},
        "gate": SHADOWING["gate"],
    }
    early, whole = callers.ROUTES
    return {early: route, whole: route | {"stream_commit": "complete", "hedge_after_ms": "p95"}}


class Soak:
    def __init__(self, gateway, upstream):
        self.gateway, self.upstream = gateway, upstream
        self.main = gateway.processes()[0]
        self.tally, self.draw = callers.Tally(), Random(1)
        self.reloads = self.pairs_at_kill = 0

    async def run_round(self, number, until_sent):
        async def caller(client):
            while self.tally.sent < until_sent:
                await callers.call(client, self.gateway.base_url, self.draw, self.tally)

        timeout = aiohttp.ClientTimeout(total=60)
        async with aiohttp.ClientSession(headers=HEADERS, timeout=timeout) as client:
            await asyncio.gather(
                asyncio.to_thread(self._disturb, number), *(caller(client) for _ in range(_CALLERS))
            )

    def _disturb(self, number):
        if number in (2, 4):
            with closing(sqlite3.connect(self.gateway.folder / "understudy.db", timeout=30)) as db:
                db.execute("BEGIN EXCLUSIVE")
                time.sleep(_LOCKED_S)
        self._reload({"broken": {"primary": number}}, "refused", number)
        for _ in range(2):
            self.apply(routes(251 + self.reloads))
        if number == 1:
            wait(lambda: self.gateway.metric("shadow_pairs_total"), 15)
            self.pairs_at_kill = self.gateway.metric("shadow_pairs_total")
            family(self.main)["evaluator"].kill()

    def apply(self, new_routes):
        self.reloads += 1
        self._reload(new_routes, "applied", self.reloads)

    def _reload(self, new_routes, result, count):
        write_policy(self.gateway.folder, self.upstream, new_routes)
        wait(lambda: self.gateway.metric("policy_reloads_total", result=result) >= count, 15)

    def usage(self):
        usage = {}
        for role, process in family(self.main).items():
            ports = [each.raddr and each.raddr.port for each in process.net_connections("tcp")]
            pooled = ports.count(self.upstream.port)
            usage[role] = Usage(process.memory_info().rss / 1e6, pooled, process.num_fds() - pooled)
        return usage


def stored_requests(gateway):
    status = json.loads(gateway.run("status", "--json").stdout)
    return sum(route["total"]["requests"] for route in status["routes"])


@contextmanager
def simulated():
    """A folder to work in, and the simulator in a process of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, port = Path(scratch), free_port()
        (folder / "scenario.yaml").write_text(json.dumps(callers.SCENARIO))
        simulate = [sys.executable, "-m", "understudy.gateway", "simulate", "scenario.yaml"]
        with server([*simulate, f"--port={port}"], port, folder):
            yield folder, SimpleNamespace(port=port, base_url=f"http://127.0.0.1:{port}/api/v1")


def wait(condition, timeout_s):
    """The checks at the end report whatever did not come true."""
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.5)


def reply_checks(tally, metric):
    yield "Wrong or lost replies", tally.wrong.total(), 0, 0
    expected = tally.exposed * callers.BREAKING_PERCENT / 100
    yield "Streams that broke after commit", tally.broken, 1, round(1.5 * expected + 10)
    own = {"variant": callers.PRIMARY, "role": "first"}
    ok_percent = (
        100 * metric("attempts_total", outcome="ok", **own) / metric("attempts_total", **own)
    )
    least = callers.FAULTY_PERCENT - 3
    yield "Percent of first attempts that did not answer", round(100 - ok_percent), least, 35


def count_checks(soak):
    tally, metric, logs = soak.tally, soak.gateway.metric, soak.gateway.logs
    for name, counted, seen in (
        ("requests_total", metric("requests_total"), tally.sent),
        ("… that were ok", metric("requests_total", outcome="ok"), tally.answered),
        ("request_duration_seconds_count", metric("request_duration_seconds_count"), tally.sent),
        ("rescues_total", metric("rescues_total"), tally.rescued),
        ("Requests in the log", len(logs("request")), tally.sent),
        ("Requests in the store", stored_requests(soak.gateway), tally.sent),
        (
            "Live attempts, against the log",
            metric("attempts_total") - metric("attempts_total", role="shadow"),
            sum(len(each["attempts"]) for each in logs("request")),
        ),
        (
            "hedges_total, against their attempts",
            metric("hedges_total") - metric("hedges_total", result="put_off"),
            metric("attempts_total", role="hedge"),
        ),
        ("dropped_total", metric("dropped_total"), 0),
        ("Crashes", len(logs("request_crashed") + logs("chore_crashed")), 0),
        ("Reloads applied", metric("policy_reloads_total", result="applied"), soak.reloads),
        ("Reloads refused", metric("policy_reloads_total", result="refused"), _ROUNDS),
        ("restarts_total", metric("restarts_total"), 1),
    ):
        yield name, counted, seen, seen
    yield "store_failures_total, from the lock", metric("store_failures_total"), 1, None
    yield "Pairs scored after the kill", metric("shadow_pairs_total") - soak.pairs_at_kill, 1, None


def growth_checks(early, last, drained):
    for role, before in early.items():
        most_mb = round(before.memory_mb + _GROWTH_MB)
        yield f"{role}: memory in MB", round(last[role].memory_mb), 0, most_mb
        # The store's pool may open a further connection, which takes up to three.
        most = before.other_descriptors + 3
        yield f"{role}: other sockets and files", drained[role].other_descriptors, 0, most
        yield f"{role}: upstream sockets once idle", drained[role].upstream_sockets, 0, 0


def run(soak, requests):
    began, checkpoints = time.monotonic(), []
    for number in range(1, _ROUNDS + 1):
        uvloop.run(soak.run_round(number, requests * number // _ROUNDS))
        settle(soak.main)
        checkpoints.append(soak.usage())
        used = "; ".join(
            f"{role} {each.memory_mb:.0f} MB, {each.upstream_sockets}+{each.other_descriptors} open"
            for role, each in checkpoints[-1].items()
        )
        print(f"{time.monotonic() - began:4.0f} s, {soak.tally.sent:,} sent: {used}", flush=True)
    soak.apply(routes(candidates=()))
    wait(lambda: not any(each.upstream_sockets for each in soak.usage().values()), _POOL_EMPTIES_S)
    return [
        *growth_checks(checkpoints[_EARLY_ROUND - 1], checkpoints[-1], soak.usage()),
        *reply_checks(soak.tally, soak.gateway.metric),
        *count_checks(soak),
    ]


def report(checks, wrong=None):
    misses = 0
    print("\n| Check | Found | Allowed | Result |\n|---|---|---|---|")
    for name, found, least, most in checks:
        is_met = least <= found and (most is None or found <= most)
        misses += not is_met
        upper = " or more" if most is None else "" if most == least else f" to {most:,.0f}"
        print(f"| {name} | {found:,.0f} | {least:,.0f}{upper} | {'met' if is_met else 'MISSED'} |")
    for what, count in wrong.most_common(20) if wrong else ():
        print(f"{count} × {what}")
    return misses


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="from 1,000 to 1,000,000")
    requests = parser.parse_args().requests
    if not 1000 <= requests <= 1_000_000:
        parser.error(f"--requests is {requests}. Give a number from 1,000 to 1,000,000")
    with simulated() as (folder, upstream), serve(folder, upstream, routes(), flags=()) as gateway:
        soak = Soak(gateway, upstream)
        return int(report(run(soak, requests), soak.tally.wrong) > 0)


if __name__ == "__main__":
    sys.exit(main())
