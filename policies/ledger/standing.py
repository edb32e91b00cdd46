"""Reads a policy against the ledger: the file sets shares, but only among the admitted."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from understudy.policies.config.route import Route
from understudy.policies.config.services import FlagAssignment
from understudy.policies.errors import in_a_terminal
from understudy.policies.ledger.settings import fallback_key
from understudy.policies.ledger.state import Guard, Ledger, Rollout
from understudy.policies.routing import Arm, Lineup, Variant

AskedIn = Literal["primary", "split", "assign"]


class Held(Struct, frozen=True):
    variant: Variant
    asked_in: AskedIn
    # What it lacks and what to do, in whole sentences.
    missing: str


class Standing(Struct, frozen=True):
    lineup: Lineup
    # What pairs and verdicts are against.
    incumbent: Variant
    held: tuple[Held, ...] = ()
    rollout: Rollout | None = None
    guards: tuple[Guard, ...] = ()
    # When each fingerprint was last rolled back. Trials begun before that count for nothing.
    rolled_back_at: dict[str, float] = {}
    # The policy's `primary`, where a promotion has since replaced it.
    replaced_primary: Variant | None = None
    # When each alias last moved to another model. Trials begun before that count for nothing too.
    alias_moved_at: dict[str, float] = {}


def standing_of(ledger: Ledger, route_name: str, route: Route) -> Standing:
    names = _names_by_fingerprint(route)

    def named(variant: Variant) -> Variant:
        return replace(variant, name=names.get(variant.fingerprint, variant.name))

    rollout, primary = ledger.rollout, named(ledger.primary)
    is_watched = rollout is not None and rollout.has_taken_over
    fallbacks: dict[str, Variant] = {}
    for variant in (*map(named, _standby(ledger, route)), *map(route.variant, route.fallback)):
        if not ledger.is_primary(variant):
            fallbacks.setdefault(variant.fingerprint, variant)
    arms = tuple(Arm(named(arm.variant), arm.percent) for arm in _arms(ledger, route))
    lineup = Lineup(primary, arms, tuple(fallbacks.values()), is_watched)
    guards = tuple(
        replace(guard, variant=named(guard.variant), against=named(guard.against))
        for guard in ledger.guards()
    )
    for guard in guards:
        if guard.is_compared:
            lineup = _with_control(lineup, guard)
    avoids = route.avoid_providers == "auto"
    return Standing(
        replace(lineup, avoided=tuple(a for a in ledger.avoided if avoids or not a.is_automatic)),
        primary,
        tuple(held_variants(ledger, route_name, route)),
        rollout
        and replace(rollout, variant=named(rollout.variant), against=named(rollout.against)),
        guards,
        ledger.rolled_back_at,
        route.variant(route.primary) if _was_replaced(ledger, route) else None,
        ledger.alias_moved_at,
    )


def held_variants(ledger: Ledger, route_name: str, route: Route) -> list[Held]:
    asked: list[tuple[Variant, AskedIn]] = []
    primary = route.variant(route.primary)
    if not (ledger.is_primary(primary) or _was_replaced(ledger, route)):
        asked.append((primary, "primary"))
    place: AskedIn = "assign" if isinstance(route.assign, FlagAssignment) else "split"
    asked += [
        (arm.variant, place)
        for arm in _asked_arms(route)
        if arm.variant.fingerprint not in ledger.admitted
    ]
    return [
        Held(variant, place, _missing(ledger, route_name, route, variant, place))
        for variant, place in asked
        if not ledger.is_rolling_out(variant)
    ]


def shadowed_variants(standing: Standing, route: Route) -> dict[str, Variant]:
    """By fingerprint: the candidates and the held, which are tried against the incumbent."""
    if not route.shadow:
        return {}
    asked = [*map(route.variant, route.shadow.candidates), *(it.variant for it in standing.held)]
    return {it.fingerprint: it for it in asked if it.fingerprint != standing.incumbent.fingerprint}


def _names_by_fingerprint(route: Route) -> dict[str, str]:
    """A renamed variant serves under its new name. Of two names, the first in use wins."""
    names = [*(name for _, name in route.mentions()), *route.variants]
    return {route.variant(name).fingerprint: name for name in reversed(names)}


def _asked_arms(route: Route) -> list[Arm]:
    flagged = route.assign.variants.values() if isinstance(route.assign, FlagAssignment) else ()
    primary = route.variant(route.primary).fingerprint
    arms: dict[str, Arm] = {}
    for name, percent in (*route.split.items(), *((name, 0) for name in flagged)):
        variant = route.variant(name)
        if variant.fingerprint != primary:
            twin = arms.get(variant.fingerprint, Arm(variant, 0))
            arms[variant.fingerprint] = Arm(twin.variant, twin.percent + percent)
    return list(arms.values())


def _arms(ledger: Ledger, route: Route) -> list[Arm]:
    arms = {
        arm.variant.fingerprint: arm
        for arm in _asked_arms(route)
        if arm.variant.fingerprint in ledger.admitted and not ledger.is_primary(arm.variant)
    }
    if (rollout := ledger.rollout) and not rollout.has_taken_over:
        # A step comes out of the primary's share, and never lowers what an arm already has.
        already = arms.pop(rollout.variant.fingerprint, Arm(rollout.variant, 0)).percent
        room = 100 - sum(arm.percent for arm in arms.values())
        return [*arms.values(), Arm(rollout.variant, max(already, min(rollout.percent, room)))]
    return list(arms.values())


def _with_control(lineup: Lineup, guard: Guard) -> Lineup:
    """The guarded variant gets at most half of what it and the primary have between them."""
    new, old, rest = guard.variant, guard.against, lineup.shares()[0].percent
    if lineup.primary.fingerprint == new.fingerprint:
        # It also backs the old primary, whose requests would otherwise have one rescuer fewer.
        arms = [arm for arm in lineup.arms if arm.variant.fingerprint != old.fingerprint]
        fallbacks = (new, *(it for it in lineup.fallbacks if it.fingerprint != old.fingerprint))
        percent = min(rest, (100 - sum(arm.percent for arm in arms)) // 2)
        return Lineup(old, (*arms, Arm(new, percent, is_compared=True)), fallbacks)
    limited = tuple(
        Arm(arm.variant, min(arm.percent, (arm.percent + rest + 1) // 2), is_compared=True)
        if arm.variant.fingerprint == new.fingerprint
        else arm
        for arm in lineup.arms
    )
    return replace(lineup, arms=limited)


def _standby(ledger: Ledger, route: Route) -> list[Variant]:
    if ledger.rollout and ledger.rollout.has_taken_over:
        return [ledger.rollout.against]
    standby = ledger.standby
    return [standby.variant] if standby and standby.fallback_key == fallback_key(route) else []


def _was_replaced(ledger: Ledger, route: Route) -> bool:
    """The file has not caught up with a promotion, which is not a wish to undo it."""
    fingerprint = route.variant(route.primary).fingerprint
    return ledger.named_primaries[-1:] == (fingerprint,) and any(
        former.fingerprint == fingerprint for former in ledger.former
    )


def _missing(ledger: Ledger, route_name: str, route: Route, variant: Variant, at: AskedIn) -> str:
    name, incumbent = variant.label_beside(ledger.primary), ledger.primary.label
    if variant.fingerprint in ledger.rolled_back_at and variant.fingerprint not in ledger.admitted:
        lack = f"{name} was rolled back, and needs a pass from a new trial against {incumbent}"
    else:
        lack = f"{name} needs a pass against {incumbent}"
    hold = "" if at == "primary" else " --hold"
    command = in_a_terminal(f"promote {route_name} {variant.name}{hold}")
    sentences = [f"{lack}, and then a promotion.", command]
    if not route.shadow:
        sentences.append("Set `shadow` on the route to gather the evidence.")
    if variant.name in route.override:
        sentences.append("Its `override` has been used: write a new reason to apply it again.")
    if ledger.former and ledger.former[-1].fingerprint == variant.fingerprint:
        command = in_a_terminal(f"rollback {route_name}")
        sentences += ["It served before, so a rollback also works.", command]
    return " ".join(sentences)
