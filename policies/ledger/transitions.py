"""Every way in which first-choice traffic can move.

    held --admit--> arm, guarded --end_guard--> arm
    held or arm --begin_rollout--> step ... 100% (primary) --advance--> watch --end_guard--> primary
    held or arm --take_over--> watch
    primary --follow_alias--> watch

`roll_back` leads from any of these to held, and `compare` limits a guarded variant's share without
moving it on or back. Whether a move is deserved is for the caller to decide:
these functions only keep the ledger whole.
"""

from msgspec.structs import replace

from understudy.policies.ledger.settings import fallback_key_on_record
from understudy.policies.ledger.state import (
    Admission,
    ChangeKind,
    Event,
    Guard,
    Ledger,
    Phase,
    Rollout,
    Standby,
    Transition,
)
from understudy.policies.routing import Variant

Waived = tuple[str, ...]


def adopt(primary: Variant, now: float) -> Ledger:
    return Ledger(primary, now, {primary.fingerprint: Admission(primary, now)})


def admit(ledger: Ledger, variant: Variant, now: float, waived: Waived = ()) -> Ledger:
    admission = Admission(variant, now, is_guarded=True, waived=waived)
    return replace(ledger, admitted=ledger.admitted | {variant.fingerprint: admission})


def begin_rollout(
    ledger: Ledger, variant: Variant, steps: tuple[int, ...], now: float, waived: Waived = ()
) -> Transition:
    rollout = Rollout(variant, ledger.primary, now, steps, 0, now, waived=waived)
    return _at_step(ledger, rollout), _displaced(ledger, variant)


def take_over(ledger: Ledger, variant: Variant, now: float, waived: Waived = ()) -> Transition:
    """Skips the steps but not the watch: a variant with no verdict needs it most."""
    rollout = Rollout(variant, ledger.primary, now, (100,), 0, now, Phase.WATCHING, waived)
    return _at_step(ledger, rollout), _displaced(ledger, variant)


def follow_alias(ledger: Ledger, alias: Variant, before: str, after: str, at: float) -> Transition:
    """An alias that moves puts a model with no verdict in front of users, as a force does. So it
    is watched in the same way, against the model that it stood for."""
    ledger = replace(ledger, alias_moved_at=ledger.alias_moved_at | {alias.fingerprint: at})
    why, events = f"It moved from {before} to {after}.", list[Event]()
    admission = ledger.admitted.get(alias.fingerprint)
    if ledger.is_rolling_out(alias):
        why += " Its rollout's guard goes on."
    elif ledger.is_primary(alias):
        pinned = alias.pinned_to(before)
        admitted = ledger.admitted | {pinned.fingerprint: Admission(pinned, at)}
        former = _without(ledger.former, pinned)
        ledger = replace(ledger, primary=pinned, admitted=admitted, former=former)
        ledger, events = take_over(ledger, alias, at)
        why += f" It is watched, and {pinned.model} takes over if it proves worse."
    elif admission:
        ledger = admit(ledger, alias, at, admission.waived)
        why += " Its share is guarded again."
    facts = {"before": before, "after": after}
    return ledger, [*events, Event(ChangeKind.ALIAS_MOVED, alias, why, facts)]


def advance(ledger: Ledger, rollout: Rollout, now: float) -> tuple[Ledger, ChangeKind]:
    """The next step, the watch after the last step, or the end after the watch."""
    if rollout.phase is Phase.WATCHING:
        return replace(ledger, rollout=None), ChangeKind.WATCH_ENDED
    if rollout.has_taken_over:
        watched = replace(rollout, phase=Phase.WATCHING, step_began_at=now)
        return replace(ledger, rollout=watched), ChangeKind.WATCH_BEGAN
    stepped = replace(rollout, step=rollout.step + 1, step_began_at=now)
    return _at_step(ledger, stepped), ChangeKind.STEPPED


def end_guard(ledger: Ledger, guard: Guard) -> Ledger | None:
    """None for a rollout that has steps left."""
    if ledger.rollout and ledger.is_rolling_out(guard.variant):
        return replace(ledger, rollout=None) if ledger.rollout.has_taken_over else None
    fingerprint = guard.variant.fingerprint
    settled = replace(ledger.admitted[fingerprint], is_guarded=False, is_compared=False)
    return replace(ledger, admitted=ledger.admitted | {fingerprint: settled})


def compare(ledger: Ledger, guard: Guard, is_compared: bool) -> Ledger:
    if ledger.rollout and ledger.is_rolling_out(guard.variant):
        return replace(ledger, rollout=replace(ledger.rollout, is_compared=is_compared))
    fingerprint = guard.variant.fingerprint
    admission = replace(ledger.admitted[fingerprint], is_compared=is_compared)
    return replace(ledger, admitted=ledger.admitted | {fingerprint: admission})


def successor(ledger: Ledger, variant: Variant) -> Variant | None:
    """Who gets `variant`'s traffic if it is rolled back. Never a mere fallback."""
    if not ledger.is_primary(variant):
        return ledger.primary
    return ledger.former[-1] if ledger.former else None


def roll_back(ledger: Ledger, variant: Variant, now: float) -> Transition:
    """`variant` must have a successor."""
    fingerprint, events = variant.fingerprint, []
    if ledger.is_primary(variant):
        # A rollout of another variant was judged against this one, so it ends too.
        events = _displaced(ledger, variant)
        ledger = replace(
            ledger, primary=ledger.former[-1], primary_since=now, rollout=None, standby=None
        )
    elif ledger.is_rolling_out(variant):
        ledger = replace(ledger, rollout=None)
    elif ledger.rollout and ledger.rollout.against.fingerprint == fingerprint:
        why = f"{variant.name}, which it was compared with, was rolled back."
        events = [Event(ChangeKind.WATCH_ENDED, ledger.rollout.variant, why)]
        ledger = replace(ledger, rollout=None)
    standby = ledger.standby
    return replace(
        ledger,
        admitted={key: each for key, each in ledger.admitted.items() if key != fingerprint},
        former=_without(ledger.former, variant, ledger.primary),
        standby=None if standby and standby.variant.fingerprint == fingerprint else standby,
        rolled_back_at=ledger.rolled_back_at | {fingerprint: now},
    ), events


def _at_step(ledger: Ledger, rollout: Rollout) -> Ledger:
    if not rollout.has_taken_over:
        return replace(ledger, rollout=rollout)
    variant, now = rollout.variant, rollout.step_began_at
    return replace(
        ledger,
        rollout=rollout,
        primary=variant,
        primary_since=now,
        admitted=ledger.admitted | {variant.fingerprint: Admission(variant, now)},
        former=(*_without(ledger.former, variant), ledger.primary),
        standby=Standby(ledger.primary, fallback_key_on_record(ledger)),
    )


def _displaced(ledger: Ledger, by: Variant) -> list[Event]:
    rollout = ledger.rollout
    if rollout is None or ledger.is_rolling_out(by):
        return []
    if rollout.has_taken_over:
        return [
            Event(ChangeKind.WATCH_ENDED, rollout.variant, f"Cut short by the change to {by.name}.")
        ]
    why = f"Stopped at {rollout.percent}% by the change to {by.name}."
    return [Event(ChangeKind.ABANDONED, rollout.variant, why)]


def _without(variants: tuple[Variant, ...], *unwanted: Variant) -> tuple[Variant, ...]:
    fingerprints = {variant.fingerprint for variant in unwanted}
    return tuple(variant for variant in variants if variant.fingerprint not in fingerprints)
