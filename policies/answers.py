"""What came back from a model, in words that do not depend on the wire format, and whether it
counts as an answer. The race, the metrics, shadow scoring and suites all ask here."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import jmespath
import re2
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter
from msgspec import Struct
from pydantic_core import from_json

from understudy.policies import jsonio
from understudy.policies.failures import Cause, Failure, Owner


class Outcome(StrEnum):
    OK = "ok"
    REFUSED = "refused"
    EMPTY = "empty"
    INVALID = "invalid"
    TIMEOUT = "timeout"
    ERROR = "error"
    LOST = "lost"
    CANCELLED = "cancelled"


# The model finished what it had to say, whatever that was worth.
COMPLETED = frozenset({Outcome.OK, Outcome.REFUSED, Outcome.EMPTY, Outcome.INVALID})
# What the gate, the rollout guard and the reports mean by "empty" and "failure".
UNANSWERED = frozenset({Outcome.EMPTY, Outcome.REFUSED})
FAILED = frozenset({Outcome.INVALID, Outcome.TIMEOUT, Outcome.ERROR})


class Role(StrEnum):
    FIRST = "first"
    RETRY = "retry"
    HEDGE = "hedge"
    FALLBACK = "fallback"
    SHADOW = "shadow"


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Usage(Struct, frozen=True, omit_defaults=True):
    # All of them, those read from the prompt cache or written to it included.
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # Those of the written tokens that are kept for an hour, which costs more.
    hour_write_tokens: int = 0
    # A stream gave it on the way, and was closed before it gave the total.
    is_partial: bool = False


class Answer(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    refusal: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    has_media: bool = False
    hit_output_limit: bool = False
    usage: Usage | None = None
    failure: Failure | None = None
    # Who answered, in the upstream's words. Blank where it did not say.
    provider: str = ""
    model: str = ""
    # A tool call's arguments are not whole JSON, or the provider says that the form is wrong.
    is_malformed: bool = False
    # Such as a compaction. Like a tool call, it is for the caller to send back, and not to show.
    is_step: bool = False
    # Nothing more to say after a tool's result, which some applications expect.
    is_silent_turn: bool = False

    @property
    def owner(self) -> Owner | None:
        return self.failure.owner if self.failure else None

    @property
    def is_blank(self) -> bool:
        return not (self.tool_calls or self.has_media or self.is_step or readable(self.text))


# Servers that do not parse a model's reasoning leave it at the start of the text.
THINKING_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
_INVISIBLE = re.compile(r"(?:[\s\u200b-\u200d\u2060\ufeff]|</think>)*+")
# How much of a stream is held for `empty_if`. An answer that is none says so at its start.
_OPENING_CHARACTERS = 200
_OPENING_FENCE = re.compile(rb"\s*```[A-Za-z0-9]*")
# `search` would build one for each answer.
_INTERPRETER = TreeInterpreter()
_OUTCOME_OF_CAUSE = {
    Cause.TIMEOUT: Outcome.TIMEOUT,
    Cause.CONTENT_POLICY: Outcome.REFUSED,
    Cause.BLOCKED: Outcome.REFUSED,
}
# JMESPath whose result can only grow as more JSON arrives.
_ONLY_GROWS = {
    *("field", "subexpression", "index_expression", "identity", "current", "pipe"),
    *("projection", "value_projection", "flatten"),
}


def opens_plainly(text: str) -> bool:
    """True of most answers, which then need no search for tags."""
    return text[:1].isalnum() or text[:1] == "{"


def readable(text: str) -> str:
    """What is left for a user after any reasoning at the start."""
    start = 0
    while not opens_plainly(text) and (invisible := _INVISIBLE.match(text, start)):
        start = invisible.end()
        opening = next((tag for tag in THINKING_TAGS if text.startswith(tag, start)), None)
        if opening is None:
            break
        if (end := text.find(THINKING_TAGS[opening], start)) < 0:
            return ""
        start = end + len(THINKING_TAGS[opening])
    rest = text[start:].rstrip()
    # Some chat templates write the opening tag themselves.
    return "" if rest.endswith("</think>") and "<think>" not in rest else rest


class Requirement:
    """A route's own idea of an answer: `requires`, a JMESPath that must find something in its
    JSON, and `empty_if`, patterns that its text must not match."""

    def __init__(self, expression: str | None, empty_if: Sequence[str] = ()) -> None:
        self._path = _as_condition(jmespath.compile(expression).parsed) if expression else None
        self._empty_if = [re2.compile(pattern) for pattern in empty_if]
        self.reads_json = self._path is not None
        self.reads_text = bool(empty_if)
        self.decidable_early = self._path is None or _stays_true(self._path)

    def holds(self, document: Any) -> bool:
        try:
            found = _INTERPRETER.visit(self._path, document) if self._path else True
        except (JMESPathError, TypeError):
            return False
        if isinstance(found, str):
            return bool(found.strip())
        return not (found is None or found is False or found in ([], {}))

    def calls_empty(self, text: str) -> bool:
        if not self._empty_if:
            return False
        said = readable(text)
        # Models write a curly apostrophe where a pattern's author types a straight one.
        spellings = {said, said.replace("\u2019", "'")}
        return any(pattern.search(each) for pattern in self._empty_if for each in spellings)


def classify(answer: Answer, *, wants_json: bool, requires: Requirement | None) -> Outcome:
    if answer.failure:
        return _OUTCOME_OF_CAUSE.get(answer.failure.cause, Outcome.ERROR)
    if answer.refusal:
        return Outcome.REFUSED
    if answer.is_malformed:
        return Outcome.INVALID
    if answer.is_blank:
        return Outcome.EMPTY
    if answer.tool_calls or answer.is_step:
        return Outcome.OK
    if (requires and requires.reads_json) or (wants_json and not answer.has_media):
        try:
            document = answer_json(answer.text)
        except ValueError:
            return Outcome.INVALID
        if requires and not requires.holds(document):
            return Outcome.EMPTY
    if requires and not answer.has_media and requires.calls_empty(answer.text):
        return Outcome.EMPTY
    return Outcome.OK


def answer_json(text: str) -> Any:
    """The JSON in an answer's text, fenced or not. Raises ValueError."""
    return jsonio.decode(_unfenced(text.encode()))


