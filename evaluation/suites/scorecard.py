"""Adds one model's results up. Every rate keeps its counts, and 0 of 0 is no rate."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean

from msgspec import Struct

from understudy.evaluation.scorers.base import Scorer, ScoreStatus
from understudy.evaluation.statistics.summaries import geometric_mean, percentile, wilson_interval
from understudy.evaluation.suites.results import CaseResult
from understudy.policies.answers import UNANSWERED, Outcome

CALL_FAILED = (Outcome.ERROR, Outcome.TIMEOUT)


class Rate(Struct, frozen=True):
    # The sum of the scores, which is a count where each is 0 or 1.
    count: float
    of: int
    percent: float | None
    # 95%. Trials of one case are not independent, so they count as one observation.
    interval: tuple[float, float]
    # Scorer errors, which are in `of` and add nothing to `count`.
    errors: int = 0
    not_applicable: int = 0


class Scorecard(Struct, frozen=True, kw_only=True):
    passed: Rate
    scores: dict[str, Rate]
    # Means of the scorers that only measure.
    measurements: dict[str, float | None]
    # Of the scores, in percent: strength in one does not make up for weakness in another.
    geometric_mean: float | None
    empty: Rate
    invalid: Rate
    failed_calls: Rate
    unscored: Rate
    critical_misses: list[str]
    critical_unscored: list[str]
    p50_ms: float | None
    p95_ms: float | None
    cost_usd: float
    scoring_cost_usd: float
    cost_is_partial: bool


def scorecard(results: Sequence[CaseResult], scorers: dict[str, Scorer]) -> Scorecard:
    scores = {
        name: _rate([(r.case, r.scores[name].status, r.scores[name].value) for r in results])
        for name, scorer in scorers.items()
        if not scorer.is_measurement
    }
    latencies_ms = [each for result in results for each in result.latencies_ms]
    answerable = [result for result in results if result.answerable]
    return Scorecard(
        passed=_rate([(r.case, r.status, r.status is ScoreStatus.PASSED) for r in results]),
        scores=scores,
        measurements={name: _mean(results, name) for name in scorers if name not in scores},
        geometric_mean=geometric_mean(
            [r.percent for r in scores.values() if r.percent is not None]
        ),
        empty=_share(answerable, UNANSWERED),
        invalid=_share(results, [Outcome.INVALID]),
        failed_calls=_share(results, CALL_FAILED),
        unscored=_rate([(r.case, ScoreStatus.MEASURED, _is_unscored(r)) for r in results]),
        critical_misses=_critical(results, ScoreStatus.MISSED),
        critical_unscored=_critical(results, ScoreStatus.ERROR),
        p50_ms=percentile(latencies_ms, 50),
        p95_ms=percentile(latencies_ms, 95),
        cost_usd=round(math.fsum(result.cost_usd for result in results), 9),
        scoring_cost_usd=round(math.fsum(result.scoring_cost_usd for result in results), 9),
        cost_is_partial=any(result.cost_is_partial for result in results),
    )


def _rate(rows: list[tuple[str, ScoreStatus, float]]) -> Rate:
    counted = [row for row in rows if row[1] is not ScoreStatus.NOT_APPLICABLE]
    count, of = math.fsum(value for _, _, value in counted), len(counted)
    cases = len({case for case, _, _ in counted})
    low, high = wilson_interval(min(count / of * cases, cases) if of else 0, cases)
    return Rate(
        int(count) if count.is_integer() else count,
        of,
        100 * count / of if of else None,
        (round(100 * low, 2), round(100 * high, 2)),
        errors=sum(status is ScoreStatus.ERROR for _, status, _ in counted),
        not_applicable=len(rows) - of,
    )


def _share(results: Sequence[CaseResult], outcomes: Collection[Outcome]) -> Rate:
    return _rate([(r.case, ScoreStatus.MEASURED, r.outcome in outcomes) for r in results])


def _mean(results: Sequence[CaseResult], name: str) -> float | None:
    values = [
        r.scores[name].value for r in results if r.scores[name].status is ScoreStatus.MEASURED
    ]
    return fmean(values) if values else None


def _is_unscored(result: CaseResult) -> bool:
    return ScoreStatus.ERROR in (result.status, *(score.status for score in result.scores.values()))


def _critical(results: Sequence[CaseResult], status: ScoreStatus) -> list[str]:
    return list(dict.fromkeys(result.case for result in results if result.critical is status))
