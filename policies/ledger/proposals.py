"""What a policy file does to a ledger. Each thing that it asks for counts once, so that neither
an unrelated edit nor a stale replica undoes a promotion or a rollback."""

from msgspec.structs import replace

from understudy.policies.errors import ConfigError
from understudy.policies.ledger.changes import Event, Kind, Transition
from understudy.policies.ledger.settings import record_settings
from understudy.policies.ledger.standing import held_variants, standing_of
from understudy.policies.ledger.state import Ledger, UsedOverride
from understudy.policies.ledger.transitions import admit, adopt, take_over
from understudy.policies.schema.policy import Policy
from understudy.policies.schema.route import Route


def selectors_of(route_name: str, route: Route) -> frozenset[str]:
    """The values of `model` that choose the route."""
    return frozenset({route_name, *route.match})


def apply_policy(ledger: Ledger | None, policy: Policy, route_name: str, now: float) -> Transition:
    route = policy.routes[route_name]
    primary, events = route.variant(route.primary), []
    if ledger is None:
        ledger = adopt(primary, now)
        events.append(Event(Kind.ADOPTED, primary, "The primary when the route was first seen."))
    if primary.fingerprint not in ledger.named_primaries:
        ledger = replace(ledger, named_primaries=(*ledger.named_primaries, primary.fingerprint))
    ledger, changed = record_settings(ledger, policy, route)
    events += changed
    for name in route.override:
        ledger, overridden = _apply_override(ledger, route, name, now)
        events += overridden
    ledger, proposed = _record_proposals(ledger, route_name, route)
    _check_upstreams(ledger, policy, route_name)
    ledger = replace(ledger, selectors=ledger.selectors | selectors_of(route_name, route))
    return ledger, events + proposed


def _apply_override(ledger: Ledger, route: Route, name: str, now: float) -> Transition:
    """A reason vouches for one fingerprint, once. It does not cover the next edit of a prompt."""
    variant, reason = route.variant(name), route.override[name]
    as_primary = variant.fingerprint == route.variant(route.primary).fingerprint
    uses = [use for use in ledger.overrides if use.reason == reason]
    own = [use for use in uses if use.fingerprint == variant.fingerprint]
    is_admitted = variant.fingerprint in ledger.admitted
    if own:
        # All that is left for it to do is to carry its arm on to `primary`.
        applies = as_primary and is_admitted and not any(use.made_primary for use in own)
    else:
        applies = not any(use.name == name for use in uses)
    if not applies:
        return ledger, []
    use = UsedOverride(name, reason, variant.fingerprint, as_primary)
    ledger = replace(ledger, overrides=(*ledger.overrides, use))
    if as_primary and not ledger.is_primary(variant):
        evidence = {"as": "primary", "replaces": ledger.primary.name}
        ledger, events = take_over(ledger, variant, now)
        return ledger, [*events, Event(Kind.OVERRIDDEN, variant, reason, evidence)]
    if is_admitted:
        return ledger, []
    return admit(ledger, variant, now), [Event(Kind.OVERRIDDEN, variant, reason, {"as": "arm"})]


def _record_proposals(ledger: Ledger, route_name: str, route: Route) -> Transition:
    events = []
    for held in held_variants(ledger, route_name, route):
        if (proposal := f"{held.asked_in} {held.variant.fingerprint}") not in ledger.proposals:
            ledger = replace(ledger, proposals=ledger.proposals | {proposal})
            events.append(Event(Kind.HELD, held.variant, held.missing, {"in": held.asked_in}))
    return ledger, events


def _check_upstreams(ledger: Ledger, policy: Policy, route_name: str) -> None:
    lineup = standing_of(ledger, route_name, policy.routes[route_name]).lineup
    for variant in (lineup.primary, *(arm.variant for arm in lineup.arms), *lineup.fallbacks):
        if variant.upstream not in policy.upstreams:
            raise ConfigError(
                f"upstreams has no {variant.upstream!r}, but route {route_name} still uses "
                f"{variant.name} from it. Keep the entry until another variant is the primary, "
                "that one's watch has ended, and `fallback` has changed."
            )
