"""A run's report: what the terminal, the JSON, the CI summary and the console all show."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from understudy.evaluation.scoring.scorers.base import ScoreStatus
from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.evaluation.suites.baseline import Baseline
from understudy.evaluation.suites.checks import ThresholdCheck, run_checks
from understudy.evaluation.suites.results import CALL_FAILED, CaseResult, Scorecard, scorecard
from understudy.evaluation.suites.suite import Suite
from understudy.policies.routing import Variant

FORMAT, VERSION = "understudy report", 1


class Source(StrEnum):
    LIVE = "live"
    REPLAY = "replay"
    RESCORE = "rescore"


class ModelReport(Struct, frozen=True, kw_only=True):
    name: str
    model: str
    lab: str
    fingerprint: str
    # None with --report-only.
    verdict: Verdict | None
    checks: list[ThresholdCheck]
    scorecard: Scorecard
    by_tag: dict[str, Scorecard]
    # Cases that the baseline passed and it does not, and the reverse.
    newly_missed: list[str]
    newly_passed: list[str]
    # Cases on which its trials disagree: suspect the prompt.
    unstable: list[str]
    results: list[CaseResult]


class CapStop(Struct, frozen=True):
    """The spend cap ended the run."""

    skipped_cases: int
    cap_usd: float
    # The worst case of the call that did not fit.
    needed_usd: float


class RunReport(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    run_id: str
    suite: str
    started_at: float
    source: Source
    # None with --report-only, or when it was stopped.
    verdict: Verdict | None = None
    stopped: CapStop | None = None
    cases: int
    # Only some of the suite's cases were chosen.
    is_partial: bool
    trials: int
    # By this command. `held_usd` is the worst case of the calls that reported no cost.
    spent_usd: float
    held_usd: float
    # The saved replies, for --resume and --rescore.
    run_file: str | None
    baseline_model: str | None = None
    best: str | None = None
    best_fallback: str | None = None
    # Cases that every model answered wrongly: suspect the label.
    missed_by_all: list[str] = []
    # Empty when it was stopped: a part of a run is no score.
    models: list[ModelReport] = []


def model_report(
    suite: Suite,
    variant: Variant,
    results: list[CaseResult],
    baseline: Baseline | None,
    *,
    with_verdict: bool,
) -> ModelReport:
    scorers = suite.settings.scorers
    card = scorecard(results, scorers)
    checks = run_checks(card, suite.settings, baseline) if with_verdict else []
    by_case = _by_case(results)
    by_tag: dict[str, list[CaseResult]] = defaultdict(list)
    for case in suite.cases:
        for tag in case.tags if case.id in by_case else ():
            by_tag[tag] += by_case[case.id]
    statuses = {id_: {result.status for result in each} for id_, each in by_case.items()}
    before = {id_: case.passed for id_, case in baseline.cases.items()} if baseline else {}
    return ModelReport(
        name=variant.name,
        model=variant.model,
        lab=variant.lab,
        fingerprint=variant.fingerprint,
        verdict=combine(check.verdict for check in checks) if with_verdict else None,
        checks=checks,
        scorecard=card,
        by_tag={tag: scorecard(each, scorers) for tag, each in sorted(by_tag.items())},
        newly_missed=[
            k for k, passed in before.items() if passed and ScoreStatus.MISSED in statuses[k]
        ],
        newly_passed=[
            k for k, passed in before.items() if not passed and statuses[k] == {ScoreStatus.PASSED}
        ],
        unstable=[id_ for id_, trials in by_case.items() if _disagree(trials)],
        results=results,
    )


def best_two(models: Sequence[ModelReport]) -> tuple[str | None, str | None]:
    """The best that did not fail, and the best from another lab, which shares no outage with it."""
    # With no verdicts, a model that is down or never right would otherwise be recommended.
    fit = (m for m in models if m.verdict is not Verdict.FAIL and m.scorecard.passed.count)
    ranked = sorted(fit, key=_rank)
    if len(models) < 2 or not ranked:
        return None, None
    return ranked[0].name, next((each.name for each in ranked if each.lab != ranked[0].lab), None)


def missed_by_all(models: Sequence[ModelReport]) -> list[str]:
    """A call that failed says nothing about the label, so two models must have answered."""
    answered = [
        _by_case([result for result in each.results if result.outcome not in CALL_FAILED])
        for each in models
    ]
    suspects = []
    for id_ in dict.fromkeys(result.case for result in models[0].results):
        answers = [each[id_] for each in answered if id_ in each]
        if len(answers) > 1 and all(
            r.status is ScoreStatus.MISSED for each in answers for r in each
        ):
            suspects.append(id_)
    return suspects


def _rank(model: ModelReport) -> tuple[float, ...]:
    card = model.scorecard
    mean, passed = round(card.geometric_mean or 0, 6), card.passed.percent or 0
    return -mean, -passed, card.empty.count, card.cost_usd, card.p95_ms or 0


def _by_case(results: Sequence[CaseResult]) -> dict[str, list[CaseResult]]:
    grouped = defaultdict(list)
    for result in results:
        grouped[result.case].append(result)
    return dict(grouped)


def _disagree(trials: list[CaseResult]) -> bool:
    decided = [
        t for t in trials if t.outcome not in CALL_FAILED and t.status is not ScoreStatus.ERROR
    ]
    return len({(t.status, *(score.status for score in t.scores.values())) for t in decided}) > 1
