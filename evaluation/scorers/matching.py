"""Scorers that compare one value of the answer with a label."""

import math
from typing import Any

from pydantic import Field

from understudy.evaluation.scorers.base import (
    PASSED,
    FieldScorer,
    Labelled,
    ListLabelled,
    Score,
    Services,
    missed,
    shown,
)
from understudy.evaluation.scorers.comparing import as_number, same
from understudy.evaluation.suites.cases import MISSING, Case, Row
from understudy.evaluation.suites.transcript import Transcript


class _Comparing(FieldScorer, Labelled):
    normalize: bool = Field(False, description="Ignore case, accents, punctuation and spacing")

    def matches(self, label: Any, found: Any, case: Case) -> bool:
        as_written = (case.is_untyped and isinstance(label, str)) or not self.field
        return same(label, found, normalize=self.normalize, as_written=as_written)


class Equals(_Comparing):
    async def score(self, transcript: Transcript, services: Services) -> Score:
        label, found = self.label(transcript.case), self.value_in(transcript)
        if not self.field and isinstance(label, dict | list):
            found = transcript.document
        if self.matches(label, found, transcript.case):
            return PASSED
        return missed(f"expected {shown(label)}, got {shown(found)}")


class OneOf(_Comparing, ListLabelled):
    async def score(self, transcript: Transcript, services: Services) -> Score:
        labels, found = self.labels(transcript.case), self.value_in(transcript)
        if any(self.matches(label, found, transcript.case) for label in labels):
            return PASSED
        return missed(f"expected one of {shown(labels)}, got {shown(found)}")


class InRange(FieldScorer, Labelled):
    falloff: float | None = Field(
        None, gt=0, description="The distance outside the range at which the score is 0.61"
    )

    def has_label(self, case: Case) -> bool:
        return self.label(case) not in (MISSING, None) and bool(self._range(case))

    async def score(self, transcript: Transcript, services: Services) -> Score:
        low, high = self._range(transcript.case)
        found = self.value_in(transcript)
        if (number := as_number(found)) is None:
            return missed(f"expected a number, got {shown(found)}")
        if low <= number <= high:
            return PASSED
        steps = max(low - number, number - high) / self.falloff if self.falloff else math.inf
        note = f"expected {low:g} to {high:g}, got {number:g}"
        # A very near miss would otherwise round up to a pass.
        return self.graded(min(math.exp(-steps * steps / 2), 1 - 1e-9), note)

    def _range(self, case: Case) -> tuple[float, float]:
        label = self.label(case)
        if isinstance(label, dict):
            named = Row(label, case.place, case.is_untyped)
            ends = [named.get("min"), named.get("max")]
        else:
            ends = label if isinstance(label, list) else [label, label]
        numbers = [
            open_end if end is None or end is MISSING else as_number(end)
            for end, open_end in zip(ends, (-math.inf, math.inf), strict=False)
        ]
        low, high = numbers if len(ends) == 2 else (None, None)
        if low is None or high is None or low > high or (low, high) == (-math.inf, math.inf):
            record, path = self.source(case)
            raise record.mistake(path, "Give a number such as 1200.5, or a range such as [2, 4]")
        return low, high
