"""The main process of `serve`, or of an evaluator that runs alone. It stands between its workers
and the store, runs the admin port, and keeps the other processes alive."""

import signal
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from understudy.evaluation.samples.sampler import Allowances
from understudy.evaluation.store.database import Store, StoreError
from understudy.evaluation.store.loop import StoreLoop, in_thread
from understudy.gateway.console.context import GatewayState
from understudy.gateway.console.handlers import Console
from understudy.gateway.processes.admin import RecentTraffic, admin_app
from understudy.gateway.processes.channel import CUT_SHORT, Channel
from understudy.gateway.processes.child import Child
from understudy.gateway.processes.follower import POLL_EVERY_S, Follower
from understudy.gateway.processes.links import Links
from understudy.gateway.processes.recorder import Recorder
from understudy.gateway.processes.unavailable import answer_unavailable
from understudy.gateway.server import Server, url_of
from understudy.gateway.settings import Project
from understudy.gateway.snapshot import Snapshot
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained
from understudy.gateway.telemetry.gauges import StoreGauges
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.avoidance import Providers
from understudy.policies.routing import Lineup

log = structlog.get_logger()

# After this, workers start without the ledger, so that they can at least say they are not ready.
_FIRST_READ_S = 3
# After the drain. The deployment files allow for all three.
_LAST_REPORTS_S, _LAST_SAMPLES_S, _LAST_WRITES_S, _LAST_EVENTS_S = 3, 8, 10, 4
# Callers wait this long for a worker that is starting.
_WORKER_WAIT_S = 10


@dataclass(frozen=True)
class ServeOptions:
    listener: socket.socket
    admin_listener: socket.socket
    admin_token: str
    workers: int
    has_evaluator: bool
    drain_s: float
    read_token: str = ""


class Supervisor:
    def __init__(self, project: Project, store: Store, options: ServeOptions) -> None:
        self._options = options
        self._follower = Follower(project, store)
        address = f"{socket.gethostname()}:{options.listener.getsockname()[1]}"
        self._recorder = Recorder(store, lambda: self._follower.policy, address)
        self._gauges = StoreGauges(store, lambda: self._follower.policy)
        console = Console(
            store,
            lambda: self._follower.policy,
            _read_providers,
            self._state,
            options.admin_token,
            options.read_token,
        )
        self._links = Links(self._recorder.take)
        self._traffic = RecentTraffic(self._links.totals)
        self._base_url = f"{url_of(options.listener)}/api/v1"
        self._admin = Server(admin_app(self._links, self._gauges, console.router()))
        self._snapshot = Snapshot(
            project.policy, project.store_url, console_url=_console_url(options.admin_listener)
        )
        self._links.tell(self._snapshot)
        self._had_worker_at = anyio.current_time()
        self._is_stopping = False
        self._has_snapshot = anyio.Event()
        self._children = [
            Child("worker", partial(self._converse, is_worker=True), [options.listener])
            for _ in range(options.workers)
        ]
        if options.has_evaluator:
            self._children.append(Child("evaluator", self._converse))
        self._writing = self._loop("reports", self._recorder.write)
        self._saving_hedges = self._loop("hedge_times", self._recorder.hedges.save)
        self._sending_events = self._loop("posthog", self._recorder.events.send)

    async def run(self, on_started: Callable[[], None]) -> None:
        with anyio.open_signal_receiver(signal.SIGHUP, signal.SIGINT, signal.SIGTERM) as signals:
            async with anyio.create_task_group() as group:
                self._start(group)
                group.start_soon(self._announce, on_started)
                async for received in signals:
                    if received == signal.SIGHUP:
                        self._follower.file.read_again()
                    elif not self._is_stopping:
                        self._is_stopping = True
                        group.start_soon(self._drain, group)
                    elif received == signal.SIGINT:
                        group.cancel_scope.cancel()

    def _start(self, group: TaskGroup) -> None:
        for child in self._children:
            group.start_soon(child.run)
        group.start_soon(self._follow)
        group.start_soon(self._recorder.samples.run)
        throttling = self._loop("throttle", self._recorder.samples.read_trials)
        group.start_soon(partial(throttling.repeat, 1, rest=20))
        group.start_soon(_keep_doing, "throttle", self._throttle)
        group.start_soon(partial(self._writing.repeat, 0.2, rest=2))
        group.start_soon(self._saving_hedges.repeat, 5)
        group.start_soon(self._sending_events.repeat, 0.5)
        group.start_soon(partial(self._loop("gauges", self._gauges.refresh).repeat, 1, rest=20))
        group.start_soon(_keep_doing, "unavailable", self._answer_without_workers)
        group.start_soon(_keep_doing, "recent_traffic", self._traffic.keep_notes)
        group.start_soon(_serve_admin, self._admin, self._options.admin_listener)

    def _state(self) -> GatewayState:
        state = GatewayState(
            self._base_url,
            is_draining=self._is_stopping,
            can_serve=self._links.has_worker and self._follower.has_read_ledger,
            is_store_failing=self._writing.is_failing,
            policy_refusal=self._follower.refusal,
        )
        return self._traffic.added_to(state)

    def _loop(self, name: str, work: Callable[[], object]) -> StoreLoop:
        # Until the ledger has been read, the store may not even have its tables.
        return _store_loop(name, lambda: self._follower.has_read_ledger and work())

    async def _announce(self, on_started: Callable[[], None]) -> None:
        with anyio.move_on_after(_FIRST_READ_S):
            await self._has_snapshot.wait()
        self._has_snapshot.set()
        with contained("announcement"):
            on_started()

    async def _follow(self) -> None:
        # A ConfigError means that there has never been a policy to serve.
        reading = _store_loop("ledger", self._follower.poll, fatal=(ConfigError,))
        loading = self._loop("hedge_times", self._recorder.hedges.load)
        while True:
            await reading.once()
            if not self._recorder.hedges.has_loaded:
                await loading.once()
            with contained("snapshot"):
                self._tell_children()
            self._has_snapshot.set()
            await anyio.sleep(POLL_EVERY_S)

    def _tell_children(self) -> None:
        policy, lineups = self._follower.current
        hedge_times = self._snapshot.hedge_times
        # A rollback must reach the workers whatever becomes of this.
        with contained("hedge_times"):
            hedge_times = self._recorder.hedges.hedge_times(policy)
        snapshot = replace(self._snapshot, policy=policy, lineups=lineups, hedge_times=hedge_times)
        if snapshot != self._snapshot:
            self._links.tell(snapshot)
            self._snapshot = snapshot
        self._links.catch_up()

    async def _converse(self, channel: Channel, is_worker: bool = False) -> None:
        await self._has_snapshot.wait()
        await self._links.converse(channel, is_worker=is_worker)

    async def _throttle(self) -> None:
        allowances = Allowances()
        while True:
            await anyio.sleep(1)
            earlier, allowances = allowances, self._recorder.samples.allowances()
            if allowances != earlier:
                self._links.tell(allowances)

    async def _answer_without_workers(self) -> None:
        def is_needed() -> bool:
            if self._links.has_worker or self._is_stopping:
                self._had_worker_at = anyio.current_time()
                return False
            waited_s = anyio.current_time() - self._had_worker_at
            return self._links.worker_failed_to_start or waited_s > _WORKER_WAIT_S

        await answer_unavailable(self._options.listener, is_needed)

    async def _drain(self, group: TaskGroup) -> None:
        log.info("draining", for_at_most_s=self._options.drain_s)
        # While we held it, connections would queue with nobody to take them.
        self._options.listener.close()
        # Its replacement needs both ports. A console or a scraper that is connected stays so.
        self._admin.stop_accepting()
        self._recorder.begin_to_stop()
        for how, wait_s in ((signal.SIGTERM, self._options.drain_s), (CUT_SHORT, _LAST_REPORTS_S)):
            for child in self._children:
                child.stop(how)
            with anyio.move_on_after(wait_s):
                for child in self._children:
                    await child.stopped.wait()
        self._recorder.samples.is_hurried = True
        with anyio.move_on_after(_LAST_SAMPLES_S):
            while not self._recorder.samples.is_empty:
                await anyio.sleep(0.02)
        self._recorder.samples.give_up()
        self._admin.should_exit = True
        with anyio.move_on_after(_LAST_WRITES_S):
            await self._writing.once()
            while self._writing.is_failing:
                await anyio.sleep(0.2)
                await self._writing.once()
        with anyio.move_on_after(_LAST_EVENTS_S):
            for loop in (self._saving_hedges, self._sending_events):
                await loop.once()
            await _store_loop("posthog", self._recorder.events.close).once()
        log.info("stopped", is_all_written=not self._writing.is_failing)
        group.cancel_scope.cancel()


