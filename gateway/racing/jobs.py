"""Work beside a request that most requests never need. A task costs as much CPU as a quarter of
a request, so each job is a timer until it is due."""

import asyncio
from collections.abc import Callable, Coroutine
from types import TracebackType
from typing import Any, Self

import anyio
import sniffio

Job = Callable[[], Coroutine[Any, Any, None]]


class Jobs:
    """Leaving the block ends every job. `cancel` ends the block too."""

    def __init__(self) -> None:
        # Timers run outside any task, where anyio could not otherwise tell which loop it is on.
        sniffio.current_async_library_cvar.set("asyncio")
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self._group = anyio.create_task_group()
        self._timers: list[asyncio.TimerHandle] = []
        self._has_tasks = False
        self.was_cancelled = False

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        for timer in self._timers:
            timer.cancel()
        if self._has_tasks:
            self._group.cancel_scope.cancel()
        return await self._group.__aexit__(kind, error, traceback)

    def call_after(self, delay_ms: float, callback: Callable[[], object]) -> None:
        self._timers.append(self._loop.call_later(delay_ms / 1000, callback))

    def start(self, job: Job) -> None:
        self._has_tasks = True
        self._group.start_soon(job)

    def start_after(self, delay_ms: float, job: Job) -> None:
        self.call_after(delay_ms, lambda: self.start(job))

    def cancel(self) -> None:
        self.was_cancelled = True
        self._group.cancel_scope.cancel()
