"""Anthropic's Messages format."""

from typing import Any

from understudy.policies import jsonio
from understudy.policies.answers import ToolCall
from understudy.policies.failures import Failure, broken, read_failure
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.base import IsForeign, WireFormat, fill_prompt, sse_event
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.usage import itemised_usage

_THINKING = ("thinking", "redacted_thinking")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    529: "overloaded_error",
}


class Messages(WireFormat):
    name = "messages"
    path = "/messages"
    turns_key = "messages"
    output_limit_keys = ("max_tokens",)
    names_schemas = False
    required_headers = ((b"anthropic-version", b"2023-06-01"),)
    standard_fields = frozenset(
        {
            *("model", "messages", "system", "stream", "max_tokens", "temperature", "top_p"),
            *("top_k", "stop_sequences", "tools", "tool_choice", "thinking", "output_config"),
        }
    )

    def read_body(self, body: JsonObject, draft: Draft) -> None:
        if body.get("error"):
            draft.failure = read_failure(body)
        elif "content" not in body:
            draft.failure = broken("The upstream's reply has no content")
        for position, block in enumerate(body.get("content") or ()):
            _read_block(position, block, draft, jsonio.encode(block.get("input")).decode())
        _read_ending(body.get("stop_reason"), body.get("usage"), draft)
        if draft.hit_output_limit and draft.has_tool_call:
            # A body holds arguments as an object, which looks whole wherever it was cut.
            draft.is_malformed |= body["content"][-1].get("type") == "tool_use"

    def read_event(self, event: JsonObject, draft: Draft) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            draft.add_text(delta.get("text"))
            draft.add_reasoning(delta.get("thinking"))
            # The server's own tools stream their input too, and are no answer.
            if delta.get("partial_json") and draft.has_tool_call_at(event.get("index")):
                draft.add_tool_call(event.get("index"), None, None, delta["partial_json"])
        elif kind == "content_block_start":
            _read_block(event.get("index"), event["content_block"], draft, "")
        elif kind == "message_start":
            _read_ending(None, event["message"].get("usage"), draft)
        elif kind == "message_delta":
            _read_ending(event["delta"].get("stop_reason"), event.get("usage"), draft)
        elif kind == "message_stop":
            draft.finish()
        elif kind == "error" or event.get("error"):
            draft.failure = read_failure(event)

    def output_format(self, body: JsonObject) -> JsonObject:
        return mapping(mapping(body.get("output_config")).get("format"))

    def with_response_schema(self, body: JsonObject, schema: JsonObject) -> JsonObject:
        output_format = {"format": {"type": "json_schema", "schema": schema["schema"]}}
        return body | {"output_config": mapping(body.get("output_config")) | output_format}

    def with_system_prompt(self, body: JsonObject, template: str) -> JsonObject:
        return body | {"system": fill_prompt(template, [body.get("system")])}

    def without_signed_reasoning(self, body: JsonObject, is_foreign: IsForeign) -> JsonObject:
        turns = self.turns(body)
        kept = [_without_thinking(turn, is_foreign) for turn in turns]
        if all(before is after for before, after in zip(turns, kept, strict=True)):
            return body
        return body | {"messages": [turn for turn in kept if turn.get("content")]}

    def own_turns(self, reply: JsonObject) -> list[JsonObject]:
        return [{"role": "assistant", "content": reply["content"]}]

    def result_turns(self, results: list[tuple[ToolCall, str]]) -> list[JsonObject]:
        blocks = [{"type": "tool_result", "tool_use_id": c.id, "content": t} for c, t in results]
        return [{"role": "user", "content": blocks}]

    def is_tool_result(self, turn: JsonObject) -> bool:
        return any(block.get("type") == "tool_result" for block in objects(turn.get("content")))

    def tool_schemas(self, body: JsonObject) -> dict[str, Any]:
        tools = objects(body.get("tools"))
        return {str(tool["name"]): tool.get("input_schema") for tool in tools if "name" in tool}

    def user(self, body: JsonObject) -> str | None:
        return super().user({"user": mapping(body.get("metadata")).get("user_id")} | body)

    def error_object(self, failure: Failure) -> JsonObject:
        general = "api_error" if failure.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(failure.status, general)
        error = {"type": kind, **(failure.detail or {}), "message": failure.message}
        return {"type": "error", "error": error} | failure.beside

    def error_event(self, failure: Failure) -> bytes:
        return sse_event(self.error_object(failure), b"error")


def _read_block(slot: object, block: JsonObject, draft: Draft, arguments: str) -> None:
    kind = block.get("type")
    if kind == "text":
        draft.add_text(block.get("text"))
    elif kind == "tool_use":
        draft.add_tool_call(slot, block.get("id"), block.get("name"), arguments)
    elif kind == "image":
        draft.has_media = True
    elif kind in _THINKING:
        # The thought itself may be left out.
        draft.add_reasoning(block.get("thinking") or True)


def _read_ending(reason: str | None, usage: Any, draft: Draft) -> None:
    if isinstance(usage, dict):
        draft.add_usage(itemised_usage(usage, draft.usage))
    if reason:
        draft.finish(reason)


def _without_thinking(turn: JsonObject, is_foreign: IsForeign) -> JsonObject:
    blocks = objects(turn.get("content"))
    kept = [block for block in blocks if block.get("type") not in _THINKING]
    call_id = next((block.get("id") for block in kept if block.get("type") == "tool_use"), None)
    return turn | {"content": kept} if len(kept) < len(blocks) and is_foreign(call_id) else turn
