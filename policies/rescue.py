"""What keeps a rescue from making things worse: when to ask again, how many extra calls a route may
make, and who is passed over.

A timeout is never retried, since that would double the wait. Retries and hedges are rationed, or
they would multiply the load on a provider just when it has too much.
"""

import math
from enum import StrEnum

from understudy.policies.answers import COMPLETED, Outcome
from understudy.policies.config.route import BreakerSettings
from understudy.policies.failures import Cause, Failure, Owner

_BACKOFF_MS = 100, 300
# With nothing else to try. Past this, the caller is better off being told than kept waiting.
_LONGEST_WAIT_MS = 60_000
_IN_HAND = 10.0


class Retry(StrEnum):
    YES = "yes"
    NO_TIMED_OUT = "timed_out"
    NO_PERMANENT = "permanent"
    NO_ALREADY_RETRIED = "already_retried"
    NO_TOO_FAR_OFF = "too_far_off"
    NO_BREAKER_OPEN = "breaker_open"
    NO_BUDGET_SPENT = "budget_spent"


def backoff_ms(failure: Failure, jitter: float) -> float:
    """`jitter` is in [0, 1). It is added to Retry-After too, or callers would return as one."""
    least, most = _BACKOFF_MS
    return max(failure.retry_after_ms or 0, least) + jitter * (most - least)


def decide_retry(
    failure: Failure,
    *,
    already_retried: bool,
    wait_ms: float,
    worth_waiting_ms: float,
    time_left_ms: float,
    breaker_is_open: bool,
    budget_is_spent: bool,
) -> Retry:
    if failure.owner is not Owner.PROVIDER:
        return Retry.NO_PERMANENT
    if failure.cause is Cause.TIMEOUT:
        return Retry.NO_TIMED_OUT
    if already_retried:
        return Retry.NO_ALREADY_RETRIED
    if wait_ms >= min(time_left_ms, _LONGEST_WAIT_MS) or wait_ms > worth_waiting_ms:
        return Retry.NO_TOO_FAR_OFF
    if breaker_is_open:
        return Retry.NO_BREAKER_OPEN
    return Retry.NO_BUDGET_SPENT if budget_is_spent else Retry.YES


class Ration:
    """Requests earn extra calls. It starts with a few in hand, which a quiet route would otherwise
    take hours to earn."""

    def __init__(self, percent: float, most: float = _IN_HAND) -> None:
        self.terms = percent, most
        self._per_request = percent / 100
        self._most = most if percent else 0.0
        self._calls = min(_IN_HAND, self._most)

    @property
    def is_spent(self) -> bool:
        return self._calls < 1

    def earn(self) -> None:
        self._calls = min(self._most, self._calls + self._per_request)

    def charge(self) -> None:
        # The debt is bounded, so that one bad minute does not cost the next day's calls.
        self._calls = max(-10 * _IN_HAND, self._calls - 1)

    def refund(self) -> None:
        self._calls = min(self._most, self._calls + 1)


class Breaker:
    """Stops first attempts to a variant that keeps failing or stalling, so callers stop waiting on
    it. Times are in seconds."""

    def __init__(self, settings: BreakerSettings) -> None:
        self.settings = settings
        self.asked = 0
        self._failures_in_a_row = 0
        # Streams that failed after they had begun to work. Only a whole answer clears those.
        self._broken_in_a_row = 0
        self._next_probe_at = 0.0
        self._worked_at = -math.inf
        # Attempts that began since then and were cut short in silence, and when the first began.
        self._silences = 0
        self._left = 0
        self._silent_since = math.inf
        self._is_stalled = False

    @property
    def is_open(self) -> bool:
        return self._reaches_limit(self._silences)

    def would_admit(self, now: float) -> bool:
        # One caller may leave jobs that are only long. On its word alone, every request is a probe.
        return now >= self._next_probe_at or not self._reaches_limit(self._silences - self._left)

    def admit(self, now: float) -> bool:
        """When open, it admits one probe per cooldown, so a probe that vanishes blocks nothing."""
        self.asked += 1
        if not self.is_open:
            return True
        if is_admitted := self.would_admit(now):
            self._cool_down(now)
        return is_admitted

    def record(self, outcome: Outcome, owner: Owner | None, had_worked: bool, now: float) -> None:
        """Pass `lost` or `cancelled` only where that is a failure."""
        if owner in (Owner.CALLER, Owner.ACCOUNT):
            return
        if outcome in COMPLETED:
            self._broken_in_a_row = 0
            self.record_work(now)
            return
        self._broken_in_a_row += had_worked
        self._failures_in_a_row += not had_worked
        self._cool_down(now)

    def record_work(self, now: float) -> None:
        self._worked_at, self._silent_since = now, math.inf
        self._failures_in_a_row = self._silences = self._left = 0
        self._is_stalled = False

    def record_silence(
        self, began: float, stalled_after_s: float, now: float, was_left: bool
    ) -> None:
        """An attempt that was overtaken, or left by its caller, may only be a long one. They count
        once the variant has done no work for anyone in all the time that one could need."""
        if began >= self._worked_at:
            self._silences += 1
            self._silent_since = min(self._silent_since, began)
            self._is_stalled |= now - self._silent_since >= stalled_after_s
            self._left += was_left
            self._cool_down(now)

    def _reaches_limit(self, silences: int) -> bool:
        stalls = silences if self._is_stalled else 0
        return self._failures_in_a_row + self._broken_in_a_row + stalls >= self.settings.failures

    def _cool_down(self, now: float) -> None:
        self._next_probe_at = now + self.settings.cooldown_ms / 1000
