"""How each of our long-lived processes begins."""

import gc
from collections.abc import Awaitable, Callable

import anyio


def run_loop(main: Callable[[], Awaitable[None]]) -> None:
    # What start-up made lives for ever, and need not be walked by each collection.
    gc.freeze()
    gc.set_threshold(10_000)
    anyio.run(main, backend_options={"use_uvloop": True})
