"""Puts a stream together as the reply that a plain request would have had.

A plain call shows nothing until it ends, so its stall looks like a long answer. Streamed, it shows
within a second or so. Fields that are not known here are carried over, as in a relayed reply.
"""

from collections.abc import Callable, Iterable
from io import StringIO
from typing import Any

import msgspec
from pydantic_core import from_json

from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.rendering import preset_of

# These come in pieces. Any other value comes whole, and perhaps again.
_JOINED = {
    *("content", "refusal", "reasoning", "reasoning_content", "text", "summary", "thinking"),
    *("arguments", "input", "partial_json"),
}
# A streamed `audio` has another encoding, and the others change what a stream is.
_PLAIN_ONLY = ("audio", "background", "debug", "stream_options")


def can_assemble(wire: WireFormat, body: JsonObject) -> bool:
    """Whether a plain request, as rendered, gets the same answer when it is streamed."""
    # OpenRouter heals only plain replies, and a preset may ask for that unseen.
    is_healed = preset_of(body) or any(
        plugin.get("id") == "response-healing" and plugin.get("enabled") is not False
        for plugin in objects(body.get("plugins"))
    )
    # Anthropic checks such a tool's input only in a plain reply.
    is_eager = any(tool.get("eager_input_streaming") for tool in objects(body.get("tools")))
    # Only the first of several choices is followed to its end.
    is_single = body.get("n") in (None, 1)
    differs = is_healed or is_eager or wire.asks_for_media(body) or any(map(body.get, _PLAIN_ONLY))
    return is_single and not differs


def assemble(wire: WireFormat, events: Iterable[JsonObject]) -> bytes:
    """Raises one of `reader.MISSHAPEN`."""
    return msgspec.json.encode(_ASSEMBLERS[wire.name](events), enc_hook=_whole_text)


def _whole_text(pieces: StringIO) -> str:
    """With the halves of each emoji joined."""
    return pieces.getvalue().encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _chat(events: Iterable[JsonObject]) -> JsonObject:
    # OpenRouter's SDK refuses a reply without the fingerprint.
    reply: JsonObject = {"system_fingerprint": None}
    choice: JsonObject = {"index": 0, "logprobs": None, "finish_reason": None}
    message: JsonObject = {"role": "assistant", "content": None, "refusal": None, "reasoning": None}
    # The draft tells one call from the next, however the server numbers them.
    draft, calls = Draft(), list[JsonObject]()
    for event in events:
        _update(reply, event)
        for part in event.get("choices") or ():
            delta = part.pop("delta", None) or {}
            _merge(choice, part)
            for detail in delta.pop("reasoning_details", None) or ():
                _add_reasoning(message.setdefault("reasoning_details", []), detail)
            for call in delta.pop("tool_calls", None) or ():
                name = (call.get("function") or call.get("custom") or {}).get("name")
                position = draft.add_tool_call(call.get("index"), call.get("id"), name, None)
                if position == len(calls):
                    calls.append({"index": position, "type": "function"})
                _merge(calls[position], call | {"index": position})
            _merge(message, delta)
    for call in calls:
        if "function" in call and not call["function"].get("arguments"):
            call["function"]["arguments"] = "" if choice["finish_reason"] == "length" else "{}"
    # Padding that hides the lengths of a stream's pieces.
    reply.pop("obfuscation", None)
    choice["message"] = message | {"tool_calls": calls} if calls else message
    return reply | {"object": "chat.completion", "choices": [choice]}


def _add_reasoning(details: list[JsonObject], piece: JsonObject) -> None:
    """A signature ends a block, and encrypted ones come whole."""
    last = details[-1] if details else {}
    continues = (
        piece.get("type") in ("reasoning.text", "reasoning.summary")
        and all(last.get(key) == piece.get(key) for key in ("type", "index"))
        and not (last.get("id") and piece.get("id") not in (None, last["id"]))
        and not (last.get("signature") and (piece.get("text") or piece.get("summary")))
    )
    if not continues:
        details.append({})
    _merge(details[-1], piece)


def _messages(events: Iterable[JsonObject]) -> JsonObject:
    reply: JsonObject = {}
    blocks: dict[int, JsonObject] = {}
    for event in events:
        kind = event.pop("type", None)
        if kind == "content_block_delta":
            delta = event["delta"]
            if delta.pop("type", None) == "citations_delta":
                delta = {"citations": [delta["citation"]]}
            _merge(blocks[event["index"]], delta)
        elif kind == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif kind in ("message_start", "message_delta", "message_stop"):
            reply |= event.pop("message", None) or {}
            _update(reply.setdefault("usage", {}), event.pop("usage", None) or {})
            _update(reply, (event.pop("delta", None) or {}) | event)
    for block in blocks.values():
        if (pieces := block.pop("partial_json", None)) and (text := _whole_text(pieces).strip()):
            block["input"] = from_json(text, allow_partial=True)
    return reply | {"content": [*(reply.get("content") or ()), *blocks.values()]}


def _responses(events: Iterable[JsonObject]) -> JsonObject:
    reply: JsonObject = {}
    items: dict[int, JsonObject] = {}
    for event in events:
        if event.get("type") == "response.output_item.done":
            items[event["output_index"]] = event["item"]
        elif "response" in event:
            reply = event["response"]
    # The last event holds the whole reply, though some servers leave its output out.
    return reply | {"output": reply.get("output") or [items[at] for at in sorted(items)]}


def _update(whole: JsonObject, later: JsonObject) -> None:
    for key, value in later.items():
        if value or not whole.get(key):
            whole[key] = whole.get(key) if value is None else value


def _merge(whole: JsonObject, piece: JsonObject) -> None:
    for key, value in piece.items():
        held: Any = whole.get(key)
        if not value:
            if not (value == [] or key in whole):
                whole[key] = value
        elif type(value) is dict:
            whole[key] = held or {}
            _merge(whole[key], value)
        elif list in (type(value), type(held)):
            whole[key] = _parts(held)
            for part in _parts(value):
                _add_part(whole[key], part)
        elif key in _JOINED and type(value) is str:
            if type(held) is not StringIO:
                value = (held or "") + value
                held = whole[key] = StringIO(newline="")
            held.write(value)
        else:
            whole[key] = value


def _parts(content: Any) -> list[Any]:
    """Mistral's `content` is a list while it reasons, and then a string."""
    return content if type(content) is list else [{"type": "text", "text": content}] * bool(content)


def _add_part(parts: list[Any], piece: Any) -> None:
    kind = mapping(piece).get("type")
    if parts and kind in ("text", "thinking") and mapping(parts[-1]).get("type") == kind:
        _merge(parts[-1], piece)
    else:
        parts.append(piece)


_ASSEMBLERS: dict[str, Callable[[Iterable[JsonObject]], JsonObject]] = {
    "chat": _chat,
    "messages": _messages,
    "responses": _responses,
}
