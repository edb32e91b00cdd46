"""Keeps shadowing from starving production, whose key and rate limit it shares."""

import math
from random import Random

from msgspec import Struct

_LONGEST_RETRY_AFTER_S = 3600
# Reviewing a long trial takes a while, and may have one part in this many of the time.
_REVIEW_SHARE = 20


class Intervals(Struct, frozen=True):
    # How long a dead evaluator's samples wait before another takes them.
    lease_s: float = 20
    poll_s: float = 0.25
    first_backoff_s: float = 0.5
    longest_backoff_s: float = 60

    def next_review_at(self, began: float, ended: float) -> float:
        return began + max(4 * self.poll_s, _REVIEW_SHARE * (ended - began))


class Pace:
    """Trouble pauses new samples, then lets one through. Each success makes room for one more."""

    def __init__(self, intervals: Intervals, random: Random) -> None:
        self._intervals = intervals
        self._random = random
        self._window = math.inf
        self._setbacks = 0
        self._paused_until = -math.inf

    def allowed(self, concurrency: int, now: float) -> int:
        return 0 if now < self._paused_until else int(min(self._window, concurrency))

    def backoff_s(self, setbacks: int, retry_after_ms: float | None = None) -> float:
        intervals = self._intervals
        wait_s = min(
            intervals.first_backoff_s * 2 ** min(setbacks, 20), intervals.longest_backoff_s
        )
        asked_s = min((retry_after_ms or 0) / 1000, _LONGEST_RETRY_AFTER_S)
        return max(wait_s * self._random.uniform(0.5, 1), asked_s)

    def slow_down(self, wait_s: float, now: float) -> None:
        self._window = 1
        self._paused_until = max(self._paused_until, now + wait_s)

    def set_back(self, now: float, retry_after_ms: float | None = None) -> None:
        """Each in a row doubles the pause. Samples that were in flight together count once."""
        if now >= self._paused_until:
            self._setbacks += 1
        self.slow_down(self.backoff_s(max(self._setbacks - 1, 0), retry_after_ms), now)

    def succeeded(self) -> None:
        self._setbacks = 0
        self._window += 1
