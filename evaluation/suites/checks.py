"""Holds a scorecard to the suite's thresholds and its baseline. Missing evidence is no pass."""

from collections.abc import Iterator

from msgspec import Struct

from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.suites.baseline import Baseline, some_of
from understudy.evaluation.suites.results import Rate, Scorecard
from understudy.evaluation.suites.suite import SuiteSettings, Thresholds

# So that the jitter of a fast model is no regression.
_P95_SLACK_MS = 250
# 95 - 5 must let 18 of 20 through, whatever floats make of it.
_EPSILON = 1e-9


class ThresholdCheck(Struct, frozen=True):
    name: str
    verdict: Verdict
    detail: str


def run_checks(
    card: Scorecard, settings: SuiteSettings, baseline: Baseline | None
) -> list[ThresholdCheck]:
    limits = settings.thresholds
    checks = list(_score_checks(card, settings, baseline))
    if not checks:
        detail = "nothing to hold them to. Use --save-baseline, or set thresholds.min_pass_percent"
        checks.append(ThresholdCheck("scores", Verdict.INCONCLUSIVE, detail))
    if card.empty.of:
        checks.append(_at_most("empty", card.empty, limits.max_empty_percent, Verdict.FAIL))
    checks += _completeness_checks(card, limits)
    checks += [*_latency_check(card, limits, baseline), _critical_check(card)]
    return _without_untrusted(checks, settings)


def unfit_for_baseline(card: Scorecard, limits: Thresholds) -> str | None:
    """Why these scores would let a worse model through later."""
    unmet = (c for c in _completeness_checks(card, limits) if c.verdict is not Verdict.PASS)
    return next((f"{check.name} {check.detail}" for check in unmet), None)


def counted(rate: Rate) -> str:
    if rate.percent is None:
        return "n/a"
    return f"{round(rate.count, 1):.10g}/{rate.of} ({_percent(rate.percent)})"


def _without_untrusted(
    checks: list[ThresholdCheck], settings: SuiteSettings
) -> list[ThresholdCheck]:
    """A judge that is not calibrated can neither pass a model nor fail one."""
    doubts = {name: why for name, scorer in settings.scorers.items() if (why := scorer.distrust())}
    if not doubts:
        return checks
    swayed = {"passed", "critical", *(f"score:{name}" for name in doubts)}
    return [
        *(check for check in checks if check.name not in swayed),
        *(
            ThresholdCheck(f"judge:{name}", Verdict.INCONCLUSIVE, why)
            for name, why in doubts.items()
        ),
    ]


def _completeness_checks(card: Scorecard, limits: Thresholds) -> Iterator[ThresholdCheck]:
    yield _at_most("failed_calls", card.failed_calls, limits.max_failed_percent, Verdict.FAIL)
    if card.unscored.count:
        yield _at_most("unscored", card.unscored, limits.max_unscored_percent, Verdict.INCONCLUSIVE)


def _score_checks(
    card: Scorecard, settings: SuiteSettings, baseline: Baseline | None
) -> Iterator[ThresholdCheck]:
    limits = settings.thresholds
    before = baseline.pass_percent if baseline else None
    yield from _at_least(
        "passed", card.passed, limits.min_pass_percent, before, limits.tolerance_points
    )
    for name, rate in card.scores.items():
        scorer = settings.scorers[name]
        before = baseline.score_percents.get(name) if baseline else None
        own = scorer.tolerance_points
        tolerance = limits.tolerance_points if own is None else own
        yield from _at_least(f"score:{name}", rate, scorer.min_percent, before, tolerance)


def _at_least(
    name: str, rate: Rate, minimum: float | None, before: float | None, tolerance: float
) -> Iterator[ThresholdCheck]:
    floors = [] if minimum is None else [(minimum, "the minimum")]
    if before is not None:
        floors.append((before - tolerance, f"the baseline's {_percent(before)} less {tolerance:g}"))
    if not floors:
        return
    floor, source = max(floors)
    verdict = Verdict.INCONCLUSIVE
    # Scorer errors decide nothing: a pass holds if all were misses, a fail if all were passes.
    if rate.percent is not None and rate.percent >= floor - _EPSILON:
        verdict = Verdict.PASS
    elif rate.of and 100 * (rate.count + rate.errors) / rate.of < floor - _EPSILON:
        verdict = Verdict.FAIL
    unscored = f" with {rate.errors} unscored" if rate.errors else ""
    detail = f"{counted(rate)}{unscored}, floor {_percent(max(floor, 0))} ({source})"
    yield ThresholdCheck(name, verdict, detail)


def _at_most(name: str, rate: Rate, limit: float, otherwise: Verdict) -> ThresholdCheck:
    verdict = Verdict.PASS if (rate.percent or 0) <= limit + _EPSILON else otherwise
    return ThresholdCheck(name, verdict, f"{counted(rate)}, limit {_percent(limit)}")


def _latency_check(
    card: Scorecard, limits: Thresholds, baseline: Baseline | None
) -> Iterator[ThresholdCheck]:
    limit_ms: float | None = limits.max_p95_ms
    if limit_ms is None and baseline and baseline.p95_ms is not None:
        limit_ms = baseline.p95_ms * limits.max_p95_ratio + _P95_SLACK_MS
    if limit_ms is not None and card.p95_ms is not None:
        verdict = Verdict.PASS if card.p95_ms <= limit_ms else Verdict.FAIL
        yield ThresholdCheck("p95", verdict, f"{card.p95_ms:,.0f} ms, limit {limit_ms:,.0f} ms")


def _critical_check(card: Scorecard) -> ThresholdCheck:
    if card.critical_misses:
        return ThresholdCheck("critical", Verdict.FAIL, f"missed {some_of(card.critical_misses)}")
    if card.critical_unscored:
        detail = f"could not score {some_of(card.critical_unscored)}"
        return ThresholdCheck("critical", Verdict.INCONCLUSIVE, detail)
    return ThresholdCheck("critical", Verdict.PASS, "no critical miss")


def _percent(value: float) -> str:
    return f"{round(value, 1):g}%"
