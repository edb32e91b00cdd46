"""Turns away, quickly and before any upstream is called, what has no key or is past a limit."""

import asyncio
import hashlib
import hmac
from collections.abc import Iterable

from msgspec.structs import replace

from understudy.gateway.proxy.caller import Caller, Rejection, RejectReason
from understudy.policies import jsonio
from understudy.policies.config.policy import Limits
from understudy.policies.failures import Cause, Failure
from understudy.policies.jsonio import JsonObject

_UPLOAD_IDLE_S = 60
_STARTS_PER_TURN = 64
# Smaller bodies are bounded well enough by their number.
_LARGE_BYTES = 2**13
# A tenth of what each takes once parsed, since a byte of `in_flight_mb` stands for ten of memory.
_OBJECT_WEIGHT, _VALUE_WEIGHT = 18, 6
# So much of a request's replies is always taken, so that large ones cannot fail the ordinary.
_SMALL_REPLIES_BYTES = 2**16


class ClientKeys:
    def __init__(self, keys: Iterable[str]) -> None:
        # Digests are all one length, so not even a key's length shows in the time taken.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    def accepts(self, key: bytes) -> bool:
        digest = hashlib.sha256(key).digest()
        return sum([hmac.compare_digest(digest, known) for known in self._digests]) > 0

    def admit(self, caller: Caller) -> bool:
        scheme, _, bearer = caller.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and self.accepts(bearer.strip()):
            return True
        # Anthropic's SDKs send it this way.
        return self.accepts(caller.headers.get(b"x-api-key", b""))

    def check(self, caller: Caller) -> None:
        if not self.admit(caller):
            raise Rejection(
                RejectReason.BAD_KEY,
                "Send `Authorization: Bearer KEY` with one of this gateway's "
                "UNDERSTUDY_CLIENT_KEYS, or with its OpenRouter key.",
            )


class Load:
    """The requests that one worker holds, and the bytes of their bodies and replies."""

    def __init__(self) -> None:
        self.requests = 0
        self.body_bytes = 0
        self.reply_bytes = 0
        self._turns = asyncio.Semaphore(_STARTS_PER_TURN)

    async def take_turn(self) -> None:
        """The loop takes a whole burst through each step before the next, so without turns the
        first request of a thousand would leave only when the last was ready."""
        await self._turns.acquire()
        asyncio.get_running_loop().call_soon(self._turns.release)


class LoadShare:
    """One request's part of the load, given back when its block ends."""

    def __init__(self, load: Load, limits: Limits) -> None:
        self._load = load
        self._limits = limits
        self._body_bytes = 0
        self._reply_bytes = 0
        self._is_open = True
        self.lacked_space = False

    def __enter__(self) -> "LoadShare":
        if self._load.requests >= self._limits.in_flight:
            raise _overloaded(f"limits.in_flight ({self._limits.in_flight})")
        self._load.requests += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._load.requests -= 1
        self._load.body_bytes -= self._body_bytes
        self._load.reply_bytes -= self._reply_bytes
        self._is_open, self._reply_bytes = False, 0

    def hold_reply(self, more_bytes: int) -> Failure | None:
        """A failure where there is no space for more of a reply. A negative size gives it back."""
        limits = self._limits
        own_bytes, all_bytes = self._reply_bytes + more_bytes, self._load.reply_bytes + more_bytes
        if self._is_open:
            fits = all_bytes <= max(limits.in_flight_mb, 2 * limits.response_mb) * 2**20
        else:
            # A loser that runs on. Their number is limited.
            fits = own_bytes <= 16 * _SMALL_REPLIES_BYTES
        if more_bytes > 0 and own_bytes > _SMALL_REPLIES_BYTES and not fits:
            full = _overloaded(f"limits.in_flight_mb ({limits.in_flight_mb:g} MiB of replies)")
            self.lacked_space = True
            # No model or provider is to blame, even if a fallback then answers.
            return replace(full.failure, cause=Cause.UNOBTAINABLE)
        self._reply_bytes = own_bytes
        self._load.reply_bytes += more_bytes * self._is_open
        return None

    async def read_body(self, caller: Caller) -> bytes:
        # Its whole length at once. Uploads that all began, and then all ran out of room, would
        # otherwise all be turned away.
        self._grow_to(int(caller.headers.get(b"content-length", 0)))
        chunks, size_bytes, more = [], 0, True
        while more:
            try:
                async with asyncio.timeout(_UPLOAD_IDLE_S):
                    chunk, more = await caller.read_chunk()
            except TimeoutError:
                message = f"No more of the request's body came for {_UPLOAD_IDLE_S} s."
                raise Rejection(RejectReason.TOO_SLOW, message) from None
            chunks.append(chunk)
            size_bytes += len(chunk)
            if size_bytes > self._body_bytes:
                self._grow_to(size_bytes)
        return b"".join(chunks)

    def allow_for_parsing(self, raw: bytes) -> None:
        """JSON of many small values takes thirty times its length, where text takes a few."""
        if len(raw) > _LARGE_BYTES:
            weight = raw.count(b"{") * _OBJECT_WEIGHT + raw.count(b",") * _VALUE_WEIGHT
            weight += raw.count(b"[") * _VALUE_WEIGHT
            # One that is alone is let in, or it would be told for ever to try again.
            self._hold(min(weight, int(self._limits.in_flight_mb * 2**20) - self._body_bytes))

    def _grow_to(self, size_bytes: int) -> None:
        if size_bytes > self._limits.request_mb * 2**20:
            message = f"The request is over limits.request_mb ({self._limits.request_mb:g} MiB)."
            raise Rejection(RejectReason.TOO_LARGE, message)
        self._hold(size_bytes - self._body_bytes)

    def _hold(self, more_bytes: int) -> None:
        if self._load.body_bytes + more_bytes > self._limits.in_flight_mb * 2**20:
            raise _overloaded(f"limits.in_flight_mb ({self._limits.in_flight_mb:g} MiB)")
        self._body_bytes += more_bytes
        self._load.body_bytes += more_bytes


def parse_body(raw: bytes, limits: Limits) -> JsonObject:
    try:
        body = jsonio.decode(raw)
    except ValueError as error:
        raise Rejection(RejectReason.BAD_REQUEST, f"The body cannot be read: {error}.") from None
    if not isinstance(body, dict):
        raise Rejection(RejectReason.BAD_REQUEST, "The body should be a JSON object.")
    if jsonio.is_deeper_than(body, limits.json_depth):
        message = f"The body is nested too deeply: limits.json_depth is {limits.json_depth}."
        raise Rejection(RejectReason.BAD_REQUEST, message)
    return body


def _overloaded(limit: str) -> Rejection:
    return Rejection(RejectReason.OVERLOADED, f"The gateway is at {limit}. Try again shortly.")
