"""OpenAI's Responses format."""

from typing import Any

from understudy.policies import jsonio
from understudy.policies.answers import ToolCall
from understudy.policies.failures import Failure, broken, read_failure
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.base import (
    IsForeign,
    WireFormat,
    fill_prompt,
    split_system_turns,
    sse_event,
    text_of,
)
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.tools import runs_on_client, tools_in
from understudy.policies.wire.usage import inclusive_usage

_CALLS = ("function_call", "custom_tool_call", "mcp_approval_request")
# These come whole, with their arguments as an object under one of these keys.
_BUILT_IN_CALLS = (
    *("local_shell_call", "shell_call", "apply_patch_call", "computer_call", "tool_search_call"),
)
_BUILT_IN_ARGUMENTS = ("action", "actions", "operation", "arguments")
_CALL_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_REASONING_DELTAS = (
    "response.reasoning_text.delta",
    "response.reasoning_summary_text.delta",
    "response.reasoning.delta",
)
# A call's arguments may come only when it is done. Text always comes in deltas.
_ITEMS_READ = {
    "response.output_item.added": (*_CALLS, "message", "reasoning"),
    "response.output_item.done": (*_CALLS, *_BUILT_IN_CALLS),
}
_FAILED = "response.failed"
_ENDINGS = ("response.completed", "response.incomplete", _FAILED, "response.done")


class Responses(WireFormat):
    name = "responses"
    path = "/responses"
    turns_key = "input"
    text_part_type = "input_text"
    output_limit_keys = ("max_output_tokens",)
    standard_fields = frozenset(
        {
            *("model", "input", "instructions", "stream", "temperature", "top_p", "text", "tools"),
            *("max_output_tokens", "tool_choice", "parallel_tool_calls", "reasoning", "include"),
            *("truncation", "store", "top_logprobs", "max_tool_calls", "user"),
        }
    )

    def read_body(self, body: JsonObject, draft: Draft) -> None:
        _read_output(body, draft)
        _read_ending(body, draft)
        if "output" not in body and not draft.failure:
            draft.failure = broken("The upstream's reply has no output")

    def read_event(self, event: JsonObject, draft: Draft) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            draft.add_text(event["delta"])
        elif kind in _CALL_DELTAS:
            slot, takes_json = event.get("output_index"), kind == _CALL_DELTAS[0]
            draft.add_tool_call(slot, None, None, event["delta"], takes_json=takes_json)
        elif kind in _REASONING_DELTAS:
            draft.add_reasoning(event.get("delta"))
        elif kind == "response.refusal.delta":
            draft.add_refusal(event["delta"])
        elif kind in _ITEMS_READ and event["item"].get("type") in _ITEMS_READ[kind]:
            _read_item(event.get("output_index"), event["item"], draft)
        elif kind == "response.image_generation_call.partial_image":
            draft.has_media = True
        elif kind in _ENDINGS:
            if not draft.has_output:
                _read_output(event["response"], draft)
            _read_ending(
                event["response"] | ({"status": "failed"} if kind == _FAILED else {}), draft
            )
        elif kind in ("error", "response.error") or event.get("error"):
            draft.failure = read_failure(event if event.get("error") else {"error": event})

    def output_format(self, body: JsonObject) -> JsonObject:
        return mapping(mapping(body.get("text")).get("format"))

    def with_response_schema(self, body: JsonObject, schema: JsonObject) -> JsonObject:
        output_format = {"type": "json_schema", **schema}
        return body | {"text": mapping(body.get("text")) | {"format": output_format}}

    def with_system_prompt(self, body: JsonObject, template: str) -> JsonObject:
        system, conversation = split_system_turns(self.turns(body))
        prompt = text_of(fill_prompt(template, [body.get("instructions"), *system]))
        return body | {"instructions": prompt} | ({"input": conversation} if system else {})

    def without_signed_reasoning(self, body: JsonObject, is_foreign: IsForeign) -> JsonObject:
        items = self.turns(body)
        kept: list[JsonObject] = []
        # Backwards, because the call that tells whose reasoning it is comes after it.
        call_id = None
        for item in reversed(items):
            call_id = item.get("call_id", None if item.get("role") == "user" else call_id)
            is_signed = item.get("encrypted_content") or item.get("signature")
            if not (is_signed and is_foreign(item.get("format") or call_id)):
                kept.append(item)
        return body if len(kept) == len(items) else body | {"input": kept[::-1]}

    def with_standard_turns(self, body: JsonObject) -> JsonObject:
        # OpenRouter stores nothing, while OpenAI stores a response unless told not to.
        return {"store": False} | body

    def own_turns(self, reply: JsonObject) -> list[JsonObject]:
        return objects(reply["output"])

    def result_turns(self, results: list[tuple[ToolCall, str]]) -> list[JsonObject]:
        return [{"type": "function_call_output", "call_id": c.id, "output": t} for c, t in results]

    def is_tool_result(self, turn: JsonObject) -> bool:
        return str(turn.get("type")).endswith("_call_output")

    def tool_schemas(self, body: JsonObject) -> dict[str, Any]:
        # A search for tools adds what it found in a turn of its own.
        offered = [tool for holder in (body, *self.turns(body)) for tool in tools_in(holder)]
        schemas: dict[str, Any] = {}
        for tool in offered:
            # The call of a built-in tool has no name, and goes by its type.
            kind = str(tool.get("type")).removesuffix("_use_preview")
            name, schema = str(tool.get("name") or f"{kind}_call"), tool.get("parameters")
            if schemas.get(name, schema) != schema:
                # Two namespaces share the name, and a call does not keep which it meant.
                schema = None
            if "name" in tool or runs_on_client(tool):
                schemas[name] = schema
        return schemas

    def error_event(self, failure: Failure) -> bytes:
        body = self.error_object(failure)
        reason = {"code": str(body["error"]["code"]), "message": failure.message}
        event = sse_event({"type": "error", **reason, "param": None, "sequence_number": 0, **body})
        if not isinstance(mapping(failure.detail).get("code"), str):
            return event
        # OpenAI follows its `error` with this, and Codex takes the reason from nothing else.
        response = {"object": "response", "status": "failed", "error": reason, "output": []}
        return event + sse_event({"type": _FAILED, "sequence_number": 1, "response": response})

    def is_own_ending(self, failed_event: JsonObject) -> bool:
        return failed_event.get("type") == _FAILED


