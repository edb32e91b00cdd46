"""How each of our long-lived processes begins."""

from collections.abc import Awaitable, Callable

import anyio

from gateway.telemetry.logs import configure_logs


def run_loop(main: Callable[[], Awaitable[None]]) -> None:
    configure_logs()
    anyio.run(main, backend_options={"use_uvloop": True})
