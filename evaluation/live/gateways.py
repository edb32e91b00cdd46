"""A row for each gateway: its latest batch, when it last had nothing left to write, and which
requests were then open."""

import os
import socket
from collections.abc import Mapping
from typing import Any

import msgspec
import sqlalchemy as sa

from understudy.evaluation.records import OpenSince
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import gateways

_KEEP_S = 7 * 86_400
# The store cannot tell a stalled gateway from one whose machine is gone. Its own metrics can.
_TAKEN_FOR_GONE_S = 600
# One that has written nothing for this long holds no watch back.
_SILENT_S = 15

_decode_open = msgspec.msgpack.Decoder(dict[str, OpenSince]).decode
_OPEN = sa.select(gateways.c.open_since).where(
    gateways.c.open_since.is_not(None),
    sa.func.abs(gateways.c.caught_up_at - sa.bindparam("now", type_=sa.Double)) < _SILENT_S,
)


def is_new_batch(db: sa.Connection, gateway: str, batch: str, at: float) -> bool:
    """False for one that is offered again because the answer to its commit was lost."""
    insert = upsert(db, gateways).values(
        id=gateway, last_batch=batch, started_at=at, caught_up_at=at
    )
    noting = insert.on_conflict_do_update(
        index_elements=["id"],
        set_={"last_batch": batch},
        where=gateways.c.last_batch.is_distinct_from(batch),
    )
    return db.execute(noting.returning(gateways.c.id)).first() is not None


def note_caught_up(
    store: Store,
    gateway: str,
    now: float,
    address: str | None = None,
    still_open: Mapping[str, OpenSince] | None = None,
) -> None:
    open_since = msgspec.msgpack.encode(still_open) if still_open else None
    noted = {"caught_up_at": now, "address": address, "pid": os.getpid(), "open_since": open_since}
    with store.write() as db:
        insert = upsert(db, gateways).values(id=gateway, started_at=now, **noted)
        db.execute(insert.on_conflict_do_update(index_elements=["id"], set_=noted))
        db.execute(gateways.delete().where(gateways.c.caught_up_at < now - _KEEP_S))


def read_open_since(db: sa.Connection, route: str, now: float) -> OpenSince:
    every = map(_decode_open, db.scalars(_OPEN, {"now": now}))
    return OpenSince.earliest(by_route[route] for by_route in every if route in by_route)


def read_gateways(
    db: sa.Connection, now: float, silent_s: float
) -> tuple[float | None, dict[str, float]]:
    """When any last caught up. And by address, when each that seems to have stalled did."""
    # A later time is from before the clock was set back.
    rows = db.execute(sa.select(gateways).where(gateways.c.caught_up_at <= now + silent_s)).all()
    latest = {it.address: it for it in sorted(rows, key=lambda it: it.caught_up_at) if it.address}
    writing = sum(now - it.caught_up_at < silent_s for it in latest.values())

    def is_replaced(at: float) -> bool:
        return writing >= sum(it.started_at <= at <= it.caught_up_at for it in rows)

    stalled = {
        address: it.caught_up_at
        for address, it in latest.items()
        if silent_s <= now - it.caught_up_at < _TAKEN_FOR_GONE_S
        and not (is_replaced(it.caught_up_at) or _has_died_here(it))
    }
    return max((it.caught_up_at for it in rows), default=None), stalled


def _has_died_here(gateway: sa.Row[Any]) -> bool:
    try:
        if gateway.address.rpartition(":")[0] == socket.gethostname():
            os.kill(gateway.pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
