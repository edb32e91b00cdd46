"""The outbox. A notice is written with its alert and sent later, so that it outlives a crash and a
slow receiver never delays a rollback."""

import msgspec
import sqlalchemy as sa
import structlog
from msgspec import Struct

from understudy.evaluation.live.alerts import Alert
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import outbox

# Per route.
MAX_WAITING = 200
# With waits that double up to the longest, about two hours.
MAX_TRIES = 30
_LONGEST_WAIT_S = 300
# A claimed notice is left to its evaluator for this long.
LEASE_S = 30

log = structlog.get_logger()


class Notice(Struct, frozen=True):
    alert: Alert
    # False when the alert has cleared.
    firing: bool
    at: float


class Claim(Struct, frozen=True):
    id: int
    notice: Notice
    tries: int


def enqueue(db: sa.Connection, notice: Notice) -> None:
    route = notice.alert.route
    row = {"route": route, "notice": msgspec.to_builtins(notice), "tries": 0, "due_at": notice.at}
    db.execute(outbox.insert(), row)
    mine = outbox.c.route == route
    newest = sa.select(outbox.c.id).where(mine).order_by(outbox.c.id.desc()).limit(MAX_WAITING)
    if dropped := db.execute(outbox.delete().where(mine, outbox.c.id.not_in(newest))).rowcount:
        log.warning("notices_dropped", route=route, count=dropped)


def claim(store: Store, now: float) -> list[Claim]:
    """Each route's oldest, if it is due, so that no "cleared" overtakes its alert."""
    oldest = sa.select(sa.func.min(outbox.c.id)).group_by(outbox.c.route)
    is_due = (outbox.c.id.in_(oldest), outbox.c.due_at <= now)
    with store.read() as db:
        if db.scalar(sa.select(outbox.c.id).where(*is_due).limit(1)) is None:
            return []
    with store.write(lock="notices") as db:
        rows = db.execute(
            outbox.update()
            .where(*is_due)
            .values(due_at=now + LEASE_S, tries=outbox.c.tries + 1)
            .returning(outbox.c.id, outbox.c.notice, outbox.c.tries)
        )
        return [Claim(row.id, msgspec.convert(row.notice, Notice), row.tries) for row in rows]


def settle(store: Store, claimed: Claim, delivered: bool, now: float) -> None:
    is_it = outbox.c.id == claimed.id
    with store.write() as db:
        if delivered or claimed.tries >= MAX_TRIES:
            db.execute(outbox.delete().where(is_it))
        else:
            wait_s = min(2 ** (claimed.tries - 1), _LONGEST_WAIT_S)
            db.execute(outbox.update().where(is_it).values(due_at=now + wait_s))
    if not delivered and claimed.tries >= MAX_TRIES:
        log.warning("notices_dropped", route=claimed.notice.alert.route, count=1)
