"""The moves that an evaluator makes by itself.

Each takes the rollout or guard that the evaluator saw, and returns None without a change if the
ledger has moved on since, so that two evaluators never make one move twice.
"""

from collections.abc import Callable, Collection

import msgspec

from understudy.evaluation.ledger.storage import amend
from understudy.evaluation.store.database import Store
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger import transitions
from understudy.policies.ledger.state import (
    Change,
    ChangeKind,
    Event,
    Guard,
    Ledger,
    Rollout,
    Transition,
)

EVALUATOR = "evaluator"

Evidence = msgspec.Struct | JsonObject


def advance_rollout(
    store: Store, route_name: str, seen: Rollout, *, evidence: Evidence, now: float
) -> Change | None:
    """To the next step; from the last step to the watch; from the watch to the end."""

    def move(ledger: Ledger) -> Transition | None:
        rollout = ledger.rollout
        if not rollout or (rollout.step, rollout.phase) != (seen.step, seen.phase):
            return None
        ledger, kind = transitions.advance(ledger, rollout, now)
        why = "The watch found nothing wrong."
        facts = msgspec.to_builtins(evidence)
        if following := ledger.rollout:
            then = f"Now at {following.percent}%." if kind is ChangeKind.STEPPED else "Now watched."
            why = f"The {rollout.percent}% step found nothing wrong. {then}"
            facts = facts | {"percent": following.percent}
        return ledger, [Event(kind, seen.variant, why, facts)]

    return _while_guarded(store, route_name, seen.guard, move, now)


def end_guard(
    store: Store, route_name: str, seen: Guard, *, evidence: Evidence, now: float
) -> Change | None:
    """Ends an arm's guard, or the watch of a rollout that has reached 100%."""

    def move(ledger: Ledger) -> Transition | None:
        ended = transitions.end_guard(ledger, seen)
        why, facts = "The watch found nothing wrong.", msgspec.to_builtins(evidence)
        return (ended, [Event(ChangeKind.WATCH_ENDED, seen.variant, why, facts)]) if ended else None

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
        return ledger, [*events, Event(ChangeKind.ROLLED_BACK, seen.variant, why, facts)]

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
