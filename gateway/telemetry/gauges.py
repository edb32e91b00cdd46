"""Metrics that come from the store, and so are the same on every replica. A scrape gets the last
reading and never waits for the store."""

import time
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from understudy.evaluation.status.gauges import Gauges, RouteGauges, read_gauges
from understudy.evaluation.store.database import Store
from understudy.policies.config.policy import Policy

# Each gauge's meaning and labels.
GAUGES = {
    "empty_spike": ("1 while a variant's own empty answers spike", ("route", "variant")),
    "alerts": ("Live alerts", ("route", "kind")),
    "held": ("1 for a variant that the policy asks for but may not serve", ("route", "variant")),
    "rollout_percent": ("The step that a rollout has reached", ("route", "variant")),
    "last_rollback_timestamp_seconds": ("The latest rollback, or 0", ("route",)),
    "last_refused_promotion_timestamp_seconds": ("The latest refusal, or 0", ("route",)),
    "samples_waiting": ("Samples not yet replayed on a candidate", ("route", "variant")),
    "shadow_spend_usd": ("Spent or reserved on shadowing this UTC day", ("route",)),
    "shadow_cap_usd": ("The daily cap on shadowing", ("route",)),
    "shadow_at_cap": ("1 while the cap is what holds shadowing up", ("route",)),
    "evaluator_seen_timestamp_seconds": ("Any evaluator's latest heartbeat, or 0", ()),
    "store_bytes": ("The size of the store", ()),
    "store_read_timestamp_seconds": ("When this process last read these gauges, or 0", ()),
}

_Reading = tuple[str, list[str], float]


class StoreGauges(Collector):
    def __init__(self, store: Store, current_policy: Callable[[], Policy]) -> None:
        self._store = store
        self._current_policy = current_policy
        self._readings: list[_Reading] = [("store_read_timestamp_seconds", [], 0)]

    def refresh(self) -> None:
        """Blocks."""
        now = time.time()
        gauges = read_gauges(self._store, self._current_policy(), now)
        size: _Reading = "store_bytes", [], self._store.backend.size_bytes()
        # Not `now`, which on a slow store is long past.
        self._readings = [*_readings(gauges, time.time()), size]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"understudy_{name}", meaning, labels=labels)
            for name, (meaning, labels) in GAUGES.items()
        }
        for name, labels, value in self._readings:
            families[name].add_metric(labels, float(value))
        yield from families.values()


def _readings(gauges: Gauges, now: float) -> Iterator[_Reading]:
    yield "store_read_timestamp_seconds", [], now
    yield "evaluator_seen_timestamp_seconds", [], gauges.evaluator_seen_at or 0
    for name, route in gauges.routes.items():
        yield from _route_readings(name, route)


def _route_readings(name: str, route: RouteGauges) -> Iterator[_Reading]:
    for gauge, values in (
        ("empty_spike", route.empty_spike),
        ("alerts", route.alerts),
        ("held", dict.fromkeys(route.held, 1)),
        ("rollout_percent", route.rollout_percent),
        ("samples_waiting", route.waiting_samples),
    ):
        yield from ((gauge, [name, str(label)], value) for label, value in values.items())
    yield "last_rollback_timestamp_seconds", [name], route.rollbacks.last_at or 0
    yield "last_refused_promotion_timestamp_seconds", [name], route.refused_promotions.last_at or 0
    if spend := route.shadow:
        yield "shadow_spend_usd", [name], spend.today.total_usd
        yield "shadow_cap_usd", [name], spend.cap_usd
        yield "shadow_at_cap", [name], spend.at_cap
