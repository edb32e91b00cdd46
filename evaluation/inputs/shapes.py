"""Where each kind of log keeps the parts of a request, and how a row shows which kind it is from.

A field is found whatever its letter case, and whether it holds JSON or the text of some, since one
exporter's JSON, CSV and API each spell the same row in their own way.
"""

import re
from contextlib import suppress
from enum import StrEnum
from functools import reduce
from typing import Any, NamedTuple

from understudy.evaluation.inputs.rows import FileRow, plain_name
from understudy.policies import jsonio
from understudy.policies.answers import Usage
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.limits import with_limits
from understudy.policies.wire.logged import (
    REQUEST_FIELDS,
    format_of,
    with_turns,
)

_REQUEST_FIELDS = {plain_name(name): name for name in sorted(REQUEST_FIELDS)}
# In a spreadsheet, `123` under one of these is still text.
_TEXTS = {"model", "user", "input", "system", "instructions", "stop", "session_id", "preset"}
_REQUEST = ("request", "request_body", "body")
# Where a log keeps some of a request's fields.
_HOLDERS = ("params", "parameters", "model_parameters", "model_params", "kwargs")
# Arguments of an SDK's call that are not in the body that it sends.
_SDK_OPTIONS = {"extra_body", "extra_headers", "extra_query", "api_key", "timeout"}
_ANSWER = ("response", "response_body", "output", "completion", "answer", "preferred_output")
_STRUCTURED = (*_REQUEST, *_HOLDERS, "messages", "input", "extra_body", "proxy_server_request")
# Single quotes are Python's, as a data frame saves a list or a dict.
_OPENS_JSON = re.compile(r"""\s*(\[\s*)?\{\s*["']""")
_OPENS_REPLY = re.compile(
    r"""\s*\{\s*["'](role|choices|object|status_code)["']|.{0,20}["']chatcmpl-"""
)
_TIME = ("timestamp", "created_at", "created", "date", "logged_at", "at")
# Langfuse's OpenAI client writes these down where the application sent nothing.
_FILLED_IN = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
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


class RowParts(NamedTuple):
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
    is_observation = fields.has("start_time") and fields.has("trace_id", "model_parameters")
    if is_observation or _is_trace(fields):
        return Shape.LANGFUSE
    has_body = any(map(format_of, (mapping(fields.get(name)) for name in (*_REQUEST, "input"))))
    return Shape.PAIR if has_body else Shape.PLAIN


def _is_trace(row: LogFields) -> bool:
    """Langfuse exports them too. Their `input` is the application's, and not a model's."""
    return row.has("bookmarked", "html_path") and row.has("timestamp") and not row.has("start_time")


def parts_of(fields: LogFields, batch_reply: Any) -> tuple[Shape, RowParts]:
    shape = shape_of(fields)
    parts = (
        _batch(fields, LogFields(batch_reply)) if shape is Shape.BATCH else _READERS[shape](fields)
    )
    body = mapping(parts.body)
    body = with_limits(_merged(body, mapping(_decoded(body.get("extra_body")))), fields.request())
    return shape, parts._replace(body=body)


def broken_field(row: LogFields) -> str | None:
    """It would be taken for a user's text or a model's. A model may write bad JSON itself."""
    for names, opening in ((_STRUCTURED, _OPENS_JSON), (_ANSWER, _OPENS_REPLY)):
        for name in names:
            text = row.all.get(plain_name(name))
            if isinstance(text, str) and opening.match(text) and isinstance(_decoded(text), str):
                return name
    # They could hold a privacy limit.
    return next((it for it in ("model_parameters", "extra_body") if row.text(it)), None)


def _plain(row: LogFields) -> RowParts:
    """A line of a fine-tuning file is a body that ends in its answer."""
    is_duration = (number := row.number("time")) is not None and number < 1e9
    reply, error = row.get(*_ANSWER), row.get("error")
    status = row.number("status_code", "status") or 0
    is_failed = (row.text("status") or "").lower() in ("error", "failed", "failure")
    return RowParts(
        row.request(),
        {"error": error} if error and reply is None else reply,
        row.text("request_id", "id"),
        row.get(*_TIME, *([] if is_duration else ["time"])),
        row.text("user", "user_id"),
        row.text("session_id", "conversation_id"),
        status=status if status >= 400 else 500 if is_failed or (error and reply is None) else None,
        usage=_usage(row, "cost", "cost_usd"),
    )


def _pair(row: LogFields) -> RowParts:
    body = next(filter(format_of, (mapping(row.get(name)) for name in (*_REQUEST, "input"))))
    parts = _plain(row)._replace(body=body, path=row.text("url", "path", "format"))
    if not (row.has("expires_at") and (answer := mapping(parts.reply))):
        return parts
    # `samples export` wrote it.
    calls = [{"id": it.get("id"), "function": it} for it in objects(answer.get("tool_calls"))]
    message = {"content": answer.get("text"), "refusal": answer.get("refusal"), "tool_calls": calls}
    return parts._replace(reply=None if answer.get("failure") else {"role": "assistant"} | message)


def _batch(row: LogFields, output: LogFields) -> RowParts:
    outcome = output if output.all else row
    response, error = outcome.inner("response"), outcome.get("error")
    return RowParts(
        row.get("body", "params"),
        response.get("body") or (error and {"error": error}),
        row.text("custom_id"),
        path=row.text("url") or ("/messages" if row.has("params") else None),
        status=response.number("status_code") or (error and 500),
        fix="Give a batch's input file along with its output file.",
    )


def _litellm(row: LogFields) -> RowParts:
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
    return RowParts(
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


def _langfuse(row: LogFields) -> RowParts:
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
    return RowParts(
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
        is_chat=(row.text("type") or "generation").lower() == "generation" and not _is_trace(row),
        fix="Export observations with their input and output.",
    )


def _helicone(row: LogFields) -> RowParts:
    status, reply = row.number("response_status"), row.inner("response_body")
    # It writes a note of its own where it could not read the reply, or was told to leave it out.
    is_note = reply.has("helicone_error") or reply.all.keys() == {"model"}
    # A status below 0 is its own too, for a call that did not finish.
    is_unknown = is_note or (row.text("response_status") or "").startswith("-")
    return RowParts(
        _named(row.text("request_model", "model"), mapping(row.get("request_body"))),
        None if is_unknown else row.get("response_body"),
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
    usage, details = row.inner("usage"), row.inner("usage_details")
    cost_usd = row.number(*cost_names)
    tokens = [
        # Langfuse counts cached and reasoning tokens apart, as `output_reasoning_tokens`.
        sum(details.number(key) or 0 for key in details.all if side in key)
        or row.number(*names)
        or usage.number(side, *names)
        or 0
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
