"""Chooses a busy route's samples in the worker, so that those it leaves out hide nothing.

The throttle's chance knows only of bytes, and may be next to nothing for hours. So whatever it
says, the nth request of the day has a chance of 200 in n, which gives any stretch of traffic its
share of the samples. And the nth of a call site has a chance of 20 in n, however small the site.
Only a busy sanitizer lowers those, and then each call site still gets as many as any other.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from random import Random
from typing import NamedTuple

from understudy.evaluation.records import Choice
from understudy.evaluation.samples.sample import Skipped, SkipReason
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
    # The share of its requests that the sanitizer has time for.
    ceiling: float = 1


class Allowances(dict[str, Allowance]):
    """By route."""


class Sampler:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._allowances = Allowances()
        self._seen: dict[str, _Seen] = {}
        self._passed_over: Counter[tuple[str, SkipReason]] = Counter()

    def allow(self, allowances: Allowances) -> None:
        for route, earlier in self._allowances.items():
            if 0 < earlier.trial_id < allowances.get(route, earlier).trial_id:
                self._seen.pop(route, None)
        self._allowances = allowances

    def choose(self, route: str, wire: WireFormat, body: JsonObject, now: float) -> Choice | None:
        """For a request that `sample.percent` chose. None where it is passed over."""
        seen = self._seen.get(route)
        if seen is None or abs(now - seen.since) > _DAY_S:
            seen = self._seen[route] = _Seen(now)
        rank = seen.count(site_clues(wire, body, seen.slots))
        allowance = self._allowances.get(route, _UNTHROTTLED)
        for_route, for_site = _FIRST_OF_ROUTE / seen.requests, FIRST_OF_SITE / rank
        wanted = max(for_route, allowance.chance)
        chance = min(wanted, allowance.ceiling)
        draw = self._random.random()
        is_for_route = draw < min(for_route, chance)
        is_for_site = draw < min(for_site, allowance.ceiling * seen.requests / rank)
        if draw >= chance and not is_for_site:
            is_wanted = draw < max(wanted, for_site)
            reason = SkipReason.SANITIZER_BUSY if is_wanted else SkipReason.THROTTLED
            self._passed_over[route, reason] += 1
            return None
        return Choice(
            # Rounded up or down at random, so that the sum is right.
            stands_for=int(1 / chance + self._random.random()) if draw < chance else 0,
            is_essential=is_for_route or is_for_site,
            site_rank=rank if rank <= FIRST_OF_SITE else None,
            is_for_site=is_for_site and not is_for_route,
        )

    def take_passed_over(self) -> list[Skipped]:
        counts, self._passed_over = self._passed_over, Counter()
        return [Skipped(*key, requests) for key, requests in counts.items()]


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
