"""Puts a simulator on a socket. It starts and stops at once, whatever calls are stalled."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvloop
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from understudy.gateway.simulator.app import PREFIX, Simulator
from understudy.gateway.simulator.scenario import Scenario

_BACKLOG = 4096
# Longer than clients keep an idle connection, so that none reuses one just as it closes.
_KEEP_ALIVE_S = 600


class _Protocol(HttpToolsProtocol):
    """ASGI has no way to drop a connection, so the app is handed the transport."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.app_state = {"transport": transport}


class RunningSimulator(Simulator):
    base_url: str


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=_BACKLOG)


def base_url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}{PREFIX}"


async def serve(simulator: Simulator, listener: socket.socket, stop: asyncio.Event) -> None:
    """Uvicorn's own server is not used: it polls for shutdown, then waits for stalled calls."""
    config = Config(
        simulator,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    config.load()
    state = ServerState()

    def connect() -> _Protocol:
        protocol = _Protocol(config, state, {})
        # `access_log=False` would silence every other uvicorn in this process too.
        protocol.access_log = False
        return protocol

    loop = asyncio.get_running_loop()
    server = await loop.create_server(connect, sock=listener, backlog=_BACKLOG)
    try:
        await stop.wait()
    finally:
        server.close()
        # A connection that was just accepted shows itself on the next turn of the loop.
        await asyncio.sleep(0)
        for connection in list(state.connections):
            connection.transport.abort()
        await asyncio.gather(*state.tasks)


@contextmanager
def running(
    scenario: Scenario | None = None, *, port: int = 0, keep_calls: int = 10_000
) -> Iterator[RunningSimulator]:
    """Serves on loopback from a background thread, by default on a free port."""
    simulator = RunningSimulator(scenario, keep_calls=keep_calls)
    listener = listen("127.0.0.1", port)
    simulator.base_url = base_url_of(listener)
    loop, stop = uvloop.new_event_loop(), asyncio.Event()
    thread = threading.Thread(
        target=lambda: loop.run_until_complete(serve(simulator, listener, stop)),
        name="simulator",
        daemon=True,
    )
    thread.start()
    try:
        yield simulator
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()
