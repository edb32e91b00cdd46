"""Finds each route's ledger. A ledger follows the traffic, so that renaming a route or moving
its `match` does not get a primary adopted afresh."""

from msgspec import Struct

from understudy.policies.errors import ConfigError
from understudy.policies.ledger.changes import Event, Kind
from understudy.policies.ledger.proposals import apply_policy, selectors_of
from understudy.policies.ledger.state import Ledger
from understudy.policies.schema.policy import Policy


class Books(Struct):
    """Every ledger in a store."""

    ledgers: dict[int, Ledger] = {}
    # A renamed route shares its ledger with its old name, which stale replicas still read.
    by_route: dict[str, int] = {}
    # The route that last took each name or `match` entry, even if it has since let go of it.
    owners: dict[str, str] = {}


def apply_to_books(
    books: Books, policy: Policy, now: float, only: str | None = None
) -> tuple[Books, dict[str, list[Event]]]:
    after = Books(dict(books.ledgers), dict(books.by_route), dict(books.owners))
    events = {
        name: _apply_to_route(books, after, policy, name, now)
        for name in policy.routes
        if only in (None, name)
    }
    return after, events


def _apply_to_route(
    before: Books, after: Books, policy: Policy, name: str, now: float
) -> list[Event]:
    route, own_id = policy.routes[name], before.by_route.get(name)
    had = before.ledgers[own_id].selectors if own_id else frozenset()
    gained = sorted(selectors_of(name, route) - had)
    taken = {each: before.owners[each] for each in gained if each in before.owners}
    sources = {owner: before.by_route[owner] for owner in taken.values()}
    ledger_id = own_id or next(iter(sources.values()), None)

    inherited = before.ledgers[ledger_id] if ledger_id else None
    ledger, events = apply_policy(inherited, policy, name, now)
    for selector, owner in taken.items():
        source = before.ledgers[sources[owner]]
        if sources[owner] != ledger_id and not ledger.is_primary(source.primary):
            _require_override(ledger, policy, name, selector, owner, source)
        why = f"Takes over {selector} from route {owner}."
        events.insert(0, Event(Kind.INHERITED, ledger.primary, why, {"from": owner}))

    siblings = {after.by_route.get(other) for other in policy.routes if other != name}
    if ledger_id is None or ledger_id in siblings:
        ledger_id = max(after.ledgers, default=0) + 1
    after.ledgers[ledger_id] = ledger
    after.by_route[name] = ledger_id
    after.owners.update(dict.fromkeys(gained, name))
    return events


def _require_override(
    ledger: Ledger, policy: Policy, name: str, selector: str, owner: str, source: Ledger
) -> None:
    """Whichever of two ledgers won, the other's callers would get a variant with no verdict."""
    route = policy.routes[name]
    if not (route.primary in route.override and ledger.is_primary(route.variant(route.primary))):
        raise ConfigError(
            f"routes.{name} takes over {selector} from route {owner}, which would move those "
            f"requests from {source.primary.name} to {ledger.primary.name} without a verdict. "
            f"Promote the same variant on both routes first, or give {route.primary} an "
            f"`override` on {name}."
        )
