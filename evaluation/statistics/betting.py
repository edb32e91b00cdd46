"""Proof that a mean is above a level, which stays valid however often anyone looks.

A gambler stakes a fixed share of their wealth on each value in [0, 1], and is paid
value / level for each unit staked. If the mean is at most `level` the game is at best fair, so
the chance that wealth ever multiplies by 1 / alpha is at most alpha (Ville's inequality). No one
share suits all data, so the starting wealth is divided between several gamblers.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Large stakes decide rare events and gross faults early; small ones decide close cases in the
# end. Any choice is valid, but changing it under a running trial would be a second try.
_STAKES = np.array([[0.01], [0.04], [0.15], [0.55], [0.8]])
_WEIGHTS = np.array([0.02, 0.03, 0.3, 0.25, 0.4])

_CHUNK = 2048
_GRID = 1024
_HALVINGS = 24
# Keeps the payout finite at a level of 0, where one value above 0 is proof.
_LEAST_LEVEL = 1e-12
_MOST_NEEDED = 1_000_000


class Bet:
    """The evidence in `values`, taken in order, that their mean is above `level`."""

    def __init__(self, values: Floats, level: float, confidence: float) -> None:
        self._values = values
        self._level = level
        self._goal = -math.log1p(-confidence)
        self._points, self._counts = _tally(values)

    def won_at(self) -> int | None:
        """How many values it took to prove it, if they ever did."""
        carried = np.zeros_like(_STAKES)
        for start in range(0, len(self._values), _CHUNK):
            gains = _log_gains(self._values[start : start + _CHUNK], self._level)
            wealth = carried + gains.cumsum(axis=1)
            # The mixture is no richer than its richest gambler.
            if wealth.max() >= self._goal and (won := self._is_won(wealth)).any():
                return start + int(won.argmax()) + 1
            carried = wealth[:, -1:]
        return None

    def lower_bound(self) -> float:
        """The highest level that the values, all together, prove the mean to be above."""
        return _last_true(lambda level: bool(self._is_won(self._log_wealth(level))), 0.0, 1.0)

    def values_needed(self) -> int | None:
        """How many more values like these would prove it; None if over a million."""
        seen = len(self._values)
        if not seen:
            return None
        growth = self._log_wealth(self._level) / seen
        if not self._is_won(growth * (seen + _MOST_NEEDED)):
            return None
        more = _last_true(lambda more: not self._is_won(growth * (seen + more)), 0, _MOST_NEEDED)
        return math.floor(more) + 1

    def _log_wealth(self, level: float) -> Floats:
        wealth: Floats = (_log_gains(self._points, level) * self._counts).sum(axis=1)
        return wealth

    def _is_won(self, log_wealth: Floats) -> NDArray[np.bool_]:
        # The cap prevents overflow; a gambler that rich has won alone.
        shares_of_goal = np.exp(np.minimum(log_wealth - self._goal, 50))
        won: NDArray[np.bool_] = (shares_of_goal.T * _WEIGHTS).sum(axis=-1) >= 1
        return won


def _log_gains(values: Floats, level: float) -> Floats:
    gains: Floats = np.log(1 - _STAKES + _STAKES * (values / max(level, _LEAST_LEVEL)))
    return gains


def _tally(values: Floats) -> tuple[Floats, Floats]:
    """Counts on a grid, so that a search over levels costs the same for any number of values.

    A value between two points is shared between them. Gains are concave, so that can only
    understate wealth, and it is exact for 0, 1/2 and 1.
    """
    scaled = values * _GRID
    below = scaled.astype(np.intp)
    excess = scaled - below
    counts = np.bincount(below, 1 - excess, _GRID + 2) + np.bincount(below + 1, excess, _GRID + 2)
    used = np.flatnonzero(counts)
    return used / _GRID, counts[used].astype(np.float64)


def _last_true(holds: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
