"""An evaluator with no `serve` around it, which follows the policy and serves metrics itself."""

import signal
import socket

import anyio

from understudy.evaluation.store.database import Store
from understudy.gateway.processes.admin import admin_app
from understudy.gateway.processes.chores import Chore
from understudy.gateway.processes.evaluator import evaluate
from understudy.gateway.processes.follower import POLL_EVERY_S, Follower
from understudy.gateway.server import Server
from understudy.gateway.settings import Project
from understudy.gateway.telemetry.gauges import StoreGauges


async def run_alone(project: Project, store: Store, admin_listener: socket.socket | None) -> None:
    follower = Follower(project, store)
    following = Chore("ledger", follower.poll)

    async def work() -> None:
        while not follower.has_read_ledger:
            await anyio.sleep(POLL_EVERY_S)
        if admin_listener:
            group.start_soon(Chore("gauges", gauges.refresh).repeat, 1)
        await evaluate(store, lambda: follower.policy)

    gauges = StoreGauges(store, lambda: follower.policy)
    with anyio.open_signal_receiver(signal.SIGHUP, signal.SIGINT, signal.SIGTERM) as signals:
        async with anyio.create_task_group() as group:
            group.start_soon(following.repeat, POLL_EVERY_S)
            group.start_soon(work)
            if admin_listener:
                group.start_soon(Server(admin_app(gauges)).serve, [admin_listener])
            async for received in signals:
                if received != signal.SIGHUP:
                    break
                follower.file.read_again()
            group.cancel_scope.cancel()
