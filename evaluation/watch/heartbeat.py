"""Shows that an evaluator is at work. Without one nothing alerts and nothing is rolled back."""

import sqlalchemy as sa

from understudy.evaluation.store.database import upsert
from understudy.evaluation.watch.tables import heartbeats

STALLED_AFTER_S = 30


def beat(db: sa.Connection, now: float) -> None:
    insert = upsert(db, heartbeats).values(name="watch", at=now)
    db.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"at": now}))


def read_heartbeat(db: sa.Connection) -> float | None:
    at: float | None = db.scalar(sa.select(heartbeats.c.at).where(heartbeats.c.name == "watch"))
    return at
