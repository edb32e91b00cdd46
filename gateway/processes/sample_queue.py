"""Carries samples to the sanitizer's process, and from there to the store. One that fails on the
way is dropped and counted: raw text has no other way out of here."""

import pickle
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any

import anyio

from understudy.evaluation.records import RequestRecord
from understudy.evaluation.samples.sample import ROW_BYTES, CleanSample, Skipped, SkipReason
from understudy.evaluation.samples.sampler import Allowance, Allowances
from understudy.evaluation.samples.storage import is_full, keep, read_sizes
from understudy.evaluation.samples.throttle import QueueSpace, SanitizerBudget, Throttle
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.supply import newest_trials, read_supplies
from understudy.gateway.processes.channel import Channel
from understudy.gateway.processes.child import Child
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained
from understudy.gateway.telemetry.buffer import WriteBuffer
from understudy.policies.config.policy import Policy

Cleaned = CleanSample | Skipped

_QUEUE_BYTES = 80 * 2**20
_BATCH_BYTES = 2**17
_TRANSACTION_BYTES = 2**20
# For a job that never ends. A name model may first have to be downloaded.
_BATCH_TIMEOUT_S = 600
_PAUSE_S = 0.1


class SampleQueue:
    """A sample is turned away only as it comes in, when nothing is known of its kind."""

    def __init__(self, store: Store, current_policy: Callable[[], Policy]) -> None:
        self.helper = Child("sanitizer", self._converse)
        self._throttles: defaultdict[str, Throttle] = defaultdict(Throttle)
        self._wanted: dict[str, int] = {}
        self._newest_trials: dict[str, int] = {}
        self._allowed_at = time.monotonic()
        self._store = store
        self._current_policy = current_policy
        self._space = QueueSpace(_QUEUE_BYTES)
        self._waiting: dict[str, deque[RequestRecord]] = {}
        # What each waiting route has had sanitized. The one with the least goes next.
        self._served_bytes: dict[str, int] = {}
        self._in_helper: list[RequestRecord] = []
        self._budget = SanitizerBudget()
        # At a stop, what waits is worth more than the CPU.
        self.is_hurried = False
        self._has_work = anyio.Event()
        self._turned_away: Counter[tuple[str, SkipReason]] = Counter()
        self._reported: Counter[tuple[str, SkipReason]] = Counter()
        self._cleaned = WriteBuffer[Cleaned](
            "samples", 2 * _QUEUE_BYTES, self._keep, _size_bytes, _TRANSACTION_BYTES, self._release
        )

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._in_helper)

    def add(self, record: RequestRecord) -> None:
        route = record.route
        self._offer(route, 1)
        sample = record.sample
        if not (sample and self._space.admits(route, is_essential=sample.choice.is_essential)):
            self._turned_away[route, SkipReason.QUEUE_FULL] += 1
            return
        if route not in self._waiting:
            self._served_bytes[route] = min(self._served_bytes.values(), default=0)
            self._waiting[route] = deque()
        self._waiting[route].append(record)
        self._hold(route, record.size_bytes)
        self._has_work.set()

    def count_passed_over(self, skipped: Skipped) -> None:
        self._offer(skipped.route, skipped.requests)
        self._turned_away[skipped.route, skipped.reason] += skipped.requests

    def read_trials(self) -> None:
        """Blocks. While the store is away no trial wants anything, and `max_mb` alone decides."""
        routes, wanted = self._current_policy().routes, {}
        try:
            self._newest_trials = newest_trials(self._store)
            with self._store.read() as db:
                sizes = read_sizes(db)
            for name, throttle in list(self._throttles.items()):
                route = routes.get(name)
                if route and throttle.is_short and not is_full(sizes[name], route):
                    supplies = read_supplies(self._store, name, route)
                    wanted[name] = max((each.wants for each in supplies), default=0)
        finally:
            self._wanted = wanted

    def allowances(self) -> Allowances:
        earlier, self._allowed_at = self._allowed_at, time.monotonic()
        allowances, elapsed_s = Allowances(), self._allowed_at - earlier
        ceilings = self._budget.ceilings(elapsed_s)
        for name, route in self._current_policy().routes.items():
            if throttle := self._throttles.get(name):
                with contained("throttle", route=name):
                    limit, wanted = route.sample.max_bytes, self._wanted.get(name, 0)
                    allowances[name] = Allowance(
                        throttle.chance(limit, elapsed_s, wanted),
                        self._newest_trials.get(name, 0),
                        ceilings.get(name, 1),
                    )
        return allowances

    async def run(self) -> None:
        # A gateway that samples nothing needs no helper.
        await self._has_work.wait()
        await self.helper.run()

    def write(self) -> None:
        """Blocks."""
        self._cleaned.write()
        turned_away = Counter(dict(self._turned_away))
        new, self._reported = turned_away - self._reported, turned_away
        self._deliver([Skipped(*key, requests) for key, requests in new.items()])
        self._cleaned.write()

    def give_up(self) -> None:
        waiting = [record for records in self._waiting.values() for record in records]
        self._skip([*self._in_helper, *waiting], SkipReason.QUEUE_FULL)
        self._in_helper, self._waiting, self._served_bytes = [], {}, {}

    async def _converse(self, channel: Channel) -> None:
        try:
            while not channel.has_ended:
                if not self._waiting:
                    self._has_work = anyio.Event()
                    # A helper that dies while idle must not cost the next samples.
                    with anyio.move_on_after(1):
                        await self._has_work.wait()
                    continue
                if self._budget.is_spent and not self.is_hurried:
                    await anyio.sleep(_PAUSE_S)
                    continue
                channel.send(pickle.dumps(self._next_jobs()))
                reply = None
                with anyio.move_on_after(_BATCH_TIMEOUT_S):
                    reply = await channel.receive()
                if reply is None:
                    return
                self._take_back(*pickle.loads(reply))
        finally:
            sent, self._in_helper = self._in_helper, []
            self._skip(sent, SkipReason.SANITIZER_FAILED)

    def _next_jobs(self) -> list[tuple[RequestRecord, dict[str, Any], bool]]:
        routes, jobs, batch_bytes = self._current_policy().routes, [], 0
        while self._waiting and batch_bytes < _BATCH_BYTES:
            record = self._next_record()
            batch_bytes += record.size_bytes
            if route := routes.get(record.route):
                self._in_helper.append(record)
                jobs.append((record, route.sample.sanitizer_rules, route.sample.media == "keep"))
            else:
                self._skip([record], SkipReason.ROUTE_REMOVED)
        return jobs

    def _next_record(self) -> RequestRecord:
        route = min(self._served_bytes, key=self._served_bytes.__getitem__)
        record = self._waiting[route].popleft()
        self._served_bytes[route] += record.size_bytes
        if not self._waiting[route]:
            del self._waiting[route], self._served_bytes[route]
        return record

    def _take_back(self, cleaned: list[Cleaned], cpu_s: list[float]) -> None:
        for record, its_cpu_s in zip(self._in_helper, cpu_s, strict=True):
            self._budget.spend(record.route, record.size_bytes, its_cpu_s)
            self._hold(record.route, -record.size_bytes)
        self._in_helper = []
        for each in cleaned:
            self._throttles[each.route].spend(_size_bytes(each))
        self._deliver(cleaned)

    def _skip(self, records: list[RequestRecord], reason: SkipReason) -> None:
        for record in records:
            self._hold(record.route, -record.size_bytes)
            self._turned_away[record.route, reason] += 1

    def _offer(self, route: str, requests: int) -> None:
        self._throttles[route].offer(requests)
        self._budget.offer(route, requests)

    def _hold(self, route: str, raw_bytes: int) -> None:
        self._budget.hold(route, raw_bytes)
        self._space.hold(route, raw_bytes)
        self._throttles[route].hold(raw_bytes)

    def _deliver(self, cleaned: list[Cleaned]) -> None:
        for each in cleaned:
            self._space.hold(each.route, _size_bytes(each))
        self._cleaned.add(cleaned)

    def _release(self, cleaned: list[Cleaned]) -> None:
        for each in cleaned:
            self._space.hold(each.route, -_size_bytes(each))

    def _keep(self, cleaned: list[Cleaned]) -> None:
        if any(isinstance(each, CleanSample) for each in cleaned):
            self._store.backend.keep_reserve()
        policy = self._current_policy()
        results = keep(self._store, policy, cleaned, time.time())
        for each, (route, result) in zip(cleaned, results, strict=True):
            metrics.samples.of(route, result).inc(each.requests if isinstance(each, Skipped) else 1)


def _size_bytes(cleaned: Cleaned) -> int:
    return ROW_BYTES + (len(cleaned.exchange) if isinstance(cleaned, CleanSample) else 0)
