"""The scorers that a suite can name with `type`, and the two that ask someone else: the user's
own hook, and a judge."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo

from understudy.evaluation.scoring.cases import MISSING, Case
from understudy.evaluation.scoring.hooks import Hook, wrong_answer
from understudy.evaluation.scoring.judges.calibration import answer_in, distrust
from understudy.evaluation.scoring.judges.judge import Judge, JudgeKind, load_judge
from understudy.evaluation.scoring.judges.verdicts import (
    Subject,
    ask_judge,
    request_passages,
    turn_passages,
)
from understudy.evaluation.scoring.scorers.base import (
    NOT_APPLICABLE,
    Score,
    Scorer,
    ScoreStatus,
    Services,
    could_not_score,
)
from understudy.evaluation.scoring.scorers.structure import JsonSchema, Tool
from understudy.evaluation.scoring.scorers.text import (
    Abstains,
    Answers,
    Cites,
    Contains,
    Forbids,
    Verbatim,
)
from understudy.evaluation.scoring.scorers.values import Equals, InRange, Measure, OneOf, Ranking
from understudy.evaluation.scoring.transcript import Transcript, arguments_of
from understudy.policies.config.documents import mistake, suggestion
from understudy.policies.config.fields import RelativePath
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject
from understudy.policies.routing import Variant

_EXPECTED = 'a score from 0 to 1, true, false, null, {"score", "note"} or {"error"}'


# For a pairwise judge, a tie.
_PASS_AT = {JudgeKind.SCORE: 0.7, JudgeKind.PASS_FAIL: 1, JudgeKind.PAIRWISE: 0.5}


class Custom(Scorer):
    hook: Hook = Field(description="Gives a score for `case`, `text`, `output` and the rest")

    async def score(self, transcript: Transcript, services: Services) -> Score:
        question = {
            "case": transcript.case.fields,
            "text": transcript.answer.text,
            "output": None if transcript.document is MISSING else transcript.document,
            "tool_calls": [
                {"name": call.name, "arguments": arguments_of(call)}
                for call in transcript.tool_calls
            ],
            "turns": msgspec.to_builtins(transcript.turns),
        }
        answer = await services.ask(self.hook, question)
        given = answer if isinstance(answer, dict) else {"score": answer}
        if given.get("error"):
            return could_not_score(str(given["error"]))
        value, note = given.get("score", MISSING), str(given.get("note") or "")
        if value is None:
            return NOT_APPLICABLE
        if not (isinstance(value, int | float) and 0 <= value <= 1):
            raise wrong_answer(self.hook, f"case {transcript.case.id}", answer, _EXPECTED)
        return self.graded(float(value), note)


def _judge_file(typed: Any, info: ValidationInfo) -> Judge:
    if not isinstance(typed, str):
        raise ValueError("It should be a path")
    path: Path = TypeAdapter(RelativePath).validate_python(typed, context=info.context)
    try:
        judge = load_judge(path)
        # A bad calibration set is found now, not after the run has been paid for.
        distrust(judge)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return judge


class Judged(Scorer):
    file: Annotated[Judge, PlainValidator(_judge_file)] = Field(description="The judge's file")
    reference: str | None = Field(
        None, description="The case's field that holds a good answer. Pairwise: `reference`"
    )

    @property
    def _reference_field(self) -> str | None:
        return self.reference or ("reference" if self.file.kind is JudgeKind.PAIRWISE else None)

    def has_label(self, case: Case) -> bool:
        return not self._reference_field or bool(answer_in(case, self._reference_field))

    def case_fields(self) -> Sequence[str]:
        return [self._reference_field] if self._reference_field else []

    def variants(self) -> Sequence[Variant]:
        return [self.file.variant]

    def definition(self) -> JsonObject:
        return super().definition() | {"file": self.file.fingerprint}

    def distrust(self) -> str | None:
        return distrust(self.file)

    async def score(self, transcript: Transcript, services: Services) -> Score:
        judge, field, turns = self.file, self._reference_field, transcript.turns
        subject = Subject(
            request_passages(transcript.wire, transcript.request),
            [
                part
                for turn in turns
                for part in turn_passages(turn.role, turn.text, turn.tool_calls)
            ],
            answer_in(transcript.case, field) if field else None,
        )
        verdict = await ask_judge(judge, subject, partial(services.call, judge.variant))
        if verdict.score is None:
            return could_not_score(verdict.note)
        passes = verdict.score >= (self.pass_at or _PASS_AT[judge.kind])
        return Score(
            ScoreStatus.PASSED if passes else ScoreStatus.MISSED, verdict.score, verdict.reasoning
        )


SCORERS: dict[str, type[Scorer]] = {
    "equals": Equals,
    "one_of": OneOf,
    "range": InRange,
    "contains": Contains,
    "forbids": Forbids,
    "json_schema": JsonSchema,
    "tool": Tool,
    "verbatim": Verbatim,
    "cites": Cites,
    "measure": Measure,
    "ranking": Ranking,
    "answers": Answers,
    "abstains": Abstains,
    "judge": Judged,
    "custom": Custom,
}


def _scorer(typed: Any, info: ValidationInfo) -> Scorer:
    """A bare type will do for a scorer that needs no other key."""
    keys = dict(typed) if isinstance(typed, dict) else {"type": typed}
    given = next((keys.pop(key) for key in keys if str(key).strip().lower() == "type"), None)
    kind = str(given).strip().lower().replace("-", "_").replace(" ", "_")
    if kind not in SCORERS:
        state = "missing" if given is None else f"{given!r:.80}"
        raise mistake(["type"], f"is {state}. {suggestion(kind, SCORERS)}")
    return SCORERS[kind].model_validate({**keys, "type": kind}, context=info.context)


AnyScorer = Annotated[Scorer, PlainValidator(_scorer)]
