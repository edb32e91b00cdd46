"""Chooses a busy route's samples in the worker, so that those it leaves out hide nothing.

The throttle's chance knows only of bytes, and may be next to nothing for hours. So whatever it
says, the nth request of the day has a chance of 200 in n, which gives any stretch of traffic its
share of the samples. And the nth of a call site has a chance of 20 in n, however small the site.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from random import Random
from typing import NamedTuple

from understudy.evaluation.records import Choice
from understudy.evaluation.samples.sites import MOST_SITES, site_clues
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat

FIRST_OF_SITE = 20
_FIRST_OF_ROUTE = 200
_DAY_S = 86_400


class Allowance(NamedTuple):
    """What the throttle allows one route."""

    chance: float = 1
    # Its newest. A new trial may be unable to use the samples that were taken before it.
    trial_id: int = 0


class Allowances(dict[str, Allowance]):
    """By route."""


class Sampler:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._allowances = Allowances()
        self._seen: dict[str, _Seen] = {}
        self._throttled: Counter[str] = Counter()

    def allow(self, allowances: Allowances) -> None:
        for route, earlier in self._allowances.items():
            if 0 < earlier.trial_id < allowances.get(route, earlier).trial_id:
                self._seen.pop(route, None)
        self._allowances = allowances

    def choose(self, route: str, wire: WireFormat, body: JsonObject, now: float) -> Choice | None:
        """For a request that `sample.percent` chose. None where it is throttled."""
        seen = self._seen.get(route)
        if seen is None or abs(now - seen.since) > _DAY_S:
            seen = self._seen[route] = _Seen(now)
        rank = seen.count(site_clues(wire, body, seen.slots))
        least = _FIRST_OF_ROUTE / seen.requests
        chance = min(1, max(least, self._allowances.get(route, _UNTHROTTLED).chance))
        draw = self._random.random()
        is_essential = draw < max(least, FIRST_OF_SITE / rank)
        if draw >= chance and not is_essential:
            self._throttled[route] += 1
            return None
        # Rounded up or down at random, so that the sum is right.
        stands_for = int(1 / chance + self._random.random()) if draw < chance else 0
        return Choice(stands_for, is_essential, rank if rank <= FIRST_OF_SITE else None)

    def take_throttled(self) -> Counter[str]:
        throttled, self._throttled = self._throttled, Counter()
        return throttled


_UNTHROTTLED = Allowance()


class _Seen:
    """One route's requests, counted by what they have in each place."""

    def __init__(self, since: float) -> None:
        self.since = since
        self.requests = 0
        # Places with more values than there could be sites, such as a name or retrieved text.
        self.slots: set[Hashable] = set()
        self._counts: defaultdict[Hashable, dict[int, int]] = defaultdict(dict)

    def count(self, clues: Iterable[tuple[Hashable, int]]) -> int:
        """How many requests have had the rarest of these clues, this one included."""
        rank = self.requests = self.requests + 1
        for place, value in clues:
            counts = self._counts[place]
            count = counts[value] = counts.get(value, 0) + 1
            rank = min(rank, count)
            if len(counts) > MOST_SITES:
                self.slots.add(place)
                del self._counts[place]
        return rank
