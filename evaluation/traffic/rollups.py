"""Keeps each route's counts at three resolutions, so that no report reads more than about a
hundred rows however many requests there were."""

from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum

import msgspec
import sqlalchemy as sa

from understudy.evaluation.store.database import upsert
from understudy.evaluation.traffic.tables import rollups
from understudy.evaluation.traffic.tally import Rollup

# Writers read, add and write back, so they hold this lock.
TRAFFIC_LOCK = "traffic"

_decode = msgspec.msgpack.Decoder(Rollup).decode


class Period(StrEnum):
    HOUR = "hour"
    DAY = "day"
    MONTH = "month"

    @property
    def length_s(self) -> int:
        return {"hour": 3600, "day": 86_400, "month": 30 * 86_400}[self]

    @property
    def span_s(self) -> int:
        """The width of one bucket."""
        return {"hour": 60, "day": 900, "month": 6 * 3600}[self]

    def starts(self, now: float) -> range:
        """Its buckets, from the one that holds its beginning to the one that holds `now`."""
        last = int(now // self.span_s) * self.span_s
        return range(last - self.length_s, last + 1, self.span_s)


def add_rollups(db: sa.Connection, route: str, by_minute: Mapping[int, Rollup]) -> bool:
    """`by_minute` is keyed by Unix minute. Returns whether a bucket was begun."""
    changed: defaultdict[tuple[int, int], Rollup] = defaultdict(Rollup)
    keys = {
        minute: [(span_s, minute * 60 // span_s * span_s) for span_s in _SPANS_S]
        for minute in sorted(by_minute)
    }
    starts = {start for buckets in keys.values() for _, start in buckets}
    stored = {
        (row.span_s, row.start): row.rollup
        for row in db.execute(_STORED, {"route": route, "starts": list(starts)})
    }
    for minute, buckets in keys.items():
        for bucket in buckets:
            if bucket in stored and bucket not in changed:
                changed[bucket] = _decode(stored[bucket])
            changed[bucket].add(by_minute[minute])
    insert = upsert(db, rollups)
    db.execute(
        insert.on_conflict_do_update(
            index_elements=rollups.primary_key, set_={"rollup": insert.excluded.rollup}
        ),
        [
            {"route": route, "span_s": span_s, "start": start, "rollup": msgspec.msgpack.encode(it)}
            for (span_s, start), it in changed.items()
        ],
    )
    return not changed.keys() <= stored.keys()


def prune_rollups(db: sa.Connection, now: float) -> None:
    for period in Period:
        expired = rollups.c.start < period.starts(now).start
        db.execute(rollups.delete().where(rollups.c.span_s == period.span_s, expired))


def read_rollups(db: sa.Connection, route: str, period: Period, now: float) -> dict[int, Rollup]:
    """By start, oldest first. Buckets without traffic are left out."""
    starts = period.starts(now)
    rows = db.execute(
        sa.select(rollups.c.start, rollups.c.rollup)
        .where(rollups.c.route == route, rollups.c.span_s == period.span_s)
        .where(rollups.c.start.between(starts[0], starts[-1]))
        .order_by(rollups.c.start)
    )
    return {row.start: _decode(row.rollup) for row in rows}


def read_total(db: sa.Connection, route: str, period: Period, now: float) -> Rollup:
    total = Rollup()
    for rollup in read_rollups(db, route, period, now).values():
        total.add(rollup)
    return total


def usual_rate(db: sa.Connection, route: str, now: float) -> tuple[float, float]:
    """Requests per second, and over how many seconds: a month, or since the first request."""
    requests, began = 0, now
    # The shortest period that holds them all dates the first most exactly.
    for period in Period:
        counts = {
            start: sum(tally.assigned for tally in rollup.variants.values())
            for start, rollup in read_rollups(db, route, period, now).items()
        }
        if sum(counts.values()) > requests:
            requests, began = sum(counts.values()), min(counts)
    over_s = max(now - began, Period.HOUR.span_s)
    return requests / over_s, over_s


_SPANS_S = [period.span_s for period in Period]
_STORED = sa.select(rollups).where(
    rollups.c.route == sa.bindparam("route"),
    rollups.c.span_s.in_(_SPANS_S),
    rollups.c.start.in_(sa.bindparam("starts", expanding=True)),
)
