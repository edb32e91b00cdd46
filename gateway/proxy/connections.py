"""Connections to upstreams: their pool, and what their errors mean.

An upstream, or a box on the way to it, may drop idle connections without a word, and each then
resets on its next use. That must fail no request.
"""

from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from time import monotonic
from typing import Any
from weakref import WeakSet

import aiohttp
import httpx
import yarl
from aiohttp.connector import Connection

from understudy.policies.failures import Failure, broken, timed_out

Headers = Sequence[tuple[bytes, bytes]]
JSON_TYPE = (b"content-type", b"application/json")

NETWORK_ERRORS = (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_connect=10)
_KEEP_IDLE_S = 30

# A stale connection fails within a round trip. After longer, the upstream may have done the work.
_STALE_WITHIN_S = 2
_RESETS = (aiohttp.ClientConnectionError, ConnectionError)

_as_yarl = lru_cache(maxsize=256)(partial(yarl.URL, encoded=True))
_was_reused = ContextVar("was_reused", default=False)


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        # `limits.in_flight` bounds connections. A bound here would queue them unseen.
        super().__init__(limit=0, **options)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        if connection.protocol in self._used:
            _was_reused.set(True)
        else:
            self._used.add(connection.protocol)
        return connection


class _ResponseBody(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.content.iter_any()

    async def aclose(self) -> None:
        # A body that was not read to its end closes its connection.
        self._response.release()


class PooledTransport(httpx.AsyncBaseTransport):
    """To one origin. Sends a request once more, on a new connection, if a reused one resets before
    any reply. Another from the pool would be just as stale."""

    def __init__(self, origin: httpx.URL, proxy: httpx.Proxy | None) -> None:
        # httpx's trust: certifi's roots, or what SSL_CERT_FILE or SSL_CERT_DIR names.
        is_secure = "https" in (origin.scheme, proxy and proxy.url.scheme)
        self._tls = httpx.create_ssl_context() if is_secure else True
        self._proxy = yarl.URL(str(proxy.url)) if proxy else None
        if self._proxy and proxy and proxy.auth:
            self._proxy = self._proxy.with_user(proxy.auth[0]).with_password(proxy.auth[1])
        self._pooled = self._session(keepalive_timeout=_KEEP_IDLE_S)
        self._unpooled = self._session(force_close=True)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        began = monotonic()
        _was_reused.set(False)
        try:
            response = await self._send(self._pooled, request)
        except _RESETS:
            if not _was_reused.get() or monotonic() - began > _STALE_WITHIN_S:
                raise
            response = await self._send(self._unpooled, request)
        return httpx.Response(
            response.status, headers=response.raw_headers, stream=_ResponseBody(response)
        )

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    def _send(
        self, session: aiohttp.ClientSession, request: httpx.Request
    ) -> Awaitable[aiohttp.ClientResponse]:
        assert isinstance(request.stream, httpx.ByteStream)
        return session.request(
            request.method,
            _as_yarl(str(request.url)),
            headers=request.headers.multi_items(),
            data=b"".join(request.stream) or None,
            allow_redirects=False,
        )

    def _session(self, **options: Any) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=_Connector(ssl=self._tls, **options),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
            max_field_size=2**16,
            timeout=_TIMEOUT,
            proxy=self._proxy,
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
    if isinstance(error, TimeoutError):
        return timed_out("The upstream did not accept a connection in time")
    return broken(f"The connection to the upstream failed ({type(error).__name__})")


def never_connected(error: Exception) -> bool:
    return isinstance(error, _NOT_CONNECTED)
