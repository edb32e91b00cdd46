"""Writes a long-lived process's log from a thread, so that a reader that has stopped, or a disk
that has, costs lines and never a request."""

import os
import select
import stat
import threading
import time
from collections import deque
from contextlib import suppress

from understudy.gateway.telemetry import metrics

_MAX_WAITING_BYTES = 4 * 2**20
# Lines gather for this long, so that a busy worker wakes the thread for many at once.
_GATHER_S = 0.01


class LogWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        # The thread alone adds to the second, so neither needs a lock.
        self._added_bytes = self._done_bytes = 0
        self._has_lines = threading.Event()
        self._dropped = metrics.dropped.of("logs")
        # The lines of several processes interleave in any longer write to a pipe.
        self._write_bytes: int = select.PIPE_BUF
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                self._write_bytes = 2**18
        self._is_mid_line = False
        threading.Thread(target=self._run, name="logs", daemon=True).start()

    def add(self, line: str) -> None:
        if self._added_bytes - self._done_bytes > _MAX_WAITING_BYTES:
            self._dropped.inc()
            return
        encoded = line.encode(errors="replace") + b"\n"
        size_bytes = len(encoded)
        self._added_bytes += size_bytes
        self._lines.append(encoded)
        if not self._has_lines.is_set():
            self._has_lines.set()

    def flush(self, timeout_s: float = 1) -> None:
        deadline = time.monotonic() + timeout_s
        while self._done_bytes < self._added_bytes and time.monotonic() < deadline:
            time.sleep(0.002)

    def _run(self) -> None:
        lines = self._lines
        while self._has_lines.wait():
            self._has_lines.clear()
            while lines:
                block = bytearray(lines.popleft())
                while lines and len(block) + len(lines[0]) <= self._write_bytes:
                    block += lines.popleft()
                self._write(bytes(block))
                self._done_bytes += len(block)
            time.sleep(_GATHER_S)

    def _write(self, block: bytes) -> None:
        # A line that a full disk cut short must not spoil the next.
        rest = b"\n" + block if self._is_mid_line else block
        while rest:
            try:
                written = os.write(self._descriptor, rest)
            except BlockingIOError:
                # Whoever gave us the pipe made it so.
                time.sleep(_GATHER_S)
            except OSError:
                self._dropped.inc(rest.lstrip(b"\n").count(b"\n"))
                return
            else:
                self._is_mid_line, rest = not rest[:written].endswith(b"\n"), rest[written:]
