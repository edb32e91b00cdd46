"""A process that `serve` keeps running. Each one exits by itself when its channel closes, so
none outlives a `serve` that was killed. One whose event loop has stopped turning is killed."""

import asyncio
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import anyio
import structlog

from understudy.gateway.processes.channel import Channel
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained

log = structlog.get_logger()

_STEADY_AFTER_S = 5
_LONGEST_PAUSE_S = 10
# Counted in our own looks and not by the clock, so that a machine that was paused kills nobody.
_FROZEN_AFTER_LOOKS = 30
# Further ones for its imports, which come before its first beat and are slow on a loaded machine.
_STARTING_LOOKS = 90
_LOOK_EVERY_S = 1.0


class Child:
    def __init__(
        self,
        name: str,
        converse: Callable[[Channel], Awaitable[None]],
        sockets: Sequence[socket.socket] = (),
    ) -> None:
        """Runs the `main` of module `name`. `converse` returns when it is of no more use."""
        self._name = name
        self._converse = converse
        self._sockets = sockets
        self._process: asyncio.subprocess.Process | None = None
        self._restarts = metrics.restarts.of(name)
        self._stop = anyio.Event()
        self.stopped = anyio.Event()

    async def run(self) -> None:
        pause_s = 0.0
        while not self._stop.is_set():
            started, code = anyio.current_time(), None
            with contained(self._name):
                try:
                    code = await self._run_once()
                except OSError as error:
                    # Out of memory or descriptors. The processes that are running go on serving.
                    log.error("process_not_started", process=self._name, cause=error.strerror)
            if self._stop.is_set():
                break
            log.error("process_died", process=self._name, code=code)
            self._restarts.inc()
            was_steady = anyio.current_time() - started > _STEADY_AFTER_S
            pause_s = 0 if was_steady else min(_LONGEST_PAUSE_S, pause_s * 2 or 0.1)
            with anyio.move_on_after(pause_s):
                await self._stop.wait()
        self.stopped.set()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self._stop.set()
        if self._process:
            with suppress(ProcessLookupError):
                self._process.send_signal(how)

    async def _run_once(self) -> int | None:
        ours, theirs = socket.socketpair()
        # Apart from the channel, on which a beat could wait behind megabytes.
        heartbeat, their_heartbeat = socket.socketpair()
        with theirs, their_heartbeat:
            descriptors = [each.fileno() for each in (their_heartbeat, theirs, *self._sockets)]
            # -P keeps the working folder's modules from replacing ours.
            process = self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "understudy.gateway.processes", self._name),
                *map(str, descriptors),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
            )
        log.info("process_started", process=self._name, pid=process.pid)
        channel = await Channel.over(ours)
        watchdog = asyncio.create_task(self._kill_when_frozen(process, heartbeat))
        try:
            if not self._stop.is_set():
                await self._converse(channel)
                # One that is on its way out may still have to say why.
                with anyio.move_on_after(1):
                    await process.wait()
        finally:
            watchdog.cancel()
            heartbeat.close()
            with suppress(ProcessLookupError):
                process.kill()
            with anyio.move_on_after(5, shield=True):
                await process.wait()
                await channel.close()
        return process.returncode

    async def _kill_when_frozen(
        self, process: asyncio.subprocess.Process, heartbeat: socket.socket
    ) -> None:
        heartbeat.setblocking(False)
        silent_looks = -_STARTING_LOOKS
        while silent_looks < _FROZEN_AFTER_LOOKS:
            await anyio.sleep(_LOOK_EVERY_S)
            silent_looks += 1
            with suppress(BlockingIOError):
                heartbeat.recv(2**16)
                silent_looks = 0
        log.error("process_frozen", process=self._name, pid=process.pid)
        with suppress(ProcessLookupError):
            process.kill()
