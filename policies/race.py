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
from typing import Protocol, Self, TypeVar

from msgspec import Struct

from understudy.policies import jsonio
from understudy.policies.answers import COMPLETED, Answer, Outcome, Role
from understudy.policies.failures import Cause, Failure, Owner, breaks_data_policy, limits_providers
from understudy.policies.hedge import (
    OVERDUE_FACTOR,
    UNLEARNED_MS,
    LimitsKey,
    SilenceLimits,
    Timing,
    kind_of,
)
from understudy.policies.jsonio import JsonObject
from understudy.policies.live_route import LiveRoute
from understudy.policies.rescue import Breaker, Retry, backoff_ms, decide_retry
from understudy.policies.routing import OPENROUTER, Variant
from understudy.policies.wire.rendering import named_models

# With another variant to try, and no hedge time in the policy to go by.
_RETRY_WITHIN_MS = 2000
# A hedge that starts after this share of the deadline has no time to answer.
_LATEST_HEDGE = 0.75
# Of the time after which a caller has said that it will leave: when it must be sent something,
# and when a hedge starts if the learned time would be too late for that.
LAST_CALL, _EARLY_HEDGE = 0.9, 0.5
_CHOOSES_PROVIDERS = ("provider", "service_tier", "inference_geo")
# So many of a fallback's lost hedges run on, to show its prices and how much it writes.
_LOSERS_TO_SEE = 3


class RaceRequest(Struct, gc=False):
    """A request, as far as the rules need to know it."""

    streamed: bool
    kind: str
    # Tells one choice of providers from another. 0 for none.
    pins: int
    limits_providers: bool
    # Its own list of fallbacks.
    models: list[str]
    # How long the caller will wait for a first byte.
    timeout_ms: float

    @classmethod
    def of(cls, body: JsonObject, size_bytes: int, timeout_ms: float) -> Self:
        choice = list(map(body.get, _CHOOSES_PROVIDERS))
        pins = hash(jsonio.encode(choice)) if any(choice) else 0
        kind = kind_of(body, size_bytes, is_pinned=bool(pins))
        streamed, models = body.get("stream") is True, named_models(body)[1:]
        return cls(streamed, kind, pins, limits_providers(body), models, timeout_ms)


class Entrant(Protocol):
    """An attempt, as far as the rules need to know it. An open stream has no outcome yet."""

    variant: Variant
    role: Role
    in_first_lane: bool
    outcome: Outcome | None
    answer: Answer
    longest_silence_ms: float
    # The output tokens of the attempt that it lost to, once known.
    rivals_tokens: int

    @property
    def silent_ms(self) -> float:
        """Since its last real event, or else since it began."""

    @property
    def is_working(self) -> bool:
        """It has sent reasoning or output."""

    @property
    def has_begun(self) -> bool:
        """The upstream has sent its 200."""

    @property
    def is_cache_hit(self) -> bool: ...

    @property
    def silent_tokens(self) -> int:
        """The output tokens that it wrote without sending an event."""


EntrantT = TypeVar("EntrantT", bound=Entrant)


