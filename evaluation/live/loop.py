"""Runs the watch for as long as the evaluator lives, through outages of the store."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import structlog
from anyio import to_thread

from understudy.evaluation.live import alerts
from understudy.evaluation.live.alerts import LeasedNotice, Notice, beat
from understudy.evaluation.live.avoiding import ListProviders
from understudy.evaluation.live.observations import waiting_routes
from understudy.evaluation.live.requests import postpone_unmatched, routes_with_feedback
from understudy.evaluation.live.watch import tidy_removed_routes, watch_route
from understudy.evaluation.store.database import Store, StoreError, is_outage
from understudy.evaluation.store.loop import StoreLoop
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError

Notify = Callable[[Notice], Awaitable[bool]]

_TICK_S = 0.2
# Even with a backlog, so that gateways get their turn at SQLite's one write lock.
_CATCH_UP_S = 0.02
# Routes without traffic are visited this often, for what the ledger and the clock have changed.
_SWEEP_S = 1.0
# And so many at a time, since each visit is a transaction.
_ROUTES_PER_SWEEP = 20
_FAILING_S = 1.0
_BEAT_S = 5

log = structlog.get_logger()


async def run_watch(
    store: Store,
    current_policy: Callable[[], Policy],
    notify: Notify,
    list_providers: ListProviders = lambda _: {},
) -> None:
    """`notify` returns False to be given the same notice again later."""
    swept_at, sweeps = -math.inf, 0
    # Their own, so that neither a rollback nor its notice waits behind the trials.
    thread, post = anyio.CapacityLimiter(1), anyio.CapacityLimiter(1)

    async def watch() -> bool:
        nonlocal swept_at, sweeps
        if sweep := time.monotonic() >= swept_at + _SWEEP_S:
            swept_at, sweeps = time.monotonic(), sweeps + 1
        return await to_thread.run_sync(
            tick,
            store,
            current_policy(),
            time.time(),
            sweep,
            sweeps,
            list_providers,
            limiter=thread,
        )

    async def deliver() -> None:
        for leased in await to_thread.run_sync(alerts.claim, store, time.time(), limiter=post):
            tasks.start_soon(_deliver, store, notify, leased)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(StoreLoop("notices", deliver).repeat, _TICK_S)
        watching = StoreLoop("watch", watch)
        await watching.repeat(_TICK_S, busy_s=_CATCH_UP_S, failing_s=_FAILING_S, rest=1)


def tick(
    store: Store,
    policy: Policy,
    now: float,
    sweep: bool = True,
    sweeps: int = 0,
    list_providers: ListProviders = lambda _: {},
) -> bool:
    """Returns whether there may be more to do at once."""
    with store.read() as db:
        waiting = waiting_routes(db)
        with_feedback = routes_with_feedback(db, now) if sweep else set()
    busy, all_watched = False, True
    began = beaten_at = time.monotonic()
    turns = math.ceil(len(policy.routes) / _ROUTES_PER_SWEEP)
    for position, (name, route) in enumerate(policy.routes.items()):
        is_swept = sweep and position % turns == sweeps % turns
        if not (is_swept or name in waiting or name in with_feedback):
            continue
        try:
            # A second pass announces a move without waiting for the next sweep.
            if watch_route(store, name, route, list_providers, now, name in with_feedback):
                busy |= watch_route(store, name, route, list_providers, now, has_feedback=False)
        except Exception as error:
            if is_outage(error):
                raise
            # The other routes keep their guards, and the missing heartbeat raises the alarm.
            ours = {"problem": str(error)} if isinstance(error, ConfigError) else {}
            log.exception("watch_failed", route=name, **ours)
            all_watched = False
        if all_watched and time.monotonic() > beaten_at + _BEAT_S:
            # A long pass over many busy routes is progress too.
            with store.write() as db:
                beat(db, now + (beaten_at := time.monotonic()) - began)
    if sweep and all_watched:
        with store.write(lock="feedback") as db:
            if unknown := postpone_unmatched(db, policy.routes, now):
                log.info("feedback_dropped", reason="unknown_request", count=unknown)
            beat(db, now + round(time.monotonic() - began))
        tidy_removed_routes(store, policy.routes, now)
    return busy


async def _deliver(store: Store, notify: Notify, claim: LeasedNotice) -> None:
    delivered = False
    try:
        with anyio.move_on_after(alerts.LEASE_S / 2):
            delivered = await notify(claim.notice)
    except Exception as error:
        # Its text could hold the webhook's URL.
        log.warning("notice_failed", route=claim.notice.alert.route, error=type(error).__name__)
    with suppress(StoreError):
        # Then the lease runs out, and the notice is sent again.
        await to_thread.run_sync(alerts.settle, store, claim, delivered, time.time())
