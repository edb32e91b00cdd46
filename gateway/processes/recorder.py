"""Takes what workers report to the store, the sanitizer, the hedge learner and PostHog."""

import pickle
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from msgspec.structs import replace

from understudy.evaluation.live.intake import (
    TimingKey,
    load_timings,
    record_feedback,
    record_flag_shares,
    record_requests,
    save_timings,
)
from understudy.evaluation.records import Feedback, RequestRecord
from understudy.evaluation.samples.sample import CleanSample, Skipped, SkipReason
from understudy.evaluation.samples.storage import keep
from understudy.evaluation.store.database import Store
from understudy.gateway.processes.channel import Batch, Channel
from understudy.gateway.processes.child import Child
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.buffer import WriteBuffer
from understudy.gateway.telemetry.events import PostHogEvents
from understudy.policies.config.policy import Policy
from understudy.policies.config.trials import SampleSettings
from understudy.policies.hedge import HedgeTimes, Patience, Timing, Timings

Cleaned = CleanSample | Skipped

_MAX_WAITING = 20_000
_MAX_WAITING_BYTES = 64 * 2**20
_BATCH_BYTES = 2**17
# A name model may first have to be downloaded.
_BATCH_TIMEOUT_S = 600


class Recorder:
    def __init__(self, store: Store, current_policy: Callable[[], Policy]) -> None:
        self._store = store
        self._current_policy = current_policy
        self._requests = WriteBuffer[RequestRecord](
            "requests", 100_000, partial(record_requests, store)
        )
        self._feedback = WriteBuffer[Feedback]("feedback", 20_000, partial(record_feedback, store))
        self._cleaned = WriteBuffer[Cleaned]("samples", 64 * 2**20, self._keep, weigh=_size_bytes)
        self._flag_shares: dict[str, dict[str, float]] = {}
        self.samples = SampleQueue(current_policy, self._cleaned.add)
        self.hedges = HedgeLearner(store)
        self.events = PostHogEvents(store, current_policy)

    def take(self, batch: Batch) -> None:
        records = batch.requests
        for position, record in enumerate(records):
            if record.sample or record.sample_was_dropped:
                self.samples.add(record)
                records[position] = replace(record, sample=None)
        self.hedges.observe(batch.timings)
        self._requests.add(records)
        self.events.add(records)
        self._feedback.add(batch.feedback)
        self._flag_shares |= batch.flag_shares

    def write(self) -> None:
        """Blocks."""
        self._requests.write()
        self._feedback.write()
        self._cleaned.write()
        for route, shares in list(self._flag_shares.items()):
            record_flag_shares(self._store, route, shares)
            if self._flag_shares[route] is shares:
                del self._flag_shares[route]

    def _keep(self, cleaned: list[Cleaned]) -> None:
        for route, result in keep(self._store, self._current_policy(), cleaned, time.time()):
            metrics.samples.of(route, result).inc()


def _size_bytes(cleaned: Cleaned) -> int:
    return 200 + (len(cleaned.exchange) if isinstance(cleaned, CleanSample) else 0)


