"""The one path by which a run reaches a model: from its log if it can, else live and metered."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from understudy.evaluation.calls.meter import Meter, Metered
from understudy.evaluation.calls.models import CatalogError
from understudy.evaluation.calls.retries import Retries
from understudy.evaluation.scoring.cases import Case
from understudy.evaluation.scoring.hooks import Hook, Hooks
from understudy.evaluation.suites.call_log import RECORDING, Call, CallLog, Slot, request_hashes
from understudy.evaluation.suites.resolver import Resolver
from understudy.evaluation.suites.sample_cases import headers_of
from understudy.policies import jsonio
from understudy.policies.answers import Answer
from understudy.policies.config.services import Upstream
from understudy.policies.errors import ConfigError
from understudy.policies.failures import Cause
from understudy.policies.jsonio import JsonObject
from understudy.policies.routing import Variant
from understudy.policies.wire import CHAT
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.limits import STRICTEST, with_limits
from understudy.policies.wire.rendering import Request, can_serve, preset_of, render

# A suite can outrun a rate limit that production never meets, which is no fault of the model.
_RETRIES = Retries(throttled=6, broken=2, has_queue=False)


UNDER_TEST = ""


def rendered(request: Request, variant: Variant, upstreams: Mapping[str, Upstream]) -> JsonObject:
    """The body that the gateway would send for this variant."""
    upstream = upstreams.get(variant.upstream)
    if upstream is None:
        raise ConfigError(
            f"{variant.name} is on upstream {variant.upstream!r}, which no policy defines. "
            "Name the policy with --policy."
        )
    pinned = replace(request, pinned_model=request.pinned_model or variant.model)
    if not can_serve(pinned, upstream, variant):
        raise ConfigError(
            f"Upstream {variant.upstream} cannot take this {request.wire.name} request for "
            f"{variant.name}. Check the upstream's `formats`, `honours` and `provider` against the "
            "request's limits."
        )
    return render(pinned, variant, upstream)


class Calls:
    def __init__(
        self,
        call_log: CallLog | None,
        meter: Meter | None,
        *,
        timeout_ms: float,
        max_output_tokens: int,
        keep: Callable[[Call], None],
        may_replace: bool,
    ) -> None:
        """`keep` is given each live call. `may_replace` lets one stand in for a stale reply."""
        self._call_log = call_log
        self._meter = meter
        self._timeout_ms = timeout_ms
        self._max_output_tokens = max_output_tokens
        self._keep = keep
        self._may_replace = may_replace
        self.made: list[Call] = []

    async def check_prices(self, variants: Iterable[Variant]) -> None:
        """So that a mistyped model is found before the others have been paid for."""
        for variant in variants:
            if self._meter:
                try:
                    await self._meter.price(variant.upstream, CHAT, {"model": variant.model})
                except CatalogError as error:
                    raise _no_catalog(error) from None

    async def call(
        self,
        slot: Slot,
        upstream: str,
        wire: WireFormat,
        body: JsonObject,
        *,
        keeps_turns: bool,
        headers: Mapping[str, str] | None = None,
        about: JsonObject | None = None,
    ) -> Call:
        """Raises CapReached. `keeps_turns` keeps the reply as a conversation needs it."""
        # The meter adds this limit, and a reply under one says nothing of another.
        added = {} if wire.output_limit(body) else {"max_output_tokens": self._max_output_tokens}
        hashes = request_hashes(upstream, body | added | ({"headers": headers} if headers else {}))
        call = self._call_log.calls.get(slot) if self._call_log else None
        if call is None or not call.answers(hashes, body):
            is_under_test = not slot.speaker
            if self._meter is None or (is_under_test and not self._may_replace):
                raise self._not_in_log(slot, call, hashes)
            tries = await self._live(self._meter, upstream, wire, body, headers, about)
            call = _as_call(slot, hashes, tries, wire if keeps_turns else None)
            self._keep(call)
        self.made.append(call)
        return call

    async def _live(
        self,
        meter: Meter,
        upstream: str,
        wire: WireFormat,
        body: JsonObject,
        headers: Mapping[str, str] | None,
        about: JsonObject | None,
    ) -> list[Metered]:
        tries: list[Metered] = []
        try:
            last = await meter.call(
                upstream,
                wire,
                body,
                timeout_ms=self._timeout_ms,
                retries=_RETRIES,
                on_try=tries.append,
                headers=headers,
                about=about,
            )
        except CatalogError as error:
            raise _no_catalog(error) from None
        failure = last.reply.answer.failure
        if failure and last.was_unreached:
            raise ConfigError(
                f"Upstream {upstream} cannot be reached. {failure.message}. "
                "Check its base_url and the network."
            )
        if failure and failure.cause is Cause.ACCOUNT:
            raise ConfigError(
                f"Upstream {upstream} answered {failure.status}: {failure.message:.200}. "
                "Check the key and its credit."
            )
        return tries

    def _not_in_log(self, slot: Slot, call: Call | None, hashes: dict[str, str]) -> ConfigError:
        assert self._call_log
        what = f"case {slot.case} for {slot.variant}"
        what += f" (trial {slot.trial})" if slot.trial > 1 else ""
        what += f", the call of {slot.speaker}" if slot.speaker else ""
        if self._call_log.header.format == RECORDING:
            fix = "Record it again with --record and --max-cost."
        elif slot.speaker:
            fix = "Add --max-cost to make that call now."
        else:
            fix = "Use --resume with --max-cost to make the calls that it lacks."
        if call is None:
            return ConfigError(f"{self._call_log.path}: has no reply to {what}. {fix}")
        changed = sorted({key for key, _ in call.request.items() ^ hashes.items()})
        return ConfigError(
            f"{self._call_log.path}: holds the reply to a different request. In {what}, "
            f"{', '.join(changed)} changed. {fix}"
        )


def _as_call(
    slot: Slot, hashes: dict[str, str], tries: list[Metered], conversation: WireFormat | None
) -> Call:
    reply = tries[-1].reply
    answer = reply.answer
    if answer.failure:
        # The upstream's own error object can quote the prompt and name the account.
        answer = replace(answer, failure=replace(answer.failure, detail=None, beside={}))
    own_turns = []
    if conversation and not (answer.failure or answer.is_blank):
        own_turns = conversation.own_turns(jsonio.decode(reply.body))
    return Call(
        slot,
        hashes,
        answer,
        round(reply.latency_ms, 1),
        cost_usd=sum(each.cost_usd or 0 for each in tries),
        cost_is_partial=any(each.cost_usd is None for each in tries),
        cut_by_our_limit=tries[-1].cut_by_our_limit,
        own_turns=own_turns,
    )


def _no_catalog(error: CatalogError) -> ConfigError:
    return ConfigError(f"{error}, so no cost can be capped. Check its base_url and the network.")


@dataclass(frozen=True)
class RunResources:
    """What all the case runs of a run share."""

    calls: Calls
    hooks: Hooks
    resolver: Resolver
    upstreams: Mapping[str, Upstream]


@dataclass
class CaseRun:
    resources: RunResources
    case: Case
    request: Request
    variant: Variant
    trial: int
    calls: list[Call] = field(default_factory=list)

    async def call(
        self, speaker: str, upstream: str, wire: WireFormat, body: JsonObject, *, keeps_turns: bool
    ) -> Call:
        step = sum(call.slot.speaker == speaker for call in self.calls)
        slot = Slot(self.case.id, self.variant.name, self.trial, speaker, step)
        is_under_test = speaker == UNDER_TEST
        call = await self.resources.calls.call(
            slot,
            upstream,
            wire,
            body,
            keeps_turns=keeps_turns,
            headers=headers_of(self.case) if is_under_test else None,
            about=None if is_under_test else self.request.body,
        )
        self.calls.append(call)
        return call


@dataclass(frozen=True)
class CaseServices:
    """The `Services` of a scorer or of the simulated user, whose calls go under its own name."""

    case_run: CaseRun
    speaker: str

    async def call(self, variant: Variant, chat_body: JsonObject) -> Answer:
        # It is shown the case's text, so it is bound by the case's privacy limits.
        shown, upstreams = self.case_run.request.body, self.case_run.resources.upstreams
        upstream = upstreams.get(variant.upstream)
        if preset_of(shown) and upstream and not upstream.is_openrouter:
            chat_body = with_limits(chat_body, {"provider": STRICTEST})
        body = rendered(Request(CHAT, with_limits(chat_body, shown)), variant, upstreams)
        call = await self.case_run.call(
            self.speaker, variant.upstream, CHAT, body, keeps_turns=False
        )
        return call.answer

    async def ask(self, hook: Hook, question: JsonObject) -> Any:
        return await self.case_run.resources.hooks.ask(hook, question, self._about)

    async def resolve(self, item: Any) -> str | None:
        return await self.case_run.resources.resolver.resolve(item, self._about)

    @property
    def _about(self) -> str:
        return f"case {self.case_run.case.id}"
