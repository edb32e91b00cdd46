"""The evaluator: replays samples, detects spikes and walks rollouts, apart from serving."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import anyio

from understudy.evaluation.calls.models import Models, Reply
from understudy.evaluation.evaluator import run_evaluator
from understudy.evaluation.store.database import Store
from understudy.gateway.processes.channel import REPORT_NOW, Channel
from understudy.gateway.snapshot import Snapshot
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.webhook import open_webhook
from understudy.policies.answers import COMPLETED, Role
from understudy.policies.config.policy import Policy
from understudy.policies.jsonio import JsonObject

if TYPE_CHECKING:
    from understudy.evaluation.trials.replay_loop import PairScored

_REPORT_EVERY_S = 0.25


class _Upstreams:
    """Loads the client at its first call, which an evaluator with no trial may never make."""

    def __init__(self, policy: Policy, stack: AsyncExitStack) -> None:
        self._policy, self._stack = policy, stack
        self._client: Models | None = None

    def configure(self, policy: Policy) -> None:
        self._policy = policy
        if self._client:
            self._client.configure(policy)

    async def call(self, *arguments: Any, **options: Any) -> Reply:
        return await (await self._opened()).call(*arguments, **options)

    async def catalog(self, upstream: str, path: str) -> JsonObject | None:
        return await (await self._opened()).catalog(upstream, path)

    async def _opened(self) -> Models:
        if not self._client:
            from understudy.gateway.proxy.upstream import open_upstreams

            self._client = await self._stack.enter_async_context(open_upstreams(self._policy))
        return self._client


async def evaluate(
    store: Store, current_policy: Callable[[], Policy], console_url: str | None = None
) -> None:
    """Runs until cancelled."""
    # A thread waits for the interpreter after each call to the store, while it holds a lock.
    sys.setswitchinterval(0.001)
    store.on_error(metrics.chore_failures.of("evaluator").inc)
    async with AsyncExitStack() as stack, open_webhook(current_policy, console_url) as notify:
        upstreams = _Upstreams(current_policy(), stack)
        await run_evaluator(store, upstreams, current_policy, notify, _count)


def _count(scored: "PairScored") -> None:
    route = scored.route
    metrics.shadow_pairs.of(route).inc(scored.pairs)
    for replay in scored.replays:
        variant, side = replay.variant, replay.side
        metrics.attempts.of(route, variant, Role.SHADOW, side.outcome).inc()
        if side.outcome in COMPLETED:
            metrics.shadow_seconds.of(route, variant).observe(side.latency_ms / 1000)
        used = side.input_tokens, side.output_tokens
        metrics.count_spend(route, variant, "shadowing", used, side.cost_usd or 0)


async def main() -> None:
    # Where they share a core, a request goes first.
    os.nice(5)
    channel = await Channel.to_parent()
    latest: Snapshot | None = None

    def current_policy() -> Policy:
        assert latest
        return latest.policy

    async def report_often() -> None:
        while True:
            await anyio.sleep(_REPORT_EVERY_S)
            if not channel.unsent_bytes:
                channel.send_metrics()

    async with anyio.create_task_group() as group:
        group.start_soon(report_often)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, group.cancel_scope.cancel)
        while message := await channel.receive():
            if message == REPORT_NOW:
                channel.send_metrics(was_asked_for=True)
                continue
            if not isinstance(snapshot := pickle.loads(message), Snapshot):
                continue
            if latest is None and snapshot.lineups is not None:
                latest = snapshot
                group.start_soon(
                    evaluate, Store(snapshot.store_url), current_policy, snapshot.console_url
                )
            elif latest and snapshot.policy != latest.policy:
                latest = snapshot
        group.cancel_scope.cancel()
