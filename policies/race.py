"""Who is asked next and who wins, among a route's variants. The gateway only carries it out.

A race has at most two lanes. The first begins at once, and the hedge's at T. Each lane takes the
next variant from one queue, retries it at most once, and moves on. So no variant is in both lanes,
and none is asked again after a timeout. The first usable answer wins: a quick error does not.
"""

from collections.abc import Sequence
from random import Random
from typing import Protocol, TypeVar

from understudy.policies.answers import COMPLETED, Answer, Outcome, Role
from understudy.policies.config.route import Route
from understudy.policies.failures import Cause, Failure
from understudy.policies.rescue import (
    PATIENCE,
    UNLEARNED_MS,
    Breaker,
    HedgeTimes,
    Retry,
    WasteBudget,
    backoff_ms,
    decide_retry,
)
from understudy.policies.routing import Deck, Lineup, Variant


class LiveRoute:
    """A route as one worker serves it: its settings, who serves, and what it has learned."""

    def __init__(self, name: str, settings: Route, lineup: Lineup, random: Random) -> None:
        self.name = name
        self.random = random
        self.deck = Deck(lineup.shares(), random)
        self.budget = WasteBudget(settings.hedge_waste_percent)
        self._breakers: dict[str, Breaker] = {}
        self._mean_cost_usd: dict[str, float] = {}
        self.update(settings, lineup, {})

    def update(self, settings: Route, lineup: Lineup, hedge_times: HedgeTimes) -> None:
        """Keeps what was learned, and the block being dealt unless the shares have changed."""
        self.settings = settings
        self.lineup = lineup
        self.requires = settings.answer.requirement()
        self.written_primary = settings.variant(settings.primary)
        self._hedge_times = hedge_times
        if lineup.shares() != self.deck.shares:
            self.deck = Deck(lineup.shares(), self.random)
        if settings.hedge_waste_percent != self.budget.percent:
            self.budget = WasteBudget(settings.hedge_waste_percent)
        for breaker in self._breakers.values():
            breaker.settings = settings.breaker

    def breaker(self, variant: Variant) -> Breaker:
        if (breaker := self._breakers.get(variant.fingerprint)) is None:
            breaker = self._breakers[variant.fingerprint] = Breaker(self.settings.breaker)
        return breaker

    def hedge_after_ms(self, variant: Variant, streamed: bool) -> float | None:
        setting = self.settings.hedge_after_ms
        if isinstance(setting, int):
            return setting
        if setting == "off":
            return None
        return self._hedge_times.get((variant.fingerprint, streamed), UNLEARNED_MS)

    def usual_cost_usd(self, variant: Variant) -> float | None:
        return self._mean_cost_usd.get(variant.fingerprint)

    def note_cost(self, variant: Variant, cost_usd: float) -> None:
        mean = self._mean_cost_usd.get(variant.fingerprint, cost_usd)
        self._mean_cost_usd[variant.fingerprint] = mean + (cost_usd - mean) / 20


class Entrant(Protocol):
    """An attempt, as far as the rules need to know it. An open stream has no outcome yet."""

    variant: Variant
    role: Role
    in_first_lane: bool
    outcome: Outcome | None
    answer: Answer


EntrantT = TypeVar("EntrantT", bound=Entrant)


