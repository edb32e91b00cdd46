"""Wires the evaluator's loops: the watch, the expiry of samples, and the trials."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from understudy.evaluation.calls.models import Models
from understudy.evaluation.live.avoiding import ProviderLists
from understudy.evaluation.live.loop import Notify, run_watch
from understudy.evaluation.retention import run_expiry
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.loop import StoreLoop
from understudy.policies.config.policy import Policy

if TYPE_CHECKING:
    from understudy.evaluation.trials.replay_loop import PairScored

_POLL_S = 0.25
# The trials' share. More would only fight over the interpreter, while one of them held a lock.
_THREADS = 6


async def run_evaluator(
    store: Store,
    models: Models,
    current_policy: Callable[[], Policy],
    notify: Notify,
    on_pair: Callable[["PairScored"], None],
) -> None:
    """Runs until cancelled."""
    anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS

    def policy_for_replays() -> Policy:
        policy = current_policy()
        models.configure(policy)
        return policy

    async with anyio.create_task_group() as group:
        providers = ProviderLists(models, current_policy)
        group.start_soon(run_watch, store, current_policy, notify, providers.of)
        group.start_soon(StoreLoop("providers", providers.read_wanted).repeat, _POLL_S)
        group.start_soon(run_expiry, store, current_policy)
        while not any(route.shadow for route in current_policy().routes.values()):
            await anyio.sleep(_POLL_S)
        # Not before: they load NumPy, the schema validator and the sanitizer's tables.
        from understudy.evaluation.gate.review import Reviews
        from understudy.evaluation.trials.loops import run_shadow

        await run_shadow(store, models, policy_for_replays, on_pair, review=Reviews())
