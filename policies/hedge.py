"""When a second variant joins the race. A slow provider has not failed, so failover alone never
starts; but every hedge that loses is paid for, so they are timed and rationed."""

import math
from collections import deque
from collections.abc import Iterable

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