def _read_output(response: JsonObject, draft: Draft) -> None:
    for position, item in enumerate(response.get("output") or ()):
        _read_item(position, item, draft)


def _read_item(slot: object, item: JsonObject, draft: Draft) -> None:
    kind = item.get("type")
    if kind == "message":
        if item.get("phase") == "final_answer":
            # What came before was commentary, which is no part of the answer's JSON.
            draft.text.clear()
        for part in item.get("content") or ():
            draft.add_text(part.get("text"))
            draft.add_refusal(part.get("refusal"))
    elif kind == "reasoning":
        draft.add_reasoning(True)
    elif kind == "image_generation_call":
        draft.has_media = True
    elif kind in _BUILT_IN_CALLS:
        if item.get("execution") != "server":
            asked: Any = next(filter(None, map(item.get, _BUILT_IN_ARGUMENTS)), {})
            text = asked if isinstance(asked, str) else jsonio.encode(asked).decode()
            draft.add_tool_call(slot, item.get("call_id"), kind, text)
    elif kind in _CALLS or "call_id" in item:
        draft.add_tool_call(
            slot,
            item.get("call_id") or item.get("id"),
            item.get("name") or kind,
            item.get("arguments") or item.get("input"),
            takes_json=kind == "function_call",
            is_whole=True,
        )


def _read_ending(response: JsonObject, draft: Draft) -> None:
    if isinstance(usage := response.get("usage"), dict):
        draft.add_usage(inclusive_usage(usage, "input_tokens", "output_tokens"))
    if response.get("error") or response.get("status") == "failed":
        draft.failure = read_failure(response)
    reason = mapping(response.get("incomplete_details")).get("reason")
    draft.finish(response.get("status"), reason)
    if not draft.has_output:
        draft.is_step |= any(i.get("type") == "compaction" for i in objects(response.get("output")))
