"""Puts one shadow pair to a judge, under the route's cap. The judge sees only stored text."""

import time
from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from understudy.evaluation.calls.budgets import CapReached
from understudy.evaluation.calls.meter import Metered
from understudy.evaluation.calls.models import CatalogError
from understudy.evaluation.calls.retries import (
    MAX_OUTAGES,
    Retries,
    is_passing,
    is_throttled,
    is_unpaid,
)
from understudy.evaluation.scoring.judges.judge import CALL_TIMEOUT_MS, Judge, JudgeKind
from understudy.evaluation.scoring.judges.quality import Control, are_the_same, spoil
from understudy.evaluation.scoring.judges.verdicts import (
    ASSISTANT,
    Judgement,
    Subject,
    questions,
    read_judgement,
    request_passages,
    turn_passages,
)
from understudy.evaluation.trials.caller import RouteCaller
from understudy.evaluation.trials.marks import (
    JudgeTask,
    LeasedPair,
    Mark,
    Marked,
    MarkState,
    plain_mark,
    unanswered_mark,
)
from understudy.evaluation.trials.trial import PairText
from understudy.policies.answers import Answer
from understudy.policies.errors import ConfigError
from understudy.policies.failures import Failure
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire import FORMATS
from understudy.policies.wire.limits import STRICTEST, with_limits
from understudy.policies.wire.rendering import Request, can_serve, preset_of

# Without it, one failed call would forfeit the three that went with it.
_RETRIES = Retries(throttled=1, broken=1)


class PairJudging(RouteCaller):
    async def mark(self, task: JudgeTask, claim: LeasedPair, made: list[Metered]) -> Marked:
        """Adds each call to `made`. Raises StoreError."""
        if claim.pair.is_against_live and claim.text and claim.text.live:
            claim = replace(claim, text=replace(claim.text, incumbent=claim.text.live))
        judge, text = task.judge, claim.text
        if judge.needs_controls and (
            mark := plain_mark(claim.pair) or _unreadable_or_tied(claim.text)
        ):
            return Marked(claim, mark)
        if not text:
            return Marked(claim, Mark(MarkState.ERASED))
        if not (upstream := self.policy.upstreams.get(judge.variant.upstream)):
            problem = f"Its upstream {judge.variant.upstream} is not in the policy. Add it."
            return self._postponed(claim, problem)
        own, limits = FORMATS[text.format], _privacy_limits(text.request)
        media = own.media(text.request)
        # Media, and a limit beside `provider`, can be sent only in the format that they came in.
        wires = [own] if media or limits.keys() - {"provider"} else FORMATS.values()
        usable = (w for w in wires if can_serve(Request(w, limits), upstream, judge.variant))
        if not (wire := next(usable, None)):
            return Marked(claim, Mark(MarkState.CANNOT_SERVE))
        if mark := unanswered_mark(claim.pair):
            return Marked(claim, mark)
        subjects = _subjects(judge, text)
        control = _control(task, claim, subjects[0])
        asked = [*subjects, control[1]] if control else subjects
        bodies = [
            self._body(Request(wire, question | limits, judge.variant.model), judge.variant)
            for subject in asked
            for question in questions(judge, subject, wire, media)
        ]
        try:
            calls = [
                await self._meter.price(judge.variant.upstream, wire, each, about=text.request)
                for each in bodies
            ]
            replies = await self._meter.send_all(
                calls, timeout_ms=CALL_TIMEOUT_MS, retries=_RETRIES
            )
        except (CapReached, ConfigError, CatalogError) as error:
            return self._postponed(claim, _obstacle(error))
        made += replies
        if any(each.was_unreached for each in replies):
            return self._postponed(claim, "Its upstream cannot be reached. Check the network.")
        answers = [each.reply.answer for each in replies]
        marked = self._outage(claim, answers) or self._read(judge, claim, subjects, answers[:2])
        mark = replace(marked.mark, cost_usd=sum(each.cost_usd or 0 for each in replies))
        if control and mark.state is not MarkState.WAITING:
            score = read_judgement(judge, control[1], answers[2:]).score
            mark = replace(mark, control=control[0], caught=0 if score is None else 1 - 2 * score)
        return replace(marked, mark=mark)

    def _outage(self, claim: LeasedPair, answers: list[Answer]) -> Marked | None:
        """Only a call that brought no reply is made again, never one whose verdict was bad."""
        for failure in (answer.failure for answer in answers if answer.failure):
            problem = f"Its calls fail with status {failure.status}."
            if is_unpaid(failure):
                return self._postponed(claim, f"{problem} Check the key and its credit.", failure)
            if is_passing(failure) and claim.outages + 1 < MAX_OUTAGES:
                postponed = self._postponed(claim, problem, failure)
                return replace(postponed, is_outage=not is_throttled(failure))
        self.pace.note([None], time.monotonic())
        return None

    def _postponed(self, claim: LeasedPair, problem: str, failure: Failure | None = None) -> Marked:
        self.pace.set_back(time.monotonic(), failure.retry_after_ms if failure else None)
        return Marked(claim, Mark(MarkState.WAITING, problem=problem))

    def _read(
        self, judge: Judge, claim: LeasedPair, subjects: list[Subject], answers: list[Answer]
    ) -> Marked:
        shares = [answers] if len(subjects) == 1 else [[answer] for answer in answers]
        verdicts = [read_judgement(judge, *each) for each in zip(subjects, shares, strict=True)]
        mark, reasoning = _compared(verdicts)
        # A judge can write a real address that no sample held.
        return Marked(claim, mark, self._sanitized({"content": reasoning}, claim.text)["content"])


