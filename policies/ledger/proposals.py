"""What a policy file does to the ledgers.

Each thing that it asks for counts once, so that neither an unrelated edit nor a stale replica
undoes a promotion or a rollback. A ledger follows the traffic, so that renaming a route, splitting
it or moving its `match` does not get a primary adopted afresh.
"""

from msgspec import Struct
from msgspec.structs import replace

from understudy.policies.config.matches import Selector
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.settings import record_settings
from understudy.policies.ledger.standing import held_variants, standing_of
from understudy.policies.ledger.state import ChangeKind, Event, Ledger, Transition, UsedOverride
from understudy.policies.ledger.takeovers import Takeover, find_releases, find_takeovers, outranking
from understudy.policies.ledger.transitions import admit, adopt, take_over


def selectors_of(route_name: str, route: Route) -> frozenset[str]:
    return frozenset({route_name, *(each.key for each in route.selectors)})


def apply_policy(ledger: Ledger | None, policy: Policy, route_name: str, now: float) -> Transition:
    route = policy.routes[route_name]
    primary, events = route.variant(route.primary), []
    if ledger is None:
        ledger = adopt(primary, now)
        events.append(
            Event(ChangeKind.ADOPTED, primary, "The primary when the route was first seen.")
        )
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
        replaced = ledger.primary
        evidence = {"as": "primary", "replaces": replaced.name}
        ledger, events = take_over(ledger, variant, now)
        return ledger, [*events, Event(ChangeKind.OVERRIDDEN, variant, reason, evidence, replaced)]
    if is_admitted:
        return ledger, []
    return admit(ledger, variant, now), [
        Event(ChangeKind.OVERRIDDEN, variant, reason, {"as": "arm"}, ledger.primary)
    ]


def _record_proposals(ledger: Ledger, route_name: str, route: Route) -> Transition:
    events = []
    for held in held_variants(ledger, route_name, route):
        if (proposal := f"{held.asked_in} {held.variant.fingerprint}") not in ledger.proposals:
            ledger = replace(ledger, proposals=ledger.proposals | {proposal})
            events.append(Event(ChangeKind.HELD, held.variant, held.missing, {"in": held.asked_in}))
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


class Ledgers(Struct):
    """Every ledger in a store."""

    by_id: dict[int, Ledger] = {}
    # A renamed route shares its ledger with its old name, which stale replicas still read.
    by_route: dict[str, int] = {}
    # The route that last took each name or `match` entry, even if it has since let go of it.
    owners: dict[str, str] = {}


def apply_to_ledgers(
    before: Ledgers, policy: Policy, now: float, only: str | None = None
) -> tuple[Ledgers, dict[str, list[Event]]]:
    after = Ledgers(dict(before.by_id), dict(before.by_route), dict(before.owners))
    claims = {key: name for name, it in policy.routes.items() for key in selectors_of(name, it)}
    for key, name in claims.items():
        # A stale replica, whose file lacks a call site's route, has handed its requests on.
        if Selector.of_key(key).conditions and key in _selectors_had(before, name):
            after.owners[key] = name
    events = {
        name: _apply_to_route(before, after, policy, claims, name, now)
        for name in policy.routes
        if only in (None, name)
    }
    return after, events


def _selectors_had(ledgers: Ledgers, name: str) -> frozenset[str]:
    own_id = ledgers.by_route.get(name)
    return ledgers.by_id[own_id].selectors if own_id else frozenset()


def _apply_to_route(
    before: Ledgers, after: Ledgers, policy: Policy, claims: dict[str, str], name: str, now: float
) -> list[Event]:
    route, own_id = policy.routes[name], before.by_route.get(name)
    gained = sorted(selectors_of(name, route) - _selectors_had(before, name))
    takeovers = find_takeovers(before.owners, claims, name, gained)
    sources = (before.by_route[each.owner] for each in takeovers if each.is_certain)
    ledger_id = own_id or next(sources, None)

    inherited = before.by_id[ledger_id] if ledger_id else None
    ledger, events = apply_policy(inherited, policy, name, now)
    takeovers += find_releases(before.owners, claims, name, ledger.outranked_by)
    ledger = replace(ledger, outranked_by=outranking(claims, name))
    for takeover in takeovers:
        source_id = before.by_route[takeover.owner]
        if source_id != ledger_id:
            _require_verdict(ledger, policy, name, takeover, before.by_id[source_id])
        if takeover.is_certain:
            why = f"Takes over {takeover.what} from route {takeover.owner}."
            evidence = {"from": takeover.owner}
            events.insert(0, Event(ChangeKind.INHERITED, ledger.primary, why, evidence))

    siblings = {after.by_route.get(other) for other in policy.routes if other != name}
    if ledger_id is None or ledger_id in siblings:
        ledger_id = max(after.by_id, default=0) + 1
    if not own_id:
        # With the other routes' selectors on its record, it could later take them unchecked.
        theirs = {key for key, claimant in claims.items() if claimant != name}
        ledger = replace(ledger, selectors=ledger.selectors - theirs)
    after.by_id[ledger_id] = ledger
    after.by_route[name] = ledger_id
    after.owners.update(dict.fromkeys([*gained, *filter(None, (it.key for it in takeovers))], name))
    return events


def _require_verdict(
    ledger: Ledger, policy: Policy, name: str, takeover: Takeover, source: Ledger
) -> None:
    """Whichever of two ledgers won, the other's callers would get a variant with no verdict."""
    route = policy.routes[name]
    if route.primary in route.override and ledger.is_primary(route.variant(route.primary)):
        return
    # A call site that goes back to an earlier primary is only rolled back.
    known = [source.primary, *(source.former if takeover.is_of_a_site else ())]
    serving = [ledger.primary]
    if (
        ledger.rollout
        and takeover.is_of_a_site
        and not source.is_rolling_out(ledger.rollout.variant)
    ):
        serving.append(ledger.rollout.variant)
    for variant in serving:
        if variant.fingerprint not in {each.fingerprint for each in known}:
            raise ConfigError(
                f"routes.{name} {'takes' if takeover.is_certain else 'may take'} over "
                f"{takeover.what} from route {takeover.owner}, which would move those "
                f"requests from {source.primary.name} to {variant.name} without a verdict. "
                f"Promote the same variant on both routes first, or give {route.primary} an "
                f"`override` on {name}."
            )
