"""What a route has spent on shadowing, by UTC day."""

from datetime import UTC, datetime

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import spend_days

TOTALS = spend_days.c.settled_nanousd, spend_days.c.reserved_nanousd, spend_days.c.at_cap


class DaySpend(Struct, frozen=True):
    day: str
    settled_usd: float = 0
    # The worst case of calls that are open, failed, or were cut off by a crash: an estimate.
    reserved_usd: float = 0
    # A call was given up for lack of room, and none has been made since.
    at_cap: bool = False


def utc_day(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


def spend_by_day(store: Store, route: str, since: float) -> list[DaySpend]:
    """Oldest first, from the UTC day of `since`. Days with no call are left out."""
    query = (
        sa.select(spend_days.c.day, *TOTALS)
        .where(spend_days.c.route == route, spend_days.c.day >= utc_day(since))
        .order_by(spend_days.c.day)
    )
    with store.read() as db:
        return [
            DaySpend(day, settled / 1e9, reserved / 1e9, at_cap)
            for day, settled, reserved, at_cap in db.execute(query)
        ]


def spend_today(store: Store, route: str, now: float) -> DaySpend:
    today = utc_day(now)
    days = spend_by_day(store, route, since=now)
    return next((spend for spend in days if spend.day == today), DaySpend(today))
