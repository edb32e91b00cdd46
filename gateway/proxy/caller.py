"""One request's connection: what the caller sent, and the single reply that it gets."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import nullcontext, suppress
from enum import StrEnum
from typing import Any
from urllib.parse import unquote

import anyio
from msgspec.structs import replace

from understudy.gateway.proxy.connections import JSON_TYPE, Headers
from understudy.gateway.proxy.jobs import Jobs
from understudy.policies import jsonio
from understudy.policies.failures import Cause, Failure
from understudy.policies.wire.base import WireFormat

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_FORWARDED = (
    *(b"http-referer", b"referer", b"x-title", b"x-openrouter-", b"x-session-id", b"user-agent"),
    *(b"x-anthropic-", b"anthropic-", b"traceparent", b"tracestate"),
)
# Not lengths or encodings, which we set, nor cookies and the like, which belong to another host.
_RETURNED = (
    *(b"x-", b"content-type", b"content-disposition", b"cache-control", b"retry-after"),
    *(b"request-id", b"location"),
)
_NOT_RETURNED = (b"x-understudy-", b"x-should-retry")
_OPENROUTERS_SDKS = b"speakeasy-sdk/"
_EVENTS = (b"content-type", b"text/event-stream")
# Sooner than a model answers, yet late enough that an instant reply needs no extra task.
_WATCH_AFTER_MS = 100
_PIECE_BYTES = 2**18
# A caller that takes longer over one piece has stopped reading, and holds space that others need.
_PIECE_S = 60


class RejectReason(StrEnum):
    BAD_KEY = "bad_key"
    BAD_REQUEST = "bad_request"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    TOO_LARGE = "too_large"
    TOO_SLOW = "too_slow"
    OVERLOADED = "overloaded"
    NOT_READY = "not_ready"
    INTERNAL = "internal"


_STATUS = {
    RejectReason.BAD_KEY: 401,
    RejectReason.BAD_REQUEST: 400,
    RejectReason.FORBIDDEN: 403,
    RejectReason.NOT_FOUND: 404,
    RejectReason.TOO_LARGE: 413,
    RejectReason.TOO_SLOW: 408,
    RejectReason.OVERLOADED: 503,
    RejectReason.NOT_READY: 503,
    RejectReason.INTERNAL: 500,
}


class Rejection(Exception):
    """The gateway's own refusal. Its message goes to the caller and is never logged."""

    def __init__(self, reason: RejectReason, message: str) -> None:
        self.reason = reason
        self.failure = Failure(Cause.REQUEST, _STATUS[reason], message)


class CallerLeft(Exception):
    pass


