"""One call to one variant. What it sends is held back until it could win, so that a caller never
sees the start of an answer that another model has to finish."""

import asyncio
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from understudy.evaluation.calls.models import StreamLimits
from understudy.gateway.proxy.call import UpstreamCall
from understudy.policies.answers import Answer, Outcome, PartialCheck, Role, classify
from understudy.policies.costs import BYTES_PER_TOKEN
from understudy.policies.failures import Cause, Failure, under_pins
from understudy.policies.jsonio import JsonObject
from understudy.policies.live_route import LiveRoute
from understudy.policies.rescue import Retry
from understudy.policies.routing import Variant
from understudy.policies.wire.rendering import chooses_providers

_CACHE_HIT = (b"x-openrouter-cache-status", b"HIT")
# What comes this soon after a silence was written during it.
_BURST_MS = 200


class HeldBytes:
    """A stream's events, packed: as they come, a long thought takes eighty times its text."""

    _BLOCK_BYTES = 2**15

    def __init__(self) -> None:
        self.length = 0
        self._blocks: deque[bytes] = deque()
        self._rest = bytearray()

    def add(self, piece: bytes) -> int:
        """Returns the size of the block that this filled, if any."""
        self.length += len(piece)
        self._rest += piece
        if len(self._rest) < self._BLOCK_BYTES:
            return 0
        self._blocks.append(zlib.compress(self._rest, 1))
        self._rest.clear()
        return len(self._blocks[-1])

    def take(self) -> Iterator[bytes]:
        while self._blocks:
            yield zlib.decompress(self._blocks.popleft())
        rest, self._rest = self._rest, bytearray()
        yield bytes(rest)


