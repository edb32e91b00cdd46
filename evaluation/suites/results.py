"""Scores what a model did on one case. A call that gave no usable answer is a miss."""

from collections.abc import Iterable

from msgspec import Struct

from understudy.evaluation.scorers.base import (
    NOT_APPLICABLE,
    Score,
    Scorer,
    ScoreStatus,
    could_not_score,
    missed,
)
from understudy.evaluation.suites.case_run import UNDER_TEST, CaseRun, CaseServices
from understudy.evaluation.suites.conversation import Played
from understudy.evaluation.suites.transcript import Transcript
from understudy.policies.answers import FAILED, UNANSWERED, Outcome

EXCERPT_CHARACTERS = 2000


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
    # Excerpts, kept only where it did not pass.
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


async def score_case(case_run: CaseRun, played: Played, scorers: dict[str, Scorer]) -> CaseResult:
    case, transcript = case_run.case, played.transcript
    for_all = _unscorable(played)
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


def _unscorable(played: Played) -> Score | None:
    """What every scorer gives without being asked. Silence would pass `forbids`, for one."""
    transcript = played.transcript
    outcome, failure = transcript.outcome, transcript.answer.failure
    if outcome in FAILED:
        cause = f"{failure.status} {failure.message:.200}" if failure else "the answer is not JSON"
        return missed(f"{outcome}: {cause}")
    if outcome in UNANSWERED and transcript.case.answerable:
        return missed(f"{outcome} on an answerable case")
    if played.is_stuck:
        return missed("still calling tools at max_tool_rounds")
    return could_not_score(played.user_error) if played.user_error else None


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
