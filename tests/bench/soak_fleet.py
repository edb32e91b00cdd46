"""Soaks two replicas on PostgreSQL behind PgBouncer, through a log that nobody reads, a read-only
spell, a link that goes silent inside a write, and a full disk.

Exits with 1 if a request or a record was lost, or if memory or the store grew. It mounts a small
tmpfs to fill, which needs root. docs/performance.md gives the method.
"""

import argparse
import asyncio
import os
import shutil
import sys
import threading
import time
from contextlib import ExitStack, closing
from random import Random

import aiohttp
import uvloop

from tests.bench import soak_callers as callers
from tests.bench.processes import family
from tests.bench.soak import HEADERS, report, routes, simulated, stored_requests, wait
from tests.support.disks import NoDisk, filled, small_disk
from tests.support.gateway import Gateway, write_policy
from tests.support.postgres import Link, Postgres
from understudy.evaluation.live.requests import MAX_PER_ROUTE
from understudy.evaluation.live.state import RouteState, lock_state, save_state
from understudy.evaluation.samples.storage import read_sizes
from understudy.evaluation.store.database import Store

_CALLERS = 48
_MAX_MB = 0.5
_READ_ONLY_S, _SILENT_S, _FULL_S = 6, 30, 15
_GROWTH_MB, _STORE_GROWTH_MB = 15, 3
# Scores hold no text and outlive their samples. These trials are never decided.
_PAIR_BYTES = 800
# A small store would otherwise be vacuumed once a minute, and seem to grow in between.
_VACUUMING = ("autovacuum_naptime=1", "autovacuum_vacuum_scale_factor=0.02")


class LogReader:
    def __init__(self):
        self._reading, self.writing = os.pipe()
        self.is_reading, self.requests = threading.Event(), 0
        self.is_reading.set()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in os.fdopen(self._reading, "rb"):
            self.requests += b'"event":"request"' in line
            self.is_reading.wait()


