"""The moves that need no verdict: those of a policy file, those made by hand, and an evaluator's.

An evaluator's move takes the rollout or guard that it saw, and returns None without a change if
the ledger has moved on since, so that two evaluators never make one move twice.
"""

import time
from collections.abc import Callable, Collection, Mapping

import msgspec
from msgspec import Struct

from understudy.evaluation.ledger.storage import (
    LastSeen,
    amend,
    as_change,
    load_all_ledgers,
    locked,
    read_standing,
    record,
    save_ledgers,
)
from understudy.evaluation.store.database import Store
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger import avoidance, commands, transitions
from understudy.policies.ledger.avoidance import Providers
from understudy.policies.ledger.proposals import Ledgers, apply_to_ledgers
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.ledger.state import (
    Change,
    ChangeKind,
    Event,
    Guard,
    Ledger,
    Rollout,
    Transition,
)
from understudy.policies.routing import Lineup, Variant

EVALUATOR = "evaluator"
_NOTHING_WRONG = "Its live answers were not found to be worse."

Evidence = msgspec.Struct | JsonObject
# By model, from the catalog.
ReadProviders = Callable[[Policy, Lineup], Mapping[str, Providers]]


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


def rollback(
    store: Store,
    policy: Policy,
    route_name: str,
    variant: str | None = None,
    *,
    who: str,
    reason: str = "",
    now: float,
    seen: LastSeen | None = None,
) -> list[Change]:
    """The last change is the rollback. Raises ConfigError if there is nothing to roll back.

    `variant` is a name or a fingerprint. The policy's own proposals are not applied.
    """
    why = reason.strip() or "Rolled back by hand."
    changes = amend(
        store,
        route_name,
        lambda ledger: commands.roll_back(ledger, policy, route_name, variant, why, now),
        who=who,
        now=now,
        seen=seen,
    )
    if not changes:
        raise _no_record(store, route_name)
    return changes


def _no_record(store: Store, route_name: str) -> ConfigError:
    return ConfigError(
        f"{store} has no record of route {route_name}. Check that this is the store that the "
        "gateway uses."
    )


class AvoidRequest(Struct, frozen=True):
    route: str = ""
    provider: str = ""
    duration: str = "1h"
    reason: str = ""


def avoid_provider(
    store: Store,
    policy: Policy,
    asked: AvoidRequest,
    read_providers: ReadProviders,
    *,
    who: str,
    now: float,
    seen: LastSeen | None = None,
) -> list[Change]:
    """A change for each model that now avoids it. Raises ConfigError if none can."""
    name, until = asked.route, now + avoidance.duration_s(asked.duration)
    if (standing := read_standing(store, name, policy.routes[name])) is None:
        raise _no_record(store, name)
    by_model = read_providers(policy, standing.lineup)
    why = asked.reason.strip() or "Avoided by hand."

    def move(ledger: Ledger) -> Transition:
        return avoidance.avoid_by_hand(ledger, asked.provider, by_model, why, until, now)

    return amend(store, name, move, who=who, now=now, seen=seen)


def restore_provider(
    store: Store,
    route_name: str,
    provider: str,
    *,
    who: str,
    reason: str = "",
    now: float,
    seen: LastSeen | None = None,
) -> list[Change]:
    """No change if it was not avoided."""

    def move(ledger: Ledger) -> Transition | None:
        return avoidance.restore(
            ledger,
            lambda it: avoidance.is_called(provider, it.provider, it.slugs),
            reason.strip() or "Restored by hand.",
        )

    return amend(store, route_name, move, who=who, now=now, seen=seen)


def advance_rollout(
    store: Store, route_name: str, seen: Rollout, *, evidence: Evidence, now: float
) -> Change | None:
    """To the next step; from the last step to the watch; from the watch to the end."""

    def move(ledger: Ledger) -> Transition | None:
        rollout = ledger.rollout
        if not rollout or (rollout.step, rollout.phase) != (seen.step, seen.phase):
            return None
        ledger, kind = transitions.advance(ledger, rollout, now)
        why = _NOTHING_WRONG
        facts = msgspec.to_builtins(evidence)
        if following := ledger.rollout:
            why = f"At {rollout.percent}%, its live answers were not found to be worse."
            facts = facts | {"percent": following.percent}
        return ledger, [Event(kind, seen.variant, why, facts)]

    return _while_guarded(store, route_name, seen.guard, move, now)


def follow_alias(
    store: Store, route_name: str, alias: Variant, before: str, after: str, *, at: float, now: float
) -> Change | None:
    """`at` is when it was seen to move, which also tells one move from the next."""

    def move(ledger: Ledger) -> Transition | None:
        if ledger.alias_moved_at.get(alias.fingerprint, 0) >= at:
            return None
        return transitions.follow_alias(ledger, alias, before, after, at)

    changes = amend(store, route_name, move, who=EVALUATOR, now=now)
    return changes[-1] if changes else None


def end_guard(
    store: Store, route_name: str, seen: Guard, *, evidence: Evidence, now: float
) -> Change | None:
    """Ends an arm's guard, or the watch of a rollout that has reached 100%."""

    def move(ledger: Ledger) -> Transition | None:
        ended = transitions.end_guard(ledger, seen)
        why, facts = _NOTHING_WRONG, msgspec.to_builtins(evidence)
        return (ended, [Event(ChangeKind.WATCH_ENDED, seen.variant, why, facts)]) if ended else None

    return _while_guarded(store, route_name, seen, move, now)


def set_compared(
    store: Store, route_name: str, seen: Guard, is_compared: bool, *, now: float
) -> Change | None:
    """Begins or ends a comparison of a guarded variant with the one that it is guarded against."""
    new, old = seen.variant.name, seen.against.name
    if is_compared:
        kind = ChangeKind.COMPARISON_BEGAN
        why = f"{new} looks worse than {old} has been, so the two share requests to be compared."
    else:
        kind, why = ChangeKind.COMPARISON_ENDED, f"{new} no longer looks worse than {old}."

    def move(ledger: Ledger) -> Transition | None:
        moved = transitions.compare(ledger, seen, is_compared)
        return None if moved == ledger else (moved, [Event(kind, seen.variant, why)])

    return _while_guarded(store, route_name, seen, move, now)


def roll_back_guarded(
    store: Store,
    route_name: str,
    seen: Guard,
    *,
    why: str,
    evidence: Evidence,
    failing: Collection[str] = (),
    now: float,
) -> Change | None:
    """Also None if the variant that would take the traffic has its fingerprint in `failing`."""

    def move(ledger: Ledger) -> Transition | None:
        successor = transitions.successor(ledger, seen.variant)
        if successor is None or successor.fingerprint in failing:
            return None
        ledger, events = transitions.roll_back(ledger, seen.variant, now)
        facts = msgspec.to_builtins(evidence) | {"to": successor.name}
        return ledger, [*events, Event(ChangeKind.ROLLED_BACK, seen.variant, why, facts, successor)]

    return _while_guarded(store, route_name, seen, move, now)


def _while_guarded(
    store: Store,
    route_name: str,
    seen: Guard,
    move: Callable[[Ledger], Transition | None],
    now: float,
) -> Change | None:
    def if_unchanged(ledger: Ledger) -> Transition | None:
        return move(ledger) if _identity(seen) in map(_identity, ledger.guards()) else None

    changes = amend(store, route_name, if_unchanged, who=EVALUATOR, now=now)
    return changes[-1] if changes else None


def _identity(guard: Guard) -> tuple[str, str, float]:
    # Names are left out, since the evaluator knows variants by its own policy's.
    return guard.variant.fingerprint, guard.against.fingerprint, guard.since
