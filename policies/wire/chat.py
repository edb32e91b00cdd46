"""OpenAI's chat completions format."""

from typing import Any

from understudy.policies.answers import ToolCall
from understudy.policies.failures import Failure, broken, read_failure
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.base import (
    IsForeign,
    WireFormat,
    fill_prompt,
    says_nothing,
    split_system_turns,
    sse_event,
    text_of,
)
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.usage import inclusive_usage

_SENT_BACK = ("content", "tool_calls", "reasoning_details", "reasoning_content")
_OPENROUTERS_TURN_KEYS = (
    "reasoning",
    "reasoning_details",
    "annotations",
    "images",
    "cache_control",
)


class Chat(WireFormat):
    name = "chat"
    path = "/chat/completions"
    turns_key = "messages"
    output_limit_keys = ("max_tokens", "max_completion_tokens")
    standard_fields = frozenset(
        {
            *("model", "messages", "stream", "stream_options", "temperature", "top_p", "n"),
            *("stop", "seed", "max_tokens", "max_completion_tokens", "response_format", "tools"),
            *("tool_choice", "parallel_tool_calls", "frequency_penalty", "presence_penalty"),
            *("logit_bias", "logprobs", "top_logprobs", "reasoning_effort", "user"),
            *("modalities", "audio", "verbosity", "functions", "function_call"),
        }
    )

    def read_body(self, body: JsonObject, draft: Draft) -> None:
        self._read(body, "message", draft)
        if "choices" not in body and not draft.failure:
            draft.failure = broken("The upstream's reply has no choices")

    def read_event(self, event: JsonObject, draft: Draft) -> None:
        self._read(event, "delta", draft)

    def _read(self, reply: JsonObject, message_key: str, draft: Draft) -> None:
        if (usage := reply.get("usage")) and isinstance(usage, dict):
            draft.add_usage(inclusive_usage(usage, "prompt_tokens", "completion_tokens"))
        if reply.get("error"):
            draft.failure = read_failure(reply)
        for choice in reply.get("choices") or ():
            if choice.get("index"):
                continue
            _read_message(choice.get(message_key) or {}, draft, message_key == "message")
            reason = choice.get("finish_reason")
            if choice.get("error") or reason == "error":
                draft.failure = draft.failure or read_failure(choice)
            elif reason:
                draft.finish(reason, choice.get("native_finish_reason"))

    def output_format(self, body: JsonObject) -> JsonObject:
        requested = mapping(body.get("response_format"))
        return {**mapping(requested.get("json_schema")), "type": requested.get("type")}

    def with_response_schema(self, body: JsonObject, schema: JsonObject) -> JsonObject:
        return body | {"response_format": {"type": "json_schema", "json_schema": schema}}

    def with_system_prompt(self, body: JsonObject, template: str) -> JsonObject:
        system, conversation = split_system_turns(self.turns(body))
        prompt = {"role": "system", "content": fill_prompt(template, system)}
        return body | {"messages": [prompt, *conversation]}

    def without_signed_reasoning(self, body: JsonObject, is_foreign: IsForeign) -> JsonObject:
        turns = self.turns(body)
        if not any("reasoning_details" in turn for turn in turns):
            return body
        return body | {"messages": [_without_signed(turn, is_foreign) for turn in turns]}

    def with_standard_turns(self, body: JsonObject) -> JsonObject:
        return body | {"messages": [_standard_turn(turn) for turn in self.turns(body)]}

    def with_usage_asked(self, body: JsonObject) -> JsonObject:
        options = mapping(body.get("stream_options"))
        if body.get("stream") is not True or options.get("include_usage"):
            return body
        return body | {"stream_options": options | {"include_usage": True}}

    def is_filler(self, event: JsonObject) -> bool:
        return all(
            says_nothing(choice.get("delta"), "role") for choice in objects(event.get("choices"))
        )

    def holds_only_usage(self, event: JsonObject) -> bool:
        return bool(event.get("usage")) and not event.get("choices")

    def own_turns(self, reply: JsonObject) -> list[JsonObject]:
        message = mapping(reply["choices"][0].get("message"))
        kept = {key: message[key] for key in _SENT_BACK if message.get(key)}
        return [{"role": "assistant", "content": None, **kept}]

    def result_turns(self, results: list[tuple[ToolCall, str]]) -> list[JsonObject]:
        return [{"role": "tool", "tool_call_id": c.id, "content": text} for c, text in results]

    def is_tool_result(self, turn: JsonObject) -> bool:
        return turn.get("role") in ("tool", "function")

    def tool_schemas(self, body: JsonObject) -> dict[str, Any]:
        tools = objects(body.get("tools"))
        functions = [mapping(tool.get("function") or tool.get("custom")) for tool in tools]
        return {str(each["name"]): each.get("parameters") for each in functions if "name" in each}

    def error_event(self, failure: Failure) -> bytes:
        choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
        chunk = {"id": "", "object": "chat.completion.chunk", "created": 0, "model": ""}
        return sse_event({**chunk, **self.error_object(failure), "choices": [choice]})


def _read_message(message: JsonObject, draft: Draft, is_whole: bool) -> None:
    if content := message.get("content"):
        draft.add_text(text_of(content))
    if refusal := message.get("refusal"):
        draft.add_refusal(refusal)
    for position, call in enumerate(message.get("tool_calls") or ()):
        function = call.get("function") or call.get("custom") or {}
        arguments = function.get("arguments") or function.get("input")
        slot, takes_json = position if is_whole else call.get("index"), not call.get("custom")
        draft.add_tool_call(
            slot, call.get("id"), function.get("name"), arguments, takes_json=takes_json
        )
    if legacy := message.get("function_call"):
        draft.add_tool_call("legacy", None, legacy.get("name"), legacy.get("arguments"))
    if audio := message.get("audio"):
        if draft.has_media and audio.get("expires_at") and not audio.get("data"):
            # This is how an audio stream ends, with no finish reason.
            draft.finish()
        draft.has_media = True
    if message.get("images"):
        draft.has_media = True
    if reasoning := (
        message.get("reasoning")
        or message.get("reasoning_content")
        or message.get("reasoning_details")
    ):
        draft.add_reasoning(reasoning)


def _without_signed(turn: JsonObject, is_foreign: IsForeign) -> JsonObject:
    details = objects(turn.get("reasoning_details"))
    kept = [
        detail
        for detail in details
        if not (
            (detail.get("signature") or detail.get("data")) and is_foreign(detail.get("format"))
        )
    ]
    if len(kept) == len(details):
        return turn
    rest = {key: value for key, value in turn.items() if key != "reasoning_details"}
    return rest | {"reasoning_details": kept} if kept else rest


def _standard_turn(turn: JsonObject) -> JsonObject:
    standard = {key: value for key, value in turn.items() if key not in _OPENROUTERS_TURN_KEYS}
    if parts := objects(turn.get("content")):
        standard["content"] = [{k: v for k, v in p.items() if k != "cache_control"} for p in parts]
    return standard
