"""Starts servers on a chosen core, and reads what their processes use."""

import os
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "understudy-bench"
_CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, GATEWAY_CORE = _CORES[0], _CORES[-1]


class BenchError(Exception):
    """The run measured something other than real work, so it gives no figure."""


@contextmanager
def on_core(core):
    """Processes started inside stay on that core, and so do their children."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def server(command, port, folder, env=None):
    """Yields its process once it listens."""
    log_path = folder / f"port-{port}.log"
    with log_path.open("wb") as log:
        process = psutil.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 180
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} did not start: {log_path.read_text()[-2000:]}")
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.wait(5)
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(main):
    """The process and its descendants, by role: `main`, `worker`, `sanitizer` and so on."""
    members = {"main": main}
    for child in main.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            role = (
                " ".join(child.cmdline())
                .partition("understudy.gateway.processes ")[2]
                .partition(" ")[0]
            )
            members[role or f"child {child.pid}"] = child
    return members


def cpu_s(main):
    return Counter({role: sum(each.cpu_times()[:2]) for role, each in family(main).items()})


def settle(main, timeout_s=30):
    """Waits for the work that requests left behind, such as recording and sanitizing."""
    deadline, used_s = time.monotonic() + timeout_s, cpu_s(main).total()
    while time.monotonic() < deadline:
        time.sleep(0.3)
        before_s, used_s = used_s, cpu_s(main).total()
        if used_s - before_s < 0.035:
            return


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
