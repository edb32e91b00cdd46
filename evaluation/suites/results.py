"""Scores what a model did on each case, and adds the results up. A call that gave no usable
answer is a miss. Every rate keeps its counts, and 0 of 0 is no rate."""

import math
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

from msgspec import Struct

from understudy.evaluation.scoring.scorers.base import (
    NOT_APPLICABLE,
    Score,
    Scorer,
    ScoreStatus,
    could_not_score,
    missed,
)
from understudy.evaluation.scoring.scorers.values import UNRESOLVED
from understudy.evaluation.scoring.transcript import Transcript
from understudy.evaluation.statistics.summaries import geometric_mean, percentile, wilson_interval
from understudy.evaluation.suites.calls import UNDER_TEST, CaseRun, CaseServices
from understudy.evaluation.suites.conversation import CaseEnding
from understudy.policies.answers import FAILED, UNANSWERED, Outcome

EXCERPT_CHARACTERS = 2000


CALL_FAILED = (Outcome.ERROR, Outcome.TIMEOUT)


class CaseResult(Struct, frozen=True, kw_only=True):
    case: str
    trial: int
    outcome: Outcome
    # It passes when every scorer that applies does.
    status: ScoreStatus
    # The same, over the scorers and the cases that are critical.
    critical: ScoreStatus
    # What kept it from being scored at all.
    problem: str
    scores: dict[str, Score]
    # Excerpts, kept only where it did not pass. `saved_runs` has the whole of every case.
    input: str
    answer: str
    answerable: bool
    # One for each call to the model under test.
    latencies_ms: list[float]
    cost_usd: float
    # Of the simulated user, and of scorers that call models.
    scoring_cost_usd: float
    cost_is_partial: bool
    cut_by_our_limit: bool


async def score_case(
    case_run: CaseRun, ending: CaseEnding, scorers: dict[str, Scorer]
) -> CaseResult:
    case, transcript = case_run.case, ending.transcript
    for_all = _unscorable(ending)
    scores = {}
    for name, scorer in scorers.items():
        if not scorer.applies(case) or (for_all and scorer.is_measurement):
            scores[name] = NOT_APPLICABLE
        else:
            scores[name] = for_all or await scorer.score(transcript, CaseServices(case_run, name))
    status = for_all.status if for_all else _worst(scores.values())
    critical = _worst(score for name, score in scores.items() if scorers[name].is_critical(case))
    if case.critical:
        # One that nothing checked, as when its label is blank, has not been shown to pass.
        critical = ScoreStatus.ERROR if status is ScoreStatus.NOT_APPLICABLE else status
    own = [call for call in case_run.calls if call.slot.speaker == UNDER_TEST]
    is_shown = status in (ScoreStatus.MISSED, ScoreStatus.ERROR)
    return CaseResult(
        case=case.id,
        trial=case_run.trial,
        outcome=transcript.outcome,
        status=status,
        critical=critical,
        problem=for_all.note if for_all else "",
        scores=scores,
        input=excerpt(_last_question(transcript)) if is_shown else "",
        answer=excerpt(_answer_text(transcript)) if is_shown else "",
        answerable=case.answerable,
        # A quick error says nothing of how long an answer takes.
        latencies_ms=[
            call.latency_ms
            for call in own
            if not call.answer.failure or transcript.outcome is Outcome.TIMEOUT
        ],
        cost_usd=sum(call.cost_usd for call in own),
        scoring_cost_usd=sum(c.cost_usd for c in case_run.calls if c.slot.speaker != UNDER_TEST),
        cost_is_partial=any(call.cost_is_partial for call in case_run.calls),
        cut_by_our_limit=any(call.cut_by_our_limit for call in case_run.calls),
    )


def _unscorable(ending: CaseEnding) -> Score | None:
    """What every scorer gives without being asked. Silence would pass `forbids`, for one."""
    transcript = ending.transcript
    outcome, failure = transcript.outcome, transcript.answer.failure
    if outcome in FAILED:
        cause = f"{failure.status} {failure.message:.200}" if failure else "the answer is not JSON"
        return missed(f"{outcome}: {cause}")
    if outcome in UNANSWERED and transcript.case.answerable:
        return missed(f"{outcome} on an answerable case")
    if ending.is_stuck:
        return missed("still calling tools at max_tool_rounds")
    return could_not_score(ending.user_error) if ending.user_error else None


def _worst(scores: Iterable[Score]) -> ScoreStatus:
    statuses = {score.status for score in scores}
    order = (ScoreStatus.MISSED, ScoreStatus.ERROR, ScoreStatus.PASSED)
    return next((status for status in order if status in statuses), ScoreStatus.NOT_APPLICABLE)


def _last_question(transcript: Transcript) -> str:
    return ["", *filter(None, transcript.wire.user_messages(transcript.request))][-1]


def _answer_text(transcript: Transcript) -> str:
    lines = []
    for turn in transcript.turns:
        said = [turn.text, *(f"{call.name}({call.arguments})" for call in turn.tool_calls)]
        speaker = f"{turn.role}: " if len(transcript.turns) > 1 else ""
        lines.append(speaker + " ".join(filter(None, said)))
    return "\n".join(lines)


def excerpt(text: str, characters: int = EXCERPT_CHARACTERS) -> str:
    """Both ends, since a template's own words come first and a conversation's fault last."""
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]} … {text[-half:]}"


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
    # As billed, so a model whose prompt cache is warm looks cheaper.
    cost_usd: float
    scoring_cost_usd: float
    cost_is_partial: bool


def unresolved_scorers(results: Sequence[CaseResult]) -> list[str]:
    """Those for which answers named things, and the resolver knew none of them."""
    scored = [result.scores for result in results if not result.problem]
    return [
        name
        for name in (scored[0] if scored else ())
        if (notes := [it[name].note for it in scored if it[name] != NOT_APPLICABLE])
        and any(note.startswith(UNRESOLVED) for note in notes)
        and all(note.startswith(UNRESOLVED) or note.endswith("got []") for note in notes)
    ]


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
