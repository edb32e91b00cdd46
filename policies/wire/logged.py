"""Requests and answers as logs keep them: in no stated format, with an answer that may be a whole
reply, one message or bare text, and that may still stand at the end of the request."""

import re
from typing import Any

from msgspec.structs import replace

from understudy.policies import jsonio
from understudy.policies.answers import Answer, answer_json
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire import CHAT, FORMATS, MESSAGES, RESPONSES
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.reader import EventReader, read_whole

REQUEST_FIELDS = frozenset(
    {
        *(field for wire in FORMATS.values() for field in wire.standard_fields),
        *("provider", "preset", "plugins", "transforms", "min_p", "top_a", "repetition_penalty"),
        *("web_search_options", "mcp_servers", "previous_response_id", "inference_geo"),
    }
)
_MODELS_ITEMS = ("function_call", "custom_tool_call", "reasoning")
_RESPONSES_TYPES = {
    *_MODELS_ITEMS,
    *("function_call_output", "input_text", "input_image", "input_file", "output_text"),
}
_MESSAGES_TYPES = {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"}
_STREAM = re.compile(r'\s*(?:(?::|event:|id:).*\s+)*data: ?\{\s*"')
_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_WORD = re.compile(r"\w+")
_TELLING_WORDS = 4


def format_of(body: JsonObject, path: str = "") -> WireFormat | None:
    """None where it holds no conversation. `path` is its URL, or its format's name."""
    for wire in FORMATS.values():
        if (path == wire.name or wire.path in path) and _has_turns(wire, body):
            return wire
    if _has_turns(CHAT, body):
        has_own_tools = any("input_schema" in tool for tool in objects(body.get("tools")))
        is_own = has_own_tools or body.get("system") or _types(body["messages"]) & _MESSAGES_TYPES
        return MESSAGES if is_own else CHAT
    return RESPONSES if _has_turns(RESPONSES, body) else None


def _has_turns(wire: WireFormat, body: JsonObject) -> bool:
    turns = body.get(wire.turns_key)
    if isinstance(turns, str):
        return wire is RESPONSES and bool(turns.strip())
    said = [it for it in objects(turns) if "role" in it or (wire is RESPONSES and "type" in it)]
    return bool(said) and said == turns


def _types(turns: Any) -> set[str]:
    holders = objects(turns)
    holders += [part for turn in holders for part in objects(turn.get("content"))]
    return {str(each.get("type")) for each in holders}


def with_turns(params: JsonObject, turns: Any) -> JsonObject:
    """A request from a log that keeps the conversation apart from its parameters."""
    if isinstance(turns, str):
        turns = [{"role": "user", "content": turns}]
    is_responses = _types(turns) & _RESPONSES_TYPES or params.keys() & {"max_output_tokens", "text"}
    wire = RESPONSES if is_responses or "instructions" in params else CHAT
    rest = {key: value for key, value in params.items() if key not in ("messages", "input")}
    return rest | {wire.turns_key: turns}


def with_turns_only(wire: WireFormat, body: JsonObject) -> JsonObject:
    """Loggers make turns of what was none: each tool's definition, and the `system` of Messages."""
    if wire is MESSAGES and (first := wire.turns(body)[0]).get("role") == "system":
        body = body | {"system": first.get("content"), "messages": body["messages"][1:]}
    turns, tools = [], []
    for turn in wire.turns(body):
        content = mapping(turn.get("content"))
        # A tool's result may be parsed JSON too, and have a name.
        has_schema = "name" in content and content.keys() & {"parameters", "input_schema"}
        is_tool = has_schema or "name" in mapping(content.get("function"))
        if is_tool and turn.get("role") == "tool" and "tool_call_id" not in turn:
            tools.append(_as_tool(wire, content))
        else:
            turns.append(turn)
    return body | {wire.turns_key: turns, "tools": body.get("tools") or tools} if tools else body


def _as_tool(wire: WireFormat, tool: JsonObject) -> JsonObject:
    if wire is not CHAT or "function" in tool:
        return tool
    named = {"parameters" if key == "input_schema" else key: it for key, it in tool.items()}
    return {"type": "function", "function": {key: named[key] for key in named if key != "type"}}


def answer_in(reply: Any, status: int = 200) -> Answer | None:
    if reply is None and status == 200:
        return None
    if status == 200 and (events := _as_events(reply)):
        return _streamed(events)
    wire, body = _as_reply(reply) if status == 200 else (CHAT, reply)
    draft = Draft()
    read_whole(wire, status, jsonio.encode(body), draft)
    return draft.answer()


def _as_events(reply: Any) -> bytes | None:
    """A stream is logged as it came, or as a list of its chunks."""
    if isinstance(reply, str):
        return reply.strip().encode(errors="replace") if _STREAM.match(reply[:2000]) else None
    if any(_is_list_with(chunk.get("choices"), "delta") for chunk in objects(reply)):
        return b"\n\n".join(b"data: " + it for it in [*map(jsonio.encode, reply), b"[DONE]"])
    return None


def _streamed(events: bytes) -> Answer:
    wire: WireFormat = CHAT
    if b'"choices"' not in events:
        wire = RESPONSES if b'"response.' in events else MESSAGES
    draft = Draft()
    reader = EventReader(wire, draft, len(events) + 2)
    reader.feed(events.removesuffix(b"data: [DONE]"))
    # Loggers often leave out the chunk that has only the finish reason.
    draft.is_finished |= events.endswith(b"[DONE]")
    reader.end()
    return draft.answer()


def _as_reply(reply: Any) -> tuple[WireFormat, Any]:
    fields, turns = mapping(reply), objects(reply if isinstance(reply, list) else [reply])
    turns = list(map(_as_sent, turns))
    if _is_list_with(fields.get("choices"), "message") or _is_error(fields):
        return CHAT, reply
    if fields.get("object") == "response" or _types(fields.get("output")) & _RESPONSES_TYPES:
        return RESPONSES, reply
    if _types(turns) & _RESPONSES_TYPES:
        return RESPONSES, {"output": [{"type": "message"} | turn for turn in turns]}
    if turns and all(turn.get("role") == "assistant" for turn in turns):
        if "stop_reason" in turns[-1] or _types(turns[-1:]) & _MESSAGES_TYPES:
            return MESSAGES, turns[-1]
        return CHAT, {"choices": [{"message": turns[-1]}]}
    if turns and _types(turns) <= {"text", *_MESSAGES_TYPES} and isinstance(reply, list):
        return MESSAGES, {"content": turns}
    if "tool_calls" in fields or fields.keys() == {"role", "content"}:
        return CHAT, {"choices": [{"message": _as_sent(fields)}]}
    # What is left is the answer itself, whose JSON the log has parsed.
    text = reply if isinstance(reply, str) else jsonio.encode(reply).decode()
    return CHAT, {"choices": [{"message": {"content": text}}]}


def _is_list_with(value: Any, key: str) -> bool:
    return any(key in each for each in objects(value))


def _is_error(fields: JsonObject) -> bool:
    return "message" in mapping(fields.get("error"))


def split_answer(
    wire: WireFormat, body: JsonObject, answer: Answer | None
) -> tuple[JsonObject, Answer | None, int | None]:
    """The request as it was sent, and its answer: the one given, or else its own last turns. Then
    where an earlier turn says the same, which may be the answer too.

    Applications append to the list that they sent, often before their logger has read it.
    """
    if not isinstance(body.get(wire.turns_key), list):
        return body, answer, None
    turns, said_at = list(map(_as_sent, wire.turns(body))), None
    end = _start_of_reply(turns, len(turns))
    last = answer_in(turns[end:]) if turns[end:] else None
    if answer is None:
        answer = last
    elif (call_at := _turn_with_calls(turns, answer)) is not None:
        end = _start_of_reply(turns, call_at)
    elif not (last and _says(last, answer)):
        said_at = None if answer.is_blank else _said_earlier(turns, answer)
        # A last turn that is no part of the answer began it for the model, or is a later one.
        if said_at or not (last and _overlaps(last.text, answer.text)):
            end = len(turns)
    if answer and wire.follows_tool_result(body | {wire.turns_key: turns[:end]}):
        answer = replace(answer, is_silent_turn=answer.is_blank and not answer.failure)
    return body | {wire.turns_key: turns[:end]}, answer, said_at


def _as_sent(turn: JsonObject) -> JsonObject:
    """`weight` is for training and `additional_kwargs` is LangChain's. No model accepts either."""
    sent = {key: it for key, it in turn.items() if key not in ("weight", "additional_kwargs")}
    if "role" not in turn:
        return sent
    sent["role"] = str(turn["role"]).strip().lower()
    if isinstance(turn.get("content"), dict):
        # The log has parsed its JSON.
        sent["content"] = jsonio.encode(turn["content"]).decode()
    calls = mapping(turn.get("additional_kwargs")).get("tool_calls") or turn.get("tool_calls")
    if objects(calls):
        sent["tool_calls"] = list(map(_as_call, objects(calls)))
    return sent


def _as_call(call: JsonObject) -> JsonObject:
    if "args" not in call:
        return call
    function = {"name": call.get("name"), "arguments": jsonio.encode(call["args"]).decode()}
    return {"id": call.get("id"), "type": "function", "function": function}


def _is_models(turn: JsonObject) -> bool:
    return turn.get("role") == "assistant" or turn.get("type") in _MODELS_ITEMS


def _start_of_reply(turns: list[JsonObject], end: int) -> int:
    while end and _is_models(turns[end - 1]):
        end -= 1
    return end


def _turn_with_calls(turns: list[JsonObject], answer: Answer) -> int | None:
    """Only an id that is unique shows that a call is this answer's, and not an earlier one."""
    calls = [call for call in answer.tool_calls if len(call.id) > len("call_000")]
    for at, turn in enumerate(turns if calls else ()):
        said = answer_in(turn) if _is_models(turn) else None
        if said and calls[0].id in (it.id for it in said.tool_calls if it.name == calls[0].name):
            return at
    return None


def _said_earlier(turns: list[JsonObject], answer: Answer) -> int | None:
    """The last reply, before the caller's next turn. Or any, in a conversation that has ended."""
    ends = (at + 1 for at in reversed(range(len(turns))) if _is_models(turns[at]))
    for end in (it for it in ends if it == len(turns) or not _is_models(turns[it])):
        start = _start_of_reply(turns, end)
        # A question that is asked again may get the same answer.
        is_new = start > 0 and turns[start - 1] != turns[-1]
        if is_new and (said := answer_in(turns[start:end])) and _says(said, answer):
            return start
        if not _is_models(turns[-1]):
            break
    return None


def is_telling(answer: Answer) -> bool:
    """Too long for an earlier turn to have said the same by chance, as it may with a label."""

    def is_long(gist: Any) -> bool:
        if isinstance(gist, dict | list):
            return any(map(is_long, gist.values() if isinstance(gist, dict) else gist))
        return isinstance(gist, str) and len(gist.split()) >= _TELLING_WORDS

    return is_long(_gist(answer.text))


def _says(one: Answer, other: Answer) -> bool:
    def said(answer: Answer) -> list[Any]:
        return [_gist(answer.text), *((it.name, _gist(it.arguments)) for it in answer.tool_calls)]

    return said(one) == said(other)


def _overlaps(one: str, other: str) -> bool:
    """As when the application has trimmed the answer or wrapped it, or the logger has cut it."""
    shorter, longer = sorted(
        (" ".join(_WORD.findall(it.casefold())) for it in (one, other)), key=len
    )
    return bool(shorter) and f" {shorter} " in f" {longer} "


def _gist(text: str) -> Any:
    """What it says, however an application or a logger has spelled it."""
    text = _THINKING.sub("", text).strip()
    try:
        return answer_json(text)
    except (ValueError, RecursionError):
        return " ".join(text.split())
