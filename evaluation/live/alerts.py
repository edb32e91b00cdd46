"""Which alerts are live or past, the notices that tell of them, and the evaluators' heartbeat.

Alerts are worked out afresh from the state and compared with those on record, so none is raised
twice and none outlives its cause. A notice is written with its alert and sent later, so that it
outlives a crash and a slow receiver never delays a rollback.
"""

from collections.abc import Collection, Sequence
from enum import StrEnum

import msgspec
import sqlalchemy as sa
import structlog
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.leases import Leases
from understudy.evaluation.store.tables import alerts, heartbeats, outbox, past_alerts

# Per route.
MAX_WAITING = MAX_PAST = 200
# Of one alert, so that a cause that keeps changing does not flood the webhook.
_MOST_TOLD = 6
_AFFECTED = "users are affected"
# With waits that double up to the longest, about two hours.
MAX_TRIES = 30
_LONGEST_WAIT_S = 300
# A claimed notice is left to its evaluator for this long.
LEASE_S = 30

log = structlog.get_logger()


class AlertKind(StrEnum):
    EMPTY_SPIKE = "empty_spike"
    REQUESTS_FAILING = "requests_failing"
    PROVIDER_AVOIDED = "provider_avoided"
    FALLBACKS_SERVING = "fallbacks_serving"
    ROLLED_BACK = "rolled_back"
    ROLLBACK_BLOCKED = "rollback_blocked"


class Alert(Struct, frozen=True):
    route: str
    kind: AlertKind
    # For an alert on the whole route, the primary.
    variant: str
    fingerprint: str
    # As things stood at its latest news. Counts and names only, never a user's text.
    message: str
    since: float
    model: str = ""
    # Those that it names as proven, such as `provider DeepInfra`.
    causes: tuple[str, ...] = ()


class DueAlert(Alert, frozen=True):
    """With the rest of what it claims, by which to tell whether it is news."""

    affects_users: bool = False
    # Named without proof, such as `provider DeepInfra alone`.
    hints: tuple[str, ...] = ()
    # Kinds of cause, such as `provider`.
    ruled_out: tuple[str, ...] = ()

    @property
    def stored(self) -> Alert:
        return Alert(*astuple(self)[: len(Alert.__struct_fields__)])

    def add_news(self, told: list[str]) -> bool:
        """Brings `told` up to date, and says whether that changed it."""
        claims = [it for it in told if not it.startswith(self.ruled_out)]
        if len(claims) < _MOST_TOLD:
            claims += [it for it in (*self.causes, *self.hints) if it not in claims]
        if self.affects_users and _AFFECTED not in claims:
            claims.append(_AFFECTED)
        is_news, told[:] = claims != told, claims
        return is_news


class PastAlert(Struct, frozen=True):
    alert: Alert
    until: float


def read_alerts(db: sa.Connection, routes: Collection[str]) -> list[Alert]:
    live = sa.select(alerts).where(alerts.c.route.in_(list(routes))).order_by(alerts.c.since)
    return [msgspec.convert(row, Alert, from_attributes=True) for row in db.execute(live)]


def read_past_alerts(db: sa.Connection, routes: Collection[str], limit: int) -> list[PastAlert]:
    """The latest to have cleared, newest first."""
    column = past_alerts.c
    past = sa.select(past_alerts).where(column.route.in_(list(routes))).order_by(column.id.desc())
    rows = db.execute(past.limit(limit))
    return [PastAlert(msgspec.convert(row.alert, Alert), row.until) for row in rows]


