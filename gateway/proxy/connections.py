"""Connections to upstreams: their pool, and what their errors mean.

An upstream, or a box on the way to it, may drop idle connections without a word, and each then
resets on its next use. That must fail no request.
"""

import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any
from weakref import WeakSet

import aiohttp
import httpx
from aiohttp.connector import Connection
from httpx_aiohttp import AiohttpTransport

from understudy.policies.failures import Failure, broken, timed_out

Headers = Sequence[tuple[bytes, bytes]]


# The transport translates most of aiohttp's errors, but not those for malformed HTTP.
NETWORK_ERRORS = (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_NOT_CONNECTED = (
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError),
    *(httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError),
)

# A stale connection fails within a round trip. After longer, the upstream may have done the work.
_STALE_WITHIN_S = 2
_RESETS = (httpx.ConnectError, aiohttp.ClientConnectionError, ConnectionError)

_was_reused = ContextVar("was_reused", default=False)


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        if connection.protocol in self._used:
            _was_reused.set(True)
        else:
            self._used.add(connection.protocol)
        return connection


class PooledTransport(AiohttpTransport):
    """Sends a request once more, on a new connection, if a reused one resets before any reply.
    Another from the pool would be just as stale."""

    _unpooled: AiohttpTransport | None = None

    def get_client(self) -> aiohttp.ClientSession:
        return _session(keepalive_timeout=self.limits.keepalive_expiry)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        began = monotonic()
        _was_reused.set(False)
        try:
            return await super().handle_async_request(request)
        except _RESETS:
            if not _was_reused.get() or monotonic() - began > _STALE_WITHIN_S:
                raise
        if self._unpooled is None:
            self._unpooled = copy.copy(self)
            self._unpooled.client = _session(force_close=True)
        return await AiohttpTransport.handle_async_request(self._unpooled, request)

    async def aclose(self) -> None:
        await super().aclose()
        if self._unpooled:
            await self._unpooled.aclose()


def _session(**options: Any) -> aiohttp.ClientSession:
    jar = aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=_Connector(**options), cookie_jar=jar)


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


def never_connected(error: Exception) -> bool:
    """The transport also says `ConnectError` of a connection that was made and then lost."""
    return isinstance(error.__cause__ or error, _NOT_CONNECTED)
