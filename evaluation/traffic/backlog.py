"""Hands observations from gateways to evaluators: each once, and in the order of arrival.

Empty answers and errors finish sooner than good answers. In the order of finishing, every burst of
traffic and every new variant would begin with a run of them, and look like a fault.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

import msgspec
import sqlalchemy as sa

from evaluation.traffic.observation import Observation
from evaluation.traffic.tables import backlog

# Per route, for when no evaluator runs.
MAX_WAITING = 500_000
_KEEP_S = 86_400
# Requests that arrived this close together share a row.
_SLOT_S = 0.25
# One take, so that an evaluator that is catching up holds no lock for long.
FULL_TAKE = 2000

_decode = msgspec.msgpack.Decoder(list[Observation]).decode


def push(db: sa.Connection, route: str, observations: Iterable[Observation]) -> None:
    slots: defaultdict[float, list[Observation]] = defaultdict(list)
    for observation in observations:
        slots[observation.at // _SLOT_S].append(observation)
    rows = [
        {
            "route": route,
            "last_at": max(map(attrgetter("at"), slot)),
            "size": len(slot),
            "observations": msgspec.msgpack.encode(slot),
        }
        for slot in slots.values()
    ]
    db.execute(backlog.insert(), rows)


def waiting_routes(db: sa.Connection) -> set[str]:
    return set(db.scalars(sa.select(backlog.c.route).distinct()))


def take(db: sa.Connection, route: str, arrived_by: float) -> list[Observation]:
    """Removes what it returns. A cursor would miss rows that PostgreSQL commits out of order."""
    ids, total = [], 0
    for row in db.execute(
        sa.select(backlog.c.id, backlog.c.size)
        .where(backlog.c.route == route, backlog.c.last_at <= arrived_by)
        .order_by(backlog.c.last_at)
        .limit(FULL_TAKE)
    ).all():
        if total < FULL_TAKE:
            ids.append(row.id)
            total += row.size
    if not ids:
        return []
    taken = db.scalars(
        backlog.delete().where(backlog.c.id.in_(ids)).returning(backlog.c.observations)
    )
    return sorted((each for row in taken for each in _decode(row)), key=attrgetter("at"))


def trim(db: sa.Connection, route: str, now: float) -> int:
    """Drops the oldest past the limits. Returns how many."""
    mine, cutoff = backlog.c.route == route, now - _KEEP_S
    if (db.scalar(sa.select(sa.func.sum(backlog.c.size)).where(mine)) or 0) > MAX_WAITING:
        newer = sa.func.sum(backlog.c.size).over(order_by=backlog.c.last_at.desc())
        ranked = sa.select(backlog.c.last_at, newer.label("newer")).where(mine).subquery()
        excess = sa.select(sa.func.max(ranked.c.last_at)).where(ranked.c.newer > MAX_WAITING)
        cutoff = max(cutoff, db.scalar(excess) or 0)
    dropped = backlog.delete().where(mine, backlog.c.last_at <= cutoff)
    return sum(db.scalars(dropped.returning(backlog.c.size)))