def replace_alerts(
    db: sa.Connection, route: str, due: Sequence[DueAlert], told: dict[str, list[str]], now: float
) -> tuple[list[Alert], list[Alert]]:
    """Returns those raised and those cleared. The caller holds the route's state, with `told`.

    A live alert is raised again when it has news: a cause, that one it named is not the cause, or
    that users are now affected.
    """
    live = {f"{alert.kind} {alert.fingerprint}": alert for alert in read_alerts(db, [route])}
    by_key = {f"{alert.kind} {alert.fingerprint}": alert for alert in due}
    for key in told.keys() - (live.keys() & by_key.keys()):
        del told[key]
    raised, reworded = [], []
    for key, each in by_key.items():
        known = live.pop(key, None)
        is_news = each.add_news(told.setdefault(key, list(known.causes) if known else []))
        alert = replace(each.stored, since=(known or each).since)
        if known is None or is_news:
            raised.append(alert)
        elif not set(alert.causes) <= set(known.causes):
            reworded.append(alert)
    cleared = list(live.values())
    for alert in (*raised, *reworded, *cleared):
        where = {"route": route, "kind": alert.kind, "fingerprint": alert.fingerprint}
        db.execute(alerts.delete().filter_by(**where))
    for alert in (*raised, *reworded):
        db.execute(alerts.insert(), asdict(alert))
    for alert in cleared:
        row = {"route": route, "alert": msgspec.to_builtins(alert), "until": now}
        db.execute(past_alerts.insert(), row)
        _keep_newest(db, past_alerts, route, MAX_PAST)
    return raised, cleared


def _keep_newest(db: sa.Connection, table: sa.Table, route: str, most: int) -> int:
    """Returns how many went."""
    mine = table.c.route == route
    newest = sa.select(table.c.id).where(mine).order_by(table.c.id.desc()).limit(most)
    return db.execute(table.delete().where(mine, table.c.id.not_in(newest))).rowcount


STALLED_AFTER_S = 30


def beat(db: sa.Connection, now: float) -> None:
    insert = upsert(db, heartbeats).values(name="watch", at=now)
    db.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"at": now}))


def read_heartbeat(db: sa.Connection) -> float | None:
    at: float | None = db.scalar(sa.select(heartbeats.c.at).where(heartbeats.c.name == "watch"))
    return at


class Notice(Struct, frozen=True):
    alert: Alert
    # False when the alert has cleared.
    firing: bool
    at: float


class LeasedNotice(Struct, frozen=True):
    id: int
    notice: Notice
    tries: int
    leases: Leases


def enqueue(db: sa.Connection, notice: Notice) -> None:
    route = notice.alert.route
    row = {"route": route, "notice": msgspec.to_builtins(notice), "tries": 0, "due_at": notice.at}
    db.execute(outbox.insert(), row)
    if dropped := _keep_newest(db, outbox, route, MAX_WAITING):
        log.warning("notices_dropped", route=route, count=dropped)


def claim(store: Store, now: float) -> list[LeasedNotice]:
    """Each route's oldest, if it is due, so that no "cleared" overtakes its alert."""
    oldest = sa.select(sa.func.min(outbox.c.id)).group_by(outbox.c.route)
    is_next, leases = outbox.c.id.in_(oldest), Leases(outbox.c.due_at, LEASE_S)
    with store.read() as db:
        if db.scalar(sa.select(outbox.c.id).where(is_next, leases.is_free(now)).limit(1)) is None:
            return []
    with store.write(lock="notices") as db:
        rows = db.execute(
            leases.take(is_next, now)
            .values(tries=outbox.c.tries + 1)
            .returning(outbox.c.id, outbox.c.notice, outbox.c.tries)
        )
        return [
            LeasedNotice(row.id, msgspec.convert(row.notice, Notice), row.tries, leases)
            for row in rows
        ]


def settle(store: Store, claimed: LeasedNotice, delivered: bool, now: float) -> None:
    is_it = outbox.c.id == claimed.id
    with store.write() as db:
        if delivered or claimed.tries >= MAX_TRIES:
            db.execute(outbox.delete().where(is_it))
        else:
            wait_s = min(2 ** (claimed.tries - 1), _LONGEST_WAIT_S)
            db.execute(claimed.leases.settle(is_it, free_at=now + wait_s))
    if not delivered and claimed.tries >= MAX_TRIES:
        log.warning("notices_dropped", route=claimed.notice.alert.route, count=1)
