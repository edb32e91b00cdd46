"""What a check is given, with a trial's pairs as columns so that 100,000 of them stay quick."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from understudy.evaluation.shadow.trials import Pair, Side, Trial
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.store.database import Store
from understudy.policies.answers import Outcome
from understudy.policies.config.route import Route
from understudy.policies.routing import Variant

Mask = NDArray[np.bool_]

_CODES = {outcome: code for code, outcome in enumerate(Outcome)}


class Columns:
    """One side of every pair, in the order sampled."""

    def __init__(self, sides: list[Side]) -> None:
        self._sides = sides
        self._columns: dict[str, Floats] = {}
        codes = bytes([_CODES[side.outcome] for side in sides])
        self._outcomes = np.frombuffer(codes, np.uint8)

    def __getitem__(self, field: str) -> Floats:
        """A field of `Side` as numbers, with NaN for None."""
        if field not in self._columns:
            values = list(map(attrgetter(field), self._sides))
            # Most scores apply to no pair of a route, and NumPy is slow to convert None.
            is_blank = values[:1] == [None] and values.count(None) == len(values)
            column = np.full(len(values), np.nan) if is_blank else np.array(values, np.float64)
            self._columns[field] = column
        return self._columns[field]

    def ended_in(self, outcomes: Collection[Outcome]) -> Mask:
        wanted: Mask = np.array([outcome in outcomes for outcome in Outcome])[self._outcomes]
        return wanted

    @property
    def was_cut(self) -> Mask:
        cut: Mask = self["cut_by_our_limit"] == 1
        return cut

    def unless_cut(self, flags: Mask) -> Floats:
        """An answer that our own limit ended is unknown: it can block a pass, but not fail."""
        return np.where(self.was_cut, np.nan, flags)


@dataclass(frozen=True)
class Evidence:
    store: Store
    route_name: str
    route: Route
    incumbent_variant: Variant
    candidate_variant: Variant
    # None before the first pair.
    trial: Trial | None
    pairs: list[Pair]

    @cached_property
    def incumbent(self) -> Columns:
        return Columns([pair.incumbent for pair in self.pairs])

    @cached_property
    def candidate(self) -> Columns:
        return Columns([pair.candidate for pair in self.pairs])

    @cached_property
    def streamed(self) -> Mask:
        return np.array([pair.streamed for pair in self.pairs], np.bool_)

    @property
    def was_cut(self) -> Mask:
        return self.incumbent.was_cut | self.candidate.was_cut
