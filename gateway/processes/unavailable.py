"""Answers on the serving port while no worker can. `serve` holds that port open, so callers and
probes would otherwise wait in its queue for as long as their patience lasts."""

import socket
from collections.abc import Callable
from typing import Any

import anyio
import structlog

from understudy.gateway.server import Server
from understudy.gateway.telemetry import metrics
from understudy.policies import jsonio
from understudy.policies.failures import Cause, Failure
from understudy.policies.wire import CHAT, FORMATS

log = structlog.get_logger()

_POLL_S = 0.05
_FAILURE = Failure(Cause.REQUEST, 503, "The gateway cannot start a worker. Its log says why.")
_HEADERS = [
    (b"content-type", b"application/json"),
    (b"x-should-retry", b"true"),
    # The next request may find a worker.
    (b"connection", b"close"),
]


async def answer_unavailable(listener: socket.socket, is_needed: Callable[[], bool]) -> None:
    """Returns once it has been needed and no longer is."""
    while not is_needed():
        await anyio.sleep(_POLL_S)
    log.error("no_worker")
    server = Server(_refuse)
    # A caller that never finishes its request must not hold this up.
    server.config.timeout_graceful_shutdown = 1
    async with anyio.create_task_group() as group:
        # The server closes the socket that it is given.
        group.start_soon(server.serve, [listener.dup()])
        while is_needed() or not server.started:
            await anyio.sleep(_POLL_S / 10)
        # At once, since it competes with the worker for callers.
        server.stop_accepting()
        server.should_exit = True


async def _refuse(scope: Any, receive: Any, send: Any) -> None:
    # Closing on a body that is still coming would reset the connection before the reply is read.
    while (await receive()).get("more_body"):
        pass
    path = scope["path"].rstrip("/")
    wire = next((each for each in FORMATS.values() if path.endswith(each.path)), CHAT)
    if path not in ("/healthz", "/readyz"):
        metrics.rejected.of("not_ready").inc()
    await send({"type": "http.response.start", "status": _FAILURE.status, "headers": _HEADERS})
    await send({"type": "http.response.body", "body": jsonio.encode(wire.error_object(_FAILURE))})
