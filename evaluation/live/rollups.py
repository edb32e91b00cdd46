"""Counts that can be added up, kept at three resolutions, so that no report reads more than about
a hundred rows however many requests there were."""

import math
from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct, field

from understudy.evaluation.live.observations import Observation
from understudy.evaluation.records import AttemptRecord, RequestRecord
from understudy.evaluation.store.database import upsert
from understudy.evaluation.store.tables import rollups
from understudy.policies.answers import COMPLETED, FAILED, UNANSWERED, Outcome, Role
from understudy.policies.failures import Owner, owner_of

# Counts by the rounded logarithm of the time. A quantile is then within 2.5% of the true one.
Histogram = dict[int, int]
_BINS_PER_E = 20
_MOST_SLICES = 16
OTHERS = "others"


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
    # Among the cancelled, and among the errors.
    gave_up: int = 0
    mistaken: int = 0
    # Why callers got no reply, in a few words of our own.
    causes: dict[str, int] = field(default_factory=dict)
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


class Slice(Struct, array_like=True):
    """One provider's attempts, or what the callers at one call site got."""

    # `failed` is out of `judged`, and `empty` out of `completed`.
    judged: int = 0
    failed: int = 0
    completed: int = 0
    empty: int = 0
    answer_ms: Histogram = field(default_factory=dict)

    def count(self, outcome: Outcome, latency_ms: float) -> None:
        self.judged += 1
        self.failed += outcome in FAILED or outcome not in COMPLETED
        if outcome in COMPLETED:
            self.completed += 1
            self.empty += outcome in UNANSWERED
            _count_time(self.answer_ms, latency_ms)

    def add(self, other: "Slice") -> None:
        self.judged += other.judged
        self.failed += other.failed
        self.completed += other.completed
        self.empty += other.empty
        for index, count in other.answer_ms.items():
            self.answer_ms[index] = self.answer_ms.get(index, 0) + count


def _slice(slices: dict[str, Slice], name: str) -> Slice:
    return slices.get(name) or slices.setdefault(name, Slice())


def _add_slices(slices: dict[str, Slice], more: Mapping[str, Slice]) -> None:
    """Callers and upstreams choose the names, so only the busiest are kept apart."""
    for name, each in more.items():
        _slice(slices, name).add(each)
    if len(slices) > _MOST_SLICES:
        busiest = sorted(slices.keys() - {OTHERS}, key=lambda name: -slices[name].judged)
        for name in busiest[_MOST_SLICES - 1 :]:
            _slice(slices, OTHERS).add(slices.pop(name))


class Rollup(Struct):
    """One route over some time."""

    # By fingerprint.
    variants: dict[str, Tally] = field(default_factory=dict)
    # Requests dropped from the backlog before an evaluator came for them.
    unwatched: int = 0
    # By fingerprint, and then by name. Blank where the upstream named none.
    providers: dict[str, dict[str, Slice]] = field(default_factory=dict)
    sites: dict[str, Slice] = field(default_factory=dict)

    def of(self, fingerprint: str, name: str = "") -> Tally:
        tally = self.variants.get(fingerprint)
        if tally is None:
            tally = self.variants[fingerprint] = Tally(name)
        return tally

    def add(self, other: "Rollup") -> None:
        self.unwatched += other.unwatched
        for fingerprint, tally in other.variants.items():
            self.of(fingerprint).add(tally)
        for fingerprint, providers in other.providers.items():
            _add_slices(self.providers.setdefault(fingerprint, {}), providers)
        _add_slices(self.sites, other.sites)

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
        tally.gave_up += record.gave_up
        if cause := observation.failure:
            tally.causes[cause] = tally.causes.get(cause, 0) + 1
        if observation.failure is not None:
            _slice(self.sites, record.kind.site).count(record.outcome, record.latency_ms)
        elif record.outcome in FAILED:
            tally.mistaken += 1
        own = observation.own
        if own.failed is not None:
            tally.judged += 1
            tally.failed += own.failed
            tally.skipped += own.skipped
        tally.lost += own.lost_after_ms is not None
        for attempt in record.attempts:
            is_own = attempt.fingerprint == own.fingerprint and own.empty is not None
            if is_own and attempt.outcome in COMPLETED:
                tally.completed += 1
                tally.empty += bool(own.empty)
                _count_time(tally.answer_ms, attempt.latency_ms)
                if attempt.first_output_ms is not None:
                    _count_time(tally.first_output_ms, attempt.first_output_ms)
            if _reflects_on_provider(attempt, record):
                providers = self.providers.setdefault(attempt.fingerprint, {})
                _slice(providers, attempt.provider).count(attempt.outcome, attempt.latency_ms)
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


