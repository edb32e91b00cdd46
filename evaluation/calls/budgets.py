"""Caps that hold however many calls are open, because each sets its worst case aside first.

A route's cap is per UTC day, and kept in the store so that it holds across evaluators and crashes.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import anyio
import sqlalchemy as sa
import structlog
from msgspec import Struct

from understudy.evaluation.calls.spend import TOTALS, utc_day
from understudy.evaluation.store.database import Store, StoreError
from understudy.evaluation.store.tables import spend_days

log = structlog.get_logger()


class CapReached(Exception):
    """The call was not made, because its worst case does not fit under the cap."""

    def __init__(self, needed_usd: float, cap_usd: float) -> None:
        super().__init__(f"${needed_usd:.4g} more could pass the cap of ${cap_usd:g}")
        self.needed_usd, self.cap_usd = needed_usd, cap_usd


class Reservation(Struct, frozen=True):
    usd: float
    # The UTC day that it is booked to, where the cap is a daily one.
    day: str = ""


class Budget(Protocol):
    async def reserve(self, amounts_usd: list[float]) -> list[Reservation]:
        """All of them or none. Raises CapReached."""

    async def settle(self, reservation: Reservation, cost_usd: float) -> None:
        """A reservation that is never settled counts against the cap in full."""

    async def note_reached(self) -> None:
        """A call was given up for lack of room. A refusal alone may only be a short wait."""


class MemoryBudget:
    """The cap of one run of one process."""

    def __init__(self, cap_usd: float) -> None:
        self.cap_usd = cap_usd
        self._settled = self._reserved = 0
        self._refusal: CapReached | None = None
        # Set once a call has been given up, for a run whose calls do not all raise it.
        self.reached: CapReached | None = None

    @property
    def settled_usd(self) -> float:
        return self._settled / 1e9

    @property
    def reserved_usd(self) -> float:
        return self._reserved / 1e9

    async def reserve(self, amounts_usd: list[float]) -> list[Reservation]:
        needed = sum(map(nanousd, amounts_usd))
        if self._settled + self._reserved + needed > self.cap_usd * 1e9:
            self._refusal = CapReached(sum(amounts_usd), self.cap_usd)
            if sum(amounts_usd) > self.cap_usd:
                self.reached = self._refusal
            raise self._refusal
        self._reserved += needed
        return [Reservation(usd) for usd in amounts_usd]

    async def settle(self, reservation: Reservation, cost_usd: float) -> None:
        self._reserved -= nanousd(reservation.usd)
        self._settled += nanousd(cost_usd)

    async def note_reached(self) -> None:
        self.reached = self._refusal


def nanousd(usd: float) -> int:
    # Rounded first, or a float's last bit would add one.
    return math.ceil(round(usd * 1e9, 3))


@dataclass
class _Change:
    day: str
    reserved_nanousd: int = 0
    settled_nanousd: int = 0
    is_reservation: bool = False
    reaches_cap: bool = False
    granted: bool = False
    error: StoreError | None = None
    done: bool = False


class DailyBudget:
    """Changes that arrive while one transaction is open share the next."""

    def __init__(
        self, store: Store, route: str, cap_usd: float, clock: Callable[[], float] = time.time
    ) -> None:
        self.cap_usd = cap_usd
        self._store = store
        self._route = route
        self._clock = clock
        self._changes: list[_Change] = []
        self._writing: anyio.Event | None = None

    async def reserve(self, amounts_usd: list[float]) -> list[Reservation]:
        """Also raises StoreError: with no store there is no call."""
        if sum(amounts_usd) > self.cap_usd:
            raise CapReached(sum(amounts_usd), self.cap_usd)
        day = utc_day(self._clock())
        change = _Change(day, sum(map(nanousd, amounts_usd)), is_reservation=True)
        await self._commit(change)
        if change.error:
            raise change.error
        if not change.granted:
            raise CapReached(sum(amounts_usd), self.cap_usd)
        return [Reservation(usd, day) for usd in amounts_usd]

    async def settle(self, reservation: Reservation, cost_usd: float) -> None:
        change = _Change(reservation.day, -nanousd(reservation.usd), nanousd(cost_usd))
        await self._commit(change)
        if change.error:
            # Not tried again: had the commit gone through, that would release the money twice.
            log.warning("reservation_kept", route=self._route, usd=reservation.usd)

    async def note_reached(self) -> None:
        await self._commit(_Change(utc_day(self._clock()), reaches_cap=True))

    async def _commit(self, change: _Change) -> None:
        self._changes.append(change)
        with anyio.CancelScope(shield=True):
            while not change.done:
                if self._writing:
                    await self._writing.wait()
                else:
                    await self._write_all()

    async def _write_all(self) -> None:
        self._writing = written = anyio.Event()
        # Calls that ended in the same turn of the loop get to join.
        await anyio.lowlevel.checkpoint()
        changes, self._changes = self._changes, []
        error = None
        try:
            await anyio.to_thread.run_sync(self._write, changes)
        except StoreError as failed:
            error = failed
        finally:
            for change in changes:
                change.done, change.error = True, error
            self._writing = None
            written.set()

    def _write(self, changes: list[_Change]) -> None:
        with self._store.write(lock=f"spend:{self._route}") as db:
            for day in {change.day for change in changes}:
                self._apply(db, day, [change for change in changes if change.day == day])

    def _apply(self, db: sa.Connection, day: str, changes: list[_Change]) -> None:
        key = {"the_route": self._route, "the_day": day}
        known = db.execute(_READ_DAY, key).first()
        settled, reserved, at_cap = known or (0, 0, False)
        for change in sorted(changes, key=lambda change: change.is_reservation):
            if change.is_reservation:
                change.granted = settled + reserved + change.reserved_nanousd <= self.cap_usd * 1e9
            at_cap = change.reaches_cap or (at_cap and not change.granted)
            if change.granted or not change.is_reservation:
                settled += change.settled_nanousd
                reserved += change.reserved_nanousd
        totals = {"settled_nanousd": settled, "reserved_nanousd": reserved, "at_cap": at_cap}
        if known:
            db.execute(_WRITE_DAY, key | totals)
        else:
            db.execute(spend_days.insert().values(route=self._route, day=day, **totals))


_THE_DAY = (spend_days.c.route == sa.bindparam("the_route")) & (
    spend_days.c.day == sa.bindparam("the_day")
)
_READ_DAY = sa.select(*TOTALS).where(_THE_DAY)
_WRITE_DAY = spend_days.update().where(_THE_DAY)
