"""What a race's attempts teach their route: its times, prices, breakers and rations."""

from understudy.policies.answers import COMPLETED, Answer, Outcome, Role
from understudy.policies.entrants import Entrant, RaceRequest
from understudy.policies.hedge import UNLEARNED_MS, LimitsKey, SilenceLimits, Timing
from understudy.policies.live_route import LiveRoute
from understudy.policies.rescue import Breaker
from understudy.policies.routing import OPENROUTER, Variant

# So many of a fallback's lost hedges run on, to show its prices and how much it writes.
_LOSERS_TO_SEE = 3


class RouteLearner:
    """For one request, and for its losers after that. Times are in seconds."""

    def __init__(self, route: LiveRoute, request: RaceRequest, *, is_raced: bool) -> None:
        self.route = route
        self._request = request
        self._learns = route.learns
        self.losers_may_run_on = self._learns and is_raced
        # The attempt that a learned hedge was started for.
        self.hedged: Entrant | None = None
        self._hedge_is_charged = False
        self._winning_stream: Entrant | None = None
        self._guess: tuple[LimitsKey, SilenceLimits] | None = None

    def begin(self, first: Variant) -> None:
        if self._learns and (guess := self.route.begin_guess(key := self.key(first))):
            self._guess = key, guess

    def finish(self) -> None:
        """Once, however the race ended."""
        if self._guess:
            self.route.end_guess(*self._guess)

    def key(self, variant: Variant) -> LimitsKey:
        return variant.fingerprint, self._request.streamed, self._request.workload

    def breaker(self, variant: Variant) -> Breaker:
        return self.route.breaker(variant, self._request.pins)

    def limits(self, attempt: Entrant) -> SilenceLimits:
        learned = self.route.limits(self.key(attempt.variant))
        return learned.at_least(UNLEARNED_MS) if attempt.may_pause else learned

    def book_hedge(self, hedged: Entrant) -> None:
        if self._learns:
            self.hedged = hedged
            self._charge_hedge(True)

    def book_win(self, attempt: Entrant, now: float) -> None:
        if attempt.outcome is None:
            # It teaches at its end, where its usage shows whether it had been reasoning unseen.
            self._winning_stream = attempt
            self.book_work(attempt, now)
        # Empty answers come early, and would bring the hedge forward for good ones.
        elif attempt.outcome is Outcome.OK:
            self._teach(attempt)

    def book_work(self, attempt: Entrant, now: float) -> None:
        self.breaker(attempt.variant).record_work(now)

    def book(self, attempt: Entrant, has_winner: bool, now: float) -> None:
        """What an attempt that has ended teaches the route."""
        outcome, breaker = attempt.outcome, self.breaker(attempt.variant)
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
            breaker.record(outcome, attempt.answer.owner, attempt.is_working, now)
            if outcome is Outcome.TIMEOUT:
                self.book_stall(attempt)
            elif outcome is Outcome.ERROR and attempt is self.hedged:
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
        limits = self.route.limits(self.key(loser.variant))
        was_late = loser.in_first_lane and loser.longest_silence_ms > limits.yield_after_ms
        return (was_late and not limits.is_guess) or self._lacks_price(loser)

    def book_stall(self, attempt: Entrant) -> None:
        if attempt is self.hedged:
            self._charge_hedge(False)
        if self._learns and attempt.in_first_lane:
            fingerprint, streamed, _ = self.key(attempt.variant)
            self.route.teach(Timing(self.route.name, fingerprint, streamed, None))

    def book_loser(
        self, attempt: Entrant, outcome: Outcome | None, answer: Answer, now: float
    ) -> None:
        """A loser that ran on has ended, or with no outcome is a stream that was seen at work."""
        if outcome:
            self.breaker(attempt.variant).record(outcome, answer.owner, attempt.is_working, now)
        if attempt is self.hedged:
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
            self.breaker(attempt.variant).record(Outcome.CANCELLED, None, True, now)
        elif not attempt.is_working and attempt.silent_ms > limits.usual_ms:
            self._book_silence(attempt, now)

    def _book_silence(self, attempt: Entrant, now: float) -> None:
        stalled_after_s = max(self.limits(attempt).stalled_after_ms, UNLEARNED_MS) / 1000
        began = now - attempt.silent_ms / 1000
        was_left = attempt.outcome is Outcome.CANCELLED
        self.breaker(attempt.variant).record_silence(began, stalled_after_s, now, was_left)

    def _teach(self, attempt: Entrant) -> None:
        # A hedge is seen to finish mostly when it is quick, which would flatter it.
        if self._learns and attempt.in_first_lane and not attempt.is_cache_hit:
            fingerprint, streamed, workload = self.key(attempt.variant)
            silence_ms, tokens = round(attempt.longest_silence_ms), attempt.silent_tokens
            self.route.teach(
                Timing(self.route.name, fingerprint, streamed, silence_ms, tokens, workload)
            )

    def _lacks_price(self, loser: Entrant) -> bool:
        """Only a bill gives OpenRouter's price, and a fallback may never win a race."""
        variant = loser.variant
        price = self.route.prices[variant.fingerprint]
        is_known = price.losers_seen >= _LOSERS_TO_SEE or (loser.in_first_lane and price.bills)
        return variant.upstream == OPENROUTER and not is_known

    def _charge_hedge(self, is_charged: bool) -> None:
        """A learned hedge is charged, won or lost, unless it is shown to have been needed."""
        if is_charged != self._hedge_is_charged:
            self._hedge_is_charged = is_charged
            (self.route.hedges.charge if is_charged else self.route.hedges.refund)()
