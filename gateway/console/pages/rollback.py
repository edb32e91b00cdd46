"""Confirms a rollback, and makes it as `understudy rollback` does."""

from contextlib import suppress
from dataclasses import dataclass

from understudy.evaluation.ledger.moves import rollback
from understudy.evaluation.ledger.storage import load_ledgers
from understudy.gateway.console.visit import Page, Redirect, Visit, url
from understudy.policies.errors import ConfigError
from understudy.policies.ledger import commands
from understudy.policies.ledger.standing import standing_of
from understudy.policies.routing import Variant


@dataclass(frozen=True)
class Choice:
    variant: Variant
    successor: str


def show(visit: Visit) -> Page:
    return Page("rollback", {"route": visit.route, "choices": choices(visit)})


def submit(visit: Visit) -> Redirect:
    # With no variant named, a second click would roll back a second one.
    if not (fingerprint := visit.field("fingerprint")):
        raise ConfigError("Choose the variant to roll back.")
    route, reason = visit.route, visit.field("reason")
    changes = rollback(
        visit.store, visit.policy, route, fingerprint, who=visit.who, reason=reason, now=visit.now
    )
    return Redirect(url("route", route=route, recorded=changes[-1].id))


def choices(visit: Visit) -> list[Choice]:
    """Each rollback that would work, found by trying it on a copy. The command's default leads."""
    name = visit.route
    with visit.store.read() as db:
        ledger = load_ledgers(db, [name]).get(name)
    if ledger is None:
        return []
    serving = standing_of(ledger, name, visit.policy.routes[name]).lineup.shares()
    found: dict[str, Choice] = {}
    for asked in (None, *(arm.variant.fingerprint for arm in serving)):
        with suppress(ConfigError):
            _, (*_, event) = commands.roll_back(ledger, visit.policy, name, asked, "", visit.now)
            if event.variant:
                choice = Choice(event.variant, event.evidence["to"])
                found.setdefault(event.variant.fingerprint, choice)
    return list(found.values())
