"""Carries out a race: its timers, its two lanes and their cancellation. `policies.race` decides.

The first lane runs in the request's own task, so a request that needs no hedge starts no task.
"""

from collections.abc import Callable
from contextlib import nullcontext

import anyio

from understudy.gateway.proxy.attempt import Attempt
from understudy.gateway.proxy.jobs import Jobs
from understudy.gateway.proxy.upstream import UpstreamCall
from understudy.policies.answers import Outcome, Role
from understudy.policies.failures import Failure, timed_out
from understudy.policies.race import LiveRoute, RaceRules
from understudy.policies.rescue import Retry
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
        self._rules = RaceRules(route, chain, streamed, jobs.now())
        self._prepare = prepare
        self._jobs = jobs
        self._max_held_bytes = max_held_bytes
        self._first_lane = anyio.CancelScope()
        self._hedge_lane: anyio.CancelScope | None = None
        self._hedge_ended: anyio.Event | None = None
        self._winner: Attempt | None = None
        # Once the race is over: the outcome of attempts that it cut short.
        self._cut_as: Outcome | None = None

    async def run(self) -> Attempt:
        """The attempt to deliver: an answer, a stream that is still open, or else a failure."""
        rules, jobs = self._rules, self._jobs
        jobs.call_after(self._route.settings.deadline_ms, lambda: self._stop(Outcome.TIMEOUT))
        if (due_ms := rules.hedge_due_ms()) is not None:
            jobs.call_after(due_ms, self._hedge_is_due)
        with self._first_lane:
            await self._run_lane(rules.first, rules.first_role, in_first_lane=True)
        rules.first_lane_ended = True
        if self._hedge_ended and not self._winner:
            await self._hedge_ended.wait()
        self._cut_as = self._cut_as or Outcome.LOST
        return self._winner or rules.best_of(self.attempts)

    def _hedge_is_due(self) -> None:
        if not self._cut_as and (wait_ms := self._rules.hedge_put_off_ms()):
            self.hedge_was_put_off = True
            self._jobs.call_after(wait_ms, self._start_hedge)
        else:
            self._start_hedge()

    def _start_hedge(self) -> None:
        running, now = self.attempts[-1].variant, self._jobs.now()
        if self._cut_as or not (variant := self._rules.hedge(running, now)):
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
                self._win(attempt)
                return
            if attempt.failure:
                attempt.retry, wait_ms = rules.retry(attempt, attempt.failure, jobs.now())
                if attempt.retry is Retry.YES:
                    await anyio.sleep(wait_ms / 1000)
                    role = Role.RETRY
                    continue
            if left_ms := rules.give_up_on(attempt, self.attempts):
                jobs.call_after(left_ms, lambda: self._stop(Outcome.LOST))
            variant, role = rules.next_variant(jobs.now()), Role.FALLBACK

    async def _attempt(self, variant: Variant, role: Role, in_first_lane: bool) -> Attempt:
        call, wants_json = self._prepare(variant)
        attempt = Attempt(
            self._route,
            variant,
            role,
            call,
            wants_json=wants_json,
            in_first_lane=in_first_lane,
            on_end=self._book,
        )
        self.attempts.append(attempt)
        limit_ms = self._route.settings.attempt_timeout_ms
        try:
            if role is Role.FIRST:
                await self._jobs.keep_step()
            with anyio.move_on_after(limit_ms / 1000) if limit_ms else nullcontext():
                await attempt.hold(
                    self._max_held_bytes, lambda: self._rules.empty_would_win(attempt)
                )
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
            await attempt.end(self._cut_as or Outcome.CANCELLED)

    def _book(self, attempt: Attempt) -> None:
        self._rules.book(attempt, self._winner is not None, self._jobs.now())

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

    def _out_of_time(self) -> Failure:
        return timed_out(f"No answer within deadline_ms ({self._route.settings.deadline_ms})")
