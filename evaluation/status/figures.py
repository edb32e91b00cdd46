"""Turns stored counts into rates, for a report or for each point of a chart."""

import math
from collections.abc import Callable

from msgspec import Struct

from understudy.evaluation.live.rollups import (
    Histogram,
    Period,
    Rollup,
    Slice,
    Tally,
    quantile_ms,
    read_rollups,
)
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.report import FeedbackRate, Figures, Latency, SliceStatus, Spend
from understudy.evaluation.store.database import Store
from understudy.policies.answers import COMPLETED, FAILED, UNANSWERED, Outcome


class VariantSeries(Struct, frozen=True):
    name: str
    fingerprint: str
    points: list[Figures | None]


class Series(Struct, frozen=True):
    """Each list has an entry for each of `starts`: None where there was no traffic."""

    span_s: int
    starts: list[int]
    total: list[Figures | None]
    variants: list[VariantSeries]


class Minutes(Struct, frozen=True):
    """Some minutes that had requests, added up."""

    since: int
    until: int
    total: Figures
    # By fingerprint.
    variants: dict[str, Figures]
    sites: list[SliceStatus]


class LastHour:
    def __init__(self, store: Store, route: str, now: float) -> None:
        self.now = now
        with store.read() as db:
            found = read_rollups(db, route, Period.HOUR, now)
        self._newest_first = [(at, it) for at, it in reversed(found.items()) if it.variants]

    def latest(
        self, requests: float = math.inf, since: float = 0, until: float = math.inf
    ) -> Minutes | None:
        """Reads back until it has that many requests, over minutes that begin in that time."""
        pooled, starts = Rollup(), []
        for start, minute in self._newest_first:
            if since <= start < until:
                pooled.add(minute)
                starts.append(start)
                if sum(tally.assigned for tally in pooled.variants.values()) >= requests:
                    break
        return _minutes(starts[-1], starts[0], pooled) if starts else None

    def end_of(self, count_in: Callable[[Minutes], Count], limit: float) -> int:
        """The end of the latest minute in which a rate was above its limit, or else 0."""
        for start, rollup in self._newest_first:
            minute = _minutes(start, start, rollup)
            if (count := count_in(minute)).count > limit * count.of:
                return minute.until
        return 0


def _minutes(first: int, last: int, rollup: Rollup) -> Minutes:
    variants = {key: figures_of(tally) for key, tally in rollup.variants.items()}
    total, sites = figures_of(rollup.total()), list_slices(rollup.sites)
    return Minutes(first, last + Period.HOUR.span_s, total, variants, sites)


def read_series(
    store: Store, route: str, period: Period, now: float, buckets_per_point: int = 1
) -> Series:
    """A quiet route needs wider points, and quantiles cannot be pooled afterwards."""
    with store.read() as db:
        found = read_rollups(db, route, period, now)
    span_s = period.span_s * buckets_per_point
    pooled: dict[int, Rollup] = {}
    for start in period.starts(now):
        rollup = found.get(start, Rollup())
        if (point := pooled.setdefault(start - start % span_s, rollup)) is not rollup:
            point.add(rollup)
    buckets = pooled.values()
    names = {key: it.name for bucket in buckets for key, it in bucket.variants.items() if it.name}
    return Series(
        span_s,
        list(pooled),
        [figures_of(bucket.total()) if bucket.variants else None for bucket in buckets],
        [
            VariantSeries(name, key, [_point(bucket.variants.get(key)) for bucket in buckets])
            for key, name in names.items()
        ],
    )


def figures_of(tally: Tally) -> Figures:
    def seen(outcomes: frozenset[Outcome]) -> int:
        return sum(tally.seen.get(outcome, 0) for outcome in outcomes)

    requests, adjustment = tally.assigned, tally.gave_up - tally.mistaken
    return Figures(
        requests=requests,
        served=tally.served,
        empty=Count(tally.empty, tally.completed),
        failed=Count(tally.failed, tally.judged),
        skipped=tally.skipped,
        lost=Count(tally.lost, requests),
        latency=_latency(tally.answer_ms),
        first_output=_latency(tally.first_output_ms),
        users_empty=Count(seen(UNANSWERED), seen(COMPLETED)),
        users_failed=Count(seen(FAILED) + adjustment, seen(COMPLETED | FAILED) + adjustment),
        gave_up=tally.gave_up,
        mistaken=tally.mistaken,
        causes=tally.causes,
        users_latency=_latency(tally.seen_ms),
        rescued=Count(tally.rescued, requests),
        hedged=Count(tally.hedged, requests),
        hedges_won=Count(tally.hedges_won, tally.hedged),
        input_tokens=tally.input_tokens,
        output_tokens=tally.output_tokens,
        serving=Spend(tally.serving_billed_usd, tally.serving_estimated_usd),
        hedging=Spend(tally.hedging_billed_usd, tally.hedging_estimated_usd),
        unpriced=tally.unpriced,
        feedback=[
            FeedbackRate(name, Count(tally.feedback_yes[name], given), Count(given, tally.served))
            for name, given in sorted(tally.feedback_given.items())
        ],
    )


def list_slices(slices: dict[str, Slice], variant: str | None = None) -> list[SliceStatus]:
    return [
        SliceStatus(
            name,
            variant,
            Count(it.empty, it.completed),
            Count(it.failed, it.judged),
            _latency(it.answer_ms),
        )
        for name, it in sorted(slices.items(), key=lambda item: -item[1].judged)
    ]


def _point(tally: Tally | None) -> Figures | None:
    return figures_of(tally) if tally else None


def _latency(histogram: Histogram) -> Latency | None:
    p50_ms, p95_ms = quantile_ms(histogram, 0.5), quantile_ms(histogram, 0.95)
    if p50_ms is None or p95_ms is None:
        return None
    return Latency(p50_ms, p95_ms, sum(histogram.values()))