class Caller:
    def __init__(
        self, request_id: str, wire: WireFormat, headers: Headers, receive: Receive, send: Send
    ) -> None:
        self.request_id = request_id
        self.wire = wire
        self.raw_headers = headers
        self.headers = dict(headers)
        self.reply_headers = [(b"x-understudy-request-id", request_id.encode())]
        # 0 until the status line has gone.
        self.status = 0
        self._receive = receive
        self._send = send
        self._is_stream = False
        self._is_waiting = True
        self._is_answered = False

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return value.decode(errors="replace") if value else None

    def forwarded_headers(self) -> Headers:
        return [pair for pair in self.raw_headers if pair[0].startswith(_FORWARDED)]

    async def read_chunk(self) -> tuple[bytes, bool]:
        """A piece of the body, and whether more follows."""
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise CallerLeft
        return message.get("body", b""), message.get("more_body", False)

    def cancel_on_leaving(self, jobs: Jobs) -> None:
        async def watch() -> None:
            await self._receive()
            # The server also reports a disconnect once the reply is complete.
            if not self._is_answered:
                jobs.cancel()

        def start() -> None:
            # So it ends by itself, and the reply need not wait while it is stopped.
            self._watcher = asyncio.create_task(watch())

        jobs.call_after(_WATCH_AFTER_MS, start)

    async def keep_alive(
        self, every_ms: float, streamed: bool, is_worth_it: Callable[[], bool] = lambda: True
    ) -> None:
        """Pads the wait as OpenRouter does. After that, an error can only go inside the 200."""
        while self._is_waiting and is_worth_it():
            if not self.status:
                await self._start(200, [_EVENTS if streamed else JSON_TYPE], streamed=streamed)
            await self.write(b": keep-alive\n\n" if streamed else b"\n")
            await anyio.sleep(every_ms / 1000)

    async def begin(self, status: int, upstream_headers: Headers, *, streamed: bool) -> None:
        self._is_waiting = False
        if not self.status:
            await self._start(status, _returned(upstream_headers), streamed=streamed)

    def write(self, piece: bytes) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": piece, "more_body": True})

    async def finish(self, piece: bytes = b"") -> None:
        self._is_answered = True
        await self._send({"type": "http.response.body", "body": piece})

    async def answer(self, status: int, upstream_headers: Headers, body: bytes) -> None:
        if not self.status:
            self.reply_headers.append((b"content-length", b"%d" % len(body)))
        await self.begin(status, upstream_headers, streamed=False)
        # The server takes a piece of any size, and would keep it for a slow reader uncounted.
        last = (len(body) - 1) // _PIECE_BYTES * _PIECE_BYTES if body else 0
        for start in range(0, last, _PIECE_BYTES):
            with anyio.move_on_after(_PIECE_S) as reading:
                await self.write(body[start : start + _PIECE_BYTES])
            if reading.cancelled_caught:
                return
        with anyio.move_on_after(_PIECE_S) if last else nullcontext():
            await self.finish(body[last:])

    async def fail(
        self, failure: Failure, upstream_headers: Headers = (), *, may_retry: bool = False
    ) -> None:
        """Ends the reply with an error, in whatever way is still open."""
        self._is_waiting = False
        if self._is_answered:
            return
        if self.headers.get(b"user-agent", b"").startswith(_OPENROUTERS_SDKS):
            failure = _with_numeric_code(failure)
        if self._is_stream:
            await self.finish(self.wire.error_event(failure))
            return
        # Our attempts are the whole budget. An SDK's retries on top would multiply them.
        self.reply_headers.append((b"x-should-retry", b"true" if may_retry else b"false"))
        headers = [JSON_TYPE, *(pair for pair in upstream_headers if pair[0] != b"content-type")]
        await self.answer(failure.status, headers, jsonio.encode(self.wire.error_object(failure)))

    async def _start(self, status: int, headers: Headers, *, streamed: bool) -> None:
        self.status, self._is_stream = status, streamed
        # nginx would otherwise gather a stream into large blocks.
        unbuffered = [(b"x-accel-buffering", b"no")] if streamed else []
        all_headers = [*headers, *self.reply_headers, *unbuffered]
        await self._send({"type": "http.response.start", "status": status, "headers": all_headers})


def _with_numeric_code(failure: Failure) -> Failure:
    """OpenRouter's SDKs cannot parse any other, and look for a provider's in `metadata`."""
    detail = failure.detail or {}
    if not isinstance(code := detail.get("code"), str):
        return failure
    metadata = {"provider_code": code} | jsonio.mapping(detail.get("metadata"))
    return replace(failure, detail=detail | {"code": failure.status, "metadata": metadata})


def _returned(headers: Headers) -> Headers:
    return [
        pair
        for pair in headers
        if pair[0].startswith(_RETURNED) and not pair[0].startswith(_NOT_RETURNED)
    ]


def values_to_redact(lines: list[bytes]) -> list[str]:
    """Reads `x-understudy-redact`. A value that is misread would be stored, so every reading of an
    ambiguous header is kept: one too many only removes a little more."""
    values: list[str] = []
    # Python's clients send UTF-8 or Latin-1, and JavaScript's send Latin-1.
    texts = {line.decode(code, errors="ignore") for line in lines for code in ("utf-8", "latin-1")}
    for text in sorted(texts):
        parts = text.split(",")
        if text.startswith("["):
            with suppress(ValueError):
                parts = [str(value) for value in jsonio.decode(text.encode())]
        values += [reading.strip() for part in parts for reading in (part, unquote(part))]
    return [value for value in dict.fromkeys(values) if value]