def _reflects_on_provider(attempt: AttemptRecord, record: RequestRecord) -> bool:
    if attempt.cause is not None:
        return owner_of(attempt.cause) not in (Owner.CALLER, Owner.ACCOUNT)
    return attempt.outcome in COMPLETED or (record.gave_up and attempt is record.attempts[0])


# Writers read, add and write back, so they hold this lock.
TRAFFIC_LOCK = "traffic"

_decode_rollup = msgspec.msgpack.Decoder(Rollup).decode


class Period(StrEnum):
    HOUR = "hour"
    DAY = "day"
    MONTH = "month"

    @property
    def length_s(self) -> int:
        return {"hour": 3600, "day": 86_400, "month": 30 * 86_400}[self]

    @property
    def span_s(self) -> int:
        """The width of one bucket."""
        return {"hour": 60, "day": 900, "month": 6 * 3600}[self]

    def starts(self, now: float) -> range:
        """Its buckets, from the one that holds its beginning to the one that holds `now`."""
        last = int(now // self.span_s) * self.span_s
        return range(last - self.length_s, last + 1, self.span_s)


def add_rollups(db: sa.Connection, route: str, by_minute: Mapping[int, Rollup]) -> bool:
    """`by_minute` is keyed by Unix minute. Returns whether a bucket was begun."""
    changed: defaultdict[tuple[int, int], Rollup] = defaultdict(Rollup)
    keys = {
        minute: [(span_s, minute * 60 // span_s * span_s) for span_s in _SPANS_S]
        for minute in sorted(by_minute)
    }
    starts = {start for buckets in keys.values() for _, start in buckets}
    stored = {
        (row.span_s, row.start): row.rollup
        for row in db.execute(_STORED, {"route": route, "starts": list(starts)})
    }
    for minute, buckets in keys.items():
        for bucket in buckets:
            if bucket in stored and bucket not in changed:
                changed[bucket] = _decode_rollup(stored[bucket])
            changed[bucket].add(by_minute[minute])
    insert = upsert(db, rollups)
    db.execute(
        insert.on_conflict_do_update(
            index_elements=rollups.primary_key, set_={"rollup": insert.excluded.rollup}
        ),
        [
            {"route": route, "span_s": span_s, "start": start, "rollup": msgspec.msgpack.encode(it)}
            for (span_s, start), it in changed.items()
        ],
    )
    return not changed.keys() <= stored.keys()


def prune_rollups(db: sa.Connection, now: float) -> None:
    for period in Period:
        expired = rollups.c.start < period.starts(now).start
        db.execute(rollups.delete().where(rollups.c.span_s == period.span_s, expired))


def read_rollups(db: sa.Connection, route: str, period: Period, now: float) -> dict[int, Rollup]:
    """By start, oldest first. Buckets without traffic are left out."""
    starts = period.starts(now)
    rows = db.execute(
        sa.select(rollups.c.start, rollups.c.rollup)
        .where(rollups.c.route == route, rollups.c.span_s == period.span_s)
        .where(rollups.c.start.between(starts[0], starts[-1]))
        .order_by(rollups.c.start)
    )
    return {row.start: _decode_rollup(row.rollup) for row in rows}


def read_total(db: sa.Connection, route: str, period: Period, now: float) -> Rollup:
    total = Rollup()
    for rollup in read_rollups(db, route, period, now).values():
        total.add(rollup)
    return total


def usual_rate(db: sa.Connection, route: str, now: float) -> tuple[float, float]:
    """Requests per second, and over how many seconds: a month, or since the first request."""
    requests, began = 0, now
    # The shortest period that holds them all dates the first most exactly.
    for period in Period:
        counts = {
            start: sum(tally.assigned for tally in rollup.variants.values())
            for start, rollup in read_rollups(db, route, period, now).items()
        }
        if sum(counts.values()) > requests:
            requests, began = sum(counts.values()), min(counts)
    over_s = max(now - began, Period.HOUR.span_s)
    return requests / over_s, over_s


_SPANS_S = [period.span_s for period in Period]
_STORED = sa.select(rollups).where(
    rollups.c.route == sa.bindparam("route"),
    rollups.c.span_s.in_(_SPANS_S),
    rollups.c.start.in_(sa.bindparam("starts", expanding=True)),
)
