"""Which alerts are live, the notices that tell of them, and the evaluators' heartbeat.

Alerts are worked out afresh from the state and compared with those on record, so none is raised
twice and none outlives its cause. A notice is written with its alert and sent later, so that it
outlives a crash and a slow receiver never delays a rollback.
"""

from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum

import msgspec
import sqlalchemy as sa
import structlog
from msgspec import Struct
from msgspec.structs import asdict

from understudy.evaluation.live.guard import Trip
from understudy.evaluation.live.history import EMPTY, FAILURE, LATENCY
from understudy.evaluation.live.state import RouteState
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.leases import Leases
from understudy.evaluation.store.tables import alerts, heartbeats, outbox
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import Change, Guard

ROLLBACK_SHOWN_S = 86_400


# Per route.
MAX_WAITING = 200
# With waits that double up to the longest, about two hours.
MAX_TRIES = 30
_LONGEST_WAIT_S = 300
# A claimed notice is left to its evaluator for this long.
LEASE_S = 30

log = structlog.get_logger()


class AlertKind(StrEnum):
    EMPTY_SPIKE = "empty_spike"
    FALLBACKS_SERVING = "fallbacks_serving"
    ROLLED_BACK = "rolled_back"
    ROLLBACK_BLOCKED = "rollback_blocked"


class Alert(Struct, frozen=True):
    route: str
    kind: AlertKind
    # For `fallbacks_serving`, the primary.
    variant: str
    fingerprint: str
    # As things stood when it was raised. Counts and names only, never a user's text.
    message: str
    since: float


def due_alerts(
    name: str,
    route: Route,
    standing: Standing,
    state: RouteState,
    rollbacks: Sequence[Change],
    now: float,
) -> Iterator[Alert]:
    serving = {arm.variant.fingerprint: arm.variant.name for arm in standing.lineup.shares()}

    def alert(kind: AlertKind, fingerprint: str, message: str) -> Alert:
        return Alert(name, kind, serving[fingerprint], fingerprint, message, now)

    for fingerprint, variant in serving.items():
        if (spike := state.history(fingerprint).spike).firing:
            percent = route.alerts.normal_empty_percent
            normal = spike.learned_rate * 100 if percent is None else percent
            yield alert(
                AlertKind.EMPTY_SPIKE,
                fingerprint,
                f"{variant} was empty on {spike.suspect.empty} of its last {spike.suspect.of} "
                f"answers. Up to {normal:.3g}% is normal.",
            )
    if state.fallback_load.firing:
        primary = standing.lineup.primary
        yield alert(
            AlertKind.FALLBACKS_SERVING,
            primary.fingerprint,
            f"Fallbacks serve over a quarter of the requests. See `understudy status {name}` for "
            f"what is wrong with {primary.name}.",
        )
    for guard in standing.guards:
        guarding = state.guardings[guard.variant.fingerprint]
        is_blocked = guarding.blamed and state.history(guarding.against).is_failing
        trip = guarding.blamed if is_blocked else guarding.excused
        if trip and guard.variant.fingerprint in serving:
            yield alert(
                AlertKind.ROLLBACK_BLOCKED,
                guard.variant.fingerprint,
                f"{describe(trip, guard)} Nothing was rolled back, because {guard.against.name} "
                "is in trouble too.",
            )
    for change in rollbacks:
        if change.at > now - ROLLBACK_SHOWN_S and change.fingerprint not in serving:
            yield _rollback_alert(name, change)


def describe(trip: Trip, guard: Guard) -> str:
    did = {EMPTY: "was empty on", FAILURE: "failed on", LATENCY: "was slow on"}
    what = f"{trip.bad} of its last {trip.of}"
    if trip.check in did:
        what = f"{did[trip.check]} {what} requests"
    else:
        what = f"drew complaints in {what} replies to {trip.check}"
    usual = f"{trip.incumbent_bad} of {trip.incumbent_of}" if trip.incumbent_of else "no history"
    return (
        f"{guard.variant.name} {what}, against {usual} for {guard.against.name} "
        f"(margin: {trip.margin_points:g} points)."
    )


def _rollback_alert(route: str, change: Change) -> Alert:
    message = (
        f"{change.variant} was rolled back to {change.evidence.get('to')} by {change.who}. "
        f"{change.why}"
    )
    variant, fingerprint = change.variant or "", change.fingerprint or ""
    return Alert(route, AlertKind.ROLLED_BACK, variant, fingerprint, message, change.at)


def read_alerts(db: sa.Connection, routes: Collection[str]) -> list[Alert]:
    rows = db.execute(
        sa.select(alerts).where(alerts.c.route.in_(list(routes))).order_by(alerts.c.since)
    )
    return [
        Alert(row.route, AlertKind(row.kind), row.variant, row.fingerprint, row.message, row.since)
        for row in rows
    ]


def replace_alerts(
    db: sa.Connection, route: str, due: Sequence[Alert]
) -> tuple[list[Alert], list[Alert]]:
    """Returns those raised and those cleared. The caller holds the route's state."""
    live = {(alert.kind, alert.fingerprint): alert for alert in read_alerts(db, [route])}
    wanted = {(alert.kind, alert.fingerprint): alert for alert in due}
    raised = [alert for key, alert in wanted.items() if key not in live]
    cleared = [alert for key, alert in live.items() if key not in wanted]
    for alert in cleared:
        key = {"route": route, "kind": alert.kind, "fingerprint": alert.fingerprint}
        db.execute(alerts.delete().filter_by(**key))
    for alert in raised:
        db.execute(alerts.insert(), asdict(alert))
    return raised, cleared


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
    mine = outbox.c.route == route
    newest = sa.select(outbox.c.id).where(mine).order_by(outbox.c.id.desc()).limit(MAX_WAITING)
    if dropped := db.execute(outbox.delete().where(mine, outbox.c.id.not_in(newest))).rowcount:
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
