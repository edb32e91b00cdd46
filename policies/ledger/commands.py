"""What `promote` and `rollback` do to a ledger, and when they make no sense."""

from msgspec import Struct
from msgspec.structs import replace

from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError, in_a_terminal
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger import transitions
from understudy.policies.ledger.standing import standing_of
from understudy.policies.ledger.state import ChangeKind, Event, Ledger, Transition
from understudy.policies.routing import Variant

_ONLY_ANSWERS = "It answers. The gate did not measure whether its answers are right."


class Terms(Struct, frozen=True):
    """How a promotion is asked for."""

    # Admit it only, and leave its share to `split` or the flag.
    hold: bool = False
    # Checks to waive.
    accept: tuple[str, ...] = ()
    # Waive the verdict and the steps.
    force: bool = False
    reason: str = ""

    def __post_init__(self) -> None:
        if (self.force or self.accept) and not self.reason.strip():
            flag = "--force" if self.force else "--accept"
            raise ConfigError(f'{flag} goes on the record, so it needs --reason "why".')


def already_done(ledger: Ledger, variant: Variant, terms: Terms) -> str | None:
    """Why there is nothing to do, so that a repeated command is harmless."""
    if ledger.is_primary(variant):
        return f"{variant.name} is already the primary."
    if ledger.rollout and ledger.is_rolling_out(variant) and (terms.hold or not terms.force):
        return f"{variant.name} is already rolling out, at {ledger.rollout.percent}%."
    if terms.hold and variant.fingerprint in ledger.admitted:
        return f"{variant.name} is already admitted."
    return None


def promote(
    ledger: Ledger,
    route_name: str,
    route: Route,
    variant: Variant,
    terms: Terms,
    evidence: JsonObject,
    now: float,
) -> Transition:
    """The caller has found that the verdict allows it, or that `terms` force it."""
    passed = "It passed the gate." if evidence.get("measures_quality", True) else _ONLY_ANSWERS
    why = terms.reason.strip() or passed
    if terms.hold:
        admitted = transitions.admit(ledger, variant, now, terms.accept)
        kind = ChangeKind.FORCED if terms.force else ChangeKind.ADMITTED
        return admitted, [Event(kind, variant, why, evidence | {"as": "arm"}, ledger.primary)]
    if terms.force:
        moved, events = transitions.take_over(ledger, variant, now, terms.accept)
        return moved, [
            *events,
            Event(ChangeKind.FORCED, variant, why, evidence | {"as": "primary"}, ledger.primary),
        ]
    if (rollout := ledger.rollout) and not rollout.has_taken_over:
        raise ConfigError(
            f"{rollout.variant.name} is rolling out on {route_name}, at {rollout.percent}%. Let "
            f"it reach 100%, or roll it back. {in_a_terminal(f'rollback {route_name}')}"
        )
    steps = route.rollout.steps_percent
    moved, events = transitions.begin_rollout(ledger, variant, steps, now, terms.accept)
    shares = standing_of(moved, route_name, route).lineup.shares()
    if not any(arm.percent for arm in shares if arm.variant.fingerprint == variant.fingerprint):
        raise ConfigError(
            f"routes.{route_name}.split gives 100% to others, so {variant.name} would get no "
            "requests. Lower their shares first."
        )
    return moved, [
        *events,
        Event(ChangeKind.PROMOTED, variant, why, evidence | {"percent": steps[0]}, ledger.primary),
    ]


def roll_back(
    ledger: Ledger, policy: Policy, route_name: str, name: str | None, why: str, now: float
) -> Transition:
    """`name` is a name or a fingerprint. None means the latest to have been let in."""
    route = policy.routes[route_name]
    variant = (
        _named(ledger, route_name, route, name) if name else _latest(ledger, route_name, route)
    )
    successor = transitions.successor(ledger, variant)
    if successor is None:
        raise ConfigError(
            f"Route {route_name} has no earlier primary to return to from {variant.name}. To "
            "replace it at once, force the promotion of another model. "
            + in_a_terminal(f'promote {route_name} MODEL --force --reason "why"')
        )
    if successor.upstream not in policy.upstreams:
        raise ConfigError(
            f"{successor.name} would serve again, but upstreams no longer has "
            f"{successor.upstream!r}. Deploy a policy that has it first."
        )
    ledger, events = transitions.roll_back(ledger, variant, now)
    return ledger, [
        *events,
        Event(ChangeKind.ROLLED_BACK, variant, why, {"to": successor.name}, successor),
    ]


def _latest(ledger: Ledger, route_name: str, route: Route) -> Variant:
    standing = standing_of(ledger, route_name, route)
    lineup = standing.lineup
    if standing.rollout and not standing.rollout.has_taken_over:
        return standing.rollout.variant
    serving = [lineup.primary] if ledger.former else []
    serving += [arm.variant for arm in lineup.arms]
    return max(
        serving, key=lambda each: ledger.admitted[each.fingerprint].at, default=lineup.primary
    )


def _named(ledger: Ledger, route_name: str, route: Route, name: str) -> Variant:
    standing = standing_of(ledger, route_name, route)
    # An edited variant shares its name with the version that it replaces. The newer is meant.
    known = [standing.rollout.variant] if standing.rollout else []
    known += [arm.variant for arm in standing.lineup.shares()]
    if route.knows(name) and (current := ledger.admitted.get(route.variant(name).fingerprint)):
        known.append(replace(current.variant, name=name))
    known += [admission.variant for admission in reversed(ledger.admitted.values())]
    for variant in known:
        if name in (variant.name, variant.fingerprint):
            return variant
    hint = suggestion(name, {variant.name for variant in known})
    raise ConfigError(
        f"{name} is not admitted on {route_name}, so it cannot be rolled back. {hint}"
    )
