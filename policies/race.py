"""Who is asked next and who wins, among a route's variants. The gateway only carries it out.

A race has at most two lanes. The first begins at once, and the hedge's at T. Each lane takes the
next variant from one queue, retries it at most once, and moves on. So no variant is in both lanes,
and none is asked again after a timeout. The first usable answer wins: a quick error does not.

A hedge time that the policy sets is a limit on the request: it runs through retries, and to lose
is to fail. A learned one only looks for stalls. It measures the running attempt's silence, and the
hedge's answer waits until that silence is longer than nearly any that ended in an answer.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import Protocol, TypeVar

from understudy.policies.answers import COMPLETED, Answer, Outcome, Role, Usage
from understudy.policies.config.route import Route
from understudy.policies.costs import LearnedPrice
from understudy.policies.failures import Cause, Failure, Owner
from understudy.policies.hedge import (
    FIRST_GUESS,
    OVERDUE_FACTOR,
    UNLEARNED_MS,
    HedgeTimes,
    SilenceLimits,
    Timing,
)
from understudy.policies.rescue import Breaker, Ration, Retry, backoff_ms, decide_retry
from understudy.policies.routing import OPENROUTER, BlockAssigner, Lineup, Variant

# Retries that fail, per 100 requests.
_RETRY_PERCENT = 20
# With another variant to try, and no hedge time in the policy to go by.
_RETRY_WITHIN_MS = 2000
# A learned hedge is paid for until its stall is shown, so a busy route needs many in hand.
_MOST_LEARNED_HEDGES = 100
# A hedge that starts after this share of the deadline has no time to answer.
_LATEST_HEDGE = 0.75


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
        self.prices: dict[str, LearnedPrice] = {}
        # Races that began on a guess and are still running, by the keys of `HedgeTimes`.
        self.guessing: Counter[tuple[str, bool]] = Counter()
        self._breakers: dict[str, Breaker] = {}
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

    def breaker(self, variant: Variant) -> Breaker:
        if (breaker := self._breakers.get(variant.fingerprint)) is None:
            breaker = self._breakers[variant.fingerprint] = Breaker(self.settings.breaker)
        return breaker

    def limits(self, variant: Variant, streamed: bool) -> SilenceLimits:
        """As learned."""
        key = variant.fingerprint, streamed
        learned = self.hedge_times.get(key, FIRST_GUESS)
        # On a busy route the first answers to come in are only the quickest.
        if self.guessing.get(key, 0) > learned.is_guess:
            return SilenceLimits(learned.cautious_ms, learned.cautious_ms, learned.is_guess)
        return learned

    def note_cost(self, variant: Variant, usage: Usage, cost_usd: float) -> None:
        if (price := self.prices.get(variant.fingerprint)) is None:
            price = self.prices[variant.fingerprint] = LearnedPrice()
        price.add(usage, cost_usd)


class Entrant(Protocol):
    """An attempt, as far as the rules need to know it. An open stream has no outcome yet."""

    variant: Variant
    role: Role
    in_first_lane: bool
    outcome: Outcome | None
    answer: Answer
    longest_silence_ms: float

    @property
    def silent_ms(self) -> float:
        """Since its last real event, or else since it began."""

    @property
    def is_working(self) -> bool:
        """It has sent reasoning or output."""

    @property
    def is_cache_hit(self) -> bool: ...


EntrantT = TypeVar("EntrantT", bound=Entrant)


class RaceRules:
    """The decisions of one request's race. Times are in seconds, on any one clock."""

    def __init__(self, route: LiveRoute, chain: list[Variant], streamed: bool, now: float) -> None:
        self.route = route
        # A variant that is rolled back in mid-request must still be rescued as the arm it was.
        self._lineup = route.lineup
        self._chain = chain
        self._queue = list(chain)
        self._streamed = streamed
        self._began = now
        self._deadline = now + route.settings.deadline_ms / 1000
        self._latest_ms = _LATEST_HEDGE * route.settings.deadline_ms
        self._first_variant_ended = False
        self.first_lane_ended = False
        route.hedges.earn()
        route.retries.earn()
        self.first = self._admitted(now) or self._queue.pop(0)
        self.first_role = Role.FIRST if self.first is chain[0] else Role.FALLBACK
        self._learns, setting = route.learns, route.settings.hedge_after_ms
        self._set_ms = setting if isinstance(setting, int) else None
        self.losers_may_run_on = self._learns and len(chain) > 1
        self.hedge_was_put_off = False
        self._hedged: Entrant | None = None
        self._hedge_is_charged = False
        self._is_guessing = self._learns and route.limits(self.first, streamed).is_guess
        if self._is_guessing:
            route.guessing[self.first.fingerprint, streamed] += 1

    def finish(self) -> None:
        """Once, however the race ended."""
        if self._is_guessing:
            self.route.guessing[self.first.fingerprint, self._streamed] -= 1

    def limits(self, attempt: Entrant) -> SilenceLimits:
        return self.route.limits(attempt.variant, self._streamed)

    def hedge_due_ms(self, attempt: Entrant, is_first: bool) -> float | None:
        """When to ask `hedge_wait_ms` about an attempt of the first lane that is beginning."""
        if not self._queue:
            return None
        if self._learns:
            return min(self.limits(attempt).hedge_after_ms, self._latest_ms)
        return self._set_ms if is_first else None

    def hedge_wait_ms(self, attempt: Entrant, now: float) -> float | None:
        """How much longer the hedge must wait, or None for no hedge of this attempt."""
        due_ms = self.hedge_due_ms(attempt, is_first=True)
        if due_ms is None or (self._learns and attempt.outcome):
            return None
        if self._learns:
            waited_ms, limits = attempt.silent_ms, self.limits(attempt)
            late_ms = min(limits.stalled_after_ms, max(limits.yield_after_ms, self._latest_ms))
            # A stream that has outlived its hedge time only because it keeps reasoning.
            if attempt.is_working and waited_ms < due_ms < (now - self._began) * 1000 - waited_ms:
                self.route.breaker(attempt.variant).record_work(now)
        else:
            waited_ms, late_ms = (now - self._began) * 1000, OVERDUE_FACTOR * due_ms
        if not _left_ms(due_ms, waited_ms) and self.route.hedges.is_spent:
            # Past the ration, only what looks like a stall is hedged.
            self.hedge_was_put_off |= late_ms > due_ms
            due_ms = late_ms
        elif self._learns and not self.route.hedges.is_spent:
            # A stream can trickle up to the deadline, where only an answer in hand would help.
            until_latest_ms = _left_ms(self._latest_ms, (now - self._began) * 1000)
            return min(_left_ms(due_ms, waited_ms), until_latest_ms)
        return _left_ms(due_ms, waited_ms)

    def hedge(self, running: Entrant, now: float) -> Variant | None:
        # An open breaker is respected only while a healthier variant is in the race.
        is_open = self.route.breaker(running.variant).is_open
        variant = self.next_variant(now) if is_open else self._admitted(now)
        if variant and self._learns:
            self._hedged = running
            self._charge_hedge(True)
        return variant

    def yield_wait_ms(self) -> float:
        """How much longer a hedge's answer must wait for the attempt that it was to rescue."""
        if (hedged := self._hedged) is None or hedged.outcome:
            return 0
        return _left_ms(self.limits(hedged).yield_after_ms, hedged.silent_ms)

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
        elif _owner(attempt.answer) is Owner.ACCOUNT:
            self._queue[:] = [v for v in self._queue if v.upstream != attempt.variant.upstream]
        return False

    def empty_would_win(self, attempt: Entrant) -> bool:
        is_primary = attempt.variant.fingerprint == self._lineup.primary.fingerprint
        return self._accepts_empty(attempt.variant) and (is_primary or self._leads(attempt))

    def retry(self, attempt: Entrant, failure: Failure, now: float) -> tuple[Retry, float]:
        """The decision, and the milliseconds to wait first."""
        route = self.route
        wait_ms = backoff_ms(failure, route.random.random())
        within_ms = _RETRY_WITHIN_MS if self._set_ms is None else self._set_ms
        decision = decide_retry(
            failure,
            already_retried=attempt.role is Role.RETRY,
            wait_ms=wait_ms,
            worth_waiting_ms=within_ms if self._queue else math.inf,
            time_left_ms=(self._deadline - now) * 1000,
            breaker_is_open=route.breaker(attempt.variant).is_open,
            budget_is_spent=route.retries.is_spent,
        )
        if decision is Retry.YES:
            route.retries.charge()
        return decision, wait_ms

    def give_up_on(self, attempt: Entrant, attempts: Sequence[Entrant]) -> float | None:
        """The milliseconds that a rescue may still take, where a poor answer is in hand."""
        self._first_variant_ended |= attempt.in_first_lane
        # The first variant is no rescuer: a hedge's bad answer must not cut its time short.
        if not (self._first_variant_ended and any(it.outcome in COMPLETED for it in attempts)):
            return None
        return self._rescue_ms() if self._learns else OVERDUE_FACTOR * (self._set_ms or 0)

    def rescue_wait_ms(self, attempts: Sequence[Entrant]) -> float:
        """Once that time is up: how much longer for a rescuer that is still at work."""
        working = [each.silent_ms for each in attempts if each.is_working and not each.outcome]
        return _left_ms(self._rescue_ms(), min(working)) if self._learns and working else 0

    def best_of(self, attempts: Sequence[EntrantT]) -> EntrantT:
        """With no winner: the best completed answer, or else the most telling failure."""
        if completed := [attempt for attempt in attempts if attempt.outcome in COMPLETED]:
            return min(completed, key=lambda attempt: not self._stands(attempt))
        failed = [attempt for attempt in attempts if attempt.answer.failure]
        return min(failed, key=lambda attempt: _cause(attempt) is not Cause.TIMEOUT)

    def book_win(self, attempt: Entrant, now: float) -> None:
        if attempt.outcome is None:
            self.route.breaker(attempt.variant).record_work(now)
        # Empty answers come early, and would bring the hedge forward for good ones.
        if attempt.outcome in (None, Outcome.OK):
            self._teach(attempt, attempt.answer)

    def book(self, attempt: Entrant, has_winner: bool, now: float) -> None:
        """What an attempt that has ended teaches the route."""
        outcome, breaker = attempt.outcome, self.route.breaker(attempt.variant)
        assert outcome
        if attempt.role is Role.RETRY and outcome in COMPLETED:
            self.route.retries.refund()
        was_overtaken = attempt.in_first_lane and has_winner
        if outcome is not Outcome.LOST or (was_overtaken and not self._learns):
            breaker.record(outcome, _owner(attempt.answer), now)
            if outcome is Outcome.TIMEOUT:
                self.book_stall(attempt)
            elif outcome is Outcome.ERROR and attempt is self._hedged:
                self._charge_hedge(False)
        elif was_overtaken:
            stalled_after_s = max(self.limits(attempt).stalled_after_ms, UNLEARNED_MS) / 1000
            breaker.record_silence(now - attempt.silent_ms / 1000, stalled_after_s, now)
        elif attempt.role is Role.HEDGE and not self._learns:
            self.route.hedges.charge()

    def is_worth_seeing(self, loser: Entrant) -> bool:
        """Whether to let it run on."""
        return self.losers_may_run_on and (loser.in_first_lane or self.needs_price(loser))

    def needs_price(self, loser: Entrant) -> bool:
        """Only a bill gives OpenRouter's price, and a fallback may never win a race."""
        variant = loser.variant
        return variant.upstream == OPENROUTER and variant.fingerprint not in self.route.prices

    def book_stall(self, attempt: Entrant) -> None:
        if attempt is self._hedged:
            self._charge_hedge(False)
        if self._learns and attempt.in_first_lane:
            variant = attempt.variant
            self.route.teach(Timing(self.route.name, variant.fingerprint, self._streamed, None))

    def book_loser(
        self, attempt: Entrant, outcome: Outcome | None, answer: Answer, now: float
    ) -> None:
        """A loser that ran on has ended, or with no outcome is a stream that was seen at work."""
        breaker = self.route.breaker(attempt.variant)
        if outcome:
            breaker.record(outcome, _owner(answer), now)
        else:
            breaker.record_work(now)
        if attempt is self._hedged:
            self._charge_hedge(answer.failure is None)
        if outcome in (None, Outcome.OK):
            self._teach(attempt, answer)
        if answer.usage and answer.usage.cost_usd is not None and not attempt.is_cache_hit:
            self.route.note_cost(attempt.variant, answer.usage, answer.usage.cost_usd)
        elif outcome is Outcome.OK and not attempt.is_cache_hit:
            # It sends no bills, so no further loser need be read to its end for one.
            self.route.prices.setdefault(attempt.variant.fingerprint, LearnedPrice())

    def _teach(self, attempt: Entrant, answer: Answer) -> None:
        # A hedge is seen to finish mostly when it is quick, which would flatter it.
        if self._learns and attempt.in_first_lane and not attempt.is_cache_hit:
            tokens = answer.usage.output_tokens if answer.usage and not self._streamed else 0
            name, silence_ms = self.route.name, round(attempt.longest_silence_ms)
            fingerprint = attempt.variant.fingerprint
            self.route.teach(Timing(name, fingerprint, self._streamed, silence_ms, tokens))

    def _charge_hedge(self, is_charged: bool) -> None:
        """A learned hedge is charged, won or lost, unless it is shown to have been needed."""
        if is_charged != self._hedge_is_charged:
            self._hedge_is_charged = is_charged
            (self.route.hedges.charge if is_charged else self.route.hedges.refund)()

    def _rescue_ms(self) -> float:
        # A quick variant's learned time says nothing of how long a slower one needs.
        return max(self.route.limits(it, self._streamed).stalled_after_ms for it in self._chain)

    def _admitted(self, now: float) -> Variant | None:
        """The next variant that its breaker admits."""
        for position, variant in enumerate(self._queue):
            if self.route.breaker(variant).admit(now):
                return self._queue.pop(position)
        return None

    def _leads(self, attempt: Entrant) -> bool:
        return attempt.in_first_lane or self.first_lane_ended

    def _accepts_empty(self, variant: Variant) -> bool:
        """Whether its well-formed answer stands when it fails `requires`."""
        rule = self.route.settings.answer.on_empty
        return rule == "return" or (rule == "auto" and not self._lineup.is_arm(variant))

    def _stands(self, attempt: Entrant) -> bool:
        """Whether it is an answer that needs no rescue."""
        return attempt.outcome in (Outcome.OK, Outcome.REFUSED) or (
            self._is_well_formed_empty(attempt) and self._accepts_empty(attempt.variant)
        )

    def _is_well_formed_empty(self, attempt: Entrant) -> bool:
        settings = self.route.settings.answer
        return attempt.outcome is Outcome.EMPTY and settings.is_well_formed(attempt.answer)


def _left_ms(limit_ms: float, waited_ms: float) -> float:
    # Timers keep whole milliseconds, and may fire a little early.
    return limit_ms - waited_ms if limit_ms - waited_ms > 1 else 0


def _owner(answer: Answer) -> Owner | None:
    return answer.failure.owner if answer.failure else None


def _cause(attempt: Entrant) -> Cause | None:
    return attempt.answer.failure.cause if attempt.answer.failure else None
