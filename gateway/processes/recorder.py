"""Takes what workers report to the store, the sanitizer, the hedge learner and PostHog."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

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
from understudy.evaluation.samples.sample import CleanSample
from understudy.evaluation.samples.storage import keep
from understudy.evaluation.store.database import Store
from understudy.gateway.processes.channel import Batch
from understudy.gateway.processes.sample_queue import Cleaned, SampleQueue
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.buffer import WriteBuffer
from understudy.gateway.telemetry.events import PostHogEvents
from understudy.policies.answers import Outcome
from understudy.policies.config.policy import Policy
from understudy.policies.failures import Cause
from understudy.policies.race import HedgeTimes, Timings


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
        self.hedges.observe(records)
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
        self._unsaved: set[TimingKey] = set()
        self._has_loaded = False
        self._lock = threading.Lock()

    def observe(self, records: list[RequestRecord]) -> None:
        with self._lock:
            for record in records:
                # Later attempts are seen only when they are quick, which would flatter them.
                first = record.attempts[0]
                never_ready = first.outcome is Outcome.LOST or first.cause is Cause.TIMEOUT
                # Empty answers come early, and would bring the hedge forward for good ones.
                if first.outcome is Outcome.OK or never_ready:
                    key = record.route, first.fingerprint, record.streamed
                    self._timings[key].add(first.ready_ms and round(first.ready_ms))
                    self._unsaved.add(key)

    def hedge_times(self, policy: Policy) -> dict[str, HedgeTimes]:
        times: defaultdict[str, HedgeTimes] = defaultdict(dict)
        with self._lock:
            for (name, fingerprint, streamed), timings in self._timings.items():
                if (route := policy.routes.get(name)) and route.hedge_percentile:
                    after_ms = timings.hedge_after_ms(route.hedge_percentile)
                    times[name][fingerprint, streamed] = after_ms
        return dict(times)

    def load(self) -> None:
        """Blocks, the first time."""
        if not self._has_loaded:
            stored = load_timings(self._store)
            with self._lock:
                self._timings.update({key: Timings(recent) for key, recent in stored.items()})
            self._has_loaded = True

    def save(self) -> None:
        """Blocks."""
        with self._lock:
            unsaved = {key: list(self._timings[key].recent_ms) for key in self._unsaved}
            self._unsaved.clear()
        if unsaved:
            save_timings(self._store, unsaved)
