"""Learns each variant's hedge time from what all workers report."""

import threading
from collections import defaultdict

from understudy.evaluation.records import RequestRecord
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.hedge_timings import TimingKey, load_timings, save_timings
from understudy.policies.answers import Outcome
from understudy.policies.config.policy import Policy
from understudy.policies.failures import Cause
from understudy.policies.race import HedgeTimes, Timings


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
