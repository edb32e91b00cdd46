"""Scorers for identifiers, where one wrong character sends someone to the wrong record."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from understudy.evaluation.scorers.base import (
    PASSED,
    FieldScorer,
    ListLabelled,
    Score,
    Services,
    missed,
    shown,
)
from understudy.evaluation.scorers.comparing import has_token
from understudy.evaluation.scorers.phrases import Pattern, compiled
from understudy.evaluation.suites.cases import Case, as_text
from understudy.evaluation.suites.transcript import Transcript, readable, values_in
from understudy.policies.config.documents import mistake


class Verbatim(FieldScorer, ListLabelled):
    async def score(self, transcript: Transcript, services: Services) -> Score:
        text = self.text_in(transcript)
        if not self.field:
            text = "\n".join([text, *(readable(call.arguments) for call in transcript.tool_calls)])
        wanted = [as_text(label) for label in self.labels(transcript.case)]
        if lacking := [each for each in wanted if not has_token(text, each)]:
            return self.graded(1 - len(lacking) / len(wanted), f"did not copy {shown(lacking)}")
        return PASSED


class Cites(FieldScorer):
    pattern: Pattern | None = Field(None, description="What an id looks like, to find it in text")
    optional: bool = Field(False, description="An answer that cites nothing passes")

    @model_validator(mode="after")
    def _can_find_ids(self) -> Self:
        if not (self.field or self.pattern):
            raise mistake([], "needs `field` or `pattern`, to find the ids in an answer.")
        return self

    async def score(self, transcript: Transcript, services: Services) -> Score:
        cited = self._cited(transcript)
        if not cited:
            return PASSED if self._may_be_silent(transcript.case) else missed("cites nothing")
        if invented := [each for each in cited if not has_token(transcript.shown, each)]:
            note = f"cites {shown(invented)}, which it was not given"
            return self.graded(1 - len(invented) / len(cited), note)
        return PASSED

    def _may_be_silent(self, case: Case) -> bool:
        return self.optional or not case.answerable

    def _cited(self, transcript: Transcript) -> Sequence[str]:
        if not self.pattern:
            return list(dict.fromkeys(values_in(self.value_in(transcript))))
        pattern = compiled(self.pattern)
        found = (
            each[min(1, pattern.groups)] for each in pattern.finditer(self.text_in(transcript))
        )
        return list(dict.fromkeys(filter(None, found)))
