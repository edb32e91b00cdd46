"""Runs wrk against one gateway, and gives a figure only if the replies were real answers."""

import json
import signal
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.bench.payloads import FINISHES, LAST_WORD, NUMBER, PATHS, request_body
from tests.bench.processes import BenchError, cpu_s, settle

_SCRIPT = Path(__file__).with_suffix(".lua")
_LAST_REPLIES_S = 45


@dataclass(frozen=True)
class Load:
    callers: int = 64
    # A thread for each caller, which times every request itself. wrk's own histogram adds
    # made-up samples behind each slow reply.
    is_timed: bool = False
    mean_pause_ms: float = 0
    wire: str = "chat"
    streamed: bool = False
    size_bytes: int = 1000


@dataclass(frozen=True)
class Run:
    answers: int
    elapsed_s: float
    cpu_s: Counter
    p50_ms: float | None
    p99_ms: float

    @property
    def per_s(self):
        return self.answers / self.elapsed_s

    @property
    def cpu_us(self):
        return self.cpu_s.total() / self.answers * 1e6


def run_load(target, load, seconds):
    before = cpu_s(target.process)
    lines = _wrk(target, load, seconds)
    settle(target.process)
    threads = [json.loads(line) for line in lines if line.startswith("{")]
    started, answers = (sum(each[key] for each in threads) for key in ("started", "answers"))
    if not answers or answers != started:
        why = [line for line in lines if "wrong reply" in line or "errors" in line] or lines[-1:]
        raise BenchError(f"{target.name} answered {answers} of {started}: {why[0].strip()}")
    times_ms = [ms for each in threads for ms in each["times_ms"]]
    p50_ms, p99_ms = np.percentile(times_ms, [50, 99]) if times_ms else (None, threads[0]["p99_ms"])
    elapsed_s = max(each["elapsed_s"] for each in threads)
    return Run(answers, elapsed_s, cpu_s(target.process) - before, p50_ms, p99_ms)


def _wrk(target, load, seconds):
    threads, limit_s = load.callers if load.is_timed else 1, int(seconds) + _LAST_REPLIES_S
    headers = {"content-type": "application/json", **target.headers}
    with tempfile.NamedTemporaryFile("w") as body:
        body.write(
            request_body(
                target.model, wire=load.wire, streamed=load.streamed, size_bytes=load.size_bytes
            )
        )
        body.flush()
        command = [
            *("wrk", "-s", _SCRIPT, "-t", threads, "-c", load.callers, "-d", limit_s),
            *("--timeout", limit_s, *(f"-H{name}: {value}" for name, value in headers.items())),
            *(target.base_url + PATHS[load.wire], "--", seconds, load.mean_pause_ms),
            *(load.is_timed, LAST_WORD, FINISHES[load.wire], body.name, NUMBER),
        ]
        lines = []
        with subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as wrk:
            for line in wrk.stdout:
                lines.append(line)
                if line == "drained\n" and lines.count(line) == threads:
                    wrk.send_signal(signal.SIGINT)
    return lines
