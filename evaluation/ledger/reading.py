"""Who serves now, and how it came to be so."""

from collections.abc import Collection

import sqlalchemy as sa

from understudy.evaluation.ledger.storage import ledger_id_of, load_ledgers
from understudy.evaluation.ledger.tables import ledger_changes, ledger_routes
from understudy.evaluation.store.database import Store
from understudy.policies import jsonio
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.ledger.state import Change, ChangeKind


def read_standing(store: Store, route_name: str, route: Route) -> Standing | None:
    """None for a route that has never been seen."""
    with store.read() as db:
        ledger = load_ledgers(db, [route_name]).get(route_name)
    return standing_of(ledger, route_name, route) if ledger else None


def read_standings(store: Store, policy: Policy) -> dict[str, Standing]:
    """One query. Routes that have never been seen are left out."""
    with store.read() as db:
        found = load_ledgers(db, policy.routes)
    return {
        name: standing_of(found[name], name, route)
        for name, route in policy.routes.items()
        if name in found
    }


def names_of(store: Store, route_name: str) -> set[str]:
    """The route's name, and the others that it has had."""
    query = sa.select(ledger_routes.c.route).filter_by(ledger_id=ledger_id_of(route_name))
    with store.read() as db:
        return {route_name, *db.scalars(query)}


def history(
    store: Store,
    route: str | None = None,
    *,
    after_id: int | None = None,
    limit: int | None = None,
    kinds: Collection[ChangeKind] = (),
) -> list[Change]:
    """Oldest first. `limit` keeps the newest, or with `after_id` the ones that follow it.

    A route's history includes what happened under its earlier names.
    """
    column = ledger_changes.c
    query = sa.select(ledger_changes).limit(limit)
    if after_id is None:
        query = query.order_by(column.id.desc())
    else:
        query = query.where(column.id > after_id).order_by(column.id)
    if route is not None:
        query = query.where((column.route == route) | (column.ledger_id == ledger_id_of(route)))
    if kinds:
        query = query.where(column.kind.in_(list(kinds)))
    with store.read() as db:
        rows = sorted(db.execute(query), key=lambda row: row.id)
    return [
        Change(
            row.id,
            row.at,
            row.route,
            ChangeKind(row.kind),
            row.variant,
            row.fingerprint,
            row.who,
            row.why,
            jsonio.decode(row.evidence.encode()),
        )
        for row in rows
    ]
