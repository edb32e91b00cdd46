"""One call to one variant. What it sends is held back until it could win, so that a caller never
sees the start of an answer that another model has to finish."""

from collections.abc import Callable

from understudy.gateway.proxy.upstream import UpstreamCall
from understudy.policies.answers import COMPLETED, Answer, Outcome, PartialCheck, Role, classify
from understudy.policies.failures import Cause, Failure
from understudy.policies.race import LiveRoute
from understudy.policies.rescue import Retry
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
        on_end: Callable[["Attempt"], None],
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
        self.ready_ms: float | None = None
        self._route = route
        self._wants_json = wants_json
        self._on_end = on_end

    @property
    def failure(self) -> Failure | None:
        return self.answer.failure

    @property
    def cause(self) -> Cause | None:
        return self.failure.cause if self.failure else None

    async def hold(self, max_bytes: int, empty_would_stand: Callable[[], bool]) -> None:
        """Reads until the call ends, or until its stream is good enough to commit to."""
        call, requires = self.call, self._route.requires
        partial = PartialCheck(requires) if requires else None
        while True:
            self._held += await call.read()
            if len(self._held) > max_bytes:
                call.overflow()
            if call.has_ended:
                return
            if self._can_commit(None if empty_would_stand() else partial):
                self.ready_ms = self.call.elapsed_ms()
                return

    def take_held(self) -> bytes:
        held, self._held = self._held, bytearray()
        return bytes(held)

    async def end(self, cut_as: Outcome | None = None) -> None:
        """Settles the outcome, once, and closes the connection."""
        if self.outcome is not None:
            return
        self.answer = self.call.draft.answer()
        if cut_as is Outcome.CANCELLED and self.call.draft.is_finished:
            # Many callers stop reading at the finish reason. They had their answer.
            cut_as = None
        self.outcome = cut_as or classify(
            self.answer, wants_json=self._wants_json, requires=self._route.requires
        )
        self.latency_ms = self.call.elapsed_ms()
        if self.ready_ms is None and self.outcome in COMPLETED:
            self.ready_ms = self.latency_ms
        self._on_end(self)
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
        return draft.has_output and (
            partial is None or partial.holds(draft.text, has_media=draft.has_media)
        )
