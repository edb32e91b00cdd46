"""Takes the text out of an answer for the sanitizer, and puts the sanitized text back."""

from contextlib import suppress

from msgspec.structs import replace

from understudy.policies import jsonio
from understudy.policies.answers import Answer, ToolCall
from understudy.policies.failures import Failure
from understudy.policies.jsonio import JsonObject, mapping


def answer_texts(answer: Answer) -> JsonObject:
    """Shaped as a chat message, in which the sanitizer knows a tool's name from a person's."""
    return {
        "role": "assistant",
        "content": answer.text,
        "refusal": answer.refusal,
        "tool_calls": [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in answer.tool_calls
        ],
        "error": _explanation(answer.failure) if answer.failure else "",
    }


def with_texts(answer: Answer, texts: JsonObject) -> Answer:
    return replace(
        answer,
        text=texts["content"],
        refusal=texts["refusal"],
        tool_calls=tuple(ToolCall(call["id"], **call["function"]) for call in texts["tool_calls"]),
        # The upstream's error object names the account and can quote the prompt.
        failure=answer.failure and replace(answer.failure, message=texts["error"], detail=None),
    )


def _explanation(failure: Failure) -> str:
    """OpenRouter says only "Provider returned error", and keeps the reason in the raw body."""
    raw = mapping(mapping(failure.detail).get("metadata")).get("raw")
    if isinstance(raw, str):
        with suppress(ValueError):
            raw = jsonio.decode(raw.encode())
    if isinstance(raw, dict):
        raw = mapping(raw.get("error")).get("message") or raw.get("message")
    return f"{failure.message}: {raw}" if isinstance(raw, str) else failure.message
