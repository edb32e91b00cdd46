"""What judges made of a trial's pairs, as the gate reads it."""

from collections.abc import Collection
from enum import StrEnum

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.judges.tables import judge_reasoning, judgements, trial_judges
from understudy.evaluation.shadow.trials import Trial
from understudy.evaluation.store.database import Store


class MarkState(StrEnum):
    WAITING = "waiting"
    JUDGED = "judged"
    ERROR = "error"
    # Only one side answered.
    FORFEIT = "forfeit"
    UNANSWERED = "unanswered"
    CUT = "cut"
    # These two go by the request alone, so leaving them out favours neither side.
    ERASED = "erased"
    CANNOT_SERVE = "cannot_serve"


class Mark(Struct, frozen=True, gc=False):
    state: MarkState
    # From -1 to 1. Above 0, the candidate's answer is the worse.
    difference: float | None = None
    problem: str = ""
    cost_usd: float = 0


def load_marks(store: Store, trial: Trial, fingerprint: str) -> list[Mark]:
    """One for each of the trial's first pairs, in their order. Some may still be waiting."""
    query = (
        sa.select(*judgements.c["state", "difference", "problem", "cost_usd"])
        .filter_by(trial_id=trial.id, fingerprint=fingerprint)
        .order_by(judgements.c.position)
    )
    with store.read() as db:
        return [Mark(MarkState(state), *rest) for state, *rest in db.execute(query).all()]


def count_other_versions(store: Store, trial: Trial, name: str, fingerprint: str) -> int:
    others = sa.select(trial_judges.c.fingerprint).filter_by(trial_id=trial.id, name=name)
    with store.read() as db:
        return len(set(db.scalars(others)) - {fingerprint})


def load_reasoning(
    store: Store, trial: Trial, fingerprint: str, sample_ids: Collection[int]
) -> dict[int, str]:
    """By sample id. It is erased with its sample."""
    query = (
        sa.select(*judge_reasoning.c["sample_id", "reasoning"])
        .filter_by(trial_id=trial.id, fingerprint=fingerprint)
        .where(judge_reasoning.c.sample_id.in_(sample_ids))
    )
    with store.read() as db:
        return {sample_id: text.decode() for sample_id, text in db.execute(query)}
