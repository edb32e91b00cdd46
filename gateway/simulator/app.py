"""The simulator's ASGI app: routing, the key, the record of calls and the bill."""

import itertools
import re
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from understudy.gateway.simulator import catalog
from understudy.gateway.simulator.behaviour import Error
from understudy.gateway.simulator.connection import (
    ClientLeft,
    Connection,
    Message,
    Receive,
    ReceivedCall,
    Send,
)
from understudy.gateway.simulator.delivery import Delivery, is_billed
from understudy.gateway.simulator.generation import compose, tokens_in, usage_of
from understudy.gateway.simulator.judge import SimulatedJudge, asks_for_a_verdict
from understudy.gateway.simulator.prompt import Prompt
from understudy.gateway.simulator.scenario import (
    ANY_MODEL,
    BehaviourChooser,
    Model,
    OtherEndpoint,
    Scenario,
)
from understudy.gateway.simulator.wire.base import Writer
from understudy.gateway.simulator.wire.chat import ChatWriter
from understudy.gateway.simulator.wire.messages import MessagesWriter
from understudy.gateway.simulator.wire.responses import ResponsesWriter
from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

PREFIX = "/api/v1"

_WRITERS: dict[str, type[Writer]] = {
    f"{PREFIX}/chat/completions": ChatWriter,
    f"{PREFIX}/responses": ResponsesWriter,
    f"{PREFIX}/messages": MessagesWriter,
}
_ENDPOINTS = re.compile(rf"{PREFIX}/models/(.+)/endpoints")
_ROUTING_SUFFIX = re.compile(r":(nitro|floor|exacto|online)$")


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.error = Error(status=status, message=message)