class HedgeLearner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._timings: defaultdict[TimingKey, Timings] = defaultdict(Timings)
        # With the percentile that it is for. A new timing removes it.
        self._worked_out: dict[TimingKey, tuple[int, Patience]] = {}
        self._unsaved: set[TimingKey] = set()
        self._has_loaded = False
        self._lock = threading.Lock()

    def observe(self, timings: list[Timing]) -> None:
        with self._lock:
            for timing in timings:
                key = timing.route, timing.fingerprint, timing.streamed
                self._timings[key].add(timing.silence_ms, timing.output_tokens)
                self._worked_out.pop(key, None)
                self._unsaved.add(key)

    def hedge_times(self, policy: Policy) -> dict[str, HedgeTimes]:
        times: defaultdict[str, HedgeTimes] = defaultdict(dict)
        with self._lock:
            for key, timings in self._timings.items():
                name, fingerprint, streamed = key
                if (route := policy.routes.get(name)) and (percentile := route.hedge_percentile):
                    known = self._worked_out.get(key)
                    if known is None or known[0] != percentile:
                        known = self._worked_out[key] = percentile, timings.patience(percentile)
                    times[name][fingerprint, streamed] = known[1]
        return dict(times)

    def load(self) -> None:
        """Blocks, the first time."""
        if not self._has_loaded:
            stored = load_timings(self._store)
            with self._lock:
                self._timings.update({key: Timings(recent) for key, recent in stored.items()})
                self._worked_out.clear()
            self._has_loaded = True

    def save(self) -> None:
        """Blocks."""
        with self._lock:
            unsaved = {key: list(self._timings[key].recent) for key in self._unsaved}
            self._unsaved.clear()
        if unsaved:
            save_timings(self._store, unsaved)


class SampleQueue:
    """Carries samples to the sanitizer's process and back. One that fails on the way is dropped and
    counted: raw text has no other way out of here."""

    def __init__(
        self, current_policy: Callable[[], Policy], deliver: Callable[[list[Cleaned]], None]
    ) -> None:
        self._current_policy = current_policy
        self._deliver = deliver
        self._waiting: deque[RequestRecord] = deque()
        self._waiting_bytes = 0
        self._in_helper: list[RequestRecord] = []
        self._has_work = anyio.Event()
        self.helper = Child("sanitizer", self._converse)

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._in_helper)

    def add(self, record: RequestRecord) -> None:
        is_full = len(self._waiting) >= _MAX_WAITING or self._waiting_bytes > _MAX_WAITING_BYTES
        if record.sample is None or is_full:
            self._deliver([Skipped(record.route, SkipReason.QUEUE_FULL)])
            return
        self._waiting.append(record)
        self._waiting_bytes += _raw_bytes(record)
        self._has_work.set()

    async def run(self) -> None:
        # A gateway that samples nothing needs no helper.
        await self._has_work.wait()
        await self.helper.run()

    def give_up(self) -> None:
        self._skip([*self._in_helper, *self._waiting], SkipReason.QUEUE_FULL)
        self._in_helper, self._waiting = [], deque()

    async def _converse(self, channel: Channel) -> None:
        while True:
            if not self._waiting:
                self._has_work = anyio.Event()
                await self._has_work.wait()
            channel.send(pickle.dumps(self._next_jobs()))
            reply = None
            with anyio.move_on_after(_BATCH_TIMEOUT_S):
                reply = await channel.receive()
            sent, self._in_helper = self._in_helper, []
            if reply is None:
                return self._skip(sent, SkipReason.SANITIZER_FAILED)
            self._deliver(pickle.loads(reply))

    def _next_jobs(self) -> list[tuple[RequestRecord, dict[str, Any], bool]]:
        routes, jobs, batch_bytes = self._current_policy().routes, [], 0
        while self._waiting and batch_bytes < _BATCH_BYTES:
            record = self._waiting.popleft()
            batch_bytes += _raw_bytes(record)
            if route := routes.get(record.route):
                self._in_helper.append(record)
                jobs.append((record, _rules(route.sample), route.sample.media == "keep"))
            else:
                self._skip([record], SkipReason.ROUTE_REMOVED)
        self._waiting_bytes -= batch_bytes
        return jobs

    def _skip(self, records: list[RequestRecord], reason: SkipReason) -> None:
        self._deliver([Skipped(record.route, reason) for record in records])


def _rules(settings: SampleSettings) -> dict[str, Any]:
    return {
        "redact_keys": settings.redact_keys,
        "redact_patterns": settings.redact_patterns,
        "keep_patterns": settings.keep_patterns,
        "name_model": settings.name_model,
    }


def _raw_bytes(record: RequestRecord) -> int:
    return record.sample.size_bytes if record.sample else 0
