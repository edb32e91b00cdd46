"""Knows a logged request in a row, by the fields that each kind of log has.

A field is found whatever its letter case, and whether it holds JSON or the text of some, since one
exporter's JSON, CSV and API each spell the same row in their own way.
"""

import re
from contextlib import suppress
from enum import StrEnum
from functools import reduce
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.inputs.rows import FileRow, plain_name
from understudy.policies import jsonio
from understudy.policies.answers import Answer, Usage
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire import FORMATS
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.limits import with_limits
from understudy.policies.wire.logged import (
    REQUEST_FIELDS,
    answer_in,
    format_of,
    split_answer,
    with_tools_apart,
    with_turns,
)

_MAX_DEPTH = 100
_REQUEST_FIELDS = {plain_name(name): name for name in sorted(REQUEST_FIELDS)}
# In a spreadsheet, `123` under one of these is still text.
_TEXTS = {"model", "user", "input", "system", "instructions", "stop", "session_id", "preset"}
_NUMBERS = {
    *("temperature", "top_p", "top_k", "n", "seed", "frequency_penalty", "presence_penalty"),
    *(key for wire in FORMATS.values() for key in wire.output_limit_keys),
}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_REQUEST = ("request", "request_body", "body")
# Where a log keeps some of a request's fields.
_HOLDERS = ("params", "parameters", "model_parameters", "model_params", "kwargs")
_SYSTEM = ("system_prompt", "system_message", "system")
# Arguments of an SDK's call that are not in the body that it sends.
_SDK_OPTIONS = {"extra_body", "extra_headers", "extra_query", "api_key", "timeout"}
_ANSWER = ("response", "response_body", "output", "completion", "answer", "preferred_output")
_STRUCTURED = (*_REQUEST, *_HOLDERS, "messages", "input", "extra_body", "proxy_server_request")
_OPENS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_OPENS_REPLY = re.compile(r'\s*\{\s*"(role|choices|object|status_code)"|.{0,20}"chatcmpl-')
_TIME = ("timestamp", "created_at", "created", "date", "logged_at", "at")
# Langfuse's OpenAI client writes these down where the application sent nothing.
_FILLED_IN = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_CUT = re.compile(rb"litellm_truncated|truncated by litellm|@@@langfuseMedia:")
_LITELLM_CHAT = re.compile("(?!.*text_completion).*(completion|responses|messages)")

# What may be a spreadsheet's header.
LOG_FIELDS = (
    *("messages", "input", "model", "custom_id", "call_type", "proxy_server_request", "start_time"),
    *_REQUEST,
    *_ANSWER,
)


class Shape(StrEnum):
    PLAIN = "request bodies"
    PAIR = "requests with responses"
    BATCH = "OpenAI batch"
    LITELLM = "LiteLLM"
    LANGFUSE = "Langfuse"
    HELICONE = "Helicone"


class Unfit(StrEnum):
    UNREADABLE = "unreadable"
    NOT_CHAT = "not_chat"
    NO_REQUEST = "no_request"


class UnfitRow(NamedTuple):
    cause: Unfit
    # In whole sentences, after the row's place.
    problem: str


class Logged(Struct, frozen=True):
    """A user's own words. Its body never holds its answer."""

    shape: Shape
    wire: WireFormat
    body: JsonObject
    answer: Answer | None
    id: str | None
    user: str | None
    session: str | None
    # As the log has it.
    when: Any

    @property
    def model(self) -> str:
        return str(self.body.get("model") or (self.answer and self.answer.model) or "")

    @property
    def was_cut(self) -> bool:
        """The log has only a part of the request."""
        return bool(_CUT.search(jsonio.encode(self.body)))


