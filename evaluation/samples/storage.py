"""Stores clean samples within their route's limit, and counts the requests that made none."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from understudy.evaluation.samples.sample import (
    KEPT,
    ROW_BYTES,
    CleanSample,
    Skipped,
    SkipReason,
)
from understudy.evaluation.samples.sampler import FIRST_OF_SITE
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
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route

DAY_S = 86_400
# Each may bring 33 hashes to look up, and both databases limit a statement's parameters.
_SAMPLES_PER_STATEMENT = 500
_HOURS_KEPT = 24 * 90
# Shares of `sample.max_mb`. Ordinary samples stop at the first, and essential ones at the second.
# The rest is set aside for call sites, so that a new one displaces nothing that a trial needs.
_FULL, ONLY_SITES = 0.85, 0.9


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
    for result in results:
        if isinstance(result, CleanSample):
            result = _admitted(result, sizes[result.route], policy.routes[result.route])
        if isinstance(result, CleanSample):
            sizes[result.route] += ROW_BYTES + len(result.exchange)
        yield result


def _admitted(sample: CleanSample, held_bytes: int, route: Route) -> CleanSample | Skipped:
    """One that counts in a rate is taken whatever its size, or the short ones would be favoured."""
    choice, max_bytes = sample.choice, route.sample.max_bytes
    is_for_route = choice.is_essential and not choice.is_for_site
    if held_bytes < (ONLY_SITES if is_for_route else _FULL) * max_bytes:
        return sample
    # The earlier in its site, the further it may go, so that no site takes the next one's place.
    earliness = 1 - ((choice.site_rank or FIRST_OF_SITE + 1) - 1) / FIRST_OF_SITE
    most_bytes = (ONLY_SITES + (1 - ONLY_SITES) * earliness) * max_bytes
    if choice.is_essential and held_bytes + ROW_BYTES + len(sample.exchange) <= most_bytes:
        # Others that were drawn like it are turned away, so it would bias a rate.
        return replace(sample, choice=replace(choice, stands_for=0))
    return Skipped(sample.route, SkipReason.OVER_MAX_MB, choice=choice)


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
