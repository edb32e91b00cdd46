"""What the long-running commands set up around their event loop."""

import os
import resource
import tempfile
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from understudy.policies.errors import ConfigError


@contextmanager
def shared_metrics() -> Iterator[None]:
    """Must come before `prometheus_client` is imported, which reads the variable once."""
    with tempfile.TemporaryDirectory(prefix="understudy-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield


def run_until_stopped(main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    from understudy.gateway.processes.loop import run_loop

    # Each open request needs two or three descriptors, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    try:
        run_loop(main)
    except* ConfigError as mistakes:
        raise mistakes.exceptions[0] from None
