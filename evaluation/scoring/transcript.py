"""What one model said on one case, in the forms that scorers read."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from understudy.evaluation.scoring.cases import MAX_DEPTH, MISSING, Case
from understudy.policies import jsonio
from understudy.policies.answers import Answer, Outcome, ToolCall, answer_json
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat


class Turn(Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass
class Transcript:
    case: Case
    wire: WireFormat
    # The opening request, as it was sent.
    request: JsonObject
    # All that followed it. For a single call, that is the model's one turn.
    turns: list[Turn]
    # The model's last answer, and what the classifier made of it.
    answer: Answer
    outcome: Outcome

    @cached_property
    def document(self) -> Any:
        """The last answer's JSON, or MISSING."""
        return _document(self.answer.text)

    @cached_property
    def replies(self) -> list[str]:
        return [turn.text for turn in self.turns if turn.role == "assistant" and turn.text.strip()]

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.tool_calls]

    @cached_property
    def said(self) -> str:
        """All that the model said. Of JSON that is the values, free of keys and escapes."""
        return "\n".join(map(readable, self.replies))

    @cached_property
    def shown(self) -> str:
        """All that the model was given: prompts, the user's words and tool results."""
        opening = [self.request.get(key) for key in (self.wire.turns_key, "system", "instructions")]
        later = [readable(turn.text) for turn in self.turns if turn.role != "assistant"]
        return "\n".join([*values_in(opening), *later])


def arguments_of(call: ToolCall) -> Any:
    """Decoded where they are JSON."""
    arguments = _document(call.arguments or "{}")
    return call.arguments if arguments is MISSING else arguments


def readable(text: str) -> str:
    document = _document(text)
    return "\n".join(values_in(document)) if isinstance(document, dict | list) else text


def values_in(document: Any) -> Iterator[str]:
    waiting = [document]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif value is not None and value is not MISSING:
            yield str(value)


def _document(text: str) -> Any:
    try:
        document = answer_json(text)
    except ValueError:
        return MISSING
    # A model that loops can nest without end, and comparing that would overflow the stack.
    return MISSING if jsonio.is_deeper_than([document], MAX_DEPTH) else document