class RaceRules:
    """The decisions of one request's race. Times are in seconds, on any one clock."""

    def __init__(self, route: LiveRoute, chain: list[Variant], streamed: bool, now: float) -> None:
        self._route = route
        # A variant that is rolled back in mid-request must still be rescued as the arm it was.
        self._lineup = route.lineup
        self._chain = chain
        self._queue = list(chain)
        self._streamed = streamed
        self._deadline = now + route.settings.deadline_ms / 1000
        self._first_variant_ended = False
        self.first_lane_ended = False
        route.budget.earn()
        self.first = self._admitted(now) or self._queue.pop(0)
        self.first_role = Role.FIRST if self.first is chain[0] else Role.FALLBACK
        self._hedge_after_ms = route.hedge_after_ms(self.first, streamed)

    def hedge_due_ms(self) -> float | None:
        if self._hedge_after_ms is None or not self._queue:
            return None
        # A variant that has only become slower than T could never show it.
        route = self._route
        is_patient = route.breaker(self.first).probe_is_patient and route.settings.hedge_percentile
        return self._hedge_after_ms * (PATIENCE if is_patient else 1)

    def hedge_put_off_ms(self) -> float:
        """How much longer a hedge that is due must wait."""
        return (PATIENCE - 1) * (self._hedge_after_ms or 0) if self._route.budget.is_spent else 0

    def hedge(self, running: Variant, now: float) -> Variant | None:
        # An open breaker is respected only while a healthier variant is in the race.
        if self._route.breaker(running).is_open:
            return self.next_variant(now)
        return self._admitted(now)

    def next_variant(self, now: float) -> Variant | None:
        """The last variants standing are tried whatever their breakers say."""
        return (self._admitted(now) or self._queue.pop(0)) if self._queue else None

    def wins(self, attempt: Entrant) -> bool:
        """Takes an attempt that has ended or committed. One that loses may still end the queue."""
        if attempt.outcome in (None, Outcome.OK):
            return True
        if attempt.outcome is Outcome.REFUSED and self._leads(attempt):
            return True
        if self._is_well_formed_empty(attempt) and self.empty_would_win(attempt):
            return True
        if self._stands(attempt):
            self._queue.clear()
        elif _cause(attempt) is Cause.ACCOUNT:
            self._queue[:] = [v for v in self._queue if v.upstream != attempt.variant.upstream]
        return False

    def empty_would_win(self, attempt: Entrant) -> bool:
        is_primary = attempt.variant.fingerprint == self._lineup.primary.fingerprint
        return self._accepts_empty(attempt.variant) and (is_primary or self._leads(attempt))

    def retry(self, attempt: Entrant, failure: Failure, now: float) -> tuple[Retry, float]:
        """The decision, and the milliseconds to wait first."""
        wait_ms = backoff_ms(failure, self._route.random.random())
        return decide_retry(
            failure,
            already_retried=attempt.role is Role.RETRY,
            wait_ms=wait_ms,
            hedge_after_ms=self._hedge_after_ms,
            variants_remain=bool(self._queue),
            time_left_ms=(self._deadline - now) * 1000,
        ), wait_ms

    def give_up_on(self, attempt: Entrant, attempts: Sequence[Entrant]) -> float | None:
        """The milliseconds that a rescue may still take, where a poor answer is in hand."""
        self._first_variant_ended |= attempt.in_first_lane
        # The first variant is no rescuer: a hedge's bad answer must not cut its time short.
        has_answer = any(each.outcome in COMPLETED for each in attempts)
        if not (self._hedge_after_ms and self._first_variant_ended and has_answer):
            return None
        # A quick variant's learned time says nothing of how long a slower one needs.
        times_ms = [self._route.hedge_after_ms(each, self._streamed) for each in self._chain]
        return PATIENCE * max(filter(None, times_ms))

    def best_of(self, attempts: Sequence[EntrantT]) -> EntrantT:
        """With no winner: the best completed answer, or else the most telling failure."""
        if completed := [attempt for attempt in attempts if attempt.outcome in COMPLETED]:
            return min(completed, key=lambda attempt: not self._stands(attempt))
        failed = [attempt for attempt in attempts if attempt.answer.failure]
        return min(failed, key=lambda attempt: _cause(attempt) is not Cause.TIMEOUT)

    def book(self, attempt: Entrant, has_winner: bool, now: float) -> None:
        """What an attempt that has ended teaches the route."""
        assert attempt.outcome
        was_overtaken = attempt.in_first_lane and has_winner
        if was_overtaken or attempt.outcome is not Outcome.LOST:
            self._route.breaker(attempt.variant).record(attempt.outcome, _cause(attempt), now)
        elif attempt.role is Role.HEDGE:
            self._route.budget.charge()

    def _admitted(self, now: float) -> Variant | None:
        """The next variant that its breaker admits."""
        for position, variant in enumerate(self._queue):
            if self._route.breaker(variant).admit(now):
                return self._queue.pop(position)
        return None

    def _leads(self, attempt: Entrant) -> bool:
        return attempt.in_first_lane or self.first_lane_ended

    def _accepts_empty(self, variant: Variant) -> bool:
        """Whether its well-formed answer stands when it fails `requires`."""
        rule = self._route.settings.answer.on_empty
        return rule == "return" or (rule == "auto" and not self._lineup.is_arm(variant))

    def _stands(self, attempt: Entrant) -> bool:
        """Whether it is an answer that needs no rescue."""
        return attempt.outcome in (Outcome.OK, Outcome.REFUSED) or (
            self._is_well_formed_empty(attempt) and self._accepts_empty(attempt.variant)
        )

    def _is_well_formed_empty(self, attempt: Entrant) -> bool:
        settings = self._route.settings.answer
        return attempt.outcome is Outcome.EMPTY and settings.is_well_formed(attempt.answer)


def _cause(attempt: Entrant) -> Cause | None:
    return attempt.answer.failure.cause if attempt.answer.failure else None
