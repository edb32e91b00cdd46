"""What rescues a request: when to ask again, when a second variant joins, and who is passed over.

A timeout is never retried, since that would double the wait. A slow provider has not failed, so
failover alone never starts; but every hedge that loses is paid for, so hedges are timed and
rationed.
"""

import math
from collections import deque
from collections.abc import Iterable
from enum import StrEnum

from understudy.policies.answers import COMPLETED, Outcome
from understudy.policies.config.route import BreakerSettings
from understudy.policies.failures import Cause, Failure

_BACKOFF_MS = 100, 300
_PATIENCE_WITHOUT_HEDGE_MS = 2000
# With nothing else to try. Past this, the caller is better off being told than kept waiting.
_LONGEST_WAIT_MS = 60_000


# By a variant's fingerprint, and whether the request is streamed.
HedgeTimes = dict[tuple[str, bool], float]

UNLEARNED_MS = 10_000.0
# How far past T a hedge is put off when its budget is spent, and a rescue is waited for.
PATIENCE = 3

_ANSWERS_TO_LEARN = 50
_WINDOW = 1000
# Below this, scheduling noise alone would start hedges.
_FLOOR_MS = 10.0
_BURST = 10.0


class Retry(StrEnum):
    YES = "yes"
    NO_TIMED_OUT = "timed_out"
    NO_PERMANENT = "permanent"
    NO_ALREADY_RETRIED = "already_retried"
    NO_TOO_FAR_OFF = "too_far_off"


def backoff_ms(failure: Failure, jitter: float) -> float:
    """`jitter` is in [0, 1). It is added to Retry-After too, or callers would return as one."""
    least, most = _BACKOFF_MS
    return max(failure.retry_after_ms or 0, least) + jitter * (most - least)


def decide_retry(
    failure: Failure,
    *,
    already_retried: bool,
    wait_ms: float,
    hedge_after_ms: float | None,
    variants_remain: bool,
    time_left_ms: float,
) -> Retry:
    if failure.cause is Cause.TIMEOUT:
        return Retry.NO_TIMED_OUT
    if failure.cause is not Cause.TRANSIENT:
        return Retry.NO_PERMANENT
    if already_retried:
        return Retry.NO_ALREADY_RETRIED
    patience_ms = _PATIENCE_WITHOUT_HEDGE_MS if hedge_after_ms is None else hedge_after_ms
    if wait_ms >= min(time_left_ms, _LONGEST_WAIT_MS) or (
        variants_remain and wait_ms > patience_ms
    ):
        return Retry.NO_TOO_FAR_OFF
    return Retry.YES


class Timings:
    """A variant's recent times to a usable answer. None is an attempt that never got there."""

    def __init__(self, recent_ms: Iterable[float | None] = ()) -> None:
        self.recent_ms = deque(recent_ms, maxlen=_WINDOW)

    def add(self, ready_ms: float | None) -> None:
        if ready_ms is not None and self._has_become_slower(ready_ms):
            self.recent_ms.clear()
        # An outage must not push out the answers from which the median is known.
        if ready_ms is not None or self.recent_ms.count(None) < _WINDOW // 2:
            self.recent_ms.append(ready_ms)

    def hedge_after_ms(self, percentile: int) -> float:
        completed = sorted(ms for ms in self.recent_ms if ms is not None)
        if len(completed) < _ANSWERS_TO_LEARN:
            return UNLEARNED_MS
        rank = math.ceil(len(self.recent_ms) * percentile / 100) - 1
        at_percentile = completed[rank] if rank < len(completed) else math.inf
        # Uncapped, it would climb to the deadline once enough attempts stall.
        return max(_FLOOR_MS, min(at_percentile, 3 * completed[len(completed) // 2]))

    def _has_become_slower(self, ready_ms: float) -> bool:
        """A run of lost races that ends in an answer later than any hedge would have allowed."""
        recent = self.recent_ms
        if len(recent) < _ANSWERS_TO_LEARN or any(recent[-n] is not None for n in (1, 2, 3)):
            return False
        is_learned = len(recent) - recent.count(None) >= _ANSWERS_TO_LEARN
        return is_learned and ready_ms > self.hedge_after_ms(100)


class WasteBudget:
    """Requests earn hedges, and only hedges that lose spend them. It starts with a burst in
    hand, which a quiet route would otherwise take hours to earn."""

    def __init__(self, percent: float) -> None:
        self.percent = percent
        self._burst = _BURST if percent else 0.0
        self._hedges = self._burst

    @property
    def is_spent(self) -> bool:
        return self._hedges < 1

    def earn(self) -> None:
        self._hedges = min(self._burst, self._hedges + self.percent / 100)

    def charge(self) -> None:
        # The debt is bounded, so that one bad minute does not delay the next day's hedges.
        self._hedges = max(-10 * self._burst, self._hedges - 1)


class Breaker:
    """Stops first attempts to a variant that keeps failing, so callers stop waiting on it."""

    def __init__(self, settings: BreakerSettings) -> None:
        self.settings = settings
        self._failures_in_a_row = 0
        self._next_probe_at = 0.0
        self._probes = 0

    @property
    def is_open(self) -> bool:
        return self._failures_in_a_row >= self.settings.failures

    @property
    def probe_is_patient(self) -> bool:
        """True of probes 1, 2, 4, 8 and so on: few callers should wait longer in a real outage."""
        return self._probes.bit_count() == 1

    def admit(self, now: float) -> bool:
        """When open, it admits one probe per cooldown, so a probe that vanishes blocks nothing."""
        if not self.is_open:
            return True
        if now < self._next_probe_at:
            return False
        self._next_probe_at = now + self.settings.cooldown_ms / 1000
        self._probes += 1
        return True

    def record(self, outcome: Outcome, cause: Cause | None, now: float) -> None:
        """Pass `lost` only for an attempt that a later one overtook."""
        if outcome in COMPLETED:
            self._failures_in_a_row = self._probes = 0
        elif outcome is not Outcome.CANCELLED and cause is not Cause.REQUEST:
            self._failures_in_a_row += 1
            self._next_probe_at = now + self.settings.cooldown_ms / 1000
