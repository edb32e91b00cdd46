"""What one worker keeps about a route from one request to the next."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from random import Random

from understudy.policies.config.route import Route
from understudy.policies.costs import LearnedPrice
from understudy.policies.hedge import (
    FIRST_GUESS,
    NEW_WORKLOAD,
    OVERDUE_FACTOR,
    UNLEARNED_MS,
    HedgeTimes,
    LimitsKey,
    SilenceLimits,
    Timing,
)
from understudy.policies.rescue import Breaker, Ration
from understudy.policies.routing import BlockAssigner, Lineup, Variant

# Retries that fail, per 100 requests.
_RETRY_PERCENT = 20


# A learned hedge is paid for until its stall is shown, so a busy route needs many in hand.
_MOST_LEARNED_HEDGES = 100


_MOST_BREAKERS = 1000

_WAITS_KEPT, _FEWEST_WAITS = 200, 10
# No shorter wait is unusual, and no shorter than the second while the usual is unknown.
_SHORT_WAIT_MS, _SHORT_UNKNOWN_WAIT_MS = 1000, 3000
_MOST_SITES = 64
# From this many callers who left in a row, with nobody answered, their waits count as one.
_MANY_LEFT = 4
# Fewer answers than this may all have been a call site's quick ones. Until then, only a very long
# silence is called a hang.
_WAITS_TO_KNOW, LONG_SILENCE_MS = 30, 120_000
# Of the latest requests: with this many to each user or session, there are too few to split.
_KEYS_KEPT, _REQUESTS_PER_KEY = 20, 6


class Waits:
    """Tells a caller who gave up from one who changed its mind."""

    def __init__(self) -> None:
        # Until the latest answers began, by call site and streaming. None is the whole route.
        self._waits_ms: dict[tuple[str | None, bool], deque[float]] = {}
        self._known_since: dict[tuple[str | None, bool], float] = {}
        # Since the last answer: how many callers left, and when the first of them had arrived.
        self._left, self._unanswered_since = 0, math.inf

    def note_answer(self, wait_ms: float, site: str, streamed: bool, now: float) -> None:
        self._left, self._unanswered_since = 0, math.inf
        for key in (site, streamed), (None, streamed):
            waits_ms = self._waits_ms.pop(key, None) or deque(maxlen=_WAITS_KEPT)
            waits_ms.append(wait_ms)
            self._waits_ms[key] = waits_ms
            if len(waits_ms) == _WAITS_TO_KNOW:
                self._known_since[key] = now
        while len(self._waits_ms) > _MOST_SITES:
            del self._waits_ms[oldest := next(iter(self._waits_ms))]
            self._known_since.pop(oldest, None)

    def overdue_after_ms(self, site: str, streamed: bool, began: float) -> float:
        is_known = self._known_since.get((site, streamed), math.inf) <= began
        longest_ms = max(self._waits_ms.get((site, streamed), ()), default=0)
        return max(OVERDUE_FACTOR * longest_ms, UNLEARNED_MS if is_known else LONG_SILENCE_MS)

    def longest_ms(self, streamed: bool) -> float:
        return max(self._waits_ms.get((None, streamed), ()), default=0)

    def note_leaving(self, wait_ms: float, site: str, streamed: bool, now: float) -> bool:
        """Returns whether it gave up: the silence was longer than 19 in 20 answers took."""
        waits_ms = self._waits_ms.get((site, streamed), ())
        if len(waits_ms) < _FEWEST_WAITS:
            waits_ms = self._waits_ms.get((None, streamed), ())
        # One who left before any answer could have come shows nothing.
        if wait_ms > min([_SHORT_WAIT_MS, *waits_ms]):
            self._left += 1
            self._unanswered_since = min(self._unanswered_since, now - wait_ms / 1000)
            if self._left >= _MANY_LEFT:
                wait_ms = (now - self._unanswered_since) * 1000
        if len(waits_ms) < _FEWEST_WAITS:
            return wait_ms > max([_SHORT_UNKNOWN_WAIT_MS, *waits_ms])
        longer = sum(each >= wait_ms for each in waits_ms)
        return wait_ms > _SHORT_WAIT_MS and longer <= len(waits_ms) / 20


class LiveRoute:
    """A route as one worker serves it: its settings, who serves, and what it has learned."""

    def __init__(
        self,
        name: str,
        settings: Route,
        lineup: Lineup,
        random: Random,
        teach: Callable[[Timing], None],
    ) -> None:
        self.name = name
        self.random = random
        self.teach = teach
        self.assigner = BlockAssigner(lineup.shares(), random)
        self.hedges = Ration(0)
        self.retries = Ration(_RETRY_PERCENT)
        self.prices: defaultdict[str, LearnedPrice] = defaultdict(LearnedPrice)
        # The guesses that running races began on.
        self._guesses: dict[LimitsKey, Counter[SilenceLimits]] = {}
        # By fingerprint and pins.
        self._breakers: dict[tuple[str, int], Breaker] = {}
        self.waits = Waits()
        self._latest_keys: deque[int] = deque(maxlen=_KEYS_KEPT)
        self.update(settings, lineup, {})

    def update(self, settings: Route, lineup: Lineup, hedge_times: HedgeTimes) -> None:
        """Keeps what was learned, and the block being assigned unless the shares have changed."""
        self.settings = settings
        self.lineup = lineup
        self.requires = settings.answer.requirement()
        self.written_primary = settings.variant(settings.primary)
        self.hedge_times = hedge_times
        self.learns = settings.hedge_percentile is not None
        if lineup.shares() != self.assigner.shares:
            self.assigner = BlockAssigner(lineup.shares(), self.random)
        percent = settings.hedge_waste_percent
        hedges = Ration(percent, _MOST_LEARNED_HEDGES) if self.learns else Ration(percent)
        if hedges.terms != self.hedges.terms:
            self.hedges = hedges
        for breaker in self._breakers.values():
            breaker.settings = settings.breaker

    def stays_together(self, key: str) -> bool:
        """Takes a request's user, session or id. A comparison needs requests on both sides, so it
        splits those of the few keys that have all of the traffic."""
        keys = self._latest_keys
        keys.append(hash(key))
        is_compared = any(arm.is_compared for arm in self.lineup.arms)
        return not (is_compared and len(keys) >= _REQUESTS_PER_KEY * len(set(keys)))

    def breaker(self, variant: Variant, pins: int = 0) -> Breaker:
        """The providers that one caller chose say nothing of those that others reach."""
        key = variant.fingerprint, pins
        if (breaker := self._breakers.get(key)) is None:
            if len(self._breakers) >= _MOST_BREAKERS:
                del self._breakers[min(self._breakers, key=lambda it: self._breakers[it].asked)]
            breaker = self._breakers[key] = Breaker(self.settings.breaker)
        return breaker

    def is_passed_over(self, variant: Variant) -> bool:
        """By the breaker that most of its requests meet."""
        own = [it for key, it in self._breakers.items() if key[0] == variant.fingerprint]
        return bool(own) and max(own, key=lambda breaker: breaker.asked).is_open

    def limits(self, key: LimitsKey) -> SilenceLimits:
        learned = self._learned(key)
        # While races from before the latest answers still run, those answers are only the quickest.
        if (guesses := self._guesses.get(key)) and guesses.total() - guesses[learned] > 1:
            return learned.at_least(learned.cautious_ms)
        return learned

    def begin_guess(self, key: LimitsKey) -> SilenceLimits | None:
        """What to pass to `end_guess`, if the race's limits are a guess."""
        if not (learned := self._learned(key)).is_guess:
            return None
        self._guesses.setdefault(key, Counter())[learned] += 1
        return learned

    def end_guess(self, key: LimitsKey, guess: SilenceLimits) -> None:
        self._guesses[key] -= Counter([guess])

    def _learned(self, key: LimitsKey) -> SilenceLimits:
        times = self.hedge_times
        return times.get(key) or times.get((*key[:2], NEW_WORKLOAD), FIRST_GUESS)
