"""Stores the latest sightings of each route, and of the requests that pass through."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from understudy.evaluation.records import Sighting
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import sightings

_KEPT_S = 7 * DAY_S
_MOST_PER_ROUTE = 10_000
_decode = msgspec.msgpack.Decoder(Sighting).decode


def record_sightings(store: Store, seen: Sequence[Sighting]) -> None:
    rows = [{"route": it.route, "at": it.at, "sighting": msgspec.msgpack.encode(it)} for it in seen]
    with store.write(lock="sightings") as db:
        db.execute(sightings.insert(), rows)
        db.execute(sightings.delete().where(sightings.c.at < min(it.at for it in seen) - _KEPT_S))
        for route in {each.route for each in seen}:
            its = sightings.c.route == route
            newest = sa.select(sightings.c.id).where(its).order_by(sightings.c.id.desc())
            if last := db.scalar(newest.offset(_MOST_PER_ROUTE).limit(1)):
                db.execute(sightings.delete().where(its, sightings.c.id <= last))


def read_sightings(store: Store, route: str, now: float) -> list[Sighting]:
    kept = sa.select(sightings.c.sighting).filter_by(route=route)
    with store.read() as db:
        return list(map(_decode, db.scalars(kept.where(sightings.c.at > now - _KEPT_S))))
