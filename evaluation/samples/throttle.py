"""How much of a busy route's traffic is worth sampling.

At 1,000 requests a second, `sample.max_mb` would be written and erased again every few minutes,
with a core spent on sanitizing what nobody reads. So after a tenth of it, a route gets its
`max_mb` once a day, and whatever its trials can use besides.

However many routes there are, their sanitizing gets a tenth of a core between them.

Each answer is a chance, which `sampler` applies. A count of bytes that shut the door would favour
small requests, and the first of each burst.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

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
# The sanitizer's share of one core, and the seconds of it that can be saved up for a burst.
CORE_SHARE, SAVED_CPU_S = 0.1, 10
# Half of the queue, so that workers thin their samples long before any is dropped.
_WAITING_BYTES = 40 * 2**20
_PLANNED_S = 3
# Of its share, for a route with more than that waiting. A new call site must still be seen.
_LEAST_INTAKE = 0.01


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


@dataclass
class _Demand:
    """What one route asks of the sanitizer."""

    offered: int = 0
    offered_per_s: float = 0
    waiting_bytes: int = 0
    sample_bytes: float = 0
    # Of its latest samples, the older ones counting for less.
    cleaned_bytes: float = 0
    cleaned_in_s: float = 0


class SanitizerBudget:
    """Shares the sanitizer's time and its queue equally among the routes that ask for more."""

    def __init__(self) -> None:
        self._saved_s: float = SAVED_CPU_S
        self._demands: defaultdict[str, _Demand] = defaultdict(_Demand)

    @property
    def is_spent(self) -> bool:
        return self._saved_s <= 0

    def offer(self, route: str, requests: int) -> None:
        self._demands[route].offered += requests

    def hold(self, route: str, size_bytes: int) -> None:
        """For a sample on its way to the sanitizer, and with a negative size once it is back."""
        demand = self._demands[route]
        demand.waiting_bytes += size_bytes
        if size_bytes > 0:
            demand.sample_bytes = 0.9 * (demand.sample_bytes or size_bytes) + 0.1 * size_bytes

    def spend(self, route: str, size_bytes: int, cpu_s: float) -> None:
        self._saved_s -= cpu_s
        demand = self._demands[route]
        demand.cleaned_bytes = 0.9 * demand.cleaned_bytes + size_bytes
        demand.cleaned_in_s = 0.9 * demand.cleaned_in_s + cpu_s

    def ceilings(self, elapsed_s: float) -> dict[str, float]:
        """By route: the share of its requests that can be sanitized in the time to come."""
        self._saved_s = min(SAVED_CPU_S, self._saved_s + CORE_SHARE * elapsed_s)
        demands = {route: it for route, it in self._demands.items() if it.sample_bytes}
        for it in demands.values():
            it.offered_per_s = max(it.offered / elapsed_s, it.offered_per_s * 0.9)
            it.offered = 0
        # For the routes that have had no turn yet.
        cleaned_bytes = sum(it.cleaned_bytes for it in demands.values())
        usual_s_per_byte = sum(it.cleaned_in_s for it in demands.values()) / max(1, cleaned_bytes)
        space, time = {}, {}
        for route, it in demands.items():
            coming_bytes = it.offered_per_s * _PLANNED_S * it.sample_bytes
            s_per_byte = it.cleaned_in_s / max(1, it.cleaned_bytes) or usual_s_per_byte
            space[route] = it.waiting_bytes, coming_bytes
            time[route] = it.waiting_bytes * s_per_byte, coming_bytes * s_per_byte
        by_space = _fair_chances(_WAITING_BYTES, space)
        by_time = _fair_chances(max(0, self._saved_s) + CORE_SHARE * _PLANNED_S, time)
        return {route: min(by_space[route], by_time[route]) for route in demands}


def _fair_chances(supply: float, asks: Mapping[str, tuple[float, float]]) -> dict[str, float]:
    """Each ask is what a route holds, and what it would add. The modest get all that they ask."""
    chances: dict[str, float] = {}
    for route, (held, coming) in sorted(asks.items(), key=lambda each: sum(each[1])):
        share = supply / (len(asks) - len(chances))
        intake = max(share - held, _LEAST_INTAKE * share)
        chances[route] = 1 if coming <= intake else intake / coming
        supply -= min(share, held + coming)
    return chances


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
