"""Repeats work on the store, and carries on through its outages."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import structlog

from understudy.evaluation.store.database import StoreError, store_problem

log = structlog.get_logger()

_LONGEST_REST_S = 5

# True means that there is more to do at once.
Step = Callable[[], Awaitable[object]]


def in_thread(work: Callable[[], object]) -> Step:
    """A store that hangs must not hold up the end of the process, so the thread is abandoned."""
    # A thread of its own, so that it never waits behind the console's pages or 200 trials.
    thread = anyio.CapacityLimiter(1)
    return partial(anyio.to_thread.run_sync, work, abandon_on_cancel=True, limiter=thread)


class StoreLoop:
    """Logs an outage as it begins and as it ends, however many steps fail in between."""

    def __init__(
        self,
        work: str,
        step: Step,
        *,
        on_failure: Callable[[Exception], object] = lambda _: None,
        fatal: tuple[type[Exception], ...] = (),
        **log_fields: str,
    ) -> None:
        self._step = step
        self._on_failure = on_failure
        self._fatal = fatal
        self._log_fields = {"work": work, **log_fields}
        self.is_failing = False
        self._one_at_a_time = anyio.Lock(fast_acquire=True)

    async def repeat(
        self, every_s: float, *, busy_s: float = 0, failing_s: float = 0, rest: float = 0
    ) -> None:
        """After a step it pauses for `rest` times as long, so that work which grows with the number
        of routes comes less often, and never takes a whole core or the whole of a lock."""
        while True:
            began = anyio.current_time()
            is_busy = await self.once()
            rest_s = min(rest * (anyio.current_time() - began), _LONGEST_REST_S)
            pause_s = busy_s if is_busy else max(every_s, rest_s)
            await anyio.sleep(max(every_s, failing_s) if self.is_failing else pause_s)

    async def once(self) -> bool:
        """Whether there is more to do at once. Only a `fatal` error gets out."""
        try:
            async with self._one_at_a_time:
                is_busy = await self._step() is True
        except self._fatal:
            raise
        except Exception as error:
            self._on_failure(error)
            if not self.is_failing:
                if isinstance(error, StoreError):
                    log.error("store_unavailable", **self._log_fields, cause=store_problem(error))
                else:
                    log.exception("chore_crashed", **self._log_fields)
            self.is_failing = True
            return False
        if self.is_failing:
            log.info("store_recovered", **self._log_fields)
        self.is_failing = False
        return is_busy