class RaceRules:
    """The decisions of one request's race. Times are in seconds, on any one clock."""

    def __init__(
        self, route: LiveRoute, chain: list[Variant], request: RaceRequest, now: float
    ) -> None:
        self.route = route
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
        self._is_probe = self._breaker(self.first).is_open and not all(
            self._breaker(variant).is_open for variant in self._queue
        )
        self._learns, setting = route.learns, route.settings.hedge_after_ms
        self._set_ms = setting if isinstance(setting, int) else None
        self.losers_may_run_on = self._learns and len(chain) > 1
        self.hedge_was_put_off = False
        self._hedged: Entrant | None = None
        self._hedge_is_charged = False
        self._winning_stream: Entrant | None = None
        self._guess = route.begin_guess(self._key(self.first)) if self._learns else None

    def finish(self) -> None:
        """Once, however the race ended."""
        if self._guess:
            self.route.end_guess(self._key(self.first), self._guess)

    def limits(self, attempt: Entrant) -> SilenceLimits:
        learned = self.route.limits(self._key(attempt.variant))
        # Reasoning comes in bursts, with pauses far longer than the wait for its first token.
        return learned.at_least(UNLEARNED_MS) if attempt.is_working else learned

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
            waited_ms, limits = attempt.silent_ms, self.limits(attempt)
            wait_ms = self._learned_hedge_wait_ms(attempt, now)
            late_ms = min(limits.stalled_after_ms, max(limits.yield_after_ms, self._latest_ms))
            # A stream that has outlived its hedge time only because it keeps reasoning.
            if attempt.is_working and waited_ms < limits.hedge_after_ms < elapsed_ms - waited_ms:
                self._breaker(attempt.variant).record_work(now)
        else:
            waited_ms, late_ms = elapsed_ms, OVERDUE_FACTOR * self._set_ms
            wait_ms = _left_ms(self._set_ms, elapsed_ms)
        is_spent = self.route.hedges.is_spent
        if wait_ms or not (is_spent or self._only_worse_are_left(attempt, now)):
            return wait_ms
        # Past the ration or an open breaker, only what looks like a stall is hedged.
        wait_ms = _left_ms(late_ms, waited_ms)
        self.hedge_was_put_off |= is_spent and wait_ms > 0
        return wait_ms

    def hedge(self, running: Entrant, now: float) -> Variant | None:
        variant = self.next_variant(now)
        if variant and self._learns:
            self._hedged = running
            self._charge_hedge(True)
        return variant

    def yield_wait_ms(self, now: float) -> float:
        """How much longer a hedge's answer must wait for the attempt that it was to rescue."""
        if (hedged := self._hedged) is None or hedged.outcome:
            return 0
        return self._wait_ms(hedged, self.limits(hedged).yield_after_ms, LAST_CALL, now)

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
        elif _owner(attempt.answer) is Owner.ACCOUNT:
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
            already_retried=attempt.role is Role.RETRY,
            wait_ms=wait_ms,
            worth_waiting_ms=within_ms if self._queue else math.inf,
            time_left_ms=(self._deadline - now) * 1000,
            breaker_is_open=self._breaker(attempt.variant).is_open,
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

    def is_worth_waiting_for(self, attempt: Entrant, timeout_ms: float) -> bool:
        """Whether to keep a caller past its timeout. In an outage it is better off leaving."""
        if attempt.outcome or not attempt.has_begun or self._breaker(attempt.variant).is_open:
            return False
        usual_ms = max(timeout_ms, self.limits(attempt).yield_after_ms)
        return attempt.silent_ms < OVERDUE_FACTOR * usual_ms

    def book_win(self, attempt: Entrant, now: float) -> None:
        if attempt.outcome is None:
            # It teaches at its end, where its usage shows whether it had been reasoning unseen.
            self._winning_stream = attempt
            self.book_work(attempt, now)
        # Empty answers come early, and would bring the hedge forward for good ones.
        elif attempt.outcome is Outcome.OK:
            self._teach(attempt)

    def book_work(self, attempt: Entrant, now: float) -> None:
        self._breaker(attempt.variant).record_work(now)

    def book(self, attempt: Entrant, has_winner: bool, now: float) -> None:
        """What an attempt that has ended teaches the route."""
        outcome, breaker = attempt.outcome, self._breaker(attempt.variant)
        assert outcome
        if attempt is self._winning_stream:
            self._winning_stream = None
            self._teach(attempt)
        if attempt.role is Role.RETRY and outcome in COMPLETED:
            self.route.retries.refund()
        was_overtaken = attempt.in_first_lane and has_winner
        if outcome is Outcome.CANCELLED:
            self._book_leaving(attempt, now)
        elif outcome is not Outcome.LOST or (was_overtaken and not self._learns):
            breaker.record(outcome, _owner(attempt.answer), attempt.is_working, now)
            if outcome is Outcome.TIMEOUT:
                self.book_stall(attempt)
            elif outcome is Outcome.ERROR and attempt is self._hedged:
                self._charge_hedge(False)
        elif was_overtaken:
            self._book_silence(attempt, now)
        elif attempt.role is Role.HEDGE and not self._learns:
            self.route.hedges.charge()

    def is_worth_seeing(self, loser: Entrant) -> bool:
        """Whether to let it run on."""
        return self.losers_may_run_on and (loser.in_first_lane or self._lacks_price(loser))

    def needs_usage(self, loser: Entrant) -> bool:
        """Whether to read a stream to its end, although it is billed as it goes. Only its usage
        tells hidden reasoning from a stall that ended."""
        limits = self.route.limits(self._key(loser.variant))
        was_late = loser.in_first_lane and loser.longest_silence_ms > limits.yield_after_ms
        return (was_late and not limits.is_guess) or self._lacks_price(loser)

    def book_stall(self, attempt: Entrant) -> None:
        if attempt is self._hedged:
            self._charge_hedge(False)
        if self._learns and attempt.in_first_lane:
            fingerprint, streamed, _ = self._key(attempt.variant)
            self.route.teach(Timing(self.route.name, fingerprint, streamed, None))

    def book_loser(
        self, attempt: Entrant, outcome: Outcome | None, answer: Answer, now: float
    ) -> None:
        """A loser that ran on has ended, or with no outcome is a stream that was seen at work."""
        if outcome:
            self._breaker(attempt.variant).record(outcome, _owner(answer), attempt.is_working, now)
        if attempt is self._hedged:
            self._charge_hedge(answer.failure is None)
        if outcome in (None, Outcome.OK):
            self._teach(attempt)
        if outcome in COMPLETED and not attempt.is_cache_hit:
            price, usage = self.route.prices[attempt.variant.fingerprint], answer.usage
            price.add_loser(usage.output_tokens if usage else 0, attempt.rivals_tokens)
            if usage and usage.cost_usd is not None:
                price.add(usage, usage.cost_usd)

    def _book_leaving(self, attempt: Entrant, now: float) -> None:
        """Callers that give up before any hedge must not hide an outage."""
        if not (self._learns and attempt.in_first_lane):
            return
        limits = self.limits(attempt)
        if attempt.is_working and attempt.silent_ms > limits.yield_after_ms:
            self._breaker(attempt.variant).record(Outcome.CANCELLED, None, True, now)
        elif not attempt.is_working and attempt.silent_ms > limits.usual_ms:
            self._book_silence(attempt, now)

    def _book_silence(self, attempt: Entrant, now: float) -> None:
        stalled_after_s = max(self.limits(attempt).stalled_after_ms, UNLEARNED_MS) / 1000
        began = now - attempt.silent_ms / 1000
        was_left = attempt.outcome is Outcome.CANCELLED
        self._breaker(attempt.variant).record_silence(began, stalled_after_s, now, was_left)

    def _teach(self, attempt: Entrant) -> None:
        # A hedge is seen to finish mostly when it is quick, which would flatter it.
        if self._learns and attempt.in_first_lane and not attempt.is_cache_hit:
            fingerprint, streamed, kind = self._key(attempt.variant)
            silence_ms, tokens = round(attempt.longest_silence_ms), attempt.silent_tokens
            self.route.teach(
                Timing(self.route.name, fingerprint, streamed, silence_ms, tokens, kind)
            )

    def _lacks_price(self, loser: Entrant) -> bool:
        """Only a bill gives OpenRouter's price, and a fallback may never win a race."""
        variant = loser.variant
        price = self.route.prices[variant.fingerprint]
        is_known = price.losers_seen >= _LOSERS_TO_SEE or (loser.in_first_lane and price.bills)
        return variant.upstream == OPENROUTER and not is_known

    def _learned_hedge_wait_ms(self, attempt: Entrant, now: float) -> float:
        limits = self.limits(attempt)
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
            limit_ms = min(limit_ms, self.limits(attempt).usual_ms)
        wait_ms, timeout_ms = _left_ms(limit_ms, attempt.silent_ms), self._request.timeout_ms
        if self.is_worth_waiting_for(attempt, timeout_ms):
            return wait_ms
        return min(wait_ms, _left_ms(of_timeout * timeout_ms, self._elapsed_ms(now)))

    def _callers_mistake(self, attempts: Sequence[EntrantT]) -> EntrantT | None:
        """A fallback's says only that the request does not suit that fallback."""
        own = (attempt for attempt in attempts if attempt.variant is self._chain[0])
        return next((it for it in own if _owner(it.answer) is Owner.CALLER), None)

    def _is_callers(self, variant: Variant) -> bool:
        return variant.upstream == OPENROUTER and variant.model in self._request.models

    def _only_worse_are_left(self, running: Entrant, now: float) -> bool:
        return not self._breaker(running.variant).is_open and not any(
            self._breaker(variant).would_admit(now) for variant in self._queue
        )

    def _key(self, variant: Variant) -> LimitsKey:
        return variant.fingerprint, self._request.streamed, self._request.kind

    def _breaker(self, variant: Variant) -> Breaker:
        return self.route.breaker(variant, self._request.pins)

    def _elapsed_ms(self, now: float) -> float:
        return (now - self._began) * 1000

    def _charge_hedge(self, is_charged: bool) -> None:
        """A learned hedge is charged, won or lost, unless it is shown to have been needed."""
        if is_charged != self._hedge_is_charged:
            self._hedge_is_charged = is_charged
            (self.route.hedges.charge if is_charged else self.route.hedges.refund)()

    def _rescue_ms(self) -> float:
        # A quick variant's learned time says nothing of how long a slower one needs.
        return max(self.route.limits(self._key(it)).stalled_after_ms for it in self._chain)

    def _admitted(self, now: float) -> Variant | None:
        """The next variant that its breaker admits."""
        for position, variant in enumerate(self._queue):
            if self._breaker(variant).admit(now):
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
