"""What is settled when a routed request arrives: whose it is, which variants may serve it and in
what order, and whether it is sampled."""

import time

from understudy.evaluation.records import Choice
from understudy.gateway.proxy.caller import Caller, Rejection, RejectReason
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.telemetry.boundary import contained
from understudy.policies.config.matches import ROUTE_PREFIX
from understudy.policies.config.services import FlagAssignment
from understudy.policies.jsonio import JsonObject
from understudy.policies.live_route import LiveRoute
from understudy.policies.routing import Arm, Variant, sticky
from understudy.policies.wire.assembly import can_assemble
from understudy.policies.wire.rendering import Request, can_serve, named_models

_NO = ("no", "false", "0", "off")


class Arrival:
    def __init__(
        self,
        serving: WorkerState,
        route: LiveRoute,
        caller: Caller,
        raw: bytes,
        body: JsonObject,
        asked: str,
    ) -> None:
        self._serving = serving
        self.route = route
        self.caller = caller
        # A reload in mid-request must not take an upstream from under it.
        self.upstreams = serving.policy.upstreams
        self.raw = raw
        self.at = time.time()
        self.streamed = body.get("stream") is True
        self.is_assembled = (
            route.settings.stream_upstream and not self.streamed and can_assemble(caller.wire, body)
        )
        self.user = caller.header(b"x-understudy-user") or caller.wire.user(body)
        self.session = str(body.get("session_id") or "") or caller.header(b"x-session-id")
        self.asked_model = asked
        names_the_route = asked.removeprefix(ROUTE_PREFIX) in ("", route.name)
        pinned_model = route.written_primary.model if names_the_route else asked
        self.chain = self._choose_chain(Request(caller.wire, body, pinned_model))
        self.assigned = self.chain[0]
        self.request = Request(caller.wire, body, pinned_model, self.assigned.lab)
        # Decided before the outcome is known, so that failures are sampled as often as successes.
        self.choice: Choice | None = None
        is_sampled = route.random.random() * 100 < route.settings.sample_percent
        if is_sampled and not self._says_no(b"x-understudy-sample"):
            with contained("samples"):
                self.choice = serving.sampler.choose(route.name, caller.wire, body, self.at)

    def _assign(self, body: JsonObject) -> Variant:
        route, assign = self.route, self.route.settings.assign
        key = None if assign == "request" else self.user
        if key is None:
            key = self._conversation_key(body)
        is_sticky = route.stays_together(key or self.caller.request_id) and key is not None
        drawn_by = key if key is not None and is_sticky else self.caller.request_id
        if isinstance(assign, FlagAssignment):
            flagged = self._serving.flags.variant_name(assign, key or self.caller.request_id)
            for arm in route.lineup.arms:
                if arm.variant.name == flagged and arm.is_compared:
                    halves = [Arm(arm.variant, 50), Arm(route.lineup.primary, 50)]
                    return sticky(route.name, drawn_by or self.caller.request_id, halves)
                if arm.variant.name == flagged:
                    return arm.variant
        if not (is_sticky and route.lineup.arms):
            return route.assigner.assign()
        return sticky(route.name, drawn_by, route.assigner.shares)

    def _conversation_key(self, body: JsonObject) -> str | None:
        """What keeps a session, with its prompt cache, or a tool loop on one model."""
        wire, cache_key = self.caller.wire, str(body.get("prompt_cache_key") or "")
        if self.session:
            return self.session
        if cache_key and self.route.lineup.arms:
            turns = len(wire.turns(body))
            if self._serving.cache_keys.is_session(self.route.name, cache_key, turns):
                return cache_key
        return wire.tool_loop_key(body)

    def _choose_chain(self, request: Request) -> list[Variant]:
        chain = self.route.lineup.chain(self._assign(request.body))
        chain += self._serving.callers_fallbacks(request.body, chain)
        chain = [each for each in chain if can_serve(request, self.upstreams[each.upstream], each)]
        if not chain:
            raise Rejection(
                RejectReason.BAD_REQUEST,
                f"No variant of route {self.route.name} has an upstream that speaks "
                f"{self.caller.wire.path} and honours the request's provider limits and plugins.",
            )
        return chain[:1] if self._says_no(b"x-understudy-fallback") else chain

    def _says_no(self, header: bytes) -> bool:
        return (value := self.caller.header(header)) is not None and value.lower() in _NO


def asked_model(body: JsonObject) -> str:
    """`model`, or else `models[0]`, without a preset."""
    return next(iter(named_models(body)), "").partition("@preset/")[0]
