"""One call to one variant. What it sends is held back until it could win, so that a caller never
sees the start of an answer that another model has to finish."""

from collections.abc import Awaitable, Callable

import anyio

from understudy.gateway.proxy.jobs import Jobs
from understudy.gateway.proxy.route import LiveRoute
from understudy.gateway.proxy.upstream import UpstreamCall
from understudy.policies.answers import COMPLETED, Answer, Outcome, PartialCheck, Role, classify
from understudy.policies.config.route import Route
from understudy.policies.failures import Cause, Failure, timed_out
from understudy.policies.race import Retry
from understudy.policies.routing import Variant


class Attempt:
    def __init__(
        self,
        route: LiveRoute,
        variant: Variant,
        role: Role,
        call: UpstreamCall,
        *,
        wants_json: bool,
        in_first_lane: bool,
        now: Callable[[], float],
    ) -> None:
        self.variant = variant
        self.role = role
        self.call = call
        self.in_first_lane = in_first_lane
        self._held = bytearray()
        self.outcome: Outcome | None = None
        self.retry: Retry | None = None
        self.answer = Answer()
        self.latency_ms = 0.0
        self.first_output_ms: float | None = None
        self.ready_ms: float | None = None
        self._route = route
        self._wants_json = wants_json
        self._now = now
        self._started = now()

    @property
    def failure(self) -> Failure | None:
        return self.answer.failure

    @property
    def cause(self) -> Cause | None:
        return self.failure.cause if self.failure else None

    @property
    def is_well_formed_empty(self) -> bool:
        return self.outcome is Outcome.EMPTY and not self.answer.is_blank

    async def hold(self, max_bytes: int, empty_would_stand: Callable[[], bool]) -> None:
        """Reads until the call ends, or until its stream is good enough to commit to."""
        call, requires = self.call, self._route.requires
        partial = PartialCheck(requires) if requires else None
        while True:
            self._held += await self.read()
            if len(self._held) > max_bytes:
                call.overflow()
            if call.has_ended:
                return
            if self._can_commit(None if empty_would_stand() else partial):
                self.ready_ms = self._elapsed_ms()
                return

    async def read(self) -> bytes:
        call = self.call
        piece = await call.read()
        if self.first_output_ms is None and call.is_stream and call.draft.has_output:
            self.first_output_ms = self._elapsed_ms()
        return piece

    def take_held(self) -> bytes:
        held, self._held = self._held, bytearray()
        return bytes(held)

    async def end(self, cut_as: Outcome | None = None, *, was_overtaken: bool = False) -> None:
        """Books the outcome, once, and closes the connection."""
        if self.outcome is not None:
            return
        self.answer = self.call.draft.answer()
        if cut_as is Outcome.CANCELLED and self.call.draft.is_finished:
            # Many callers stop reading at the finish reason. They had their answer.
            cut_as = None
        self.outcome = cut_as or classify(
            self.answer, wants_json=self._wants_json, requires=self._route.requires
        )
        self.latency_ms = self._elapsed_ms()
        if self.ready_ms is None and self.outcome in COMPLETED:
            self.ready_ms = self.latency_ms
        if was_overtaken or self.outcome is not Outcome.LOST:
            self._route.breaker(self.variant).record(self.outcome, self.cause, self._now())
        elif self.role is Role.HEDGE:
            self._route.budget.charge()
        await self.call.close()

    def summary(self) -> dict[str, object]:
        """For the log: no text of the upstream's, which can quote the prompt."""
        status = self.failure.status if self.failure else self.call.status
        return {
            "variant": self.variant.name,
            "role": self.role,
            "outcome": self.outcome,
            "status": status,
            "ms": round(self.latency_ms),
        } | ({"retry": self.retry} if self.retry else {})

    def _can_commit(self, partial: PartialCheck | None) -> bool:
        draft, mode = self.call.draft, self._route.settings.stream_commit
        # A refusal is short, and may have to wait for another attempt, so it is read whole.
        if mode == "complete" or draft.has_refusal:
            return False
        if draft.has_tool_call or (mode == "reasoning" and draft.has_reasoning):
            return True
        return draft.has_output and (partial is None or partial.holds(draft.text))

    def _elapsed_ms(self) -> float:
        return (self._now() - self._started) * 1000


async def relay(
    attempt: Attempt, write: Callable[[bytes], Awaitable[None]], settings: Route, jobs: Jobs
) -> None:
    """Passes on a stream that has won, and ends its attempt. It reads only as fast as the caller
    does, so a slow reader slows its upstream and fills no memory."""
    call = attempt.call
    # Time spent waiting for the caller is not the upstream's silence.
    silent_since: float | None = None
    limit = f"stream_max_ms ({settings.stream_max_ms})"

    def check_idle() -> None:
        nonlocal limit
        silent_ms = 0 if silent_since is None else (jobs.now() - silent_since) * 1000
        if silent_ms < settings.stream_idle_ms - 1:
            jobs.call_after(settings.stream_idle_ms - silent_ms, check_idle)
        else:
            limit = f"stream_idle_ms ({settings.stream_idle_ms})"
            scope.cancel()

    with anyio.move_on_after(settings.stream_max_ms / 1000) as scope:
        jobs.call_after(settings.stream_idle_ms, check_idle)
        await write(attempt.take_held())
        silent_since = jobs.now()
        while not call.has_ended:
            events_before = call.events_seen
            piece = await attempt.read()
            if call.events_seen != events_before:
                silent_since = None
            if piece:
                await write(piece)
            if silent_since is None:
                silent_since = jobs.now()
    if not call.has_ended:
        call.fail(timed_out(f"The stream was stopped at {limit}"))
    await attempt.end()
