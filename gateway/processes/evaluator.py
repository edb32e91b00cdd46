"""The evaluator: replays samples, detects spikes and walks rollouts, apart from serving."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from understudy.evaluation.evaluator import run_evaluator
from understudy.evaluation.store.database import Store
from understudy.gateway.processes.channel import REPORT_NOW, Channel
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.gateway.snapshot import Snapshot
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.webhook import open_webhook
from understudy.policies.answers import COMPLETED, Role
from understudy.policies.config.policy import Policy

if TYPE_CHECKING:
    from understudy.evaluation.trials.replay_loop import PairScored

_REPORT_EVERY_S = 0.25


async def evaluate(
    store: Store, current_policy: Callable[[], Policy], console_url: str | None = None
) -> None:
    """Runs until cancelled."""
    # A thread waits for the interpreter after each call to the store, while it holds a lock.
    sys.setswitchinterval(0.001)
    store.on_error(metrics.chore_failures.of("evaluator").inc)
    async with (
        open_upstreams(current_policy()) as upstreams,
        open_webhook(current_policy, console_url) as notify,
    ):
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
