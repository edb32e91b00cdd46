"""Stores clean samples, counts the requests that did not become one, and reads both back. A
sample that has expired is never shown, even before it is erased."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.records import FirstChoice
from understudy.evaluation.samples.sample import (
    KEPT,
    ROW_BYTES,
    UNDATED,
    CleanSample,
    Exchange,
    Skipped,
    SkipReason,
    decode_exchange,
)
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import (
    SAMPLES_LOCK,
    judge_reasoning,
    pair_answers,
    sample_counts,
    sample_hours,
    sample_sizes,
    samples,
)
from understudy.policies.answers import Answer, Outcome
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.jsonio import JsonObject

DAY_S = 86_400
# Each may bring 33 hashes to look up, and both databases limit a statement's parameters.
_SAMPLES_PER_STATEMENT = 500
_PAGE_SAMPLES = 200
_HOURS_KEPT = 24 * 90
_UNEXPIRED = sa.select(samples).where(
    samples.c.id == sa.bindparam("id"), samples.c.expires_at > sa.bindparam("now")
)
# Of `sample.max_mb`. The rest is for essential samples, and for the answers of replays.
_FULL = 0.95


def _bytes_beside(text: sa.Column[bytes]) -> sa.ColumnElement[int]:
    its = sa.select(sa.func.sum(sa.func.length(text))).where(text.table.c.sample_id == samples.c.id)
    return sa.func.coalesce(its.correlate(samples).scalar_subquery(), 0)


# With all that is erased along with it.
SAMPLE_BYTES = sa.cast(
    sa.func.length(samples.c.exchange)
    + ROW_BYTES
    + _bytes_beside(pair_answers.c.answers)
    + _bytes_beside(judge_reasoning.c.reasoning),
    sa.BigInteger,
)


def keep(
    store: Store, policy: Policy, results: Sequence[CleanSample | Skipped], now: float
) -> list[tuple[str, str]]:
    """All or nothing. Gives each item's route, with `kept` or the reason why it was skipped."""
    results = [_still_wanted(policy, result, now) for result in results]
    counts, estimates = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    with store.write(lock=SAMPLES_LOCK) as db:
        results = list(_within_limits(policy, read_sizes(db), results))
        for result in results:
            if isinstance(result, Skipped):
                counts[result.route, result.reason] += result.requests
                estimates[result.route, result.reason] += result.requests * result.choice.stands_for
        clean = sorted((r for r in results if isinstance(r, CleanSample)), key=lambda each: each.at)
        added = []
        for start in range(0, len(clean), _SAMPLES_PER_STATEMENT):
            if rows := _new_rows(store, db, policy, clean[start : start + _SAMPLES_PER_STATEMENT]):
                db.execute(samples.insert(), rows)
                added += rows
        for row in added:
            counts[row["route"], KEPT] += 1
            estimates[row["route"], KEPT] += row["stands_for"]
        add_sizes(db, ((row["route"], ROW_BYTES + len(row["exchange"])) for row in added))
        _add_counts(db, counts, estimates, now)
    return [(r.route, str(r.reason) if isinstance(r, Skipped) else KEPT) for r in results]


def is_full(size_bytes: int, route: Route) -> bool:
    return size_bytes >= _FULL * route.sample.max_bytes


def _within_limits(
    policy: Policy, sizes: Counter[str], results: Iterable[CleanSample | Skipped]
) -> Iterator[CleanSample | Skipped]:
    """A route that is not yet full takes a sample of any size, or it would keep the short ones."""
    for result in results:
        if isinstance(result, Skipped):
            yield result
        elif result.choice.is_essential or not is_full(
            sizes[result.route], policy.routes[result.route]
        ):
            sizes[result.route] += ROW_BYTES + len(result.exchange)
            yield result
        else:
            yield Skipped(result.route, SkipReason.OVER_MAX_MB, choice=result.choice)


def _still_wanted(
    policy: Policy, result: CleanSample | Skipped, now: float
) -> CleanSample | Skipped:
    """A sample may have waited out an outage of the store, or a change of policy."""
    if isinstance(result, Skipped):
        return result
    if result.route not in policy.routes:
        return Skipped(result.route, SkipReason.ROUTE_REMOVED)
    return result if _expiry(policy, result) > now else Skipped(result.route, SkipReason.ERASED)


def _expiry(policy: Policy, sample: CleanSample) -> float:
    return sample.at + policy.routes[sample.route].sample.keep_days * DAY_S


