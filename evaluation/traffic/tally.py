"""Counts that can be added up, so that a month of traffic reads as quickly as a minute."""

import math
from typing import Any

from msgspec import Struct, field

from understudy.evaluation.records import AttemptRecord, RequestRecord
from understudy.evaluation.traffic.observation import Observation
from understudy.policies.answers import COMPLETED, Outcome, Role

# Counts by the rounded logarithm of the time. A quantile is then within 2.5% of the true one.
Histogram = dict[int, int]
_BINS_PER_E = 20


def _count_time(histogram: Histogram, ms: float) -> None:
    index = round(math.log1p(ms) * _BINS_PER_E)
    histogram[index] = histogram.get(index, 0) + 1


def quantile_ms(histogram: Histogram, share: float) -> float | None:
    remaining = share * sum(histogram.values())
    for index in sorted(histogram):
        remaining -= histogram[index]
        if remaining <= 0:
            return round(math.expm1(index / _BINS_PER_E), 1)
    return None


class Tally(Struct, omit_defaults=True):
    """One variant over some time. Fields are stored by name, so a new one needs only a default."""

    name: str = ""

    # Requests assigned to it: what their callers got, after any rescue, and how soon.
    seen: dict[Outcome, int] = field(default_factory=dict)
    seen_ms: Histogram = field(default_factory=dict)
    rescued: int = 0
    hedged: int = 0
    hedges_won: int = 0

    # Its own work on those requests. `failed` is out of `judged`, and `empty` out of `completed`.
    judged: int = 0
    failed: int = 0
    skipped: int = 0
    lost: int = 0
    completed: int = 0
    empty: int = 0
    answer_ms: Histogram = field(default_factory=dict)
    first_output_ms: Histogram = field(default_factory=dict)

    # All of its work, as first choice or as rescuer.
    served: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    serving_billed_usd: float = 0
    serving_estimated_usd: float = 0
    hedging_billed_usd: float = 0
    hedging_estimated_usd: float = 0
    # Attempts whose cost could not even be estimated. They were not free.
    unpriced: int = 0
    # By name, for the requests that it served.
    feedback_given: dict[str, int] = field(default_factory=dict)
    feedback_yes: dict[str, int] = field(default_factory=dict)

    @property
    def assigned(self) -> int:
        return sum(self.seen.values())

    def add(self, other: "Tally") -> None:
        self.name = other.name or self.name
        for counter in self.__struct_fields__[1:]:
            more: Any = getattr(other, counter)
            if isinstance(more, dict):
                counts = getattr(self, counter)
                for key, count in more.items():
                    counts[key] = counts.get(key, 0) + count
            elif more:
                setattr(self, counter, getattr(self, counter) + more)


class Rollup(Struct):
    """One route over some time."""

    # By fingerprint.
    variants: dict[str, Tally] = field(default_factory=dict)
    # Requests dropped from the backlog before an evaluator came for them.
    unwatched: int = 0

    def of(self, fingerprint: str, name: str = "") -> Tally:
        tally = self.variants.get(fingerprint)
        if tally is None:
            tally = self.variants[fingerprint] = Tally(name)
        return tally

    def add(self, other: "Rollup") -> None:
        self.unwatched += other.unwatched
        for fingerprint, tally in other.variants.items():
            self.of(fingerprint).add(tally)

    def total(self) -> Tally:
        total = Tally()
        for tally in self.variants.values():
            total.add(tally)
        return total

    def count(self, record: RequestRecord, observation: Observation) -> None:
        tally = self.of(record.assigned_fingerprint, record.assigned)
        tally.seen[record.outcome] = tally.seen.get(record.outcome, 0) + 1
        if record.outcome is not Outcome.CANCELLED:
            _count_time(tally.seen_ms, record.latency_ms)
        own = observation.own
        if own.failed is not None:
            tally.judged += 1
            tally.failed += own.failed
            tally.skipped += own.skipped
        tally.lost += own.lost_after_ms is not None
        for attempt in record.attempts:
            if attempt.fingerprint == own.fingerprint and attempt.outcome in COMPLETED:
                tally.completed += 1
                tally.empty += bool(own.empty)
                _count_time(tally.answer_ms, attempt.latency_ms)
                if attempt.first_output_ms is not None:
                    _count_time(tally.first_output_ms, attempt.first_output_ms)
            self._count_cost(attempt, served=attempt.fingerprint == observation.served_by)
        if observation.served_by:
            self.variants[observation.served_by].served += 1
            tally.rescued += observation.served_by != own.fingerprint
        if observation.rescuers:
            hedges = [each.fingerprint for each in record.attempts if each.role is Role.HEDGE]
            tally.hedged += bool(hedges)
            tally.hedges_won += observation.served_by in hedges

    def _count_cost(self, attempt: AttemptRecord, served: bool) -> None:
        tally = self.of(attempt.fingerprint, attempt.variant)
        tally.input_tokens += attempt.input_tokens
        tally.output_tokens += attempt.output_tokens
        tally.unpriced += attempt.cost_is_estimate and not attempt.cost_usd
        # Hedging costs whatever was spent on the side of a race that the caller never saw.
        if not served and (attempt.outcome is Outcome.LOST or attempt.role is Role.HEDGE):
            if attempt.cost_is_estimate:
                tally.hedging_estimated_usd += attempt.cost_usd
            else:
                tally.hedging_billed_usd += attempt.cost_usd
        elif attempt.cost_is_estimate:
            tally.serving_estimated_usd += attempt.cost_usd
        else:
            tally.serving_billed_usd += attempt.cost_usd
