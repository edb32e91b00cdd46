"""Carries out a race: its timers, its two lanes and their cancellation. `policies.race` decides.

The first lane runs in the request's own task. Only an attempt that may have to outlive its request
is read in another.
"""

from collections.abc import Callable
from contextlib import nullcontext

import anyio

from understudy.gateway.proxy.attempt import Attempt
from understudy.gateway.proxy.call import UpstreamCall
from understudy.gateway.proxy.jobs import Jobs
from understudy.policies.answers import Outcome, Role
from understudy.policies.entrants import RaceRequest
from understudy.policies.failures import Failure, timed_out
from understudy.policies.jsonio import JsonObject
from understudy.policies.learning import RouteLearner
from understudy.policies.live_route import LiveRoute
from understudy.policies.race import RaceRules
from understudy.policies.rescue import Retry
from understudy.policies.routing import Variant

# Opens nothing yet. Also gives the request as that variant sends it.
Prepare = Callable[[Variant, Role], tuple[UpstreamCall, JsonObject]]
# Whether a loser has been taken over, to run on unseen.
Adopt = Callable[[Attempt, RouteLearner], bool]


class Race:
    def __init__(
        self,
        route: LiveRoute,
        chain: list[Variant],
        prepare: Prepare,
        adopt: Adopt,
        jobs: Jobs,
        *,
        request: RaceRequest,
        max_held_bytes: int,
    ) -> None:
        self.attempts: list[Attempt] = []
        self._route = route
        self._rules = RaceRules(route, chain, request, jobs.now())
        self._learner = self._rules.learner
        self._prepare = prepare
        self._adopt = adopt
        self._jobs = jobs
        self._limits_providers = request.limits_providers
        self._max_held_bytes = max_held_bytes
        self._first_lane = anyio.CancelScope()
        self._hedge_lane: anyio.CancelScope | None = None
        self._hedge_ended: anyio.Event | None = None
        # The hedge's answer, while it waits for the first lane to be shown stalled.
        self._in_hand: Attempt | None = None
        self._winner: Attempt | None = None
        # Once the race is over: the outcome of attempts that it cut short.
        self._cut_as: Outcome | None = None

    @property
    def hedge_was_put_off(self) -> bool:
        return self._rules.hedge_was_put_off

    @property
    def is_overdue(self) -> bool:
        return self._rules.is_overdue(self.attempts, self._jobs.now())

    def has_hope(self, timeout_ms: float) -> bool:
        running = (attempt for attempt in self.attempts if not attempt.is_committed)
        return any(self._rules.is_worth_waiting_for(attempt, timeout_ms) for attempt in running)

    async def run(self) -> Attempt:
        """The attempt to deliver: an answer, a stream that is still open, or else a failure."""
        rules, jobs = self._rules, self._jobs
        jobs.call_after(self._route.settings.deadline_ms, lambda: self._stop(Outcome.TIMEOUT))
        try:
            with self._first_lane:
                await self._run_lane(rules.first, rules.first_role, in_first_lane=True)
        finally:
            self._learner.finish()
        rules.first_lane_ended = True
        if self._hedge_ended and not self._winner:
            await self._hedge_ended.wait()
        self._cut_as = self._cut_as or Outcome.LOST
        if (unused := self._in_hand) and unused is not self._winner:
            await self._cut(unused)
            unused.outcome = Outcome.LOST
        return self._winner or rules.best_of(self.attempts)

    def _consider_hedge(self, watched: Attempt) -> None:
        if self._cut_as or self._hedge_lane:
            return
        if wait_ms := self._rules.hedge_wait_ms(watched, self._jobs.now()):
            self._jobs.call_after(wait_ms, lambda: self._consider_hedge(watched))
        elif wait_ms is not None:
            self._start_hedge()

    def _consider_replacing(self, hedge: Attempt, limit: anyio.CancelScope) -> None:
        if wait_ms := self._rules.replace_wait_ms(hedge):
            self._jobs.call_after(wait_ms, lambda: self._consider_replacing(hedge, limit))
        elif wait_ms is not None:
            limit.cancel()

    def _start_hedge(self) -> None:
        if not (variant := self._rules.hedge(self.attempts[-1], self._jobs.now())):
            return
        lane, ended = self._hedge_lane, self._hedge_ended = anyio.CancelScope(), anyio.Event()

        async def hedge() -> None:
            with lane:
                await self._run_lane(variant, Role.HEDGE, in_first_lane=False)
            ended.set()

        self._jobs.start(hedge)

    async def _run_lane(self, variant: Variant | None, role: Role, *, in_first_lane: bool) -> None:
        rules, jobs = self._rules, self._jobs
        while variant and not self._cut_as:
            attempt = await self._attempt(variant, role, in_first_lane)
            if self._cut_as:
                return
            if rules.wins(attempt):
                if in_first_lane:
                    self._win(attempt)
                else:
                    self._in_hand = attempt
                    self._offer(attempt)
                return
            if self._in_hand:
                self._win(self._in_hand)
                return
            if attempt.failure:
                attempt.retry, wait_ms = rules.retry(attempt, attempt.failure, jobs.now())
                if attempt.retry is Retry.YES:
                    await anyio.sleep(wait_ms / 1000)
                    role = Role.RETRY
                    continue
            if left_ms := rules.give_up_on(attempt, self.attempts):
                jobs.call_after(left_ms, self._give_up)
            variant, role = rules.next_variant(jobs.now()), Role.FALLBACK

    async def _attempt(self, variant: Variant, role: Role, in_first_lane: bool) -> Attempt:
        rules, jobs = self._rules, self._jobs
        call, body = self._prepare(variant, role)
        attempt = Attempt(
            self._route,
            variant,
            role,
            call,
            body=body,
            limits_providers=self._limits_providers,
            in_first_lane=in_first_lane,
            on_end=self._book,
        )
        limit_ms = self._route.settings.attempt_timeout_ms
        limit = None
        if limit_ms or not in_first_lane:
            limit = anyio.move_on_after(limit_ms and limit_ms / 1000)
        if limit and not in_first_lane:
            self._consider_replacing(attempt, limit)
        elif (due_ms := rules.hedge_due_ms(attempt, not self.attempts, jobs.now())) is not None:
            jobs.call_after(due_ms, lambda: self._consider_hedge(attempt))
        self.attempts.append(attempt)
        hold = attempt.hold_apart if self._learner.losers_may_run_on else attempt.hold
        try:
            with limit or nullcontext():
                await hold(self._max_held_bytes, rules.empty_would_win)
        except anyio.get_cancelled_exc_class():
            await self._cut(attempt)
            raise
        if self._cut_as:
            # It became ready in the same instant as the winner.
            await self._cut(attempt)
        elif call.has_ended or not attempt.is_committed:
            if not call.has_ended:
                within = f"attempt_timeout_ms ({limit_ms})" if limit_ms else "its usual time"
                call.fail(timed_out(f"No answer within {within}"))
            await attempt.end()
        return attempt

    async def _cut(self, attempt: Attempt) -> None:
        if self._cut_as is Outcome.TIMEOUT:
            attempt.call.fail(self._out_of_time())
            await attempt.end()
        elif self._cut_as and not attempt.outcome and self._runs_on(attempt):
            attempt.settle(Outcome.LOST)
        else:
            await attempt.end(self._cut_as or Outcome.CANCELLED)

    def _runs_on(self, loser: Attempt) -> bool:
        return self._learner.is_worth_seeing(loser) and self._adopt(loser, self._learner)

    def _book(self, attempt: Attempt) -> None:
        self._learner.book(attempt, self._winner is not None, self._jobs.now())

    def _offer(self, hedge: Attempt) -> None:
        if self._cut_as:
            return
        if wait_ms := self._rules.yield_wait_ms(self._jobs.now()):
            self._jobs.call_after(wait_ms, lambda: self._offer(hedge))
        else:
            self._win(hedge)

    def _give_up(self) -> None:
        if wait_ms := self._rules.rescue_wait_ms(self.attempts):
            self._jobs.call_after(wait_ms, self._give_up)
        else:
            self._stop(Outcome.LOST)

    def _win(self, attempt: Attempt) -> None:
        self._winner, self._cut_as = attempt, Outcome.LOST
        self._learner.book_win(attempt, self._jobs.now())
        if other_lane := self._hedge_lane if attempt.in_first_lane else self._first_lane:
            other_lane.cancel()

    def _stop(self, cut_as: Outcome) -> None:
        if self._cut_as:
            return
        if self._in_hand:
            self._win(self._in_hand)
            return
        self._cut_as = cut_as
        self._first_lane.cancel()
        if self._hedge_lane:
            self._hedge_lane.cancel()

    def _out_of_time(self) -> Failure:
        return timed_out(f"No answer within deadline_ms ({self._route.settings.deadline_ms})")
