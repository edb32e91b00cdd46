"""A row for each gateway: its latest batch, and when it last had nothing left to write."""

import sqlalchemy as sa

from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import gateways

_KEEP_S = 7 * 86_400


def is_new_batch(db: sa.Connection, gateway: str, batch: str, at: float) -> bool:
    """False for one that is offered again because the answer to its commit was lost."""
    insert = upsert(db, gateways).values(id=gateway, last_batch=batch, caught_up_at=at)
    noting = insert.on_conflict_do_update(
        index_elements=["id"],
        set_={"last_batch": batch},
        where=gateways.c.last_batch.is_distinct_from(batch),
    )
    return db.execute(noting.returning(gateways.c.id)).first() is not None


def note_caught_up(store: Store, gateway: str, now: float) -> None:
    with store.write() as db:
        insert = upsert(db, gateways).values(id=gateway, caught_up_at=now)
        db.execute(insert.on_conflict_do_update(index_elements=["id"], set_={"caught_up_at": now}))
        db.execute(gateways.delete().where(gateways.c.caught_up_at < now - _KEEP_S))


def last_caught_up(db: sa.Connection, by: float) -> float | None:
    """Of any gateway. A time after `by` is from before the clock was set back."""
    latest = sa.select(sa.func.max(gateways.c.caught_up_at)).where(gateways.c.caught_up_at <= by)
    at: float | None = db.scalar(latest)
    return at