def _new_rows(
    store: Store, db: sa.Connection, policy: Policy, clean: list[CleanSample]
) -> list[dict[str, Any]]:
    """Leaves out those already stored, by a commit whose acknowledgement was lost."""
    ids = [sample.request_id for sample in clean]
    stored = set(db.scalars(sa.select(samples.c.request_id).where(samples.c.request_id.in_(ids))))
    turns = [list(map(store.keyed_hash, sample.turn_digests)) for sample in clean]
    # The latest of each: many conversations open with the same "Hi".
    latest = (
        sa.select(sa.func.max(samples.c.id))
        .where(samples.c.turns_hash.in_({each for hashes in turns for each in hashes[:-1]}))
        .group_by(samples.c.turns_hash)
    )
    earlier = sa.select(*samples.c["turns_hash", "conversation_hash"]).where(
        samples.c.id.in_(latest)
    )
    conversations = {row.turns_hash: row.conversation_hash for row in db.execute(earlier)}
    rows = []
    for sample, (*before, current) in zip(clean, turns, strict=True):
        if sample.request_id in stored:
            continue
        stored.add(sample.request_id)
        own = store.keyed_hash(sample.request_id)
        if sample.session_digest:
            conversation = store.keyed_hash(sample.session_digest)
        else:
            conversation = next(filter(None, map(conversations.get, reversed(before))), own)
        conversations[current] = conversation
        rows.append(
            {
                "route": sample.route,
                "request_id": sample.request_id,
                "at": sample.at,
                "expires_at": _expiry(policy, sample),
                "user_hash": store.keyed_hash(sample.user) if sample.user else None,
                "request_hash": store.keyed_hash(sample.request_digest),
                "turns_hash": current,
                "conversation_hash": conversation,
                "outcome": str(sample.outcome or ""),
                "exchange": sample.exchange,
                "signature": sample.signature,
                "draw": int(own[:12], 16) / 16**12,
                "first_choice_outcome": (first := sample.first_choice_outcome) and first.value,
                "stands_for": sample.choice.stands_for,
                "site_rank": sample.choice.site_rank,
                "logged_at": sample.logged_at,
            }
        )
    return rows


def _add_counts(
    db: sa.Connection,
    counts: Counter[tuple[str, str]],
    estimates: Counter[tuple[str, str]],
    now: float,
) -> None:
    if not counts:
        return
    hour = int(now // 3600)
    for table, numbers, when in (
        (sample_counts, counts, {}),
        (sample_hours, estimates, {"hour": hour, "last_at": now}),
    ):
        insert = upsert(db, table)
        added = {"requests": table.c.requests + insert.excluded.requests, **when}
        add = insert.on_conflict_do_update(index_elements=table.primary_key, set_=added)
        rows = [
            {"route": route, "result": str(result), "requests": requests, **when}
            for (route, result), requests in numbers.items()
        ]
        db.execute(add, rows)
    mine = sample_hours.c.route.in_({route for route, _ in counts})
    db.execute(sample_hours.delete().where(mine, sample_hours.c.hour < hour - _HOURS_KEPT))


def read_sizes(db: sa.Connection, only: str | None = None) -> Counter[str]:
    rows = sa.select(sample_sizes).where(sample_sizes.c.route == only if only else sa.true())
    return Counter({row.route: row.size_bytes for row in db.execute(rows)})


def add_sizes(db: sa.Connection, changes: Iterable[tuple[str, int]]) -> None:
    """In the transaction that adds or erases the samples."""
    by_route: Counter[str] = Counter()
    for route, size_bytes in changes:
        by_route[route] += size_bytes
    insert = upsert(db, sample_sizes)
    add = insert.on_conflict_do_update(
        index_elements=["route"],
        set_={"size_bytes": sample_sizes.c.size_bytes + insert.excluded.size_bytes},
    )
    # In key order, or a gateway and an evaluator could deadlock.
    if rows := [{"route": route, "size_bytes": by_route[route]} for route in sorted(by_route)]:
        db.execute(add, rows)


def recount(store: Store, route: str) -> None:
    """For samples that were added or erased by hand, or by an older replica during an upgrade."""
    real = sa.select(sa.func.sum(SAMPLE_BYTES)).where(samples.c.route == route)
    noted = sa.select(sample_sizes.c.size_bytes).filter_by(route=route)
    real_bytes, noted_bytes = (sa.func.coalesce(it.scalar_subquery(), 0) for it in (real, noted))
    # One statement sees both at one moment, whatever else is being written.
    drift = sa.select(real_bytes - noted_bytes)
    with store.read() as db:
        if not db.scalar(drift):
            return
    with store.write(lock="recount") as db:
        add_sizes(db, [(route, int(db.scalar(drift) or 0))])


def results_since(store: Store, route: str, since: float) -> Counter[str]:
    """The requests that samples stand for, by `kept` or the reason why the sample was not. Up to an
    hour before may be among them."""
    query = (
        sa.select(sample_hours.c.result, sa.func.sum(sample_hours.c.requests))
        .where(sample_hours.c.route == route, sample_hours.c.last_at > since)
        .group_by(sample_hours.c.result)
    )
    with store.read() as db:
        return Counter({result: int(requests) for result, requests in db.execute(query)})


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
