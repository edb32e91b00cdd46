"""Erases samples as they expire, whether or not any route still has `shadow`."""

import time
from collections.abc import Callable

import anyio
import structlog

from understudy.evaluation.samples.erasing import expire
from understudy.evaluation.store.database import Store, StoreError
from understudy.policies.config.policy import Policy

log = structlog.get_logger()


async def run_expiry(
    store: Store, current_policy: Callable[[], Policy], every_s: float = 10
) -> None:
    """Runs until cancelled."""
    while True:
        try:
            erased = await anyio.to_thread.run_sync(expire, store, current_policy(), time.time())
            if erased:
                log.info("samples_expired", samples=erased)
        except StoreError as error:
            log.warning("expiry_failed", error=type(error).__name__)
        await anyio.sleep(every_s)
