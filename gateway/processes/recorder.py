"""Takes what workers report to the store, the sanitizer, the hedge learner and PostHog."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from understudy.evaluation.live.gateways import note_caught_up
from understudy.evaluation.live.intake import (
    TimingKey,
    load_timings,
    record_feedback,
    record_flag_shares,
    record_requests,
    save_timings,
)
from understudy.evaluation.records import Feedback, OpenSince, RequestRecord, SiteRecord
from understudy.evaluation.samples.survey import keep_site_records
from understudy.evaluation.store.database import Store
from understudy.gateway.processes.channel import Batch
from understudy.gateway.processes.sample_queue import SampleQueue
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained
from understudy.gateway.telemetry.buffer import WriteBuffer, in_records
from understudy.gateway.telemetry.events import PostHogEvents
from understudy.policies.config.policy import Policy
from understudy.policies.hedge import HedgeTimes, SilenceLimits, Timing, Timings

_BEAT_EVERY_S = 5
# A worker that has said nothing for this long has died, with its open requests.
_WORKER_SILENT_S = 5


class Recorder:
    def __init__(self, store: Store, current_policy: Callable[[], Policy], address: str) -> None:
        self._address: str | None = address
        self._store = store
        self._id = uuid.uuid4().hex
        self._next_beat_at = 0.0
        self._noted_address: str | None = None
        metrics.store_written.of()
        self._requests = WriteBuffer[RequestRecord](
            "requests", 100_000, partial(record_requests, store, gateway=self._id), in_records
        )
        self._feedback = WriteBuffer[Feedback]("feedback", 20_000, partial(record_feedback, store))
        self._site_records = WriteBuffer[SiteRecord](
            "site_records", 5000, partial(keep_site_records, store)
        )
        self._flag_shares: dict[str, dict[str, float]] = {}
        # By worker, with when it said so.
        self._open: dict[int, tuple[float, dict[str, OpenSince]]] = {}
        self._open_written: dict[str, OpenSince] = {}
        self.samples = SampleQueue(store, current_policy)
        self.hedges = HedgeLearner(store)
        self.events = PostHogEvents(store, current_policy)

    def take(self, batch: Batch) -> None:
        records = batch.requests
        for position, record in enumerate(records):
            if record.sample or record.sample_was_dropped:
                records[position] = replace(record, sample=None)
                with contained("samples"):
                    self.samples.add(record)
        for skipped in batch.passed_over:
            self.samples.count_passed_over(skipped)
        self._requests.add(records)
        self.events.add([record for record in records if not record.is_open])
        for worker, by_route in batch.open_since.items():
            self._open[worker] = time.monotonic(), by_route
        self._feedback.add(batch.feedback)
        self._site_records.add(batch.site_records)
        self._flag_shares |= batch.flag_shares
        with contained("hedge_times"):
            self.hedges.observe(batch.timings)

    def write(self) -> None:
        """Blocks."""
        # Read first, so that whatever had ended by then is in the store before this is.
        still_open = self._still_open()
        self._requests.write()
        self._feedback.write()
        self._site_records.write()
        for route, shares in list(self._flag_shares.items()):
            record_flag_shares(self._store, route, shares)
            if self._flag_shares[route] is shares:
                del self._flag_shares[route]
        self.samples.write()
        address = self._address
        is_news = (address, still_open) != (self._noted_address, self._open_written)
        if is_news or time.monotonic() >= self._next_beat_at:
            note_caught_up(self._store, self._id, now := time.time(), address, still_open)
            self._open_written = still_open
            metrics.store_written.of().set(now)
            self._next_beat_at, self._noted_address = time.monotonic() + _BEAT_EVERY_S, address

    def begin_to_stop(self) -> None:
        """Its address is another's to take, and its silence will be no sign of a stall."""
        self._address = None

    def _still_open(self) -> dict[str, OpenSince]:
        found: dict[str, OpenSince] = {}
        for worker, (said_at, by_route) in list(self._open.items()):
            if time.monotonic() > said_at + _WORKER_SILENT_S:
                del self._open[worker]
                continue
            for route, since in by_route.items():
                found[route] = OpenSince.earliest([since, found.get(route, since)])
        return found


class HedgeLearner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._timings: defaultdict[TimingKey, Timings] = defaultdict(Timings)
        # With the percentile that it is for. A new timing removes it.
        self._worked_out: dict[TimingKey, tuple[int, dict[str, SilenceLimits]]] = {}
        self._unsaved: set[TimingKey] = set()
        self.has_loaded = False
        self._lock = threading.Lock()

    def observe(self, timings: list[Timing]) -> None:
        with self._lock:
            for timing in timings:
                key = timing.route, timing.fingerprint, timing.streamed
                self._timings[key].add(timing.silence_ms, timing.output_tokens, timing.workload)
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
                        known = self._worked_out[key] = percentile, timings.limits(percentile)
                    for workload, limits in known[1].items():
                        times[name][fingerprint, streamed, workload] = limits
        return dict(times)

    def load(self) -> None:
        """Blocks, the first time."""
        if not self.has_loaded:
            stored = load_timings(self._store)
            with self._lock:
                self._timings.update({key: Timings(recent) for key, recent in stored.items()})
                self._worked_out.clear()
            self.has_loaded = True

    def save(self) -> None:
        """Blocks."""
        with self._lock:
            unsaved = {key: list(self._timings[key].recent) for key in self._unsaved}
            self._unsaved.clear()
        if unsaved:
            save_timings(self._store, unsaved)
