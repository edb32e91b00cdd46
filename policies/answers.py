"""What came back from a model, in words that do not depend on the wire format, and whether it
counts as an answer. The race, the metrics, shadow scoring and suites all ask here."""

import re
from enum import StrEnum
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter
from msgspec import Struct
from pydantic_core import from_json

from understudy.policies import jsonio
from understudy.policies.failures import Cause, Failure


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

    @property
    def is_blank(self) -> bool:
        return not (self.tool_calls or self.has_media or (self.text and not self.text.isspace()))


_OPENING_FENCE = re.compile(rb"\s*```[A-Za-z0-9]*")
# `search` would build one for each answer.
_INTERPRETER = TreeInterpreter()
_OUTCOME_OF_CAUSE = {Cause.TIMEOUT: Outcome.TIMEOUT, Cause.CONTENT_POLICY: Outcome.REFUSED}
# JMESPath whose result can only grow as more JSON arrives.
_ONLY_GROWS = {
    *("field", "subexpression", "index_expression", "identity", "current", "pipe"),
    *("projection", "value_projection", "flatten"),
}


class Requirement:
    """`answer.requires`: a JMESPath that must find something in the answer's JSON."""

    def __init__(self, expression: str) -> None:
        self._path = jmespath.compile(expression).parsed
        self.decidable_early = _stays_true(self._path)

    def holds(self, document: Any) -> bool:
        try:
            found = _INTERPRETER.visit(self._path, document)
        except (JMESPathError, TypeError):
            return False
        return not (found is None or found is False or found in ("", [], {}))


def classify(answer: Answer, *, wants_json: bool, requires: Requirement | None) -> Outcome:
    if answer.failure:
        return _OUTCOME_OF_CAUSE.get(answer.failure.cause, Outcome.ERROR)
    if answer.refusal:
        return Outcome.REFUSED
    if answer.is_blank:
        return Outcome.EMPTY
    if answer.tool_calls or not (requires or (wants_json and not answer.has_media)):
        return Outcome.OK
    try:
        document = answer_json(answer.text)
    except ValueError:
        return Outcome.INVALID
    return Outcome.OK if requires is None or requires.holds(document) else Outcome.EMPTY


def answer_json(text: str) -> Any:
    """The JSON in an answer's text, fenced or not. Raises ValueError."""
    return jsonio.decode(_unfenced(text.encode()))


class PartialCheck:
    """Decides `requires` on a text that is still arriving.

    A long text is parsed again only once it has grown by a fixed fraction, so all the parses
    together cost a constant times its length.
    """

    def __init__(self, requires: Requirement) -> None:
        self._requires = requires
        self._next_length = 0

    def holds(self, text: bytearray) -> bool:
        if len(text) < self._next_length or not self._requires.decidable_early:
            return False
        self._next_length = len(text) + 1 + len(text) // 32
        try:
            document = from_json(_unfenced(bytes(text)), allow_partial="trailing-strings")
        except ValueError:
            return False
        return self._requires.holds(document)


def _unfenced(text: bytes) -> bytes:
    fence = _OPENING_FENCE.match(text)
    return text[fence.end() :].rstrip().removesuffix(b"```") if fence else text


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
