"""Adds a model's reply and its tools' results to a request, in each wire format."""

from understudy.policies import jsonio
from understudy.policies.answers import ToolCall
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire import CHAT, MESSAGES
from understudy.policies.wire.base import WireFormat

_SENT_BACK = ("content", "tool_calls", "reasoning_details")


def own_turns(wire: WireFormat, reply_body: bytes) -> list[JsonObject]:
    """The reply as the model wrote it. In a tool loop, signed reasoning must go back unchanged."""
    reply = jsonio.decode(reply_body)
    if wire is MESSAGES:
        return [{"role": "assistant", "content": reply["content"]}]
    if wire is CHAT:
        message = mapping(reply["choices"][0].get("message"))
        kept = {key: message[key] for key in _SENT_BACK if message.get(key)}
        return [{"role": "assistant", "content": None, **kept}]
    return objects(reply["output"])


def result_turns(wire: WireFormat, results: list[tuple[ToolCall, str]]) -> list[JsonObject]:
    if wire is MESSAGES:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": text}
            for call, text in results
        ]
        return [{"role": "user", "content": blocks}]
    if wire is CHAT:
        return [{"role": "tool", "tool_call_id": c.id, "content": text} for c, text in results]
    return [{"type": "function_call_output", "call_id": c.id, "output": t} for c, t in results]
