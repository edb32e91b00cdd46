"""Finds the first usable answer among a route's variants.

A race has at most two lanes. The first runs in the request's own task, and the hedge's starts at
T. Each lane takes the next variant from one queue, retries it at most once, and moves on. So no
variant is in both lanes, and none is asked again after a timeout.
"""

from collections.abc import Callable
from contextlib import nullcontext

import anyio

from understudy.gateway.proxy.attempt import Attempt
from understudy.gateway.proxy.jobs import Jobs
from understudy.gateway.proxy.route import LiveRoute
from understudy.gateway.proxy.upstream import UpstreamCall
from understudy.policies.answers import COMPLETED, Outcome, Role
from understudy.policies.failures import Cause, Failure, timed_out
from understudy.policies.race import PATIENCE, Retry, backoff_ms, decide_retry
from understudy.policies.routing import Variant

# Opens nothing yet. Also says whether that variant is asked for JSON.
Prepare = Callable[[Variant], tuple[UpstreamCall, bool]]


class Race:
    def __init__(
        self,
        route: LiveRoute,
        chain: list[Variant],
        prepare: Prepare,
        jobs: Jobs,
        *,
        streamed: bool,
        max_held_bytes: int,
    ) -> None:
        self.attempts: list[Attempt] = []
        self.hedge_was_put_off = False
        self._route = route
        # A variant that is rolled back in mid-request must still be rescued as the arm it was.
        self._lineup = route.lineup
        self._chain = chain
        self._queue = list(chain)
        self._prepare = prepare
        self._jobs = jobs
        self._streamed = streamed
        self._max_held_bytes = max_held_bytes
        self._deadline = jobs.now() + route.settings.deadline_ms / 1000
        self._hedge_after_ms: float | None = None
        self._first_lane = anyio.CancelScope()
        self._first_variant_ended = False
        self._first_lane_ended = False
        self._hedge_lane: anyio.CancelScope | None = None
        self._hedge_ended: anyio.Event | None = None
        self._winner: Attempt | None = None
        # Once the race is over: the outcome of attempts that it cut short.
        self._cut_as: Outcome | None = None

    async def run(self) -> Attempt:
        """The attempt to deliver: an answer, a stream that is still open, or else a failure."""
        route, jobs = self._route, self._jobs
        route.budget.earn()
        first = self._take() or self._queue.pop(0)
        self._hedge_after_ms = route.hedge_after_ms(first, self._streamed)
        jobs.call_after(route.settings.deadline_ms, lambda: self._stop(Outcome.TIMEOUT))
        if self._hedge_after_ms is not None and self._queue:
            # A variant that has only become slower than T could never show it.
            is_patient = route.breaker(first).probe_is_patient and route.settings.hedge_percentile
            jobs.call_after(
                self._hedge_after_ms * (PATIENCE if is_patient else 1), self._hedge_is_due
            )
        with self._first_lane:
            role = Role.FIRST if first is self._chain[0] else Role.FALLBACK
            await self._run_lane(first, role, in_first_lane=True)
        self._first_lane_ended = True
        if self._hedge_ended and not self._winner:
            await self._hedge_ended.wait()
        self._cut_as = self._cut_as or Outcome.LOST
        return self._winner or self._best_completed() or self._most_telling_failure()

    def _take(self) -> Variant | None:
        """The next variant that its breaker admits."""
        for position, variant in enumerate(self._queue):
            if self._route.breaker(variant).admit(self._jobs.now()):
                return self._queue.pop(position)
        return None

    def _hedge_is_due(self) -> None:
        if self._route.budget.is_spent and self._hedge_after_ms and not self._cut_as:
            self.hedge_was_put_off = True
            self._jobs.call_after((PATIENCE - 1) * self._hedge_after_ms, self._start_hedge)
        else:
            self._start_hedge()

    def _start_hedge(self) -> None:
        if self._cut_as or not self._queue:
            return
        # An open breaker is respected only while a healthier variant is in the race.
        leader_is_down = self._route.breaker(self.attempts[-1].variant).is_open
        if not (variant := self._take() or (self._queue.pop(0) if leader_is_down else None)):
            return
        lane, ended = self._hedge_lane, self._hedge_ended = anyio.CancelScope(), anyio.Event()

        async def hedge() -> None:
            with lane:
                await self._run_lane(variant, Role.HEDGE, in_first_lane=False)
            ended.set()

        self._jobs.start(hedge)

    async def _run_lane(self, variant: Variant, role: Role, *, in_first_lane: bool) -> None:
        while not self._cut_as:
            attempt = await self._attempt(variant, role, in_first_lane)
            if self._cut_as:
                return
            self._weigh(attempt)
            if (wait_ms := self._retry_wait_ms(attempt)) is not None:
                await anyio.sleep(wait_ms / 1000)
                role = Role.RETRY
                continue
            if self._cut_as:
                return
            self._first_variant_ended |= in_first_lane
            self._limit_the_wait_for_a_rescue()
            if not self._queue:
                return
            # The last variants standing are tried whatever their breakers say.
            variant, role = self._take() or self._queue.pop(0), Role.FALLBACK

    async def _attempt(self, variant: Variant, role: Role, in_first_lane: bool) -> Attempt:
        call, wants_json = self._prepare(variant)
        attempt = Attempt(
            self._route,
            variant,
            role,
            call,
            wants_json=wants_json,
            in_first_lane=in_first_lane,
            now=self._jobs.now,
        )
        self.attempts.append(attempt)
        limit_ms = self._route.settings.attempt_timeout_ms
        try:
            if role is Role.FIRST:
                await self._jobs.keep_step()
            with anyio.move_on_after(limit_ms / 1000) if limit_ms else nullcontext():
                await attempt.hold(self._max_held_bytes, lambda: self._empty_would_win(attempt))
            await self._jobs.keep_step()
        except anyio.get_cancelled_exc_class():
            await self._cut(attempt)
            raise
        if self._cut_as:
            # It became ready in the same instant as the winner.
            await self._cut(attempt)
        elif call.has_ended or attempt.ready_ms is None:
            if not call.has_ended:
                call.fail(timed_out(f"No answer within attempt_timeout_ms ({limit_ms})"))
            await attempt.end()
        return attempt

    async def _cut(self, attempt: Attempt) -> None:
        if self._cut_as is Outcome.TIMEOUT:
            attempt.call.fail(self._out_of_time())
            await attempt.end()
        else:
            was_overtaken = attempt.in_first_lane and self._winner is not None
            await attempt.end(self._cut_as or Outcome.CANCELLED, was_overtaken=was_overtaken)

    def _weigh(self, attempt: Attempt) -> None:
        """Decides what an attempt that has ended or committed means for the race."""
        if attempt.outcome in (None, Outcome.OK):
            return self._win(attempt)
        if attempt.outcome is Outcome.REFUSED:
            wins = self._leads(attempt)
        else:
            wins = attempt.is_well_formed_empty and self._empty_would_win(attempt)
        if wins:
            return self._win(attempt)
        if self._stands(attempt):
            self._queue.clear()
        elif attempt.cause is Cause.ACCOUNT:
            self._queue[:] = [v for v in self._queue if v.upstream != attempt.variant.upstream]
        return None

    def _limit_the_wait_for_a_rescue(self) -> None:
        # The first variant is no rescuer: a hedge's bad answer must not cut its time short.
        if self._hedge_after_ms and self._first_variant_ended and self._best_completed():
            # A quick variant's learned time says nothing of how long a slower one needs.
            times_ms = [self._route.hedge_after_ms(each, self._streamed) for each in self._chain]
            longest_ms = max(filter(None, times_ms))
            self._jobs.call_after(PATIENCE * longest_ms, lambda: self._stop(Outcome.LOST))

    def _leads(self, attempt: Attempt) -> bool:
        return attempt.in_first_lane or self._first_lane_ended

    def _accepts_empty(self, variant: Variant) -> bool:
        """Whether its well-formed answer stands when it fails `requires`."""
        rule = self._route.settings.answer.on_empty
        return rule == "return" or (rule == "auto" and not self._lineup.is_arm(variant))

    def _empty_would_win(self, attempt: Attempt) -> bool:
        is_primary = attempt.variant.fingerprint == self._lineup.primary.fingerprint
        return self._accepts_empty(attempt.variant) and (is_primary or self._leads(attempt))

    def _stands(self, attempt: Attempt) -> bool:
        """Whether it is an answer that needs no rescue."""
        return attempt.outcome in (Outcome.OK, Outcome.REFUSED) or (
            attempt.is_well_formed_empty and self._accepts_empty(attempt.variant)
        )

    def _retry_wait_ms(self, attempt: Attempt) -> float | None:
        if not attempt.failure:
            return None
        wait_ms = backoff_ms(attempt.failure, self._route.random.random())
        attempt.retry = decide_retry(
            attempt.failure,
            already_retried=attempt.role is Role.RETRY,
            wait_ms=wait_ms,
            hedge_after_ms=self._hedge_after_ms,
            variants_remain=bool(self._queue),
            time_left_ms=(self._deadline - self._jobs.now()) * 1000,
        )
        return wait_ms if attempt.retry is Retry.YES else None

    def _win(self, attempt: Attempt) -> None:
        self._winner, self._cut_as = attempt, Outcome.LOST
        if other_lane := self._hedge_lane if attempt.in_first_lane else self._first_lane:
            other_lane.cancel()

    def _stop(self, cut_as: Outcome) -> None:
        if not self._cut_as:
            self._cut_as = cut_as
            self._first_lane.cancel()
            if self._hedge_lane:
                self._hedge_lane.cancel()

    def _best_completed(self) -> Attempt | None:
        completed = [attempt for attempt in self.attempts if attempt.outcome in COMPLETED]
        return min(completed, key=lambda attempt: not self._stands(attempt), default=None)

    def _most_telling_failure(self) -> Attempt:
        failed = [attempt for attempt in self.attempts if attempt.failure]
        return min(failed, key=lambda attempt: attempt.cause is not Cause.TIMEOUT)

    def _out_of_time(self) -> Failure:
        return timed_out(f"No answer within deadline_ms ({self._route.settings.deadline_ms})")
