"""Brings the ledger up to date with a policy, or shows what that would do."""

import time

from msgspec import Struct

from understudy.evaluation.ledger.storage import as_change, load_books, locked, record, save_books
from understudy.evaluation.store.database import Store
from understudy.policies.ledger.changes import Change
from understudy.policies.ledger.inheritance import Books, apply_to_books
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.schema.policy import Policy


class Plan(Struct, frozen=True):
    changes: list[Change]
    standings: dict[str, Standing]


def reconcile(
    store: Store, policy: Policy, *, who: str, now: float, only: str | None = None
) -> list[Change]:
    """Idempotent. `only` names one route. Raises ConfigError, having written nothing."""
    with locked(store) as db:
        before = load_books(db)
        after, changes = _applied(before, policy, who, now, only)
        save_books(db, before, after)
        return [record(db, change) for change in changes]


def plan(store: Store, policy: Policy, *, only: str | None = None) -> Plan:
    with store.read() as db:
        before = load_books(db)
    after, changes = _applied(before, policy, "plan", time.time(), only)
    standings = {
        name: standing_of(after.ledgers[after.by_route[name]], name, route)
        for name, route in policy.routes.items()
        if only in (None, name)
    }
    return Plan(changes, standings)


def _applied(
    books: Books, policy: Policy, who: str, now: float, only: str | None
) -> tuple[Books, list[Change]]:
    after, events = apply_to_books(books, policy, now, only)
    return after, [as_change(event, name, who, now) for name in events for event in events[name]]
