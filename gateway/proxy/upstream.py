"""The one place that calls upstreams. Keys go no further, and `httpx` errors become failures."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache, partial

import anyio
import httpx

from understudy.evaluation.calls.models import CatalogError, Link, Reply, StreamLimits
from understudy.gateway.outbound_proxy import proxy_for
from understudy.gateway.proxy.call import Additions, UpstreamCall
from understudy.gateway.proxy.connections import JSON_TYPE, NETWORK_ERRORS, Headers, PooledTransport
from understudy.gateway.settings import secret
from understudy.policies import jsonio
from understudy.policies.config.policy import Policy
from understudy.policies.config.services import Upstream
from understudy.policies.failures import timed_out
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.rendering import with_limit_renamed, without_providers

# A cached answer says nothing of a model, and not every format names its provider unasked.
_FOR_EVALUATION = ((b"x-openrouter-cache", b"false"), (b"x-openrouter-metadata", b"enabled"))
_CATALOG_TIMEOUT_S = 30
_REFUSALS = (400, 422)
# Only OpenRouter knows whether the others can serve this request, and this account.
_NO_PROVIDER_LEFT = (400, 404, 503)

_parsed_url = lru_cache(maxsize=256)(httpx.URL)


class Upstreams:
    def __init__(
        self, policy: Policy, connect: Callable[[httpx.URL], httpx.AsyncBaseTransport]
    ) -> None:
        self._connect = connect
        self._transports: dict[object, httpx.AsyncBaseTransport] = {}
        self._keys: dict[str, bytes] = {}
        # By base URL and model, once known. Some servers refuse to be asked for a stream's usage.
        self._takes_usage_option: dict[tuple[str, str], bool] = {}
        self.configure(policy)

    def configure(self, policy: Policy) -> None:
        self._policy = policy
        self.max_reply_bytes = int(policy.limits.response_mb * 2**20)
        self.max_event_bytes = int(policy.limits.event_mb * 2**20)

    def prepare(
        self,
        upstream: Upstream,
        wire: WireFormat,
        body: JsonObject,
        caller_headers: Headers = (),
        avoided: Sequence[str] = (),
        as_stream: bool = False,
    ) -> UpstreamCall:
        if not upstream.is_openrouter:
            caller_headers = [pair for pair in caller_headers if pair[0].startswith(b"anthropic-")]
            body = with_limit_renamed(wire, body, upstream)
            given = dict(caller_headers)
            caller_headers += [pair for pair in wire.required_headers if pair[0] not in given]
        headers = [JSON_TYPE, *caller_headers]

        draft = Draft(follows_tool_result=wire.follows_tool_result(body))

        def build(sent: JsonObject) -> httpx.Request:
            return self.request(upstream, "POST", wire.path, headers, jsonio.encode(sent))

        sent, refusals, on_taken = body, tuple[int, ...](), None
        if upstream.is_openrouter and avoided:
            sent, refusals = without_providers(sent, avoided), _NO_PROVIDER_LEFT
        if as_stream:
            sent, refusals = sent | {"stream": True}, refusals + _REFUSALS
        asking = sent if upstream.is_openrouter else wire.with_usage_asked(sent)
        if asks_for_usage := asking is not sent:
            server = upstream.base_url, body["model"]
            if server not in self._takes_usage_option:
                refusals, on_taken = (
                    _REFUSALS,
                    partial(self._takes_usage_option.__setitem__, server),
                )
            # A plain reply has its usage, so a stream that lacks it would not be the same.
            sent = asking if self._takes_usage_option.get(server, True) else body
        additions = None
        if sent is not body:
            plain = partial(build, body)
            additions = Additions(plain, refusals, as_stream, asks_for_usage, on_taken)
        return UpstreamCall(self, upstream, wire, build(sent), draft, additions)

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
        return httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body))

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


def _link(call: UpstreamCall) -> Link:
    if call.status or call.never_connected is None:
        return Link.HELD
    return Link.NEVER_MADE if call.never_connected else Link.DROPPED


def _connect(url: httpx.URL) -> httpx.AsyncBaseTransport:
    return PooledTransport(url, proxy_for(url))


@asynccontextmanager
async def open_upstreams(policy: Policy) -> AsyncIterator[Upstreams]:
    upstreams = Upstreams(policy, _connect)
    try:
        yield upstreams
    finally:
        with anyio.CancelScope(shield=True):
            await upstreams.close()
