"""One attempt's connection, read piece by piece into a draft."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import time
from typing import Protocol

import anyio
import httpx
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from understudy.evaluation.calls.models import StreamLimits
from understudy.gateway.proxy.connections import (
    JSON_TYPE,
    NETWORK_ERRORS,
    Headers,
    body_chunks,
    close_response,
    network_failure,
    never_connected,
)
from understudy.policies import jsonio
from understudy.policies.config.services import Upstream
from understudy.policies.failures import Failure, broken, timed_out
from understudy.policies.wire.assembly import assemble
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.draft import Draft, as_token
from understudy.policies.wire.reader import (
    MISSHAPEN,
    EventReader,
    decode_events,
    read_whole,
    too_large,
)

_LAST_CHUNK_S = 0.1
_HOLD_STEP_BYTES = 2**14
_STREAMS_OWN = (b"content-type", b"cache-control", b"x-accel-buffering")


class Sender(Protocol):
    max_reply_bytes: int
    max_event_bytes: int

    def send(self, request: httpx.Request) -> Awaitable[httpx.Response]: ...

    def without_keys(self, text: bytes) -> bytes: ...


@dataclass(slots=True)
class Additions:
    """What we added to a request, which must never be why it is refused."""

    build_without: Callable[[], httpx.Request]
    # The statuses that they may cause.
    refusals: tuple[int, ...]
    asks_for_stream: bool
    asks_for_usage: bool
    # Told whether the server took them, once it has taken the request.
    on_taken: Callable[[bool], None] | None


class UpstreamCall:
    """Its owner must close it."""

    def __init__(
        self,
        upstreams: Sender,
        upstream: Upstream,
        wire: WireFormat,
        request: httpx.Request,
        draft: Draft,
        additions: Additions | None,
    ) -> None:
        self.upstream = upstream
        self._upstreams = upstreams
        self.wire = wire
        self._request = request
        self._response: httpx.Response | None = None
        self._chunks: AsyncIterator[bytes]
        self._chunks_read = 0
        self._events: EventReader | None = None
        self.draft = draft
        self.status = 0
        self.headers: Headers = ()
        self.has_ended = False
        # None unless the network failed it.
        self.never_connected: bool | None = None
        self._additions = additions
        # It is a stream that the caller is to get as a plain reply.
        self.is_assembled = False
        # Asked before more of the reply is held than ever before.
        self.hold: Callable[[int], Failure | None] = lambda _more_bytes: None
        self._held_bytes = 0
        # Only a stream that the caller asked for has one.
        self.first_output_ms: float | None = None
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        # None between an event and the next read: waiting for a slow reader is not silence.
        self._silent_since: float | None = self._started

    @property
    def is_stream(self) -> bool:
        return self._events is not None

    @property
    def is_relayed(self) -> bool:
        """It is a stream that the caller is to get as one."""
        return self._events is not None and not self.is_assembled

    @property
    def is_silent(self) -> bool:
        """The last read brought no real event."""
        return self._silent_since is not None

    @property
    def own_ending(self) -> bytes:
        """The upstream's event that failed its stream, where the caller must get it as it is."""
        ending = self._events.own_ending if self._events and not self.is_assembled else b""
        return ending and self._upstreams.without_keys(ending)

    async def read(self) -> bytes:
        """The next bytes that are fit to pass on: some whole events, or a whole body."""
        if self._silent_since is None:
            self._silent_since = self._loop.time()
        try:
            if not self.status:
                await self._start()
            if self._events is None:
                piece = await self._read_whole()
            elif (chunk := await anext(self._chunks, None)) is not None:
                self._chunks_read += 1
                if not self._chunks_read % 16:
                    # anyio cannot cancel a task whose next chunk has always just arrived.
                    await checkpoint_if_cancelled()
                events_before = self._events.events_seen
                piece = self._events.feed(chunk)
                if self._events.events_seen != events_before:
                    self._silent_since = None
                # SDKs hang up at [DONE], before the HTTP body has ended.
                self.has_ended = self._events.saw_done
                if not self._may_hold(self.draft.size_bytes + self._events.pending_bytes):
                    return b""
            else:
                piece, self.has_ended = self._events.end(), True
        except NETWORK_ERRORS as error:
            self.never_connected = never_connected(error)
            self.fail(network_failure(error))
            return b""
        if self.draft.size_bytes > self._upstreams.max_reply_bytes:
            self.overflow()
        elif self.draft.failure:
            self._explain(self.draft.failure)
        if self.first_output_ms is None and self.is_relayed and self.draft.has_output:
            self.first_output_ms = self.elapsed_ms()
        return piece

    def assemble(self, pieces: Iterable[bytes]) -> bytes:
        if not (self.draft.usage or (self._events and self._events.saw_done)):
            self.draft.failure = broken("The upstream's stream ended before its usage")
            return b""
        try:
            return assemble(self.wire, decode_events(pieces))
        except MISSHAPEN:
            self.draft.failure = broken("The upstream's stream cannot be made into a plain reply")
            return b""

    async def read_to_end(
        self,
        limits: StreamLimits,
        write: Callable[[bytes], Awaitable[None]] | None = None,
        held: Iterable[bytes] = (),
    ) -> None:
        """Passes `held` and the rest of a stream to `write`, or fails it at a limit. It reads only
        as fast as that writes, so a slow reader slows its upstream and fills no memory."""
        loop, idle_s = self._loop, limits.idle_ms / 1000
        limit = f"stream_max_ms ({limits.max_ms})"

        timer: asyncio.TimerHandle

        def check_idle() -> None:
            nonlocal limit, timer
            silent_s = self.silent_ms() / 1000
            if silent_s < idle_s - 0.001:
                timer = loop.call_later(idle_s - silent_s, check_idle)
            else:
                limit = f"stream_idle_ms ({limits.idle_ms})"
                scope.cancel()

        # One timer that looks back costs less than a new deadline for each event.
        timer = loop.call_later(idle_s, check_idle)
        try:
            with anyio.move_on_after(limits.max_ms / 1000) as scope:
                for piece in held:
                    if piece and write:
                        await write(piece)
                while not self.has_ended:
                    if (piece := await self.read()) and write:
                        await write(piece)
                return
        finally:
            timer.cancel()
        if not self.has_ended:
            self.fail(timed_out(f"The stream was stopped at {limit}"))

    def elapsed_ms(self) -> float:
        return (self._loop.time() - self._started) * 1000

    def silent_ms(self) -> float:
        """Since its last real event, or else since it began."""
        since = self._silent_since
        return 0 if since is None else (self._loop.time() - since) * 1000

    def fail(self, failure: Failure) -> None:
        """Ends it. A stream that had already finished its answer loses only its usage."""
        self.has_ended = True
        if not self.draft.is_finished:
            self.draft.failure = failure

    def overflow(self) -> None:
        self.has_ended = True
        self.draft.failure = too_large("reply", self._upstreams.max_reply_bytes)

    async def close(self) -> None:
        response, self._response = self._response, None
        if response is None:
            return
        try:
            if self._events and self._events.saw_done:
                # Only a body read to its end leaves the connection fit for another attempt.
                with anyio.move_on_after(_LAST_CHUNK_S, shield=True), suppress(*NETWORK_ERRORS):
                    await anext(self._chunks, None)
        finally:
            await close_response(response)

    async def _start(self) -> None:
        response = self._response = await self._upstreams.send(self._request)
        additions, self._additions = self._additions, None
        if additions:
            on_taken = additions.on_taken
            if response.status_code in additions.refusals:
                await self.close()
                response = self._response = await self._upstreams.send(additions.build_without())
                additions = None
            if on_taken and response.status_code == 200:
                on_taken(additions is not None)
        # A long stream should not keep its request's body alive.
        del self._request
        self.status = response.status_code
        self.headers = [(name.lower(), value) for name, value in response.headers.raw]
        named = dict(self.headers)
        self.draft.generation_id = as_token(named.get(b"x-generation-id", b"").decode("latin-1"))
        self._chunks = body_chunks(response, is_encoded=b"content-encoding" in named)
        if self.status == 200 and named.get(b"content-type", b"").startswith(b"text/event-stream"):
            self._events = EventReader(self.wire, self.draft, self._upstreams.max_event_bytes)
            if additions and additions.asks_for_stream:
                self.is_assembled = True
                self.headers = [
                    JSON_TYPE,
                    *(it for it in self.headers if it[0] not in _STREAMS_OWN),
                ]
            elif additions:
                self._events.hides_usage = additions.asks_for_usage

    async def _read_whole(self) -> bytes:
        chunks, size = [], 0
        async for chunk in self._chunks:
            chunks.append(chunk)
            if (size := size + len(chunk)) > self._upstreams.max_reply_bytes:
                self.overflow()
            if self.has_ended or not self._may_hold(size):
                self.hold(-self._held_bytes)
                return b""
        self.has_ended = True
        return read_whole(self.wire, self.status, b"".join(chunks), self.draft)

    def _may_hold(self, size_bytes: int) -> bool:
        # By steps, so that most of a stream's events need not ask.
        if size_bytes > self._held_bytes + _HOLD_STEP_BYTES:
            if failure := self.hold(size_bytes - self._held_bytes):
                self.has_ended, self.draft.failure = True, failure
                return False
            self._held_bytes = size_bytes
        return True

    def _explain(self, failure: Failure) -> None:
        self.has_ended = True
        said = self._upstreams.without_keys(
            jsonio.encode([failure.message, failure.detail, failure.beside])
        )
        message, detail, beside = jsonio.decode(said)
        wait_ms = _retry_after_ms(dict(self.headers))
        self.draft.failure = replace(
            failure, message=message, detail=detail, beside=beside, retry_after_ms=wait_ms
        )


def _retry_after_ms(headers: dict[bytes, bytes]) -> float | None:
    if (milliseconds := headers.get(b"retry-after-ms", b"")).isdigit():
        return float(milliseconds)
    value = headers.get(b"retry-after", b"")
    if re.fullmatch(rb"[0-9]+(\.[0-9]+)?", value):
        return float(value) * 1000
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value.decode()).timestamp() - time()) * 1000
    return None
