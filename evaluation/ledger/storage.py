"""Loads and saves ledgers. A ledger and its history change in one transaction, under one lock."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import lru_cache

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from understudy.evaluation.ledger.tables import (
    ledger_changes,
    ledger_routes,
    ledger_selectors,
    ledgers,
)
from understudy.evaluation.store.database import Store, upsert
from understudy.policies import jsonio
from understudy.policies.ledger.proposals import Ledgers
from understudy.policies.ledger.state import Change, Event, Ledger, Transition


def locked(store: Store) -> AbstractContextManager[sa.Connection]:
    """One lock for all routes also makes history's ids commit in order."""
    return store.write(lock="ledger")


def load_ledgers(db: sa.Connection, route_names: Iterable[str]) -> dict[str, Ledger]:
    query = (
        sa.select(ledger_routes.c.route, ledgers.c.state)
        .join(ledgers, ledgers.c.id == ledger_routes.c.ledger_id)
        .where(ledger_routes.c.route.in_(list(route_names)))
    )
    return {route: _decoded(state) for route, state in db.execute(query)}


def load_all_ledgers(db: sa.Connection) -> Ledgers:
    # Rows are never deleted, so in this order each refers only to rows that are read after it.
    owners = {row.selector: row.route for row in db.execute(sa.select(ledger_selectors))}
    by_route = {row.route: row.ledger_id for row in db.execute(sa.select(ledger_routes))}
    states = {row.id: _decoded(row.state) for row in db.execute(sa.select(ledgers))}
    return Ledgers(states, by_route, owners)


def save_ledgers(db: sa.Connection, before: Ledgers, after: Ledgers) -> None:
    for ledger_id, ledger in after.by_id.items():
        if ledger != before.by_id.get(ledger_id):
            _put(db, ledgers, ledger_id, jsonio.encode(ledger).decode())
    for route, ledger_id in after.by_route.items() - before.by_route.items():
        _put(db, ledger_routes, route, ledger_id)
    for selector, route in after.owners.items() - before.owners.items():
        _put(db, ledger_selectors, _storable(selector), route)


def amend(
    store: Store,
    route_name: str,
    transition: Callable[[Ledger], Transition | None],
    *,
    who: str,
    now: float,
) -> list[Change]:
    """Runs `transition` on the ledger as it is under the lock. None leaves it as it was."""
    with locked(store) as db:
        ledger = load_ledgers(db, [route_name]).get(route_name)
        if ledger is None or (moved := transition(ledger)) is None:
            return []
        ledger_id = db.scalar(sa.select(ledger_id_of(route_name)))
        _put(db, ledgers, ledger_id, jsonio.encode(moved[0]).decode())
        return [record(db, as_change(event, route_name, who, now)) for event in moved[1]]


def as_change(event: Event, route_name: str, who: str, now: float) -> Change:
    variant = event.variant
    return Change(
        id=0,
        at=now,
        route=route_name,
        kind=event.kind,
        variant=variant.name if variant else None,
        fingerprint=variant.fingerprint if variant else None,
        who=_storable(who),
        why=_storable(event.why),
        evidence=event.evidence,
    )


def record(db: sa.Connection, change: Change) -> Change:
    row = asdict(change) | {
        "evidence": jsonio.encode(change.evidence).decode(),
        "ledger_id": ledger_id_of(change.route),
    }
    del row["id"]
    inserted = db.execute(sa.insert(ledger_changes).values(row).returning(ledger_changes.c.id))
    return replace(change, id=inserted.scalar_one())


def ledger_id_of(route_name: str) -> sa.ScalarSelect[int]:
    query = sa.select(ledger_routes.c.ledger_id).where(ledger_routes.c.route == route_name)
    return query.correlate(None).scalar_subquery()


@lru_cache(maxsize=1024)
def _decoded(state: str) -> Ledger:
    return msgspec.json.decode(state, type=Ledger)


def _put(db: sa.Connection, table: sa.Table, key: object, value: object) -> None:
    key_column, value_column = table.columns
    insert = upsert(db, table).values({key_column: key, value_column: value})
    db.execute(
        insert.on_conflict_do_update(index_elements=[key_column], set_={value_column: value})
    )


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "?")
