"""A row of a log as the request that was sent and its answer, or the reason why it is none."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.inputs.rows import FileRow, plain_name
from understudy.evaluation.inputs.shapes import LogFields, Shape, broken_field, parts_of
from understudy.policies import jsonio
from understudy.policies.answers import Answer
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire import FORMATS
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.logged import (
    answer_in,
    format_of,
    is_telling,
    split_answer,
    with_turns_only,
)

_MAX_DEPTH = 100
_NUMBERS = {
    *("temperature", "top_p", "top_k", "n", "seed", "frequency_penalty", "presence_penalty"),
    *(key for wire in FORMATS.values() for key in wire.output_limit_keys),
}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_SYSTEM = ("system_prompt", "system_message", "system")
_CUT = re.compile(rb"litellm_truncated|truncated by litellm|@@@langfuseMedia:")
_MOST_PROMPTS, _PROMPT_WORDS, _QUESTIONS_NOTED = 1000, 4, 100
# An application may rewrite a few answers before it appends them.
_STRAY_SHARE = 0.02


class Unfit(StrEnum):
    UNREADABLE = "unreadable"
    NOT_CHAT = "not_chat"
    NO_REQUEST = "no_request"


class UnfitRow(NamedTuple):
    cause: Unfit
    # In whole sentences, after the row's place.
    problem: str


class Logged(Struct, frozen=True):
    """A user's own words."""

    shape: Shape
    wire: WireFormat
    body: JsonObject
    answer: Answer | None
    id: str | None
    user: str | None
    session: str | None
    # As the log has it.
    when: Any
    # The log had the answer as the request's last turn.
    ended_in_answer: bool
    # Where an earlier turn says the same as the answer. `Appending` decides if it is the answer.
    said_at: int | None

    @property
    def model(self) -> str:
        return str(self.body.get("model") or (self.answer and self.answer.model) or "")

    @property
    def was_cut(self) -> bool:
        """The log has only a part of the request."""
        return bool(_CUT.search(jsonio.encode(self.body)))


def read_logged(row: FileRow, batch_reply: Any = None) -> Logged | UnfitRow:
    """`batch_reply` is the line of an output file that answers this line of a batch."""
    if row.problem or not isinstance(row.fields, dict):
        return UnfitRow(Unfit.UNREADABLE, row.problem or "is not an object with named fields.")
    fields = LogFields(row.fields, is_untyped=row.is_untyped)
    if name := broken_field(fields):
        why = " A spreadsheet cuts a cell at 32,767 characters, and a data frame needs `to_json`."
        return UnfitRow(Unfit.UNREADABLE, f"{name} is not valid JSON.{why * row.is_untyped}")
    shape, parts = parts_of(fields, batch_reply)
    body = parts.body
    is_embedding = "embed" in str(body.get("model")) or "embed" in (parts.path or "")
    if is_embedding or not parts.is_chat or (parts.path and "prompt" in body):
        return UnfitRow(Unfit.NOT_CHAT, "is not a call to a chat model.")
    if not (wire := format_of(body, parts.path or "")) or b"redacted-by-litellm" in _said(body):
        return UnfitRow(Unfit.NO_REQUEST, f"holds no request. {parts.fix}")
    if problem := _problem(wire, body, parts.reply):
        return UnfitRow(Unfit.UNREADABLE, problem)
    body = _with_system_column(wire, with_turns_only(wire, body), fields)
    logged_turns = len(wire.turns(body))
    body, answer, said_at = split_answer(
        wire, body, answer_in(parts.reply, int(parts.status or 200))
    )
    if not wire.turns(body):
        return UnfitRow(Unfit.NO_REQUEST, f"holds only an answer. {parts.fix}")
    if answer and parts.usage:
        usage = answer.usage if answer.usage and answer.usage.input_tokens else parts.usage
        cost_usd = parts.usage.cost_usd if usage.cost_usd is None else usage.cost_usd
        answer = replace(answer, usage=replace(usage, cost_usd=cost_usd))
    when = parts.when or LogFields(parts.reply).get("created", "created_at")
    user, ended = parts.user or wire.user(body), len(wire.turns(body)) < logged_turns
    return Logged(shape, wire, body, answer, parts.id, user, parts.session, when, ended, said_at)


def _with_system_column(wire: WireFormat, body: JsonObject, row: LogFields) -> JsonObject:
    texts = (row.all.get(plain_name(name)) for name in _SYSTEM)
    prompt = next((it for it in texts if isinstance(it, str) and it.strip()), None)
    if not prompt or wire.system_prompt(body).strip():
        return body
    return wire.with_system_prompt({key: body[key] for key in body if key != "system"}, prompt)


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


@dataclass
class _Tally:
    answered: int = 0
    # Those whose answer is not where appending would have put it.
    as_sent: int = 0
    # Of the first rows that are in doubt, the turn before the one that says the answer.
    questions: Counter[int] = field(default_factory=Counter)


class Appending:
    """Whether the turn that says a row's answer is that answer, appended along with what came next.

    One row cannot show it, since an example or an earlier reply may have the same label. The other
    rows of its system prompt can: code that appends does so in all of them, and an example follows
    the same question in all of them.
    """

    def __init__(self) -> None:
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)

    def note(self, logged: Logged) -> None:
        if logged.answer and not logged.answer.is_blank:
            tally = self._tally(logged)
            tally.answered += 1
            tally.as_sent += logged.said_at is None and not logged.ended_in_answer
            if logged.said_at and tally.questions.total() < _QUESTIONS_NOTED:
                tally.questions[_question(logged)] += 1

    def settled(self, logged: Logged) -> Logged:
        """Once all rows have been noted."""
        if not (logged.answer and logged.said_at):
            return logged
        tally, wire = self._tally(logged), logged.wire
        is_example = tally.questions[_question(logged)] > max(tally.questions.total() / 2, 1)
        always_appends = tally.as_sent <= _STRAY_SHARE * tally.answered
        if is_example or not (always_appends or is_telling(logged.answer)):
            return logged
        sent = wire.turns(logged.body)[: logged.said_at]
        return replace(logged, body=logged.body | {wire.turns_key: sent})

    def _tally(self, logged: Logged) -> _Tally:
        opening = logged.wire.system_prompt(logged.body)[:200].split()[:_PROMPT_WORDS]
        key = " ".join(opening)
        has_room = key in self._tallies or len(self._tallies) < _MOST_PROMPTS
        return self._tallies[key if has_room else ""]


def _question(logged: Logged) -> int:
    return hash(jsonio.encode(logged.wire.turns(logged.body)[(logged.said_at or 0) - 1]))
