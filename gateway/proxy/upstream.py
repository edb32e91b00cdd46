"""The one place that calls upstreams. Keys go no further, and `httpx` errors become failures."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from time import time

import aiohttp
import anyio
import httpx
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from understudy.evaluation.calls.models import CatalogError, Link, Reply, StreamLimits
from understudy.gateway.proxies import proxy_for
from understudy.gateway.proxy.connections import PooledTransport
from understudy.gateway.settings import secret
from understudy.policies import jsonio
from understudy.policies.config.policy import Policy
from understudy.policies.config.services import Upstream
from understudy.policies.failures import Failure, broken, timed_out
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.reader import EventReader, read_whole, too_large
from understudy.policies.wire.rendering import with_limit_renamed

Headers = Sequence[tuple[bytes, bytes]]

# The transport translates most of aiohttp's errors, but not those for malformed HTTP.
NETWORK_ERRORS = (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_NOT_CONNECTED = (
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError),
    *(httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError),
)

_JSON = (b"content-type", b"application/json")
# A cached answer says nothing of a model, and not every format names its provider unasked.
_FOR_EVALUATION = ((b"x-openrouter-cache", b"false"), (b"x-openrouter-metadata", b"enabled"))
_EXTENSIONS = {"timeout": {"connect": 10.0}}
_CATALOG_TIMEOUT_S = 30
_LAST_CHUNK_S = 0.1

_parsed_url = lru_cache(maxsize=256)(httpx.URL)


class Upstreams:
    def __init__(
        self, policy: Policy, connect: Callable[[httpx.URL], httpx.AsyncBaseTransport]
    ) -> None:
        self._connect = connect
        self._transports: dict[object, httpx.AsyncBaseTransport] = {}
        self._keys: dict[str, bytes] = {}
        # By base URL and model, once known. Some servers refuse to be asked for a stream's usage.
        self.takes_usage_option: dict[tuple[str, str], bool] = {}
        self.configure(policy)

    def configure(self, policy: Policy) -> None:
        self._policy = policy
        self.max_reply_bytes = int(policy.limits.response_mb * 2**20)
        self.max_event_bytes = int(policy.limits.event_mb * 2**20)

    def prepare(
        self, upstream: Upstream, wire: WireFormat, body: JsonObject, caller_headers: Headers = ()
    ) -> "UpstreamCall":
        if not upstream.is_openrouter:
            caller_headers = [pair for pair in caller_headers if pair[0].startswith(b"anthropic-")]
            body = with_limit_renamed(wire, body, upstream)
            given = dict(caller_headers)
            caller_headers += [pair for pair in wire.required_headers if pair[0] not in given]
        headers = [_JSON, *caller_headers]

        draft = Draft(follows_tool_result=wire.follows_tool_result(body))

        def build(sent: JsonObject) -> httpx.Request:
            return self.request(upstream, "POST", wire.path, headers, jsonio.encode(sent))

        if upstream.is_openrouter or (asking := wire.with_usage_asked(body)) is body:
            return UpstreamCall(self, upstream, wire, build(body), draft)
        server = upstream.base_url, body["model"]
        takes_it = self.takes_usage_option.get(server)
        call = UpstreamCall(
            self, upstream, wire, build(body if takes_it is False else asking), draft
        )
        call.hides_usage = takes_it is not False
        if takes_it is None:
            call.without_usage_option = server, build(body)
        return call

    def request(
        self, upstream: Upstream, method: str, path: str, headers: Headers = (), body: bytes = b""
    ) -> httpx.Request:
        headers = [*headers, (b"accept-encoding", b"identity")]
        if variable := upstream.api_key_env:
            if variable not in self._keys:
                self._keys[variable] = secret(variable, f"the key for {upstream.base_url}").encode()
            headers.append((b"authorization", b"Bearer " + self._keys[variable]))
        url = _parsed_url(upstream.base_url + path)
        # Given a stream, httpx leaves the host and the length to aiohttp, which sets them anyway.
        stream = httpx.ByteStream(body)
        request = httpx.Request(method, url, headers=headers, stream=stream, extensions=_EXTENSIONS)
        request.read()
        return request

    def send(self, request: httpx.Request) -> Awaitable[httpx.Response]:
        """Raises one of NETWORK_ERRORS. It follows no redirect."""
        url = request.url
        origin = url.scheme, url.raw_host, url.port
        if (transport := self._transports.get(origin)) is None:
            transport = self._transports[origin] = self._connect(url)
        # A client around the transport would add half as much CPU again, for nothing we use.
        return transport.handle_async_request(request)

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    async def call(
        self,
        upstream: str,
        wire: WireFormat,
        body: JsonObject,
        *,
        timeout_ms: float,
        stream: StreamLimits | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        given = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        call = self.prepare(
            self._policy.upstreams[upstream], wire, body, [*given, *_FOR_EVALUATION]
        )
        piece = b""
        try:
            with anyio.move_on_after(timeout_ms / 1000):
                while not (call.has_ended or (stream and call.first_output_ms is not None)):
                    piece = await call.read()
            if stream and call.first_output_ms is not None:
                await call.read_to_end(stream)
            latency_ms = call.elapsed_ms()
            if not call.has_ended:
                call.fail(timed_out(f"No whole answer after {latency_ms:.0f} ms"))
        finally:
            await call.close()
        whole = b"" if call.is_stream or call.draft.failure else piece
        answer, link = call.draft.answer(), _link(call)
        return Reply(answer, call.status, latency_ms, call.first_output_ms, whole, link)

    async def catalog(self, upstream: str, path: str) -> JsonObject | None:
        try:
            with anyio.fail_after(_CATALOG_TIMEOUT_S):
                response = await self.send(
                    self.request(self._policy.upstreams[upstream], "GET", path)
                )
                try:
                    body = await response.aread()
                finally:
                    await response.aclose()
            if response.status_code == 404:
                return None
            if response.status_code == 200 and isinstance(found := jsonio.decode(body), dict):
                return found
            problem = f"status {response.status_code}"
        except (*NETWORK_ERRORS, ValueError) as error:
            problem = type(error).__name__
        raise CatalogError(f"Upstream {upstream} did not give {path} ({problem})")

    def without_keys(self, text: bytes) -> bytes:
        """Error bodies sometimes echo the key that they refuse."""
        for key in self._keys.values():
            # A shorter one is a local server's placeholder, and would match ordinary words.
            if len(key) >= 8:
                text = text.replace(key, b"[key]")
        return re.sub(rb"\bsk-[A-Za-z0-9_-]{8,}", b"[key]", text)


class UpstreamCall:
    """One attempt's connection, read piece by piece into a draft. Its owner must close it."""

    def __init__(
        self,
        upstreams: Upstreams,
        upstream: Upstream,
        wire: WireFormat,
        request: httpx.Request,
        draft: Draft,
    ) -> None:
        self.upstream = upstream
        self._upstreams = upstreams
        self._wire = wire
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
        # Set where we asked for a stream's usage, and the caller did not.
        self.hides_usage = False
        self.without_usage_option: tuple[tuple[str, str], httpx.Request] | None = None
        # Only a stream has one.
        self.first_output_ms: float | None = None
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()

    @property
    def is_stream(self) -> bool:
        return self._events is not None

    @property
    def events_seen(self) -> int:
        return self._events.events_seen if self._events else 0

    @property
    def own_ending(self) -> bytes:
        """The upstream's event that failed its stream, where the caller must get it as it is."""
        ending = self._events.own_ending if self._events else b""
        return ending and self._upstreams.without_keys(ending)

    async def read(self) -> bytes:
        """The next bytes that are fit to pass on: some whole events, or a whole body."""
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
                piece = self._events.feed(chunk)
                # SDKs hang up at [DONE], before the HTTP body has ended.
                self.has_ended = self._events.saw_done
            else:
                piece, self.has_ended = self._events.end(), True
        except NETWORK_ERRORS as error:
            self.never_connected = _never_connected(error)
            self.fail(network_failure(error))
            return b""
        if self.draft.size_bytes > self._upstreams.max_reply_bytes:
            self.overflow()
        elif self.draft.failure:
            self._explain(self.draft.failure)
        if self.first_output_ms is None and self._events and self.draft.has_output:
            self.first_output_ms = self.elapsed_ms()
        return piece

    async def read_to_end(
        self,
        limits: StreamLimits,
        write: Callable[[bytes], Awaitable[None]] | None = None,
        held: bytes = b"",
    ) -> None:
        """Passes `held` and the rest of a stream to `write`, or fails it at a limit. It reads only
        as fast as that writes, so a slow reader slows its upstream and fills no memory."""
        loop, idle_s = self._loop, limits.idle_ms / 1000
        # Time spent waiting for the reader is not the upstream's silence.
        silent_since: float | None = None
        limit = f"stream_max_ms ({limits.max_ms})"

        timer: asyncio.TimerHandle

        def check_idle() -> None:
            nonlocal limit, timer
            silent_s = 0 if silent_since is None else loop.time() - silent_since
            if silent_s < idle_s - 0.001:
                timer = loop.call_later(idle_s - silent_s, check_idle)
            else:
                limit = f"stream_idle_ms ({limits.idle_ms})"
                scope.cancel()

        # One timer that looks back costs less than a new deadline for each event.
        timer, piece = loop.call_later(idle_s, check_idle), held
        try:
            with anyio.move_on_after(limits.max_ms / 1000) as scope:
                while True:
                    if piece and write:
                        await write(piece)
                    if self.has_ended:
                        return
                    if silent_since is None:
                        silent_since = loop.time()
                    events_before = self.events_seen
                    piece = await self.read()
                    if self.events_seen != events_before:
                        silent_since = None
        finally:
            timer.cancel()
        if not self.has_ended:
            self.fail(timed_out(f"The stream was stopped at {limit}"))

    def elapsed_ms(self) -> float:
        return (self._loop.time() - self._started) * 1000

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
        if self.without_usage_option:
            response = await self._learn_usage_option(response, *self.without_usage_option)
        # A long stream should not keep its request's body alive.
        del self._request
        self.status = response.status_code
        self.headers = [(name.lower(), value) for name, value in response.headers.raw]
        named = dict(self.headers)
        self._chunks = body_chunks(response, is_encoded=b"content-encoding" in named)
        if self.status == 200 and named.get(b"content-type", b"").startswith(b"text/event-stream"):
            self._events = EventReader(self._wire, self.draft, self._upstreams.max_event_bytes)
            self._events.hides_usage = self.hides_usage

    async def _learn_usage_option(
        self, response: httpx.Response, server: tuple[str, str], plain: httpx.Request
    ) -> httpx.Response:
        """What we added to a request must never be why it is refused."""
        self.without_usage_option = None
        if was_refused := response.status_code in (400, 422):
            await self.close()
            response = self._response = await self._upstreams.send(plain)
        if response.status_code == 200:
            self._upstreams.takes_usage_option[server] = not was_refused
        return response

    async def _read_whole(self) -> bytes:
        chunks, size = [], 0
        async for chunk in self._chunks:
            chunks.append(chunk)
            if (size := size + len(chunk)) > self._upstreams.max_reply_bytes:
                self.overflow()
                return b""
        self.has_ended = True
        return read_whole(self._wire, self.status, b"".join(chunks), self.draft)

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


