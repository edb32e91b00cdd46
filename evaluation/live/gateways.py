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


def note_caught_up(store: Store, gateway: str, now: float, address: str | None = None) -> None:
    noted = {"caught_up_at": now, "address": address}
    with store.write() as db:
        insert = upsert(db, gateways).values(id=gateway, **noted)
        db.execute(insert.on_conflict_do_update(index_elements=["id"], set_=noted))
        db.execute(gateways.delete().where(gateways.c.caught_up_at < now - _KEEP_S))


def note_stopped(store: Store, address: str) -> None:
    """Nothing more is expected from that address."""
    with store.write() as db:
        db.execute(gateways.update().filter_by(address=address).values(address=None))


def last_caught_up(db: sa.Connection, by: float) -> dict[str | None, float]:
    """By address, so that a gateway that is started again takes the place of one that was killed.
    A time after `by` is from before the clock was set back."""
    latest = sa.select(gateways.c.address, sa.func.max(gateways.c.caught_up_at))
    rows = db.execute(latest.where(gateways.c.caught_up_at <= by).group_by(gateways.c.address))
    return {row[0]: row[1] for row in rows}
