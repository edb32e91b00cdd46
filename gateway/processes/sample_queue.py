"""Carries samples to the sanitizer's process and back. One that fails on the way is dropped and
counted: raw text has no other way out of here."""

import pickle
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio

from understudy.evaluation.records import RequestRecord
from understudy.evaluation.samples.sample import CleanSample, Skipped, SkipReason
from understudy.gateway.processes.channel import Channel
from understudy.gateway.processes.child import Child
from understudy.policies.config.policy import Policy
from understudy.policies.config.trials import SampleSettings

Cleaned = CleanSample | Skipped

_MAX_WAITING = 20_000
_MAX_WAITING_BYTES = 64 * 2**20
_BATCH_BYTES = 2**17
# A name model may first have to be downloaded.
_BATCH_TIMEOUT_S = 600


class SampleQueue:
    def __init__(
        self, current_policy: Callable[[], Policy], deliver: Callable[[list[Cleaned]], None]
    ) -> None:
        self._current_policy = current_policy
        self._deliver = deliver
        self._waiting: deque[RequestRecord] = deque()
        self._waiting_bytes = 0
        self._in_helper: list[RequestRecord] = []
        self._has_work = anyio.Event()
        self.helper = Child("sanitizer", self._converse)

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._in_helper)

    def add(self, record: RequestRecord) -> None:
        is_full = len(self._waiting) >= _MAX_WAITING or self._waiting_bytes > _MAX_WAITING_BYTES
        if record.sample is None or is_full:
            self._deliver([Skipped(record.route, SkipReason.QUEUE_FULL)])
            return
        self._waiting.append(record)
        self._waiting_bytes += _size_bytes(record)
        self._has_work.set()

    async def run(self) -> None:
        # A gateway that samples nothing needs no helper.
        await self._has_work.wait()
        await self.helper.run()

    def give_up(self) -> None:
        self._skip([*self._in_helper, *self._waiting], SkipReason.QUEUE_FULL)
        self._in_helper, self._waiting = [], deque()

    async def _converse(self, channel: Channel) -> None:
        while True:
            if not self._waiting:
                self._has_work = anyio.Event()
                await self._has_work.wait()
            channel.send(pickle.dumps(self._next_jobs()))
            reply = None
            with anyio.move_on_after(_BATCH_TIMEOUT_S):
                reply = await channel.receive()
            sent, self._in_helper = self._in_helper, []
            if reply is None:
                return self._skip(sent, SkipReason.SANITIZER_FAILED)
            self._deliver(pickle.loads(reply))

    def _next_jobs(self) -> list[tuple[RequestRecord, dict[str, Any]]]:
        routes, jobs, batch_bytes = self._current_policy().routes, [], 0
        while self._waiting and batch_bytes < _BATCH_BYTES:
            record = self._waiting.popleft()
            batch_bytes += _size_bytes(record)
            if route := routes.get(record.route):
                self._in_helper.append(record)
                jobs.append((record, _rules(route.sample)))
            else:
                self._skip([record], SkipReason.ROUTE_REMOVED)
        self._waiting_bytes -= batch_bytes
        return jobs

    def _skip(self, records: list[RequestRecord], reason: SkipReason) -> None:
        self._deliver([Skipped(record.route, reason) for record in records])


def _rules(settings: SampleSettings) -> dict[str, Any]:
    return {
        "redact_keys": settings.redact_keys,
        "redact_patterns": settings.redact_patterns,
        "keep_patterns": settings.keep_patterns,
        "name_model": settings.name_model,
    }


def _size_bytes(record: RequestRecord) -> int:
    sample = record.sample
    return len(sample.body) + len(sample.answer.text if sample.answer else "") if sample else 0
