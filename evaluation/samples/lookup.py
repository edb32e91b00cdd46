"""Reads stored samples. One that has expired is never shown, even before it is erased."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.records import FirstChoice
from understudy.evaluation.samples.sample import (
    KEPT,
    UNDATED,
    Exchange,
    decode_exchange,
)
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import (
    sample_counts,
    samples,
)
from understudy.policies.answers import Answer, Outcome
from understudy.policies.jsonio import JsonObject

_PAGE_SAMPLES = 200


_UNEXPIRED = sa.select(samples).where(
    samples.c.id == sa.bindparam("id"), samples.c.expires_at > sa.bindparam("now")
)


class Sample(Struct, frozen=True):
    id: int
    route: str
    request_id: str
    at: float
    expires_at: float
    user_hash: str | None
    # What the caller got, and from whom.
    outcome: Outcome | None
    served_by: str | None
    format: str
    request: JsonObject
    answer: Answer | None
    headers: dict[str, str]
    first_choice: FirstChoice | None
    stand_ins: dict[str, str]
    # Of an imported one: when it was sent, or 0 where its log does not say.
    logged_at: float | None = None


class FromLogs(Struct, frozen=True):
    """How many samples or pairs were imported, and when the dated ones among them were sent."""

    count: int
    first_logged_at: float | None
    last_logged_at: float | None


class SampleTotals(Struct, frozen=True):
    stored: int
    # Over the route's life, as is `skipped`, which is by reason.
    ever_kept: int
    skipped: dict[str, int]
    # Of those stored.
    imported: FromLogs | None = None


def stored_ids(store: Store, request_ids: Iterable[str]) -> set[str]:
    query = sa.select(samples.c.request_id).where(samples.c.request_id.in_(list(request_ids)))
    with store.read() as db:
        return set(db.scalars(query))


def find_sample(store: Store, reference: str, now: float) -> Sample | None:
    """By its own number, or by the id of its request."""
    is_number = reference.isdecimal() and len(reference) < 16
    which = samples.c.id == int(reference) if is_number else samples.c.request_id == reference
    with store.read() as db:
        row = db.execute(sa.select(samples).where(which, samples.c.expires_at > now)).first()
    return _sample(row) if row else None


def sampled_among(store: Store, request_ids: Sequence[str], now: float) -> set[str]:
    kept = sa.select(samples.c.request_id).where(samples.c.expires_at > now)
    with store.read() as db:
        return set(db.scalars(kept.where(samples.c.request_id.in_(request_ids))))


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
) -> Iterator[tuple[str, Exchange, Outcome | None]]:
    """Oldest first, each after the id of its request."""
    for row in _rows(store, route, now, outcome, user, newest_first=False):
        yield _exchange(row)


def find_exchanges(
    store: Store, sample_ids: Iterable[int], now: float
) -> Iterator[tuple[str, Exchange, Outcome | None]]:
    """The same in the order given, one at a time, without those that are no longer kept."""
    for sample_id in sample_ids:
        with store.read() as db:
            row = db.execute(_UNEXPIRED, {"id": sample_id, "now": now}).first()
        if row:
            yield _exchange(row)


def _outcome(row: sa.Row[Any]) -> Outcome | None:
    return Outcome(row.outcome) if row.outcome else None


def _exchange(row: sa.Row[Any]) -> tuple[str, Exchange, Outcome | None]:
    return row.request_id, decode_exchange(row.exchange), _outcome(row)


def _rows(
    store: Store,
    route: str | None,
    now: float,
    outcome: Outcome | None,
    user: str | None,
    newest_first: bool,
) -> Iterator[sa.Row[Any]]:
    """In pages, so that a slow reader holds neither memory nor a transaction."""
    wanted = {"route": route, "user_hash": user and store.keyed_hash(user)}
    query = (
        sa.select(samples)
        .filter_by(**{column: str(value) for column, value in wanted.items() if value is not None})
        .where(samples.c.expires_at > now)
        .order_by(samples.c.id.desc() if newest_first else samples.c.id)
        .limit(_PAGE_SAMPLES)
    )
    if outcome:
        either = samples.c.outcome, samples.c.first_choice_outcome
        query = query.where(sa.or_(*(column == outcome.value for column in either)))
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
    dated = sa.func.nullif(samples.c.logged_at, UNDATED)
    figures = sa.func.count(samples.c.logged_at), sa.func.min(dated), sa.func.max(dated)
    with store.read() as db:
        stored = db.scalar(sa.select(sa.func.count()).where(samples.c.route == route)) or 0
        imported = sa.select(*figures).where(samples.c.route == route, samples.c.logged_at >= 0)
        logs = FromLogs(*db.execute(imported).one())
        counts = {row.result: row.requests for row in db.execute(results)}
    return SampleTotals(stored, counts.pop(KEPT, 0), counts, logs if logs.count else None)


def _sample(row: sa.Row[Any]) -> Sample:
    exchange = decode_exchange(row.exchange)
    return Sample(
        row.id,
        row.route,
        row.request_id,
        row.at,
        row.expires_at,
        row.user_hash,
        _outcome(row),
        exchange.served_by,
        exchange.format,
        exchange.request,
        exchange.answer,
        exchange.headers,
        exchange.first_choice,
        exchange.stand_ins,
        row.logged_at,
    )
