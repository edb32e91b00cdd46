"""Runs one of `serve`'s children: `python -m understudy.gateway.processes NAME DESCRIPTOR...`."""

import os
import sys
from importlib import import_module

from understudy.gateway.processes.loop import run_loop, starting


def _run(name: str) -> None:
    # So that it hears of Ctrl-C from `serve`, in the order that loses nothing. A session of its
    # own would do that too, but Linux then ignores the priorities between our processes.
    os.setpgid(0, 0)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with starting():
        import structlog

        from understudy.gateway.telemetry.logs import configure_logs

        configure_logs(never_wait=True)
    try:
        with starting():
            main = import_module(f"understudy.gateway.processes.{name}").main
        run_loop(main)
    except Exception:
        # Python's own report would print the error's message, which can quote a request.
        structlog.get_logger().exception("process_crashed", process=name)
        sys.exit(1)


_run(sys.argv[1])