def _privacy_limits(request: JsonObject) -> JsonObject:
    # A judge is sent no preset, which would bring its prompt along.
    return with_limits({"provider": STRICTEST if preset_of(request) else {}}, request)


def _unreadable_or_tied(text: PairText | None) -> Mark | None:
    if text and (text.incumbent.has_media or text.candidate.has_media):
        # An answer's own images and audio are not kept.
        return Mark(MarkState.CUT)
    is_same = text and are_the_same(text.incumbent, text.candidate)
    return Mark(MarkState.SAME, 0) if is_same else None


def _control(task: JudgeTask, claim: LeasedPair, real: Subject) -> tuple[Control, Subject] | None:
    """The incumbent's answer against a spoiled copy, asked exactly as the real pair is."""
    assert claim.text
    answer, request = claim.text.incumbent, "\n".join(passage.text for passage in real.request)
    has_media = FORMATS[claim.text.format].has_media(claim.text.request)
    kinds = [it for it in task.controls if has_media or it is not Control.ANOTHER_MEDIA_ANSWER]
    if not (spoiled := spoil(answer, request, claim.others, kinds, Random())):
        return None
    kind, copy = spoiled
    return kind, replace(real, answer=turn_passages(ASSISTANT, copy.text, copy.tool_calls))


def _subjects(judge: Judge, text: PairText) -> list[Subject]:
    """The candidate's comes last."""
    request = request_passages(FORMATS[text.format], text.request, attaches_media=True)
    incumbent, candidate = (
        turn_passages(ASSISTANT, answer.text, answer.tool_calls)
        for answer in (text.incumbent, text.candidate)
    )
    if judge.kind is JudgeKind.PAIRWISE:
        return [Subject(request, candidate, reference=incumbent)]
    return [Subject(request, incumbent), Subject(request, candidate)]


def _compared(verdicts: Sequence[Judgement]) -> tuple[Mark, str]:
    scores = [each.score for each in verdicts if each.score is not None]
    if error := next((each for each in verdicts if each.score is None), None):
        return Mark(MarkState.ERROR, problem=error.error), error.note
    if len(verdicts) == 1:
        reasoning = f"The new model scores {scores[0]:g} of 1.\n{verdicts[0].reasoning}"
        return Mark(MarkState.JUDGED, 1 - 2 * scores[0]), reasoning
    incumbent, candidate = (f"{each.score:g} of 1. {each.reasoning}" for each in verdicts)
    reasoning = f"The new model scores {candidate}\nThe current one scores {incumbent}"
    return Mark(MarkState.JUDGED, scores[0] - scores[1]), reasoning


def _obstacle(error: CapReached | ConfigError | CatalogError) -> str:
    if isinstance(error, CapReached):
        if error.needed_usd <= error.cap_usd:
            return "The day's spend cap is reached."
        return (
            f"One pair could cost ${error.needed_usd:.4f}, which is more than the day's cap. Raise "
            "shadow.max_usd_per_day, or lower the judge's max_output_tokens."
        )
    return str(error) if isinstance(error, ConfigError) else "Its price cannot be looked up."
