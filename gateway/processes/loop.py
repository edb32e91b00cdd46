"""How each of our long-lived processes begins."""

import gc
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

# Our libraries load these wherever they are installed, for a terminal that a server has not.
_UNUSED = ("rich", "httpx._main", "greenlet")


@contextmanager
def starting() -> Iterator[None]:
    """Around a process's imports, before it opens anything."""
    # Where one of the standard three was closed, a socket would take its place and get the log.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    # Collecting what imports make is a fifth of the start.
    gc.disable()
    hidden = [name for name in _UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        # What they made lives for ever, and need not be walked by each collection.
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def run_loop(main: Callable[[], Awaitable[None]]) -> None:
    import anyio

    gc.set_threshold(10_000)
    anyio.run(main, backend_options={"use_uvloop": True})
