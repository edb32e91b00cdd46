"""Reads samples back. One that has expired is never shown, even before it is erased."""

from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.samples.sample import KEPT, Exchange, decode_exchange
from understudy.evaluation.samples.tables import sample_counts, samples
from understudy.evaluation.store.database import Store
from understudy.policies.answers import Answer, Outcome
from understudy.policies.jsonio import JsonObject

_PAGE_SAMPLES = 200


class Sample(Struct, frozen=True):
    id: int
    route: str
    request_id: str
    at: float
    expires_at: float
    user_hash: str | None
    # What the caller got, and from whom.
    outcome: Outcome
    served_by: str | None
    format: str
    request: JsonObject
    answer: Answer | None


class SampleTotals(Struct, frozen=True):
    stored: int
    # Over the route's life, as is `skipped`, which is by reason.
    ever_kept: int
    skipped: dict[str, int]


def find_sample(store: Store, reference: str, now: float) -> Sample | None:
    """By its own number, or by the id of its request."""
    is_number = reference.isdecimal() and len(reference) < 16
    which = samples.c.id == int(reference) if is_number else samples.c.request_id == reference
    with store.read() as db:
        row = db.execute(sa.select(samples).where(which, samples.c.expires_at > now)).first()
    return _sample(row) if row else None


def iter_samples(
    store: Store,
    route: str | None,
    now: float,
    *,
    outcome: Outcome | None = None,
    user: str | None = None,
    newest_first: bool = False,
) -> Iterator[Sample]:
    return map(_sample, _rows(store, route, now, outcome, user, newest_first))


def iter_exchanges(
    store: Store, route: str, now: float, *, outcome: Outcome | None, user: str | None
) -> Iterator[tuple[str, Exchange, Outcome]]:
    """Oldest first, each after the id of its request."""
    for row in _rows(store, route, now, outcome, user, newest_first=False):
        yield _exchange(row)


def find_exchanges(
    store: Store, sample_ids: Iterable[int], now: float
) -> Iterator[tuple[str, Exchange, Outcome]]:
    """The same in the order given, one at a time, without those that are no longer kept."""
    kept = sa.select(samples).where(samples.c.id == sa.bindparam("id"), samples.c.expires_at > now)
    for sample_id in sample_ids:
        with store.read() as db:
            row = db.execute(kept, {"id": sample_id}).first()
        if row:
            yield _exchange(row)


def _exchange(row: sa.Row[Any]) -> tuple[str, Exchange, Outcome]:
    return row.request_id, decode_exchange(row.exchange), Outcome(row.outcome)


def _rows(
    store: Store,
    route: str | None,
    now: float,
    outcome: Outcome | None,
    user: str | None,
    newest_first: bool,
) -> Iterator[sa.Row[Any]]:
    """In pages, so that a slow reader holds neither memory nor a transaction."""
    wanted = {"route": route, "outcome": outcome, "user_hash": user and store.keyed_hash(user)}
    query = (
        sa.select(samples)
        .filter_by(**{column: str(value) for column, value in wanted.items() if value is not None})
        .where(samples.c.expires_at > now)
        .order_by(samples.c.id.desc() if newest_first else samples.c.id)
        .limit(_PAGE_SAMPLES)
    )
    page = query
    while True:
        with store.read() as db:
            rows = db.execute(page).all()
        yield from rows
        if len(rows) < _PAGE_SAMPLES:
            return
        last = rows[-1].id
        page = query.where(samples.c.id < last if newest_first else samples.c.id > last)


def sample_totals(store: Store, route: str) -> SampleTotals:
    results = sa.select(sample_counts.c.result, sample_counts.c.requests).filter_by(route=route)
    with store.read() as db:
        stored = db.scalar(sa.select(sa.func.count()).where(samples.c.route == route)) or 0
        counts = {row.result: row.requests for row in db.execute(results)}
    return SampleTotals(stored, counts.pop(KEPT, 0), counts)


def _sample(row: sa.Row[Any]) -> Sample:
    exchange = decode_exchange(row.exchange)
    return Sample(
        row.id,
        row.route,
        row.request_id,
        row.at,
        row.expires_at,
        row.user_hash,
        Outcome(row.outcome),
        exchange.served_by,
        exchange.format,
        exchange.request,
        exchange.answer,
    )
