"""Brings the ledger up to date with a policy, or shows what that would do."""

import time

from msgspec import Struct

from understudy.evaluation.ledger.storage import (
    as_change,
    load_all_ledgers,
    locked,
    record,
    save_ledgers,
)
from understudy.evaluation.store.database import Store
from understudy.policies.config.policy import Policy
from understudy.policies.ledger.proposals import Ledgers, apply_to_ledgers
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.ledger.state import Change


class LedgerPlan(Struct, frozen=True):
    changes: list[Change]
    standings: dict[str, Standing]


def reconcile(
    store: Store, policy: Policy, *, who: str, now: float, only: str | None = None
) -> list[Change]:
    """Idempotent. `only` names one route. Raises ConfigError, having written nothing."""
    with locked(store) as db:
        before = load_all_ledgers(db)
        after, changes = _applied(before, policy, who, now, only)
        save_ledgers(db, before, after)
        return [record(db, change) for change in changes]


def plan(store: Store, policy: Policy, *, only: str | None = None) -> LedgerPlan:
    with store.read() as db:
        before = load_all_ledgers(db)
    after, changes = _applied(before, policy, "plan", time.time(), only)
    standings = {
        name: standing_of(after.by_id[after.by_route[name]], name, route)
        for name, route in policy.routes.items()
        if only in (None, name)
    }
    return LedgerPlan(changes, standings)


def _applied(
    before: Ledgers, policy: Policy, who: str, now: float, only: str | None
) -> tuple[Ledgers, list[Change]]:
    after, events = apply_to_ledgers(before, policy, now, only)
    return after, [as_change(event, name, who, now) for name in events for event in events[name]]