async def run_alone(project: Project, store: Store, admin_listener: socket.socket | None) -> None:
    """An evaluator with no `serve` around it follows the policy and serves metrics itself."""
    from understudy.gateway.processes.evaluator import evaluate

    follower = Follower(project, store)
    following = _store_loop("ledger", follower.poll, fatal=(ConfigError,))

    async def work() -> None:
        while not follower.has_read_ledger:
            await anyio.sleep(POLL_EVERY_S)
        if admin_listener:
            group.start_soon(partial(_store_loop("gauges", gauges.refresh).repeat, 1, rest=20))
        await evaluate(store, lambda: follower.policy)

    gauges = StoreGauges(store, lambda: follower.policy)
    with anyio.open_signal_receiver(signal.SIGHUP, signal.SIGINT, signal.SIGTERM) as signals:
        async with anyio.create_task_group() as group:
            group.start_soon(following.repeat, POLL_EVERY_S)
            group.start_soon(work)
            if admin_listener:
                admin = Server(admin_app(Links(lambda _: None), gauges))
                group.start_soon(_serve_admin, admin, admin_listener)
            async for received in signals:
                if received != signal.SIGHUP:
                    break
                follower.file.read_again()
            group.cancel_scope.cancel()


def _read_providers(policy: Policy, lineup: Lineup) -> Mapping[str, Providers]:
    # Not before: the main process has no other use for the upstream client.
    from understudy.gateway.proxy.catalog import read_providers

    return read_providers(policy, lineup)


def _console_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    is_any_address = host in ("0.0.0.0", "::")
    return f"http://{socket.gethostname()}:{port}" if is_any_address else url_of(listener)


async def _serve_admin(server: Server, listener: socket.socket) -> None:
    with contained("admin"):
        await server.serve([listener])


async def _keep_doing(name: str, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        with contained(name):
            await work()
        await anyio.sleep(POLL_EVERY_S)


def _store_loop(
    name: str, work: Callable[[], object], fatal: tuple[type[Exception], ...] = ()
) -> StoreLoop:
    failures, crashes = metrics.chore_failures.of(name), metrics.crashes.of(name)

    def count(error: Exception) -> None:
        (failures if isinstance(error, StoreError) else crashes).inc()

    return StoreLoop(name, in_thread(work), on_failure=count, fatal=fatal)
