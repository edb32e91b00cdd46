"""Scores a ranked list against the ids that would be right."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from understudy.evaluation.scorers.base import (
    FieldScorer,
    ListLabelled,
    Score,
    ScoreStatus,
    Services,
    shown,
)
from understudy.evaluation.suites.cases import MISSING, as_text
from understudy.evaluation.suites.transcript import Transcript

# A model that loops can list thousands, and each may cost the resolver a lookup.
MAX_RANK = 100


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
            return Score(ScoreStatus.MISSED, 0, note)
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
