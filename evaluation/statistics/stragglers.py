"""Keeps the tail of a burst from looking like a fault.

Outcomes are taken in the order of arrival, except those that finish too late for their turn. These
are mostly the slow and the rescued. In steady traffic they are spread among the rest, but after a
burst they come in a run, and a CUSUM has forgotten the good outcomes that belong with them.
"""

import math

from msgspec import Struct

_RECENT_S = 10
# The very last to arrive may be in the tail too, and they look as if they came in their turn.
_IN_TURN = 3


class Stragglers(Struct, array_like=True):
    # Counts that fade as later requests arrive, and so not while a burst's tail comes in.
    bad: float = 0
    of: float = 0
    latest_at: float = 0
    # How many have come in their turn since one came late.
    in_turn: int = _IN_TURN

    def observe(self, bad: bool, at: float) -> None:
        fade = math.exp(min(self.latest_at - at, 0) / _RECENT_S)
        self.bad, self.of = self.bad * fade + bad, self.of * fade + 1
        self.in_turn = 0 if at < self.latest_at else self.in_turn + 1
        self.latest_at = max(self.latest_at, at)

    def explain(self, rate: float) -> bool:
        """Whether the last outcomes came late, from a stretch that was no worse than `rate`."""
        return self.in_turn < _IN_TURN and self.bad <= rate * self.of
