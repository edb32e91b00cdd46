"""The main process's side of its talk with workers and the evaluator: what they must know goes
down, and their records and metrics come up."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
import msgspec

from understudy.gateway.processes.channel import REPORT_NOW, Batch, Channel
from understudy.gateway.telemetry.boundary import contained
from understudy.gateway.telemetry.series import Totals

_decode_batch = msgspec.msgpack.Decoder(Batch).decode
# A scrape then makes do with what a busy or frozen child last said.
_ANSWER_S = 1
_MAX_UNSENT_BYTES = 2**16


@dataclass(eq=False)
class _Link:
    channel: Channel
    is_worker: bool
    # It has started, and reported once.
    is_up: bool = False
    asked: int = 0
    answered: int = 0
    unsent: dict[type, bytes] = field(default_factory=dict)


class Links:
    def __init__(self, take: Callable[[Batch], None]) -> None:
        self.totals = Totals()
        # The latest worker to end did so before it had served.
        self.worker_failed_to_start = False
        self._take = take
        self._links: set[_Link] = set()
        self._news: dict[type, bytes] = {}

    @property
    def has_worker(self) -> bool:
        return any(link.is_worker and link.is_up for link in self._links)

    def tell(self, news: object) -> None:
        """Each child gets the latest of each type, so none piles up before one that is frozen."""
        message = self._news[type(news)] = pickle.dumps(news)
        for link in self._links:
            link.unsent[type(news)] = message
        self.catch_up()

    def catch_up(self) -> None:
        for link in self._links:
            if link.channel.unsent_bytes < _MAX_UNSENT_BYTES:
                for message in link.unsent.values():
                    link.channel.send(message)
                link.unsent.clear()

    async def converse(self, channel: Channel, *, is_worker: bool) -> None:
        link = _Link(channel, is_worker, unsent=dict(self._news))
        self._links.add(link)
        try:
            self.catch_up()
            while message := await channel.receive():
                with contained("reports"):
                    self._receive(link, _decode_batch(message))
        finally:
            self._links.remove(link)
            self.totals.retire(link)
            if is_worker:
                self.worker_failed_to_start = not link.is_up

    async def gather_metrics(self) -> None:
        """Brings `totals` up to this moment, so that whoever has had a reply finds it counted."""
        waiting = {link: link.asked + 1 for link in self._links if link.is_up}
        for link in waiting:
            link.asked += 1
            link.channel.send(REPORT_NOW)
        with anyio.move_on_after(_ANSWER_S):
            while any(it in self._links and it.answered < asked for it, asked in waiting.items()):
                await anyio.sleep(0.001)

    def _receive(self, link: _Link, batch: Batch) -> None:
        link.is_up = True
        link.answered += batch.was_asked_for
        self.totals.update(link, batch.metrics)
        self._take(batch)
