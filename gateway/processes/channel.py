"""Messages between `serve` and a process that it started, over a socket that only they hold."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from typing import Self

import msgspec

from understudy.evaluation.records import Feedback, OpenSince, RequestRecord, SiteRecord
from understudy.evaluation.samples.sample import Skipped
from understudy.gateway.telemetry.series import SeriesReading, take_changes
from understudy.policies.hedge import Timing

# What `serve` sends before a scrape. Its other messages are pickles.
REPORT_NOW = b"?"
# Ends a drain: a worker cuts the requests that are still open, and reports them.
CUT_SHORT = signal.SIGUSR1
_BEAT_EVERY_S = 0.5


class Batch(msgspec.Struct):
    """What a worker or the evaluator has to report."""

    requests: list[RequestRecord] = []
    feedback: list[Feedback] = []
    site_records: list[SiteRecord] = []
    timings: list[Timing] = []
    # By route and variant name: the percent that its PostHog flag intends.
    flag_shares: dict[str, dict[str, float]] = {}
    # Requests that `sample.percent` chose, and the sampler did not.
    passed_over: list[Skipped] = []
    # By a worker's process id, and route. It is said again for as long as it holds.
    open_since: dict[int, dict[str, OpenSince]] = {}
    metrics: list[SeriesReading] = []
    # It answers a `REPORT_NOW`.
    was_asked_for: bool = False


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end, limit=2**20))

    @classmethod
    async def to_parent(cls) -> Self:
        """From now on the event loop also shows `serve` that it is turning."""
        heartbeat = inherited_socket(0)
        heartbeat.setblocking(False)
        _beat(heartbeat)
        return await cls.over(inherited_socket(1))

    @property
    def unsent_bytes(self) -> int:
        return 0 if self._writer.is_closing() else self._writer.transport.get_write_buffer_size()

    @property
    def has_ended(self) -> bool:
        return self._reader.at_eof()

    def send(self, message: bytes) -> None:
        """Never waits. A process that is gone is noticed by `receive`."""
        if not self._writer.is_closing():
            self._writer.writelines([len(message).to_bytes(8), message])

    def send_metrics(self, was_asked_for: bool = False) -> None:
        if (changes := take_changes()) or was_asked_for:
            self.send(msgspec.msgpack.encode(Batch(metrics=changes, was_asked_for=was_asked_for)))

    async def receive(self) -> bytes | None:
        """None once the other process has gone."""
        try:
            return await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(8)))
        except (asyncio.IncompleteReadError, OSError):
            return None

    async def close(self) -> None:
        """Sends what is left first."""
        self._writer.close()
        with suppress(ConnectionError):
            await self._writer.wait_closed()


def _beat(heartbeat: socket.socket) -> None:
    with suppress(OSError):
        heartbeat.send(b".")
    asyncio.get_running_loop().call_later(_BEAT_EVERY_S, _beat, heartbeat)


def inherited_socket(position: int) -> socket.socket:
    return socket.socket(fileno=int(sys.argv[2 + position]))
