"""Scorers for one value of the answer: against a label, as a ranked list, or as a measurement."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from understudy.evaluation.scoring.cases import MISSING, Case, Row, as_text
from understudy.evaluation.scoring.comparisons import as_number, same
from understudy.evaluation.scoring.scorers.base import (
    NOT_APPLICABLE,
    PASSED,
    FieldScorer,
    Labelled,
    ListLabelled,
    Score,
    ScoreStatus,
    Services,
    missed,
    shown,
)
from understudy.evaluation.scoring.transcript import Transcript

UNRESOLVED = "nothing resolved to an id"
# A model that loops can list thousands, and each may cost the resolver a lookup.
MAX_RANK = 100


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
            row, path = self.source(case)
            raise row.mistake(path, "Give a number such as 1200.5, or a range such as [2, 4]")
        return low, high


def _metric(typed: Any) -> str:
    text = str(typed).strip().lower()
    if not re.fullmatch(r"mrr|(p|hit|mrr)@(100|[1-9][0-9]?)", text):
        raise ValueError(f"It should be p@1, p@5, hit@5 or mrr, with any rank up to {MAX_RANK}")
    return text


class Ranking(FieldScorer, ListLabelled):
    metric: Annotated[str, BeforeValidator(_metric)] = Field(
        "p@1", description="`p@K`, `hit@K`, `mrr` or `mrr@K`"
    )

    async def score(self, transcript: Transcript, services: Services) -> Score:
        kind, _, cut = self.metric.partition("@")
        depth = int(cut or MAX_RANK)
        acceptable = {as_text(label) for label in self.labels(transcript.case)}
        items = self._items(transcript)[:depth]
        ids = [await services.resolve(item) for item in items]
        # A right id earns once, however often it is repeated.
        ranks = [ids.index(each) + 1 for each in acceptable if each in ids]
        if not ranks:
            named = [found or item for found, item in zip(ids, items, strict=True)]
            note = f"expected one of {shown(sorted(acceptable))}, got {shown(named)}"
            is_unresolved = bool(ids) and all(each is None for each in ids)
            return missed(f"{UNRESOLVED}: {note}" if is_unresolved else note)
        value = {"p": len(ranks) / depth, "hit": 1.0, "mrr": 1 / min(ranks)}[kind]
        note = f"first right at rank {min(ranks)}" if value < 1 else ""
        return self.graded(value, note) if self.pass_at else Score(ScoreStatus.PASSED, value, note)

    def _items(self, transcript: Transcript) -> list[Any]:
        found = self.value_in(transcript) if self.field else transcript.document
        if found is MISSING and not self.field:
            return [line.strip() for line in transcript.answer.text.splitlines() if line.strip()]
        if found is MISSING or found is None:
            return []
        return found if isinstance(found, list) else [found]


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
