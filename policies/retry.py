"""When to ask the same variant again. Never after a timeout: that would double the wait."""

from enum import StrEnum

from understudy.policies.failure import Cause, Failure

_BACKOFF_MS = 100, 300
_PATIENCE_WITHOUT_HEDGE_MS = 2000
# With nothing else to try. Past this, the caller is better off being told than kept waiting.
_LONGEST_WAIT_MS = 60_000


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
