"""Keeps console work from crowding the process that tells workers who may serve."""

from collections.abc import Callable
from typing import TypeVar

import anyio

_MOST_WAITING = 16
_LONGEST_WAIT_S = 10

ResultT = TypeVar("ResultT")


class Busy(Exception):
    """The work was never begun."""


class Lane:
    """One thread and a short queue. More threads would only take turns at the interpreter lock,
    and take more of those turns from the ledger's follower."""

    def __init__(self) -> None:
        self._thread = anyio.CapacityLimiter(1)
        self._admitted = 0

    async def run(self, work: Callable[[], ResultT]) -> ResultT:
        if self._admitted > _MOST_WAITING:
            raise Busy
        self._admitted += 1
        try:
            # Only the wait can be cancelled. Work that has begun is seen through.
            with anyio.move_on_after(_LONGEST_WAIT_S):
                return await anyio.to_thread.run_sync(work, limiter=self._thread)
            raise Busy
        finally:
            self._admitted -= 1
