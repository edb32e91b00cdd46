"""How much of a busy route's traffic is worth sampling.

At 1,000 requests a second, `sample.max_mb` would be written and erased again every few minutes,
with a core spent on sanitizing what nobody reads. So after a first helping, a route gets its
`max_mb` once a day, and whatever its trials can use besides.

The answer is a chance, the same for each of the route's requests. A count of bytes that shut the
door would favour small requests, and the first of each burst.
"""

from understudy.evaluation.samples.sizes import ROW_BYTES

_DAY_S = 86_400
# Shares of `max_mb`: what is taken unslowed, and what may be taken at most, ahead of the days.
_UNSLOWED, _SAVINGS = 0.1, 0.12
# With more than this on its way, a trial's next samples are already coming.
_BACKLOG_BYTES = 8 * 2**20
# What is left is spread over this long.
_HORIZON_S = 10
_MOST_DEBT_S = 60


class SampleRation:
    def __init__(self) -> None:
        self._spent_bytes = 0.0
        self._pending_bytes = 0
        self._sample_bytes = 0.0
        self._offered = 0
        self._offered_per_s = 0.0
        self.is_short = False

    def offer(self, requests: int) -> None:
        """Requests that `sample.percent` chose, whether or not this ration then let them in."""
        self._offered += requests

    def hold(self, size_bytes: int) -> None:
        """For a sample on its way to the sanitizer, and with a negative size once it is back."""
        self._pending_bytes += size_bytes
        self._sample_bytes = self._sample_bytes or size_bytes

    def spend(self, size_bytes: int) -> None:
        self._spent_bytes += size_bytes
        usual = self._sample_bytes or size_bytes
        self._sample_bytes = usual + (size_bytes - usual) / 20

    def share(self, max_bytes: float, elapsed_s: float, wanted: int) -> float:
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
