"""A judge as a suite's scorer."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo

from understudy.evaluation.judges.examples import answer_in
from understudy.evaluation.judges.instructions import JudgeKind
from understudy.evaluation.judges.judge import Judge, load_judge
from understudy.evaluation.judges.material import Subject, request_passages, turn_passages
from understudy.evaluation.judges.trust import distrust
from understudy.evaluation.judges.verdicts import ask_judge
from understudy.evaluation.scorers.base import Score, Scorer, ScoreStatus, Services, could_not_score
from understudy.evaluation.suites.cases import Case
from understudy.evaluation.suites.transcript import Transcript
from understudy.policies.config.fields import RelativePath
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject
from understudy.policies.routing import Variant

# For a pairwise judge, a tie.
_PASS_AT = {JudgeKind.SCORE: 0.7, JudgeKind.PASS_FAIL: 1, JudgeKind.PAIRWISE: 0.5}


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
