"""Stores clean samples, and counts the requests that did not become one."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from understudy.evaluation.samples.sample import KEPT, CleanSample, Skipped, SkipReason
from understudy.evaluation.samples.tables import SAMPLES_LOCK, sample_counts, samples
from understudy.evaluation.store.database import Store, upsert
from understudy.policies.config.policy import Policy

DAY_S = 86_400
# Each may bring 33 hashes to look up, and both databases limit a statement's parameters.
_SAMPLES_PER_STATEMENT = 500


def keep(
    store: Store, policy: Policy, results: Sequence[CleanSample | Skipped], now: float
) -> list[tuple[str, str]]:
    """All or nothing. Gives each item's route, with `kept` or the reason why it was skipped."""
    results = [_still_wanted(policy, result, now) for result in results]
    clean = sorted((r for r in results if isinstance(r, CleanSample)), key=lambda each: each.at)
    counts: Counter[tuple[str, str]] = Counter()
    for result in results:
        if isinstance(result, Skipped):
            counts[result.route, result.reason] += result.requests
    with store.write(lock=SAMPLES_LOCK) as db:
        for start in range(0, len(clean), _SAMPLES_PER_STATEMENT):
            if rows := _new_rows(store, db, policy, clean[start : start + _SAMPLES_PER_STATEMENT]):
                db.execute(samples.insert(), rows)
                counts.update((row["route"], KEPT) for row in rows)
        _add_counts(db, counts)
    return [(r.route, str(r.reason) if isinstance(r, Skipped) else KEPT) for r in results]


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
    earlier = sa.select(samples.c.turns_hash, samples.c.conversation_hash).where(
        samples.c.turns_hash.in_({each for hashes in turns for each in hashes[:-1]})
    )
    conversations = {row.turns_hash: row.conversation_hash for row in db.execute(earlier)}
    rows = []
    for sample, (*before, current) in zip(clean, turns, strict=True):
        if sample.request_id in stored:
            continue
        stored.add(sample.request_id)
        if sample.session_digest:
            conversation = store.keyed_hash(sample.session_digest)
        else:
            conversation = next(filter(None, map(conversations.get, reversed(before))), current)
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
                "outcome": sample.outcome.value,
                "exchange": sample.exchange,
            }
        )
    return rows


def _add_counts(db: sa.Connection, counts: Counter[tuple[str, str]]) -> None:
    insert = upsert(db, sample_counts)
    add = insert.on_conflict_do_update(
        index_elements=["route", "result"],
        set_={"requests": sample_counts.c.requests + insert.excluded.requests},
    )
    for (route, result), requests in counts.items():
        db.execute(add, {"route": route, "result": str(result), "requests": requests})
