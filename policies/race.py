"""Who is asked next and who wins, among a route's variants. The gateway only carries it out.

A race has at most two lanes. The first begins at once, and the hedge's at T. Each lane takes the
next variant from one queue, retries it at most once, and moves on. So no variant is in both lanes,
and none is asked again after a timeout. The first usable answer wins: a quick error does not.

A hedge time that the policy sets is a limit on the request: it runs through retries, and to lose
is to fail. A learned one only looks for stalls. It measures the running attempt's silence, and the
hedge's answer waits until that silence is longer than nearly any that ended in an answer.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from understudy.policies.answers import COMPLETED, Outcome, Role
from understudy.policies.entrants import Entrant, RaceRequest
from understudy.policies.failures import Cause, Failure, Owner, breaks_data_policy
from understudy.policies.hedge import OVERDUE_FACTOR, UNLEARNED_MS
from understudy.policies.learning import RouteLearner
from understudy.policies.live_route import LiveRoute
from understudy.policies.rescue import Retry, backoff_ms, decide_retry
from understudy.policies.routing import OPENROUTER, Variant

# With another variant to try, and no hedge time in the policy to go by.
_RETRY_WITHIN_MS = 2000
# A hedge that starts after this share of the deadline has no time to answer.
_LATEST_HEDGE = 0.75
# Of the time after which a caller has said that it will leave: when it must be sent something,
# and when a hedge starts if the learned time would be too late for that.
LAST_CALL, _EARLY_HEDGE = 0.9, 0.5


EntrantT = TypeVar("EntrantT", bound=Entrant)


class RaceRules:
    """The decisions of one request's race. Times are in seconds, on any one clock."""

    def __init__(
        self, route: LiveRoute, chain: list[Variant], request: RaceRequest, now: float
    ) -> None:
        self.route = route
        self.learner = RouteLearner(route, request, is_raced=len(chain) > 1)
        # A variant that is rolled back in mid-request must still be rescued as the arm it was.
        self._lineup = route.lineup
        self._chain = chain
        self._queue = list(chain)
        self._request = request
        self._began = now
        self._deadline = now + route.settings.deadline_ms / 1000
        self._latest_ms = _LATEST_HEDGE * route.settings.deadline_ms
        self._first_variant_ended = False
        self.first_lane_ended = False
        route.hedges.earn()
        route.retries.earn()
        self.first = self._admitted(now) or self._queue.pop(0)
        self.first_role = Role.FIRST if self.first is chain[0] else Role.FALLBACK
        self._is_probe = self.learner.breaker(self.first).is_open and not all(
            self.learner.breaker(variant).is_open for variant in self._queue
        )
        self._learns, setting = route.learns, route.settings.hedge_after_ms
        self._set_ms = setting if isinstance(setting, int) else None
        self.hedge_was_put_off = False
        self.learner.begin(self.first)

    def hedge_due_ms(self, attempt: Entrant, is_first: bool, now: float) -> float | None:
        """When to ask `hedge_wait_ms` about an attempt of the first lane that is beginning."""
        if not self._queue:
            return None
        if self._learns:
            return self._learned_hedge_wait_ms(attempt, now)
        return self._set_ms if is_first else None

    def hedge_wait_ms(self, attempt: Entrant, now: float) -> float | None:
        """How much longer the hedge must wait, or None for no hedge of this attempt."""
        if not self._queue or (self._learns and attempt.outcome):
            return None
        elapsed_ms = self._elapsed_ms(now)
        if self._set_ms is None:
            waited_ms, limits = attempt.silent_ms, self.learner.limits(attempt)
            wait_ms = self._learned_hedge_wait_ms(attempt, now)
            if self._request.is_assembled:
                # Its limit falls when it turns from reasoning to text.
                wait_ms = min(
                    wait_ms, self.route.limits(self.learner.key(attempt.variant)).hedge_after_ms
                )
            late_ms = min(limits.stalled_after_ms, max(limits.yield_after_ms, self._latest_ms))
            # A stream that has outlived its hedge time only because it keeps reasoning.
            if attempt.is_working and waited_ms < limits.hedge_after_ms < elapsed_ms - waited_ms:
                self.learner.book_work(attempt, now)
        else:
            is_flowing = self._request.is_assembled and attempt.is_working and not attempt.outcome
            waited_ms = attempt.silent_ms if is_flowing else elapsed_ms
            wait_ms, late_ms = _left_ms(self._set_ms, waited_ms), OVERDUE_FACTOR * self._set_ms
        is_spent = self.route.hedges.is_spent
        if wait_ms or not (is_spent or self._only_worse_are_left(attempt, now)):
            return wait_ms
        # Past the ration or an open breaker, only what looks like a stall is hedged.
        wait_ms = _left_ms(late_ms, waited_ms)
        self.hedge_was_put_off |= is_spent and wait_ms > 0
        return wait_ms

    def hedge(self, running: Entrant, now: float) -> Variant | None:
        if variant := self.next_variant(now):
            self.learner.book_hedge(running)
        return variant

    def yield_wait_ms(self, now: float) -> float:
        """How much longer a hedge's answer must wait for the attempt that it was to rescue."""
        if (hedged := self.learner.hedged) is None or hedged.outcome:
            return 0
        return self._wait_ms(hedged, self.learner.limits(hedged).yield_after_ms, LAST_CALL, now)

    def replace_wait_ms(self, attempt: Entrant) -> float | None:
        """How much longer a silent hedge keeps its lane from the next variant, or None."""
        if attempt.outcome or not (self._learns and self._queue):
            return None
        return _left_ms(self._rescue_ms(), attempt.silent_ms)

    def next_variant(self, now: float) -> Variant | None:
        """The last variants standing are tried whatever their breakers say."""
        return (self._admitted(now) or self._queue.pop(0)) if self._queue else None

    def wins(self, attempt: Entrant) -> bool:
        """Takes an attempt that has ended or committed. One that loses may still end the queue."""
        if attempt.outcome in (None, Outcome.OK):
            return True
        if _cause(attempt) is Cause.CONTENT_POLICY and any(map(self._is_callers, self._queue)):
            # OpenRouter would have gone on to these.
            self._queue[:] = filter(self._is_callers, self._queue)
            return False
        if attempt.outcome is Outcome.REFUSED and self._leads(attempt):
            return True
        if self._is_well_formed_empty(attempt) and self.empty_would_win(attempt):
            return True
        if self._stands(attempt):
            self._queue.clear()
        elif attempt.answer.owner is Owner.ACCOUNT:
            self._queue[:] = [v for v in self._queue if v.upstream != attempt.variant.upstream]
        elif attempt.answer.failure and breaks_data_policy(attempt.answer.failure):
            # No other upstream knows the account's policy.
            self._queue[:] = [v for v in self._queue if v.upstream == attempt.variant.upstream]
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
            # Our retry adds one to an SDK's, and does not multiply them.
            already_retried=attempt.role is Role.RETRY or self._request.is_resent,
            wait_ms=wait_ms,
            worth_waiting_ms=within_ms if self._queue else math.inf,
            time_left_ms=(self._deadline - now) * 1000,
            breaker_is_open=self.learner.breaker(attempt.variant).is_open,
            budget_is_spent=route.retries.is_spent,
        )
        if decision is Retry.YES:
            route.retries.charge()
        return decision, wait_ms

    def give_up_on(self, attempt: Entrant, attempts: Sequence[Entrant]) -> float | None:
        """The milliseconds that a rescue may still take, where a poor answer, or the caller's own
        mistake, is in hand."""
        self._first_variant_ended |= attempt.in_first_lane
        # The first variant is no rescuer: a hedge's bad answer must not cut its time short.
        is_in_hand = any(it.outcome in COMPLETED for it in attempts) or (
            self._learns and self._callers_mistake(attempts)
        )
        if not (self._first_variant_ended and is_in_hand):
            return None
        if attempt.answer.failure and any(map(self._is_callers, self._queue)):
            # Without the gateway it would have had all the time that it needs.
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
        return self._callers_mistake(attempts) or min(
            failed, key=lambda it: (_cause(it) is not Cause.TIMEOUT, self._chain.index(it.variant))
        )

    def is_overdue(self, attempts: Sequence[Entrant], now: float) -> bool:
        """Whether it has waited far longer than any answer should take, with no sign of work."""
        limit_ms = max(self._rescue_ms(), UNLEARNED_MS)
        if self._elapsed_ms(now) > limit_ms:
            # A route with no learned hedge has learned nothing else of how slow it is.
            longest_ms = self.route.waits.longest_ms(self._request.streamed)
            limit_ms = max(limit_ms, OVERDUE_FACTOR * longest_ms)
        at_work = any(
            it.is_working and it.silent_ms < limit_ms for it in attempts if not it.outcome
        )
        return self._elapsed_ms(now) > limit_ms and not at_work

    def is_worth_waiting_for(self, attempt: Entrant, timeout_ms: float) -> bool:
        """Whether to keep a caller past its timeout. In an outage it is better off leaving."""
        if attempt.outcome or not attempt.has_begun:
            return False
        if all(self.learner.breaker(it).is_open for it in (attempt.variant, *self._queue)):
            return False
        usual_ms = max(timeout_ms, self.learner.limits(attempt).yield_after_ms)
        return attempt.silent_ms < OVERDUE_FACTOR * usual_ms

    def _learned_hedge_wait_ms(self, attempt: Entrant, now: float) -> float:
        limits = self.learner.limits(attempt)
        in_time = (
            not limits.is_guess and limits.hedge_after_ms < LAST_CALL * self._request.timeout_ms
        )
        of_timeout = LAST_CALL if in_time else _EARLY_HEDGE
        wait_ms = self._wait_ms(attempt, limits.hedge_after_ms, of_timeout, now)
        # A stream can trickle up to the deadline, where only an answer in hand would help.
        return min(wait_ms, _left_ms(self._latest_ms, self._elapsed_ms(now)))

    def _wait_ms(self, attempt: Entrant, limit_ms: float, of_timeout: float, now: float) -> float:
        """What is left of a limit on silence, or of the caller's time if padding cannot keep it."""
        if self._is_probe and attempt.variant is self.first and not attempt.is_working:
            # It runs on, and closes the breaker if it answers. No caller need wait to see that.
            limit_ms = min(limit_ms, self.learner.limits(attempt).usual_ms)
        wait_ms, timeout_ms = _left_ms(limit_ms, attempt.silent_ms), self._request.timeout_ms
        if self.is_worth_waiting_for(attempt, timeout_ms):
            return wait_ms
        return min(wait_ms, _left_ms(of_timeout * timeout_ms, self._elapsed_ms(now)))

    def _callers_mistake(self, attempts: Sequence[EntrantT]) -> EntrantT | None:
        """A fallback's says only that the request does not suit that fallback."""
        own = (attempt for attempt in attempts if attempt.variant is self._chain[0])
        return next((it for it in own if it.answer.owner is Owner.CALLER), None)

    def _is_callers(self, variant: Variant) -> bool:
        return variant.upstream == OPENROUTER and variant.model in self._request.models

    def _only_worse_are_left(self, running: Entrant, now: float) -> bool:
        return not self.learner.breaker(running.variant).is_open and not any(
            self.learner.breaker(variant).would_admit(now) for variant in self._queue
        )

    def _elapsed_ms(self, now: float) -> float:
        return (now - self._began) * 1000

    def _rescue_ms(self) -> float:
        # A quick variant's learned time says nothing of how long a slower one needs.
        return max(self.route.limits(self.learner.key(it)).stalled_after_ms for it in self._chain)

    def _admitted(self, now: float) -> Variant | None:
        """The next variant that its breaker admits."""
        for position, variant in enumerate(self._queue):
            if self.learner.breaker(variant).admit(now):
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


def _cause(attempt: Entrant) -> Cause | None:
    return attempt.answer.failure.cause if attempt.answer.failure else None
