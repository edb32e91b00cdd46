"""A cap that holds however many calls are open, because each sets its worst case aside first."""

import math
from typing import Protocol

from msgspec import Struct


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

    @property
    def settled_usd(self) -> float:
        return self._settled / 1e9

    @property
    def reserved_usd(self) -> float:
        return self._reserved / 1e9

    async def reserve(self, amounts_usd: list[float]) -> list[Reservation]:
        needed = sum(map(nanousd, amounts_usd))
        if self._settled + self._reserved + needed > self.cap_usd * 1e9:
            raise CapReached(sum(amounts_usd), self.cap_usd)
        self._reserved += needed
        return [Reservation(usd) for usd in amounts_usd]

    async def settle(self, reservation: Reservation, cost_usd: float) -> None:
        self._reserved -= nanousd(reservation.usd)
        self._settled += nanousd(cost_usd)

    async def note_reached(self) -> None:
        """The run learns of it from CapReached."""


def nanousd(usd: float) -> int:
    # Rounded first, or a float's last bit would add one.
    return math.ceil(round(usd * 1e9, 3))
