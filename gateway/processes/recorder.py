"""Takes what workers report to the store, the sanitizer, the hedge learner and PostHog."""

import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from understudy.evaluation.records import Feedback, RequestRecord
from understudy.evaluation.samples.keeping import keep
from understudy.evaluation.samples.sample import CleanSample
from understudy.evaluation.store.database import Store
from understudy.evaluation.traffic.recording import (
    record_feedback,
    record_flag_shares,
    record_requests,
)
from understudy.gateway.processes.channel import Batch
from understudy.gateway.processes.hedge_times import HedgeLearner
from understudy.gateway.processes.sample_line import Cleaned, SampleQueue
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.backlog import WriteBuffer
from understudy.gateway.telemetry.events import PostHogEvents
from understudy.policies.config.policy import Policy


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
