"""A request's turns as a person reads them, the same for every format."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from understudy.policies import jsonio
from understudy.policies.answers import ToolCall
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.base import WireFormat

_ROLES = ("system", "developer", "user", "assistant")
_REASONING = ("reasoning", "thinking", "redacted_thinking")
_MEDIA = "[An image, audio or a file, not shown]"


class Message(Struct, frozen=True, omit_defaults=True):
    # One of `_ROLES`, or `tool` for a result, or `other`.
    role: str
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # Of a result: the tool that gave it, where that is known.
    tool: str = ""


def read_conversation(wire: WireFormat, body: JsonObject) -> list[Message]:
    """Only reasoning is left out. A part of a kind that is not known is shown as its JSON."""
    messages = [Message("system", text) for text in wire.system_texts(body) if text]
    tools: dict[str, str] = {}
    for turn in wire.turns(body):
        for message in _messages(wire, turn, tools):
            tools |= {call.id: call.name for call in message.tool_calls}
            messages.append(message)
    return messages


def _messages(wire: WireFormat, turn: JsonObject, tools: dict[str, str]) -> Iterator[Message]:
    role, content = turn.get("role"), turn.get("content")
    if role in ("tool", "function"):
        tool = tools.get(str(turn.get("tool_call_id")), str(turn.get("name") or ""))
        yield Message("tool", _text(wire, content), tool=tool)
        return
    # Responses has calls and results as turns of their own, and Messages as parts of a turn.
    parts = objects(content) if role else [turn]
    texts = [content] if role and isinstance(content, str) else []
    calls = [*map(_call, [*objects(turn.get("tool_calls")), *objects([turn.get("function_call")])])]
    for part in parts:
        kind = str(part.get("type"))
        if kind == "tool_result" or kind.endswith("_call_output"):
            call_id = str(part.get("tool_use_id") or part.get("call_id"))
            result = _text(wire, part.get("content", part.get("output")))
            yield Message("tool", result, tool=tools.get(call_id, ""))
        elif kind in ("tool_use", "function_call", "custom_tool_call"):
            calls.append(_call(part))
        elif kind not in _REASONING:
            texts.append(_text(wire, [part]))
    if texts or calls:
        speaker = role if role in _ROLES else "assistant" if calls else "other"
        yield Message(speaker, "\n".join(texts), tuple(calls))


def _call(call: JsonObject) -> ToolCall:
    inner = mapping(call.get("function") or call.get("custom")) or call
    arguments = _written(inner.get("arguments", inner.get("input")))
    return ToolCall(str(call.get("call_id") or call.get("id")), str(inner.get("name")), arguments)


def _text(wire: WireFormat, content: Any) -> str:
    if not (parts := objects(content)):
        return _written(content)
    return "\n".join(
        _MEDIA if wire.media({wire.turns_key: [part]}) else _written(part.get("text", part))
        for part in parts
    )


def _written(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return jsonio.encode(value).decode()
