"""Plain measurements. With a limit one is a score; without, it is only reported."""

from typing import Literal

from pydantic import Field

from understudy.evaluation.scorers.base import (
    NOT_APPLICABLE,
    PASSED,
    FieldScorer,
    Score,
    ScoreStatus,
    Services,
    missed,
)
from understudy.evaluation.suites.cases import MISSING
from understudy.evaluation.suites.transcript import Transcript


class Measure(FieldScorer):
    of: Literal["characters", "words", "items", "turns", "tool_calls"] = Field(
        description="What is counted"
    )
    min: float | None = Field(None, description="The least that passes")
    max: float | None = Field(None, description="The most that passes")

    @property
    def is_measurement(self) -> bool:
        return self.min is None and self.max is None

    async def score(self, transcript: Transcript, services: Services) -> Score:
        count = self._count(transcript)
        if count is None:
            # Counted as 0, it would be within any upper limit.
            note = f"the answer has no {self.of} to count in {self.field or 'its JSON'}"
            return NOT_APPLICABLE if self.is_measurement else missed(note)
        if self.min is not None and count < self.min:
            return missed(f"{count} {self.of}, and the least is {self.min:g}")
        if self.max is not None and count > self.max:
            return missed(f"{count} {self.of}, and the most is {self.max:g}")
        return Score(ScoreStatus.MEASURED, count) if self.is_measurement else PASSED

    def _count(self, transcript: Transcript) -> int | None:
        if self.of == "turns":
            return 1 + sum(turn.role == "user" for turn in transcript.turns)
        if self.of == "tool_calls":
            return len(transcript.tool_calls)
        if self.of == "items":
            found = self.value_in(transcript) if self.field else transcript.document
            return len(found or ()) if isinstance(found, list | None) else None
        if self.value_in(transcript) is MISSING:
            return None
        text = self.text_in(transcript)
        return len(text.split() if self.of == "words" else text)
