"""How much of a busy route's traffic is worth sampling.

At 1,000 requests a second, `sample.max_mb` would be written and erased again every few minutes,
with a core spent on sanitizing what nobody reads. So after a tenth of it, a route gets its
`max_mb` once a day, and whatever its trials can use besides.

The answer is a chance, which `sampler` applies. A count of bytes that shut the door would favour
small requests, and the first of each burst.
"""

import threading
from collections import Counter

from understudy.evaluation.samples.sample import ROW_BYTES

_DAY_S = 86_400
# Shares of `max_mb`: what is taken unslowed, and what may be taken at most, ahead of the days.
_UNSLOWED, _SAVINGS = 0.1, 0.12
# With more than this on its way, a trial's next samples are already coming.
_BACKLOG_BYTES = 8 * 2**20
# What is left is spread over this long.
_HORIZON_S = 10
_MOST_DEBT_S = 60
# A route may hold this many times what is still free in a queue. Alone it gets four fifths, and
# however many routes are busy, some is left for one that is not.
_HELD_PER_FREE = 4


class Throttle:
    def __init__(self) -> None:
        self._spent_bytes = 0.0
        self._pending_bytes = 0
        self._sample_bytes = 0.0
        self._offered = 0
        self._offered_per_s = 0.0
        self.is_short = False

    def offer(self, requests: int) -> None:
        """Requests that `sample.percent` chose, whether or not this throttle then let them in."""
        self._offered += requests

    def hold(self, size_bytes: int) -> None:
        """For a sample on its way to the sanitizer, and with a negative size once it is back."""
        self._pending_bytes += size_bytes
        self._sample_bytes = self._sample_bytes or size_bytes

    def spend(self, size_bytes: int) -> None:
        self._spent_bytes += size_bytes
        usual = self._sample_bytes or size_bytes
        self._sample_bytes = usual + (size_bytes - usual) / 20

    def chance(self, max_bytes: float, elapsed_s: float, wanted: int) -> float:
        """From 0 to 1, for the time to come. `wanted` is the samples that a trial could use now."""
        savings, refill_per_s = max_bytes * _SAVINGS, max_bytes / _DAY_S
        most_spent = savings + refill_per_s * _MOST_DEBT_S + self._sample_bytes
        self._spent_bytes = max(0, min(self._spent_bytes, most_spent) - refill_per_s * elapsed_s)
        # Quick to rise and slow to fall, so that a lull between bursts does not open it wide.
        self._offered_per_s = max(self._offered / elapsed_s, self._offered_per_s * 0.9)
        self._offered = 0
        taken_bytes = self._spent_bytes + self._pending_bytes
        self.is_short = taken_bytes > max_bytes * _UNSLOWED
        if not self.is_short:
            return 1
        affordable = (savings - taken_bytes) / max(self._sample_bytes, ROW_BYTES)
        wanted = wanted if self._pending_bytes < _BACKLOG_BYTES else 0
        allowed, expected = max(affordable, wanted, 0), self._offered_per_s * _HORIZON_S
        return min(1, allowed / max(expected, 1))


class QueueSpace:
    """Shared among routes, so that one's large prompts cannot crowd out another's samples."""

    def __init__(self, limit_bytes: int) -> None:
        self._free_bytes = limit_bytes
        self._held_bytes: Counter[str] = Counter()
        self._lock = threading.Lock()

    def admits(self, route: str, *, is_essential: bool) -> bool:
        """Blind to the size of what asks, or the samples that are kept would be the short ones."""
        most_bytes = _HELD_PER_FREE * self._free_bytes
        return self._held_bytes[route] < (4 * most_bytes if is_essential else most_bytes)

    def hold(self, route: str, size_bytes: int) -> None:
        """A negative size gives space back."""
        with self._lock:
            self._held_bytes[route] += size_bytes
            self._free_bytes -= size_bytes
