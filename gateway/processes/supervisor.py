"""The main process of `serve`, or of an evaluator that runs alone. It stands between its workers
and the store, runs the admin port, and keeps the other processes alive."""

import pickle
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup
from litestar import Litestar, Response, Router, get
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from understudy.evaluation.store.database import Store
from understudy.evaluation.store.loop import StoreLoop, in_thread
from understudy.gateway.console.handlers import Console
from understudy.gateway.processes.channel import Batch, Channel
from understudy.gateway.processes.child import Child
from understudy.gateway.processes.follower import POLL_EVERY_S, Follower
from understudy.gateway.processes.recorder import Recorder
from understudy.gateway.server import Server
from understudy.gateway.settings import Project
from understudy.gateway.snapshot import Snapshot
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.gauges import StoreGauges
from understudy.policies.errors import ConfigError

log = structlog.get_logger()

_decode_batch = msgspec.msgpack.Decoder(Batch).decode
# After this, workers start without the ledger, so that they can at least say they are not ready.
_FIRST_READ_S = 3
_LAST_WRITES_S = 10


@dataclass(frozen=True)
class ServeOptions:
    listener: socket.socket
    admin_listener: socket.socket
    admin_token: str
    workers: int
    has_evaluator: bool
    drain_s: float


class Supervisor:
    def __init__(self, project: Project, store: Store, options: ServeOptions) -> None:
        self._options = options
        self._follower = Follower(project, store)
        self._recorder = Recorder(store, lambda: self._follower.policy)
        self._gauges = StoreGauges(store, lambda: self._follower.policy)
        console = Console(store, lambda: self._follower.policy, options.admin_token)
        self._admin = Server(admin_app(self._gauges, console.router()))
        self._snapshot = Snapshot(project.policy, project.store_url)
        self._channels: set[Channel] = set()
        self._has_snapshot = anyio.Event()
        self._workers = [
            Child("worker", self._converse, [options.listener]) for _ in range(options.workers)
        ]
        self._evaluators = [Child("evaluator", self._converse)] if options.has_evaluator else []
        self._writing = self._loop("reports", self._recorder.write)
        self._saving_hedges = self._loop("hedge_times", self._recorder.hedges.save)
        self._sending_events = self._loop("posthog", self._recorder.events.send)

    async def run(self, on_started: Callable[[], None]) -> None:
        with anyio.open_signal_receiver(signal.SIGHUP, signal.SIGINT, signal.SIGTERM) as signals:
            async with anyio.create_task_group() as group:
                self._start(group)
                group.start_soon(self._announce, on_started)
                is_stopping = False
                async for received in signals:
                    if received == signal.SIGHUP:
                        self._follower.file.read_again()
                    elif not is_stopping:
                        is_stopping = True
                        group.start_soon(self._drain, group)
                    elif received == signal.SIGINT:
                        group.cancel_scope.cancel()

    def _start(self, group: TaskGroup) -> None:
        for child in (*self._workers, *self._evaluators):
            group.start_soon(child.run)
        group.start_soon(self._follow)
        group.start_soon(self._recorder.samples.run)
        group.start_soon(self._writing.repeat, 0.2)
        group.start_soon(self._saving_hedges.repeat, 5)
        group.start_soon(self._sending_events.repeat, 0.5)
        group.start_soon(self._loop("gauges", self._gauges.refresh).repeat, 1)
        group.start_soon(self._admin.serve, [self._options.admin_listener])

    def _loop(self, name: str, work: Callable[[], object]) -> StoreLoop:
        # Until the ledger has been read, the store may not even have its tables.
        return _store_loop(name, lambda: self._follower.has_read_ledger and work())

    async def _announce(self, on_started: Callable[[], None]) -> None:
        with anyio.move_on_after(_FIRST_READ_S):
            await self._has_snapshot.wait()
        self._has_snapshot.set()
        on_started()

    async def _follow(self) -> None:
        def read() -> None:
            self._follower.poll()
            self._recorder.hedges.load()

        reading = _store_loop("ledger", read)
        while True:
            await reading.once()
            policy, lineups = self._follower.current
            hedge_times = self._recorder.hedges.hedge_times(policy)
            snapshot = Snapshot(policy, self._snapshot.store_url, lineups, hedge_times)
            if snapshot != self._snapshot:
                self._snapshot, message = snapshot, pickle.dumps(snapshot)
                for channel in self._channels:
                    channel.send(message)
            self._has_snapshot.set()
            await anyio.sleep(POLL_EVERY_S)

    async def _converse(self, channel: Channel) -> None:
        await self._has_snapshot.wait()
        channel.send(pickle.dumps(self._snapshot))
        self._channels.add(channel)
        try:
            while message := await channel.receive():
                self._recorder.take(_decode_batch(message))
        finally:
            self._channels.remove(channel)

    async def _drain(self, group: TaskGroup) -> None:
        log.info("draining", for_at_most_s=self._options.drain_s)
        children = [*self._workers, *self._evaluators]
        for child in children:
            child.stop()
        # While we held it, connections would queue with nobody to take them.
        self._options.listener.close()
        with anyio.move_on_after(self._options.drain_s):
            for child in children:
                await child.stopped.wait()
        with anyio.move_on_after(_LAST_WRITES_S):
            while not self._recorder.samples.is_empty:
                await anyio.sleep(0.02)
        self._recorder.samples.give_up()
        self._admin.should_exit = True
        with anyio.move_on_after(_LAST_WRITES_S):
            for loop in (self._writing, self._saving_hedges, self._sending_events):
                await loop.once()
            await _store_loop("posthog", self._recorder.events.close).once()
        log.info("stopped")
        group.cancel_scope.cancel()


async def run_alone(project: Project, store: Store, admin_listener: socket.socket | None) -> None:
    """An evaluator with no `serve` around it follows the policy and serves metrics itself."""
    from understudy.gateway.processes.evaluator import evaluate

    follower = Follower(project, store)
    following = _store_loop("ledger", follower.poll)

    async def work() -> None:
        while not follower.has_read_ledger:
            await anyio.sleep(POLL_EVERY_S)
        if admin_listener:
            group.start_soon(_store_loop("gauges", gauges.refresh).repeat, 1)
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


def admin_app(gauges: StoreGauges, *console: Router) -> Litestar:
    """`/metrics` is open to all. The console, where there is one, guards its own paths."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(gauges)

    @get("/metrics", sync_to_thread=True)
    def scrape() -> Response[bytes]:
        return Response(
            generate_latest(registry), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    return Litestar([scrape, *console], openapi_config=None, logging_config=None)


def _store_loop(name: str, work: Callable[[], object]) -> StoreLoop:
    count_failure = metrics.chore_failures.of(name).inc
    return StoreLoop(name, in_thread(work), on_failure=count_failure, fatal=(ConfigError,))
