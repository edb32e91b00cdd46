"""Runs one of `serve`'s children: `python -m understudy.gateway.processes NAME DESCRIPTOR...`."""

import gc
import os
import sys
from importlib import import_module


def _run(name: str) -> None:
    # So that it hears of Ctrl-C from `serve`, in the order that loses nothing. A session of its
    # own would do that too, but Linux then ignores the priorities between our processes.
    os.setpgid(0, 0)
    # structlog and httpx load Rich wherever it is installed, which costs each process 8 MB.
    sys.modules["rich"] = None  # type: ignore[assignment]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting what imports make is a fifth of the start. `run_loop` sets it back.
    gc.set_threshold(0)

    import structlog

    from understudy.gateway.processes.loop import run_loop
    from understudy.gateway.telemetry.logs import configure_logs

    configure_logs(never_wait=True)
    try:
        main = import_module(f"understudy.gateway.processes.{name}").main
        del sys.modules["rich"]
        run_loop(main)
    except Exception:
        # Python's own report would print the error's message, which can quote a request.
        structlog.get_logger().exception("process_crashed", process=name)
        sys.exit(1)


_run(sys.argv[1])