class LogFields:
    def __init__(self, value: Any, *, is_untyped: bool = False) -> None:
        self.all = {plain_name(key): each for key, each in mapping(_decoded(value)).items()}
        self.is_untyped = is_untyped

    def has(self, *names: str) -> bool:
        return any(plain_name(name) in self.all for name in names)

    def get(self, *names: str) -> Any:
        """The first that is not blank."""
        values = (_decoded(self.all.get(plain_name(name))) for name in names)
        return next((each for each in values if each not in (None, "", {}, [], "null")), None)

    def inner(self, *names: str) -> "LogFields":
        return LogFields(self.get(*names), is_untyped=self.is_untyped)

    def text(self, *names: str) -> str | None:
        value = self.get(*names)
        return str(value).strip() if isinstance(value, str | int) else None

    def number(self, *names: str) -> float | None:
        # A comma after a lone 0 can only be a decimal point.
        text = re.sub("^0,", "0.", str(self.get(*names)).strip("$ ").removesuffix(" USD"))
        with suppress(ValueError):
            return number if 0 <= (number := float(text)) < 2**31 else None
        return None

    def request(self, depth: int = 3) -> JsonObject:
        """Those that a request can have, here or nested. The rest are the log's own, and may hold
        keys."""

        def nested(*names: str) -> list[JsonObject]:
            return [self.inner(it).request(depth - 1) for it in names if depth and self.has(it)]

        found = {_REQUEST_FIELDS[key]: it for key, it in self.all.items() if key in _REQUEST_FIELDS}
        typed = {name: self._typed(name, value) for name, value in found.items()}
        own = {name: value for name, value in typed.items() if value not in (None, "")}
        return _merged(*nested(*_HOLDERS), own, *nested("extra_body"))

    def _typed(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if name in _TEXTS:
            decoded = _decoded(value)
            return decoded if self.is_untyped and isinstance(decoded, list) else value
        with suppress(ValueError):
            return jsonio.decode((value.lower() if value.isalpha() else value).encode())
        return value


def _merged(*layers: JsonObject) -> JsonObject:
    """Later layers win, but none lifts another's privacy limits."""
    body = {
        name: value
        for layer in layers
        for name, value in layer.items()
        # A `provider` that is text is the log's word for who answered.
        if name not in _SDK_OPTIONS and (name != "provider" or isinstance(value, dict))
    }
    return reduce(with_limits, layers, body)


class _Parts(NamedTuple):
    """What one kind of log has of a request."""

    body: Any
    reply: Any
    id: str | None = None
    when: Any = None
    user: str | None = None
    session: str | None = None
    path: str | None = None
    status: float | None = None
    usage: Usage | None = None
    is_chat: bool = True
    # What to do about a row with no request.
    fix: str = "Give `messages`, or a whole request body under `request`."


def shape_of(fields: LogFields) -> Shape:
    if fields.has("custom_id") and fields.has("body", "response", "error", "params"):
        return Shape.BATCH
    if fields.has("proxy_server_request") or (fields.has("call_type") and fields.has("start_time")):
        return Shape.LITELLM
    if fields.has("request_created_at", "helicone_user", "signed_body_url"):
        return Shape.HELICONE
    if fields.has("start_time") and fields.has("trace_id", "model_parameters"):
        return Shape.LANGFUSE
    has_body = any(map(format_of, (mapping(fields.get(name)) for name in (*_REQUEST, "input"))))
    return Shape.PAIR if has_body else Shape.PLAIN


def read_logged(row: FileRow, batch_reply: Any = None) -> Logged | UnfitRow:
    """`batch_reply` is the line of an output file that answers this line of a batch."""
    if row.problem or not isinstance(row.fields, dict):
        return UnfitRow(Unfit.UNREADABLE, row.problem or "is not an object with named fields.")
    fields = LogFields(row.fields, is_untyped=row.is_untyped)
    if name := _broken_field(fields):
        cut = " A spreadsheet cuts a cell at 32,767 characters." * row.is_untyped
        return UnfitRow(Unfit.UNREADABLE, f"{name} is not valid JSON.{cut}")
    shape = shape_of(fields)
    parts = (
        _batch(fields, LogFields(batch_reply)) if shape is Shape.BATCH else _READERS[shape](fields)
    )
    body = mapping(parts.body)
    body = with_limits(_merged(body, mapping(_decoded(body.get("extra_body")))), fields.request())
    is_embedding = "embed" in str(body.get("model")) or "embed" in (parts.path or "")
    if is_embedding or not parts.is_chat or (parts.path and "prompt" in body):
        return UnfitRow(Unfit.NOT_CHAT, "is not a call to a chat model.")
    if not (wire := format_of(body, parts.path or "")) or b"redacted-by-litellm" in _said(body):
        return UnfitRow(Unfit.NO_REQUEST, f"holds no request. {parts.fix}")
    if problem := _problem(wire, body, parts.reply):
        return UnfitRow(Unfit.UNREADABLE, problem)
    body = _with_system_column(wire, with_tools_apart(wire, body), fields)
    body, answer = split_answer(wire, body, answer_in(parts.reply, int(parts.status or 200)))
    if not wire.turns(body):
        return UnfitRow(Unfit.NO_REQUEST, f"holds only an answer. {parts.fix}")
    if answer and parts.usage:
        usage = answer.usage if answer.usage and answer.usage.input_tokens else parts.usage
        cost_usd = parts.usage.cost_usd if usage.cost_usd is None else usage.cost_usd
        answer = replace(answer, usage=replace(usage, cost_usd=cost_usd))
    when = parts.when or LogFields(parts.reply).get("created", "created_at")
    return Logged(
        shape, wire, body, answer, parts.id, parts.user or wire.user(body), parts.session, when
    )


def _with_system_column(wire: WireFormat, body: JsonObject, row: LogFields) -> JsonObject:
    texts = (row.all.get(plain_name(name)) for name in _SYSTEM)
    prompt = next((it for it in texts if isinstance(it, str) and it.strip()), None)
    if not prompt or wire.system_prompt(body).strip():
        return body
    return wire.with_system_prompt({key: body[key] for key in body if key != "system"}, prompt)


def _broken_field(row: LogFields) -> str | None:
    """It would be taken for a user's text or a model's. A model may write bad JSON itself."""
    for names, opening in ((_STRUCTURED, _OPENS_JSON), (_ANSWER, _OPENS_REPLY)):
        for name in names:
            text = row.all.get(plain_name(name))
            if isinstance(text, str) and opening.match(text) and isinstance(_decoded(text), str):
                return name
    return None


def _said(body: JsonObject) -> bytes:
    return jsonio.encode([body.get("messages"), body.get("input")])


def _problem(wire: WireFormat, body: JsonObject, reply: Any) -> str | None:
    if jsonio.is_deeper_than([body, reply], _MAX_DEPTH):
        return f"is nested over {_MAX_DEPTH} deep."
    for role in (turn["role"] for turn in wire.turns(body) if "role" in turn):
        if str(role).strip().lower() not in _ROLES:
            return f"has a message whose role is {role!r:.40}. Use one of {', '.join(_ROLES)}."
    for name in sorted(_NUMBERS & body.keys()):
        if not isinstance(body[name], int | float | None):
            return f"{name} is {body[name]!r:.40}. Write a number, such as 1200 or 0.5."
    for name in ("tools", "response_format"):
        if isinstance(body.get(name), str):
            return f"{name} is text, and not JSON. Check its quotes and brackets."
    return None


def _plain(row: LogFields) -> _Parts:
    """A line of a fine-tuning file is a body that ends in its answer."""
    is_duration = (number := row.number("time")) is not None and number < 1e9
    reply, error = row.get(*_ANSWER), row.get("error")
    status = row.number("status_code", "status") or 0
    is_failed = (row.text("status") or "").lower() in ("error", "failed", "failure")
    return _Parts(
        row.request(),
        {"error": error} if error and reply is None else reply,
        row.text("request_id", "id"),
        row.get(*_TIME, *([] if is_duration else ["time"])),
        row.text("user", "user_id"),
        row.text("session_id", "conversation_id"),
        status=status if status >= 400 else 500 if is_failed or (error and reply is None) else None,
        usage=_usage(row, "cost", "cost_usd"),
    )


def _pair(row: LogFields) -> _Parts:
    body = next(filter(format_of, (mapping(row.get(name)) for name in (*_REQUEST, "input"))))
    parts = _plain(row)._replace(body=body, path=row.text("url", "path", "format"))
    if not (row.has("expires_at") and (answer := mapping(parts.reply))):
        return parts
    # `samples export` wrote it.
    calls = [{"id": it.get("id"), "function": it} for it in objects(answer.get("tool_calls"))]
    message = {"content": answer.get("text"), "refusal": answer.get("refusal"), "tool_calls": calls}
    return parts._replace(reply=None if answer.get("failure") else {"role": "assistant"} | message)


def _batch(row: LogFields, output: LogFields) -> _Parts:
    outcome = output if output.all else row
    response, error = outcome.inner("response"), outcome.get("error")
    return _Parts(
        row.get("body", "params"),
        response.get("body") or (error and {"error": error}),
        row.text("custom_id"),
        path=row.text("url") or ("/messages" if row.has("params") else None),
        status=response.number("status_code") or (error and 500),
        fix="Give a batch's input file along with its output file.",
    )


def _litellm(row: LogFields) -> _Parts:
    """Its standard logging payload, or a row of its spend logs."""
    sent = row.inner("proxy_server_request")
    sent = sent.inner("body") if sent.has("body") else sent
    body = sent.request()
    if not format_of(body):
        body = with_turns(row.inner("model_parameters").request(), row.get("messages"))
    error = row.inner("error_information")
    error = error if error.all else row.inner("metadata").inner("error_information")
    message = row.text("error_str") or error.text("error_message") or "The call failed"
    has_failed = (row.text("status") or "").lower() == "failure"
    return _Parts(
        _named(row.text("model_group", "model"), body),
        {"error": message} if has_failed else row.get("response"),
        row.text("request_id", "id"),
        row.get("start_time"),
        # Its `user` owns the key.
        row.text("end_user") or row.inner("metadata").text("user_api_key_end_user_id"),
        # The row's own `session_id` is made up anew for each request that has none.
        sent.text("litellm_session_id"),
        status=(error.number("error_code") or 500) if has_failed else None,
        usage=_usage(row, "response_cost", "spend"),
        is_chat=bool(_LITELLM_CHAT.match((row.text("call_type") or "completion").lower())),
        fix="LiteLLM keeps them with store_prompts_in_spend_logs, unless message logging is off.",
    )


def _langfuse(row: LogFields) -> _Parts:
    """An observation, from the UI, the API or blob storage."""
    given = row.inner("model_parameters").request()
    params = {
        name: value
        for name, value in given.items()
        if value != _FILLED_IN.get(name) and str(value).lower() not in ("inf", "infinity", "none")
    }
    if schema := mapping(row.inner("metadata").get("response_format")):
        params["response_format"] = schema
    sent = row.inner("input").request()
    body = params | sent if format_of(sent) else with_turns(params, row.get("input"))
    has_failed = (row.text("level") or "").upper() == "ERROR"
    usage = _usage(row, "total_cost", "calculated_total_cost")
    return _Parts(
        _named(row.text("provided_model_name", "model"), body),
        {"error": row.text("status_message") or "The call failed"}
        if has_failed
        else row.get("output"),
        row.text("id"),
        row.get("start_time"),
        row.text("user_id"),
        row.text("session_id"),
        status=500 if has_failed else None,
        usage=usage,
        is_chat=(row.text("type") or "generation").lower() == "generation",
        fix="Export observations with their input and output.",
    )


def _helicone(row: LogFields) -> _Parts:
    status = row.number("response_status")
    return _Parts(
        _named(row.text("request_model", "model"), mapping(row.get("request_body"))),
        row.get("response_body"),
        # Its CSV has no `request_id`.
        row.text("response_id", "request_id"),
        row.get("request_created_at"),
        row.text("request_user_id"),
        row.inner("request_properties", "properties").text("Helicone-Session-Id"),
        row.text("request_path", "target_url"),
        status if status and status >= 400 else None,
        _usage(row, "cost_usd", "cost"),
        fix="Export it with --include-body.",
    )


_READERS = {
    Shape.PLAIN: _plain,
    Shape.PAIR: _pair,
    Shape.LITELLM: _litellm,
    Shape.LANGFUSE: _langfuse,
    Shape.HELICONE: _helicone,
}


def _named(model: str | None, body: JsonObject) -> JsonObject:
    return {"model": model} | body if model else body


def _usage(row: LogFields, *cost_names: str) -> Usage | None:
    details = row.inner("usage_details", "usage")
    cost_usd = row.number(*cost_names)
    tokens = [
        row.number(*names) or details.number(side, *names) or 0
        for side, *names in (
            ("input", "prompt_tokens", "input_usage"),
            ("output", "completion_tokens", "output_usage"),
        )
    ]
    # Loggers write 0 for a model whose price they do not know.
    cost_usd = cost_usd or row.inner("cost_details").number("total") or None
    return Usage(int(tokens[0]), int(tokens[1]), cost_usd) if any(tokens) or cost_usd else None


def _decoded(value: Any) -> Any:
    """Some exports encode a field twice."""
    for _ in range(2):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"{', '"[')):
            with suppress(ValueError):
                value = jsonio.decode(value.encode())
    return value


def page_rows(row: FileRow) -> list[FileRow]:
    """The rows in a page of an API's results, or else the row itself."""
    listed = objects(mapping(row.fields).get("data"))
    if not listed or shape_of(LogFields(listed[0])) is Shape.PLAIN:
        return [row]
    return [FileRow(f"{row.place}, item {n}", each) for n, each in enumerate(listed, 1)]
