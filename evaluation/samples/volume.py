"""How many requests a route's logs held, whether or not they became samples.

Logs overlap and are imported twice, so counts cannot be added up. Each day keeps its lowest hashes
instead, which count it exactly while they are few, and to about 3% beyond that.
"""

from array import array
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import NamedTuple

import sqlalchemy as sa

from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import logged_days, samples

_HASHES_KEPT, _HASH_DIGITS = 1024, 12
# A longer silence is a gap in the log, and not in the traffic.
_LONGEST_LULL_S = 8 * DAY_S
# Days at either end that hold no more than this share are strays.
_STRAY_SHARE = 0.02


class _Day(NamedTuple):
    first_at: float
    last_at: float
    requests: float


def note_logged(
    store: Store, route: str, requests: Iterable[tuple[float, str]], expires_at: float
) -> None:
    """Each request is its time and a keyed hash, the earliest first."""
    for day, its in groupby(requests, lambda it: int(it[0] // DAY_S)):
        times, hashes = list[float](), set[int]()
        for at, digest in its:
            times[1:] = [at]
            hashes.add(int(digest[:_HASH_DIGITS], 16))
            if len(hashes) > 2 * _HASHES_KEPT:
                hashes = set(sorted(hashes)[:_HASHES_KEPT])
        which = {"route": route, "day": day}
        with store.write(lock="logged_days") as db:
            if known := db.execute(sa.select(logged_days).filter_by(**which)).first():
                times += known.first_at, known.last_at
                hashes.update(array("Q", known.hashes))
                db.execute(logged_days.delete().filter_by(**which))
            lowest = array("Q", sorted(hashes)[:_HASHES_KEPT]).tobytes()
            span = {"first_at": min(times), "last_at": max(times), "expires_at": expires_at}
            db.execute(logged_days.insert().values(**which, **span, hashes=lowest))


def forget_logged(store: Store, route: str, now: float) -> None:
    """The days that have expired, or all of them if the imported samples were purged."""
    is_purged = ~sa.exists().where(samples.c.route == route, samples.c.logged_at.is_not(None))
    with store.write(lock="logged_days") as db:
        stale = (logged_days.c.expires_at <= now) | is_purged
        db.execute(logged_days.delete().where(logged_days.c.route == route, stale))


def logged_rate(db: sa.Connection, route: str, now: float) -> float:
    """Requests per second while the logs were kept. 0 where that is unknown."""
    rows = sa.select(logged_days).filter_by(route=route).where(logged_days.c.expires_at > now)
    days = [
        _Day(it.first_at, it.last_at, _count(it.hashes)) for it in db.execute(rows.order_by("day"))
    ]
    stray = _STRAY_SHARE * sum(day.requests for day in days)
    for end in (0, -1):
        left = stray
        while days and (left := left - days[end].requests) >= 0:
            del days[end]
    runs = [days[:1]] if days else []
    for before, day in pairwise(days):
        if day.first_at - before.last_at > _LONGEST_LULL_S:
            runs.append([])
        runs[-1].append(day)
    # Less than a day could be all peak or all night.
    long = [(run, span_s) for run in runs if (span_s := run[-1].last_at - run[0].first_at) >= DAY_S]
    requests = sum(day.requests for run, _ in long for day in run)
    return requests / sum(span_s for _, span_s in long) if long else 0


def _count(lowest: bytes) -> float:
    hashes = array("Q", lowest)
    if len(hashes) < _HASHES_KEPT:
        return len(hashes)
    return (_HASHES_KEPT - 1) * 2.0 ** (4 * _HASH_DIGITS) / hashes[-1]
