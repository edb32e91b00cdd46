"""One model's go at one case, with every call that is made on its account."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from understudy.evaluation.suites.call_log import Call, Slot
from understudy.evaluation.suites.calls import Calls, rendered
from understudy.evaluation.suites.cases import Case
from understudy.evaluation.suites.hooks import Hook, Hooks
from understudy.evaluation.suites.resolver import Resolver
from understudy.policies.answers import Answer
from understudy.policies.config.services import Upstream
from understudy.policies.jsonio import JsonObject
from understudy.policies.routing import Variant
from understudy.policies.wire import CHAT
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.rendering import Request, privacy_limits

UNDER_TEST = ""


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
        self, speaker: str, upstream: str, wire: WireFormat, body: JsonObject, *, goes_on: bool
    ) -> Call:
        step = sum(call.slot.speaker == speaker for call in self.calls)
        slot = Slot(self.case.id, self.variant.name, self.trial, speaker, step)
        call = await self.resources.calls.call(slot, upstream, wire, body, goes_on=goes_on)
        self.calls.append(call)
        return call


@dataclass(frozen=True)
class CaseServices:
    """The `Services` of a scorer or of the simulated user, whose calls go under its own name."""

    case_run: CaseRun
    speaker: str

    async def call(self, variant: Variant, chat_body: JsonObject) -> Answer:
        # It is shown the case's text, so it is bound by the case's privacy limits.
        if limits := privacy_limits(self.case_run.request.body):
            chat_body = chat_body | {"provider": chat_body.get("provider", {}) | limits}
        body = rendered(Request(CHAT, chat_body), variant, self.case_run.resources.upstreams)
        call = await self.case_run.call(self.speaker, variant.upstream, CHAT, body, goes_on=False)
        return call.answer

    async def ask(self, hook: Hook, question: JsonObject) -> Any:
        return await self.case_run.resources.hooks.ask(hook, question, self._about)

    async def resolve(self, item: Any) -> str | None:
        return await self.case_run.resources.resolver.resolve(item, self._about)

    @property
    def _about(self) -> str:
        return f"case {self.case_run.case.id}"
