"""The little that a simulated model reads of a request, in any of the three formats."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from understudy.policies.jsonio import JsonObject

_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_TOOL_RESULTS = ("tool", "tool_result", "function_call_output")


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            waiting.extend(value.values() if isinstance(value, dict) else value)


class Prompt:
    """Its texts are case-folded, since they serve only to match rules."""

    def __init__(self, body: JsonObject) -> None:
        self.body = body
        self.streamed = body.get("stream") is True
        turns = body.get("messages") or body.get("input")
        self.turns = _listed([{"role": "user", "content": turns}] if type(turns) is str else turns)

    @property
    def model(self) -> str:
        return str(self.body.get("model") or next(iter(_listed(self.body.get("models"))), ""))

    @property
    def output_limit(self) -> int | None:
        return next((limit for key in _LIMITS if type(limit := self.body.get(key)) is int), None)

    @cached_property
    def last_user_text(self) -> str:
        for turn in reversed(self.turns):
            content = dig(turn, "content") if dig(turn, "role") == "user" else None
            texts = [content, *(dig(part, "text") for part in _listed(content))]
            # Messages sends tool results as user turns, which hold no text parts.
            if text := "\n".join(text for text in texts if isinstance(text, str)):
                return text.casefold()
        return ""

    @cached_property
    def all_text(self) -> str:
        return "\n".join(_strings(self.body)).casefold()

    @property
    def json_format(self) -> JsonObject | None:
        """The request for JSON, with its `schema` if it has one."""
        asked = (
            self.body.get("response_format")
            or dig(self.body, "text", "format")
            or dig(self.body, "output_config", "format")
        )
        if dig(asked, "type") not in ("json_schema", "json_object"):
            return None
        return {"schema": dig(asked, "json_schema", "schema") or asked.get("schema")}

    @property
    def tool_to_call(self) -> JsonObject | None:
        """The chosen or first tool, unless a result has just come back: that ends the loop."""
        choice = self.body.get("tool_choice")
        tools = [dig(tool, "function") or tool for tool in _listed(self.body.get("tools"))]
        tools = [tool for tool in tools if isinstance(dig(tool, "name"), str)]
        if not tools or "none" in (choice, dig(choice, "type")) or self._follows_a_tool_result():
            return None
        name = dig(choice, "function", "name") or dig(choice, "name")
        tool: JsonObject = next((tool for tool in tools if tool["name"] == name), tools[0])
        return tool

    def _follows_a_tool_result(self) -> bool:
        last = self.turns[-1]
        pieces = [last, *_listed(dig(last, "content"))]
        return any((dig(piece, "role") or dig(piece, "type")) in _TOOL_RESULTS for piece in pieces)
