"""Loads and saves ledgers: who serves now, and how it came to be so. A ledger and its history
change in one transaction, under one lock."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from functools import lru_cache

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import (
    ledger_changes,
    ledger_routes,
    ledger_selectors,
    ledgers,
)
from understudy.policies import jsonio
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.proposals import Ledgers
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.ledger.state import Change, ChangeKind, Event, Ledger, Transition

# What lets a variant in or puts one out. A rollout's steps only carry a promotion through.
DECISIONS = (
    ChangeKind.ADOPTED,
    ChangeKind.OVERRIDDEN,
    ChangeKind.ADMITTED,
    ChangeKind.PROMOTED,
    ChangeKind.FORCED,
    ChangeKind.ROLLED_BACK,
)


class LastSeen(Struct, frozen=True):
    """The latest change that someone knew of when they decided, and the kinds that would matter."""

    change_id: int
    kinds: tuple[ChangeKind, ...] = DECISIONS


class StaleDecision(ConfigError):
    def __init__(self, missed: list[Change]) -> None:
        super().__init__("Who serves has changed since you looked.")
        self.missed = missed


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
    seen: LastSeen | None = None,
) -> list[Change]:
    """Runs `transition` on the ledger as it is under the lock. None leaves it as it was."""
    with locked(store) as db:
        refuse_if_stale(db, route_name, seen)
        ledger = load_ledgers(db, [route_name]).get(route_name)
        if ledger is None or (moved := transition(ledger)) is None:
            return []
        ledger_id = db.scalar(sa.select(ledger_id_of(route_name)))
        _put(db, ledgers, ledger_id, jsonio.encode(moved[0]).decode())
        return [record(db, as_change(event, route_name, who, now)) for event in moved[1]]


def refuse_if_stale(db: sa.Connection, route_name: str, seen: LastSeen | None) -> None:
    if seen and (missed := _changes(db, route_name, seen.change_id, None, seen.kinds)):
        raise StaleDecision(missed)


def as_change(event: Event, route_name: str, who: str, now: float) -> Change:
    variant, evidence = event.variant, dict(event.evidence)
    if variant:
        evidence["model"] = variant.model
        if other := event.other:
            differs = variant.differences_from(other)
            evidence["other"] = {"name": other.name, "model": other.model, "differs": differs}
    return Change(
        id=0,
        at=now,
        route=route_name,
        kind=event.kind,
        variant=variant.name if variant else None,
        fingerprint=variant.fingerprint if variant else None,
        who=_storable(who),
        why=_storable(event.why),
        evidence=evidence,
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
    with store.read() as db:
        return _changes(db, route, after_id, limit, kinds)


def _changes(
    db: sa.Connection,
    route: str | None,
    after_id: int | None,
    limit: int | None,
    kinds: Collection[ChangeKind],
) -> list[Change]:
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