class Simulator:
    """Serve it with `running` or `serve`, which hand it each connection's transport."""

    def __init__(self, scenario: Scenario | None = None, *, keep_calls: int = 10_000) -> None:
        self._scenario = scenario or Scenario()
        self._calls: deque[ReceivedCall] = deque(maxlen=keep_calls)
        self._judge = SimulatedJudge(self._scenario.seed)
        self._choosers: dict[str, BehaviourChooser] = {}
        self._generations = itertools.count(1)
        self.total_calls = 0
        self.open_calls = 0
        self.peak_open_calls = 0
        self.billed_usd = 0.0
        for model_id, model in self._scenario.models.items():
            self.set_model(model_id, model)

    @property
    def calls(self) -> list[ReceivedCall]:
        """The latest calls, oldest first."""
        return list(self._calls)

    def calls_to(self, model_id: str) -> list[ReceivedCall]:
        return [call for call in self.calls if call.model == model_id]

    def set_model(self, model_id: str, spec: Model | Mapping[str, Any]) -> None:
        """Adds or replaces a model, from any thread. Its script and its blocks start afresh."""
        chooser = BehaviourChooser(Model.model_validate(spec), f"{self._scenario.seed}/{model_id}")
        self._choosers = {**self._choosers, model_id: chooser}

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        query = scope["query_string"].decode("latin-1")
        call = ReceivedCall(scope["method"], scope["path"], query, headers, time.monotonic())
        self.total_calls += 1
        self.open_calls += 1
        self.peak_open_calls = max(self.peak_open_calls, self.open_calls)
        left = False
        try:
            await self._answer(call, Connection(scope["state"]["transport"], receive, send))
        except ClientLeft:
            left = True
        finally:
            call.ended_at = time.monotonic()
            call.state = "closed_early" if left else "finished"
            self.open_calls -= 1

    async def _answer(self, call: ReceivedCall, connection: Connection) -> None:
        try:
            prompt = await self._read(call, connection)
            if call.method == "GET":
                await connection.send_json(200, self._look_up(call))
            elif call.method == "POST" and call.path in _WRITERS:
                await self._plan(call, prompt, connection).play()
            elif call.method == "POST" and call.path == f"{PREFIX}/embeddings":
                await connection.send_json(200, self._embed(call, prompt))
            else:
                raise _Refused(404, "Not Found")
        except _Refused as refused:
            body = _WRITERS.get(call.path, Writer).error_body(refused.error)
            await connection.send_json(refused.error.status, body)

    async def _read(self, call: ReceivedCall, connection: Connection) -> Prompt:
        """Records the call only once it is read, since other threads look at the record."""
        try:
            raw_body = await connection.read_body()
            if raw_body is None:
                raise _Refused(413, "The request is too large")
            call.raw_body = raw_body
            body = jsonio.decode(raw_body or b"{}")
            prompt = Prompt(body if isinstance(body, dict) else {})
            call.model = prompt.model or None
            return prompt
        except ValueError:
            raise _Refused(400, "The request is not valid JSON") from None
        finally:
            self._calls.append(call)

    def _look_up(self, call: ReceivedCall) -> JsonObject:
        if call.path == f"{PREFIX}/models":
            return catalog.models_body({name: a.model for name, a in self._choosers.items()})
        if call.path == f"{PREFIX}/key":
            self._check_key(call)
            return catalog.key_body(self.billed_usd)
        if (found := _ENDPOINTS.fullmatch(call.path)) and (chooser := self._find(found[1])):
            return catalog.endpoints_body(found[1], chooser.model)
        presets, slug = self._scenario.presets, call.path.removeprefix(f"{PREFIX}/presets/")
        if slug in presets:
            self._check_key(call)
            return {"data": {"slug": slug, "designated_version": {"config": presets[slug]}}}
        raise _Refused(404, "Not Found")

    def _embed(self, call: ReceivedCall, prompt: Prompt) -> JsonObject:
        usage = usage_of(self._admit(call, prompt).model, tokens_in(len(call.raw_body)), [])
        self._bill(call, usage.cost_usd)
        return catalog.embeddings_body(prompt.model, prompt.body.get("input"), usage)

    def _plan(self, call: ReceivedCall, prompt: Prompt, connection: Connection) -> Delivery:
        chooser = self._admit(call, prompt)
        if target := chooser.model.alias_of:
            chooser = self._find(target) or chooser
        writer_class = _WRITERS[call.path]
        is_stateful = prompt.body.get("store") or prompt.body.get("previous_response_id")
        if writer_class is ResponsesWriter and is_stateful:
            raise _Refused(400, "store and previous_response_id are not supported")
        behaviour, is_judging = chooser.next_behaviour(prompt), asks_for_a_verdict(prompt)
        if (endpoint := chooser.next_endpoint(prompt)) is None:
            raise _Refused(404, "All providers have been ignored.")
        if isinstance(endpoint, OtherEndpoint) and endpoint.does:
            behaviour = behaviour.overlaid(endpoint.does)
        if is_judging and '"prefer"' not in (behaviour.json_text or ""):
            verdict = self._judge.verdict(prompt, chooser.model.judge_error_percent)
            said = {"json_text": verdict, "text": None, "tool_calls": (), "refusal": None}
            behaviour = behaviour.model_copy(update=said)
        try:
            reply = compose(behaviour, prompt, chooser.model, tokens_in(len(call.raw_body)))
        except ValueError as error:
            raise _Refused(400, f"The simulator cannot fill this schema: {error}") from None
        if not is_judging:
            self._judge.hear(prompt, reply, behaviour.wrong)
        if is_billed(behaviour):
            self._bill(call, reply.usage.cost_usd)
        now = int(time.time())
        call.generation_id = f"gen-{now}-sim{next(self._generations):09}"
        model_id = chooser.model.reported_as or target or prompt.model
        is_asked = call.headers.get("x-openrouter-metadata") == "enabled"
        writer = writer_class(call.generation_id, now, model_id, endpoint.provider, is_asked)
        latency_s = chooser.draw_latency_s(behaviour)
        return Delivery(connection, writer, behaviour, reply, prompt.streamed, latency_s)

    def _admit(self, call: ReceivedCall, prompt: Prompt) -> BehaviourChooser:
        self._check_key(call)
        if not prompt.model:
            raise _Refused(400, "No models provided")
        chooser = self._find(prompt.model)
        if chooser is None:
            raise _Refused(400, f"{prompt.model} is not a valid model ID")
        if not prompt.turns:
            raise _Refused(400, "Input required: specify messages or input")
        return chooser

    def _check_key(self, call: ReceivedCall) -> None:
        key, given = self._scenario.api_key, call.headers.get("authorization")
        if key and given != f"Bearer {key}":
            raise _Refused(401, "User not found." if given else "Missing Authentication header")

    def _find(self, model_id: str) -> BehaviourChooser | None:
        choosers = self._choosers
        return (
            choosers.get(model_id)
            or choosers.get(_ROUTING_SUFFIX.sub("", model_id))
            or choosers.get(ANY_MODEL)
        )

    def _bill(self, call: ReceivedCall, cost_usd: float) -> None:
        call.cost_usd = cost_usd
        self.billed_usd += cost_usd