class PartialCheck:
    """Decides a requirement on a text that is still arriving.

    A long text is parsed again only once it has grown by a fixed fraction, so all the parses
    together cost a constant times its length.
    """

    def __init__(self, requires: Requirement) -> None:
        self._requires = requires
        self._next_length = 0

    def holds(self, text: bytearray, *, has_media: bool = False) -> bool:
        requires = self._requires
        if has_media and not requires.reads_json:
            return True
        if len(text) < self._next_length or not requires.decidable_early:
            return False
        self._next_length = len(text) + 1 + len(text) // 32
        if requires.reads_text and not has_media:
            so_far = text.decode(errors="ignore")
            if len(readable(so_far)) < _OPENING_CHARACTERS or requires.calls_empty(so_far):
                return False
        if not requires.reads_json:
            return True
        try:
            document = from_json(_unfenced(bytes(text)), allow_partial="trailing-strings")
        except ValueError:
            return False
        return requires.holds(document)


def _unfenced(text: bytes) -> bytes:
    fence = _OPENING_FENCE.match(text)
    return text[fence.end() :].rstrip().removesuffix(b"```") if fence else text


def _as_condition(node: Any) -> Any:
    """JMESPath takes 0 for true, but whoever requires `length(books)` means more than none."""
    kind, children = node["type"], node["children"]
    if kind == "function_expression" and node["value"] == "length":
        zero = {"type": "literal", "value": 0, "children": []}
        return {"type": "comparator", "value": "gt", "children": [node, zero]}
    if kind in ("or_expression", "and_expression", "not_expression"):
        return node | {"children": [_as_condition(child) for child in children]}
    if kind in ("pipe", "subexpression"):
        return node | {"children": [*children[:-1], _as_condition(children[-1])]}
    return node


def _stays_true(node: Any) -> bool:
    """Whether more JSON can never undo it. `status != 'none'`, for one, is true of `{`."""
    if node["type"] in ("or_expression", "and_expression"):
        return all(map(_stays_true, node["children"]))
    if node["type"] == "comparator" and node["value"] in ("gt", "gte"):
        left, right = node["children"]
        is_length = left["type"] == "function_expression" and left["value"] == "length"
        return is_length and right["type"] == "literal" and all(map(_only_grows, left["children"]))
    return _only_grows(node)


def _only_grows(node: Any) -> bool:
    if node["type"] == "index":
        return bool(node["value"] >= 0)
    return node["type"] in _ONLY_GROWS and all(map(_only_grows, node["children"]))