def body_chunks(response: httpx.Response, *, is_encoded: bool) -> AsyncIterator[bytes]:
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return response.aiter_bytes() if is_encoded else aiter(response.stream)


async def close_response(response: httpx.Response) -> None:
    """Needs no shield: aiohttp gives up the connection before it first waits for anything."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    with suppress(*NETWORK_ERRORS):
        await response.stream.aclose()


def network_failure(error: Exception) -> Failure:
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        return timed_out("The upstream did not accept a connection in time")
    return broken(f"The connection to the upstream failed ({type(error).__name__})")


def _never_connected(error: Exception) -> bool:
    """The transport also says `ConnectError` of a connection that was made and then lost."""
    return isinstance(error.__cause__ or error, _NOT_CONNECTED)


def _link(call: UpstreamCall) -> Link:
    if call.status or call.never_connected is None:
        return Link.HELD
    return Link.NEVER_MADE if call.never_connected else Link.DROPPED


def _retry_after_ms(headers: dict[bytes, bytes]) -> float | None:
    if (milliseconds := headers.get(b"retry-after-ms", b"")).isdigit():
        return float(milliseconds)
    value = headers.get(b"retry-after", b"")
    if re.fullmatch(rb"[0-9]+(\.[0-9]+)?", value):
        return float(value) * 1000
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value.decode()).timestamp() - time()) * 1000
    return None


def _connect(url: httpx.URL) -> httpx.AsyncBaseTransport:
    # `limits.in_flight` bounds connections. A bound here would queue them unseen.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
    return PooledTransport(limits=limits, proxy=proxy_for(url))


@asynccontextmanager
async def open_upstreams(policy: Policy) -> AsyncIterator[Upstreams]:
    upstreams = Upstreams(policy, _connect)
    try:
        yield upstreams
    finally:
        with anyio.CancelScope(shield=True):
            await upstreams.close()
