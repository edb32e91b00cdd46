"""When evaluation asks again, and how it keeps from starving production, whose key and rate limit
it shares."""

import math
from collections.abc import Sequence
from random import Random

from msgspec import Struct

from understudy.policies.failures import Cause, Failure

# A pair that has waited out this many outages is given up, or it would hold up all behind it.
MAX_OUTAGES = 5

_LONGEST_WAIT_S = 60
_LONGEST_PAUSE_S = 3600
# Reviewing a long trial takes a while, and may have one part in this many of the time.
_REVIEW_SHARE = 20
# A review that only waited for the store must not put off the next for minutes.
_LONGEST_REVIEW_GAP_S = 10


def is_throttled(failure: Failure) -> bool:
    """A 429, or the 402 that only asks for fewer calls at once."""
    return failure.cause is Cause.TRANSIENT and failure.status < 500


def is_postponed(failure: Failure) -> bool:
    """Its `Retry-After` is too long to hold a sample through."""
    return is_throttled(failure) and (failure.retry_after_ms or 0) > _LONGEST_WAIT_S * 1000


def is_passing(failure: Failure) -> bool:
    return failure.cause in (Cause.TRANSIENT, Cause.TIMEOUT)


def is_unpaid(failure: Failure) -> bool:
    """A refused key, or no credit."""
    return failure.status in (401, 402) or failure.cause is Cause.ACCOUNT


class Intervals(Struct, frozen=True):
    # How long a dead evaluator's samples wait before another takes them.
    lease_s: float = 20
    poll_s: float = 0.25
    first_backoff_s: float = 0.5
    longest_backoff_s: float = _LONGEST_WAIT_S

    def next_review_at(self, began: float, ended: float) -> float:
        gap_s = max(4 * self.poll_s, _REVIEW_SHARE * (ended - began))
        return min(began + gap_s, ended + _LONGEST_REVIEW_GAP_S)


class Retries(Struct, frozen=True):
    """How often one call is made again. Never after a timeout."""

    throttled: int = 0
    broken: int = 0
    # With no queue to go back to, a call also waits on a long `Retry-After`, a minute at a time.
    has_queue: bool = True

    def allow(self, failure: Failure | None, so_far: int) -> bool:
        if not failure or failure.cause is not Cause.TRANSIENT:
            return False
        if self.has_queue and is_postponed(failure):
            return False
        return so_far < (self.throttled if is_throttled(failure) else self.broken)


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

    def before_retry_s(self, failure: Failure, retries: int, now: float) -> float:
        wait_s = min(self._backoff_s(retries, failure.retry_after_ms), _LONGEST_WAIT_S)
        self._slow_down(wait_s, now)
        return wait_s

    def note(self, failures: Sequence[Failure | None], now: float) -> None:
        """Takes the calls that were made together, with None for each that was answered."""
        failed = list(filter(None, failures))
        asked_ms = max((failure.retry_after_ms or 0 for failure in failed), default=0)
        if sum(map(is_passing, failed)) == len(failures) or any(map(is_unpaid, failed)):
            self.set_back(now, asked_ms)
        elif any(map(is_throttled, failed)):
            # The pause does not grow: the limit may be one candidate's, and the others wait too.
            self._slow_down(self._backoff_s(0, asked_ms), now)
        else:
            self._setbacks = 0
            self._window += 1

    def set_back(self, now: float, retry_after_ms: float | None = None) -> None:
        """Each in a row doubles the pause. Samples that were in flight together count once."""
        if now >= self._paused_until:
            self._setbacks += 1
        self._slow_down(self._backoff_s(max(self._setbacks - 1, 0), retry_after_ms), now)

    def _backoff_s(self, setbacks: int, retry_after_ms: float | None) -> float:
        intervals = self._intervals
        doubled_s = intervals.first_backoff_s * 2 ** min(setbacks, 20)
        wait_s = min(doubled_s, intervals.longest_backoff_s) * self._random.uniform(0.5, 1)
        return max(wait_s, min((retry_after_ms or 0) / 1000, _LONGEST_PAUSE_S))

    def _slow_down(self, wait_s: float, now: float) -> None:
        self._window = 1
        self._paused_until = max(self._paused_until, now + wait_s)
