"""Work beside a request that most requests never need. A task, or even an empty task group, costs
a good part of a request's CPU, so each job is only a timer until it is due."""

import asyncio
from collections.abc import Callable, Coroutine
from types import TracebackType
from typing import Any, Self

import anyio
import sniffio

Job = Callable[[], Coroutine[Any, Any, None]]


class Jobs:
    """Leaving the block ends every job. `cancel`, or a job that fails, ends the block."""

    def __init__(self) -> None:
        # Timers run outside any task, where anyio could not otherwise tell which loop it is on.
        sniffio.current_async_library_cvar.set("asyncio")
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self._scope = anyio.CancelScope()
        self._timers: list[asyncio.TimerHandle] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._failure: BaseException | None = None

    @property
    def was_cancelled(self) -> bool:
        return self._scope.cancel_called

    async def __aenter__(self) -> Self:
        self._scope.__enter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        for timer in self._timers:
            timer.cancel()
        is_handled = self._scope.__exit__(kind, error, traceback)
        # Again until they end, since an anyio scope can swallow a cancellation along with its own.
        while running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.05)
        # A cancelled task keeps its frames, and through them the request's bodies and this object.
        self._tasks.clear()
        self._timers.clear()
        if self._failure:
            raise self._failure
        return is_handled

    def call_after(self, delay_ms: float, callback: Callable[[], object]) -> None:
        self._timers.append(self._loop.call_later(delay_ms / 1000, callback))

    def start(self, job: Job) -> None:
        task = self._loop.create_task(job())
        task.add_done_callback(self._note_failure)
        self._tasks.append(task)

    def start_after(self, delay_ms: float, job: Job) -> None:
        self.call_after(delay_ms, lambda: self.start(job))

    def cancel(self) -> None:
        self._scope.cancel()

    def _note_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (failure := task.exception()):
            self._failure = failure
            self.cancel()
