"""Who serves, and what hedging costs, on default settings and from a cold start.

It prints the table in docs/performance.md, and exits with 1 on a miss. Each row is the worst of its
runs, in virtual time. With --sockets it is one run in real time, on a `serve` with two workers.
"""

import argparse
import asyncio
import logging
import os
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import aiohttp
import structlog

from tests.support.gateway import CLIENT_KEY, serve
from tests.support.simulator import simulate
from tests.support.virtual import KEY
from tests.support.workloads import WORKLOADS, Workload

_ROWS = list(product(WORKLOADS, (0, 0.03)))
# A request every two minutes, and five a second.
_RATES_PER_S = 1 / 120, 5


def in_virtual_time(requests, seeds):
    os.environ["UNDERSTUDY_CLIENT_KEYS"] = KEY
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    for name, stalls in _ROWS:
        yield [
            Workload(name, requests, per_s, stalls=stalls, seed=seed).in_virtual_time()
            for per_s, seed in product(_RATES_PER_S, range(seeds))
        ]


def on_sockets(requests):
    loads = {
        f"r{number}": Workload(name, requests, 3, stalls=stalls, lab=f"lab{number}")
        for number, (name, stalls) in enumerate(_ROWS)
    }
    models = {model: spec for load in loads.values() for model, spec in load.models.items()}
    routes = {route: load.route for route, load in loads.items()}
    # The simulator's server would report each call that the gateway closes.
    logging.getLogger("uvicorn.error").disabled = True
    flags = "--no-evaluator", "--workers=2"
    with (
        tempfile.TemporaryDirectory() as folder,
        simulate(models) as upstream,
        serve(Path(folder), upstream, routes, flags=flags) as gateway,
    ):
        calls = asyncio.run(_send_all(loads, gateway.base_url, upstream))
        for route, load in loads.items():
            bills = [call.cost_usd for call in calls if call.model in load.models]
            booked = [
                gateway.metric("cost_usd_total", route=route, purpose=purpose)
                for purpose in ("serving", "hedging")
            ]
            yield [load.figures(len(bills), sum(bills), *booked)]


async def _send_all(loads, base_url, upstream):
    """Returns the upstream's calls, of which it keeps only the latest itself."""
    headers, calls = {"authorization": f"Bearer {CLIENT_KEY}"}, {}
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=400)
    async with aiohttp.ClientSession(headers=headers, connector=connector, timeout=timeout) as http:

        async def ask(route, **fields):
            url = f"{base_url}/chat/completions"
            async with http.post(url, json={"model": route, **fields}) as reply:
                await reply.read()
                return reply.headers.get("x-understudy-served-by")

        sending = asyncio.gather(*(load.send(partial(ask, name)) for name, load in loads.items()))
        while not sending.done():
            await asyncio.wait([sending], timeout=2)
            calls |= {id(call): call for call in upstream.calls}
        await sending
    return list(calls.values())


def _row(name, stalls, runs):
    served, longest = min(run.served for run in runs), min(run.longest_served for run in runs)
    extra = max(run.extra_calls for run in runs)
    booked = max((run.booked or 100 for run in runs), key=lambda percent: abs(percent - 100))
    rescued, stalled = sum(run.rescued for run in runs), sum(run.stalls for run in runs)
    wait_s = max(run.stall_median_s or 0 for run in runs)
    is_met = served >= 97 and longest >= 90 and extra <= 10 and 80 <= booked <= 120
    is_met &= rescued == stalled
    cells = [
        f"{name}, with 3% stalls" if stalls else name,
        *(f"{percent:.1f}%" for percent in (served, longest, extra)),
        f"{booked:.0f}%",
        f"{rescued} of {stalled}, in {wait_s:.1f} s" if stalls else "",
        "met" if is_met else "MISSED",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.simulate_race", description=__doc__)
    parser.add_argument("--requests", type=int, default=1000, help="in each run")
    parser.add_argument("--seeds", type=int, default=2, help="for each rate")
    parser.add_argument("--sockets", action="store_true")
    asked = parser.parse_args()
    requests = asked.requests
    rows = on_sockets(requests) if asked.sockets else in_virtual_time(requests, asked.seeds)
    print("| Traffic | Primary serves | Of its longest tenth | Extra calls ", end="")
    print("| Hedging spend booked | Stalls rescued | Result |\n|---|--:|--:|--:|--:|---|---|")
    results = [_row(*row, runs) for runs, row in zip(rows, _ROWS, strict=True)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
