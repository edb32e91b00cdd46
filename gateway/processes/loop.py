"""How each of our long-lived processes begins."""

import sys
from collections.abc import Awaitable, Callable

import anyio
import structlog

from gateway.telemetry.logs import configure_logs


def run_loop(main: Callable[[], Awaitable[None]]) -> None:
    configure_logs()
    anyio.run(main, backend_options={"use_uvloop": True})


def run_child(main: Callable[[], Awaitable[None]]) -> None:
    try:
        run_loop(main)
    except Exception:
        # Python's own report would print the error's message, which can quote a request.
        structlog.get_logger().exception("process_crashed")
        sys.exit(1)