class Fleet:
    def __init__(self, stack):
        folder, upstream = stack.enter_context(simulated())
        folder.chmod(0o755)
        self.disk = stack.enter_context(small_disk(folder / "disk", 256))
        self.database = database = Postgres(settings=_VACUUMING)
        stack.callback(database.remove)
        (tables := self.disk / "tables").mkdir()
        shutil.chown(tables, database.folder.owner())
        database.execute(
            f"CREATE TABLESPACE small LOCATION '{tables}'", "CREATE DATABASE soak TABLESPACE small"
        )
        self.store = stack.enter_context(closing(Store(f"{database.url}/soak")))
        self._age_the_store()
        pooled = stack.enter_context(database.pooler())
        self.link, self.log = stack.enter_context(closing(Link(pooled))), LogReader()
        policy = routes(candidates=[callers.TWIN])
        for route in policy.values():
            route["sample"] = route["sample"] | {"max_mb": _MAX_MB}
            route["gate"] = route["gate"] | {"quality": "off"}
        self.replicas = []
        # The first has the link and the log's reader. The second logs to the disk that fills.
        for home, port, log in (
            (folder, self.link.port, self.log.writing),
            (self.disk, pooled, None),
        ):
            url = f"postgresql+psycopg://postgres@127.0.0.1:{port}/soak?pgbouncer=true"
            write_policy(home, upstream, policy, store=url)
            self.replicas.append(Gateway(home, (), {"TMPDIR": str(self.disk)}, stderr=log))
            stack.callback(self.replicas[-1].stop)
        stack.callback(self.log.is_reading.set)
        self.tally, self._draw, self.stall_s = callers.Tally(), Random(1), None

    def _age_the_store(self):
        """As if each route had nearly all its recent requests, so that old ones make way."""
        self.store.prepare()
        with self.store.write() as db:
            for route in callers.ROUTES:
                lock_state(db, route)
                save_state(db, route, RouteState(requests_kept=MAX_PER_ROUTE - 2000))

    def metric(self, name, **labels):
        return sum(replica.metric(name, **labels) for replica in self.replicas)

    async def run_round(self, fault, until_sent):
        """Callers go on for as long as the fault does."""
        disturbing = asyncio.ensure_future(asyncio.to_thread(fault, until_sent))

        async def caller(replica):
            while self.tally.sent < until_sent or not disturbing.done():
                await callers.call(client, replica.base_url, self._draw, self.tally)

        timeout = aiohttp.ClientTimeout(total=60)
        async with aiohttp.ClientSession(headers=HEADERS, timeout=timeout) as client:
            await asyncio.gather(disturbing, *map(caller, self.replicas * (_CALLERS // 2)))

    def calm(self, _until_sent):
        pass

    def unread_log(self, _until_sent):
        self.log.is_reading.clear()
        wait(lambda: self.metric("dropped_total", queue="logs"), 300)
        self.log.is_reading.set()

    def read_only(self, _until_sent):
        with self.database.read_only():
            time.sleep(_READ_ONLY_S)

    def silent_link(self, _until_sent):
        def has_gone_on(name):
            return self.replicas[1].metric(f"{name}_timestamp_seconds") > began + 1

        self.link.go_silent_after(b"INSERT INTO traffic_rollups")
        wait(lambda: self.link.is_silent, 30)
        began = time.time()
        wait(lambda: has_gone_on("store_written") and has_gone_on("evaluator_seen"), _SILENT_S)
        self.stall_s = time.time() - began
        time.sleep(max(0, _SILENT_S - self.stall_s))
        self.link.mend()

    def full_disk(self, _until_sent):
        with filled(self.disk):
            time.sleep(_FULL_S)

    def checkpoint(self):
        wait(lambda: stored_requests(self.replicas[1]) >= self.tally.sent, 60)
        memory_mb = {
            f"{role} {number}": process.memory_info().rss / 1e6
            for number, replica in enumerate(self.replicas, 1)
            for role, process in family(replica.processes()[0]).items()
        }
        return memory_mb, self.store.backend.size_bytes() / 1e6, self.metric("shadow_pairs_total")


def run(fleet, requests):
    faults = [fleet.unread_log, fleet.read_only, fleet.silent_link, fleet.full_disk]
    rounds, checkpoints, began = [*faults, fleet.calm, fleet.calm, fleet.calm], [], time.monotonic()
    failures = {}
    for fault in rounds:
        before = fleet.metric("store_failures_total")
        uvloop.run(fleet.run_round(fault, fleet.tally.sent + requests // len(rounds)))
        checkpoints.append(fleet.checkpoint())
        failures[fault.__name__] = fleet.metric("store_failures_total") - before
        memory_mb, store_mb, _ = checkpoints[-1]
        print(
            f"{time.monotonic() - began:4.0f} s, {fleet.tally.sent:,} sent, {fault.__name__}: "
            f"{sum(memory_mb.values()):.0f} MB of memory, {store_mb:.1f} MB of store",
            flush=True,
        )
    # A fault leaves both at their high-water mark. From there on they must be flat.
    yield from growth_checks(checkpoints[len(faults) - 1], checkpoints[-1])
    sent, metric = fleet.tally.sent, fleet.metric
    lines_dropped = fleet.replicas[0].metric("dropped_total", queue="logs")
    served_by_first = fleet.replicas[0].metric("requests_total")
    yield "Wrong or lost replies", fleet.tally.wrong.total(), 0, 0
    yield "requests_total", metric("requests_total"), sent, sent
    yield "Requests in the store", stored_requests(fleet.replicas[1]), sent, sent
    yield "Records dropped", metric("dropped_total") - metric("dropped_total", queue="logs"), 0, 0
    with fleet.store.read() as db:
        largest_kb = max(read_sizes(db).values()) / 2**10
    yield "A route's samples in KiB", largest_kb, 1, _MAX_MB * 2**10 + 4
    yield "Samples dropped", metric("samples_total", result="queue_full"), 0, 0
    yield "Lines dropped from the unread log", lines_dropped, 1, None
    yield "Lines read or dropped", fleet.log.requests + lines_dropped, served_by_first, None
    yield "Seconds that the silent replica held the other up", fleet.stall_s, 0, 15
    for name in ("read_only", "silent_link", "full_disk"):
        yield f"Store failures in {name}", failures[name], 1, None
    yield "Store failures in the last round", failures["calm"], 0, 0
    yield "Crashes and restarts", metric("crashes_total") + metric("restarts_total"), 0, 0


def growth_checks(early, last):
    (early_mb, early_store_mb, early_pairs), (memory_mb, store_mb, pairs) = early, last
    for role, before_mb in early_mb.items():
        yield f"{role}: memory in MB", memory_mb[role], 0, before_mb + _GROWTH_MB
    most_mb = early_store_mb + _STORE_GROWTH_MB + (pairs - early_pairs) * _PAIR_BYTES / 1e6
    yield "The store in MB", store_mb, 0, most_mb
    yield "Pairs scored after the faults", pairs - early_pairs, 1, None


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.soak_fleet", description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="at the least")
    requests = parser.parse_args().requests
    with ExitStack() as stack:
        try:
            fleet = Fleet(stack)
        except NoDisk:
            return "This soak mounts a tmpfs to fill. Run it as root."
        if misses := report(list(run(fleet, requests)), fleet.tally.wrong):
            print(fleet.replicas[1].run("status").stdout)
        return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