class Attempt:
    def __init__(
        self,
        route: LiveRoute,
        variant: Variant,
        role: Role,
        call: UpstreamCall,
        *,
        body: JsonObject,
        limits_providers: bool,
        in_first_lane: bool,
        on_end: Callable[["Attempt"], None],
    ) -> None:
        self.variant = variant
        self.role = role
        self.call = call
        self.in_first_lane = in_first_lane
        self._held = HeldBytes()
        # A plain reply's.
        self.body = b""
        self.outcome: Outcome | None = None
        self.retry: Retry | None = None
        self.answer = Answer()
        self.latency_ms = 0.0
        self.is_committed = False
        self.longest_silence_ms = 0.0
        self.rivals_tokens = 0
        self._reading: asyncio.Task[None] | None = None
        self._limits_providers = limits_providers
        self._route = route
        self._wants_json = call.wire.wants_json(body)
        self.chooses_providers = chooses_providers(body)
        self._may_call_tools = bool(body.get("tools") or body.get("functions"))
        # The bytes that it had sent before its longest silence, and just after.
        self._burst: tuple[int, int | None] = 0, 0
        self._on_end: Callable[[Attempt], None] | None = on_end

    @property
    def failure(self) -> Failure | None:
        return self.answer.failure

    @property
    def cause(self) -> Cause | None:
        return self.failure.cause if self.failure else None

    @property
    def callers_status(self) -> int:
        if not self.failure:
            return 200
        # The one timeout status that no SDK sends again.
        return 408 if self.cause is Cause.TIMEOUT else self.failure.status

    @property
    def silent_ms(self) -> float:
        return self.call.silent_ms()

    @property
    def silent_tokens(self) -> int:
        draft = self.call.draft
        tokens = draft.usage.output_tokens if draft.usage else 0
        if not draft.is_stream:
            return tokens
        before, after = self._burst
        burst_bytes = (draft.sent_bytes if after is None else after) - before
        return max(0, tokens - draft.sent_bytes // BYTES_PER_TOKEN) + burst_bytes // BYTES_PER_TOKEN

    @property
    def is_working(self) -> bool:
        return self.call.draft.has_reasoning or self.call.draft.has_output

    @property
    def may_pause(self) -> bool:
        # Reasoning pauses for far longer than the wait for a first token, and some models write a
        # tool call in silence.
        is_writing = self.call.is_assembled and self.call.draft.has_text
        return self.is_working and (self._may_call_tools or not is_writing)

    @property
    def has_begun(self) -> bool:
        return self.call.status == 200

    @property
    def is_cache_hit(self) -> bool:
        return _CACHE_HIT in self.call.headers

    async def hold(self, max_bytes: int, empty_would_stand: Callable[["Attempt"], bool]) -> None:
        """Reads until the call ends, or until its stream is good enough to commit to."""
        call, requires = self.call, self._route.requires
        partial = PartialCheck(requires) if requires else None
        while True:
            silent_since_ms = call.elapsed_ms() - call.silent_ms()
            sent_bytes = call.draft.sent_bytes
            piece = await call.read()
            if not call.is_stream:
                self.body = piece
            elif (grown := self._held.add(piece)) and (failure := call.hold(grown)):
                call.has_ended, call.draft.failure = True, failure
            elif self._held.length > max_bytes:
                call.overflow()
            if call.has_ended or not call.is_silent:
                if (silence_ms := call.elapsed_ms() - silent_since_ms) > self.longest_silence_ms:
                    self._note_longest(silence_ms, sent_bytes)
                # A stream that has lost is billed as it goes, so its reader decides on the rest.
                if call.has_ended or (self.outcome and self.is_working):
                    return
            if self._can_commit(None if empty_would_stand(self) else partial):
                self.is_committed = True
                return

    async def hold_apart(
        self, max_bytes: int, empty_would_stand: Callable[["Attempt"], bool]
    ) -> None:
        """In a task of its own, which goes on if this one is cancelled, until `close`."""
        self._reading = asyncio.create_task(self.hold(max_bytes, empty_would_stand))
        await asyncio.shield(self._reading)

    async def shows_work(self, within_ms: float) -> bool:
        """Whether a loser that was held apart ends, or streams something, in that time."""
        if self._reading is None:
            return False
        await asyncio.wait([self._reading], timeout=max(0, within_ms) / 1000)
        return self._reading.done()

    async def read_to_end(self, write: Callable[[bytes], Awaitable[None]] | None = None) -> None:
        """Passes what it has held, and the rest of its stream, to `write`."""
        settings = self._route.settings
        limits = StreamLimits(settings.stream_idle_ms, settings.stream_max_ms)
        await self.call.read_to_end(limits, write, self._held.take() if write else ())

    def so_far(self) -> tuple[Outcome | None, Answer]:
        """No outcome while it is still open."""
        draft = self.call.draft
        if draft.failure and self._limits_providers:
            draft.failure = under_pins(draft.failure)
        answer = draft.answer()
        if not (self.call.has_ended or draft.is_finished):
            return None, answer
        return classify(answer, wants_json=self._wants_json, requires=self._route.requires), answer

    def settle(self, cut_as: Outcome | None = None) -> None:
        if self.call.is_assembled and not (cut_as or self.call.draft.failure):
            self.body = self.call.assemble(self._held.take())
        outcome, self.answer = self.so_far()
        if (
            cut_as is Outcome.CANCELLED
            and self.call.draft.is_finished
            and not self.call.is_assembled
        ):
            # Many callers stop reading at the finish reason. They had their answer.
            cut_as = None
        self.outcome = cut_as or outcome
        self.latency_ms = self.call.elapsed_ms()
        # One that runs on must not keep its race, and so its caller's body, alive.
        on_end, self._on_end = self._on_end, None
        if on_end:
            on_end(self)

    async def end(self, cut_as: Outcome | None = None) -> None:
        """Settles the outcome, once, and closes the connection."""
        if self.outcome is None:
            self.settle(cut_as)
            await self.close()

    async def close(self) -> None:
        if reading := self._reading:
            self._reading = None
            reading.cancel()
        await self.call.close()

    def summary(self) -> dict[str, object]:
        """For the log: no prose of the upstream's, which can quote the prompt."""
        status = self.failure.status if self.failure else self.call.status
        draft = self.call.draft
        if_known = {
            "retry": self.retry,
            "provider": draft.provider,
            "answering_model": draft.model,
            "generation_id": draft.generation_id,
            "finish_reason": draft.finish_reason,
        }
        return {
            "variant": self.variant.name,
            "role": self.role,
            "outcome": self.outcome,
            "status": status,
            "ms": round(self.latency_ms),
        } | {key: value for key, value in if_known.items() if value}

    def _note_longest(self, silence_ms: float, sent_bytes: int) -> None:
        def end_burst() -> None:
            if self._burst == (sent_bytes, None):
                self._burst = sent_bytes, self.call.draft.sent_bytes

        self.longest_silence_ms = silence_ms
        if silence_ms > _BURST_MS and self.call.is_stream:
            self._burst = sent_bytes, None
            asyncio.get_running_loop().call_later(_BURST_MS / 1000, end_burst)

    def _can_commit(self, partial: PartialCheck | None) -> bool:
        draft, mode = self.call.draft, self._route.settings.stream_commit
        # A refusal is short, and may have to wait for another attempt, so it is read whole.
        if mode == "complete" or draft.has_refusal or self.call.is_assembled:
            return False
        if draft.has_tool_call or (mode == "reasoning" and draft.has_reasoning):
            return True
        return draft.has_output and (
            partial is None or partial.holds(draft.text, has_media=draft.has_media)
        )
