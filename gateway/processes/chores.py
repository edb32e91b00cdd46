"""Repeats blocking work on the store, and carries on through its outages."""

from collections.abc import Callable

import anyio
import structlog

from understudy.evaluation.store.database import StoreError, store_problem
from understudy.gateway.telemetry import metrics
from understudy.policies.errors import ConfigError

log = structlog.get_logger()


class Chore:
    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self._name = name
        self._work = work
        self._failures = metrics.chore_failures.of(name)
        self._is_failing = False
        self._one_at_a_time = anyio.Lock()

    async def repeat(self, every_s: float) -> None:
        while True:
            await self.once()
            await anyio.sleep(every_s)

    async def once(self) -> None:
        """Only a ConfigError gets out."""
        try:
            async with self._one_at_a_time:
                await anyio.to_thread.run_sync(self._work, abandon_on_cancel=True)
        except ConfigError:
            raise
        except Exception as error:
            self._failures.inc()
            if not self._is_failing:
                if isinstance(error, StoreError):
                    log.error("store_unavailable", work=self._name, cause=store_problem(error))
                else:
                    log.exception("chore_crashed", work=self._name)
            self._is_failing = True
        else:
            if self._is_failing:
                log.info("store_recovered", work=self._name)
            self._is_failing = False
