"""The text under judgement, laid out so that it can neither end its block nor pose as another.

Tags carry a hash of all the text, which that text cannot contain. Unlike a random code, it is the
same on every run, so a recording still fits. No model is named.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from understudy.evaluation.suites.cases import as_text
from understudy.evaluation.suites.digests import digest
from understudy.policies.answers import ToolCall
from understudy.policies.jsonio import JsonObject, objects
from understudy.policies.wire.base import WireFormat, text_of

ASSISTANT = "assistant"
_ROLES = ("system", "developer", "user", ASSISTANT, "tool")
# These say which lab wrote an earlier turn, or cannot be read.
_REASONING = ("reasoning", "reasoning_details", "thinking", "redacted_thinking")


class Passage(NamedTuple):
    # Always a word of ours.
    role: str
    text: str


class Subject(Struct, frozen=True):
    request: list[Passage]
    answer: list[Passage]
    # What a pairwise judge compares the answer with. The others see it as a good answer.
    reference: list[Passage] | None = None


def request_passages(wire: WireFormat, body: JsonObject) -> list[Passage]:
    parts = [Passage("system", text_of(body.get(key))) for key in ("system", "instructions")]
    if tools := body.get("tools"):
        parts.append(Passage("tools", as_text(tools)))
    for turn in wire.turns(body):
        role = turn["role"] if turn.get("role") in _ROLES else "item"
        parts.append(Passage(role, "\n".join(_texts(wire, turn))))
    return [part for part in parts if part.text]


def turn_passages(role: str, text: str, tool_calls: Iterable[ToolCall] = ()) -> list[Passage]:
    calls = [Passage("tool_call", f"{call.name}({call.arguments})") for call in tool_calls]
    return [Passage(role, text), *calls] if text or not calls else calls


def laid_out(blocks: dict[str, list[Passage]]) -> str:
    code = digest(list(blocks.items()))

    def tagged(name: str, text: str) -> str:
        return f"<{code}:{name}>\n{text}\n</{code}:{name}>"

    def block(parts: list[Passage]) -> str:
        if [part.role for part in parts] == [ASSISTANT]:
            return parts[0].text
        return "\n".join(tagged(*part) for part in parts)

    return "\n\n".join([f"Code: {code}", *(tagged(name, block(p)) for name, p in blocks.items())])


def _texts(wire: WireFormat, turn: JsonObject) -> Iterator[str]:
    content = turn.get("content")
    if isinstance(content, str):
        yield content
    for piece in objects(content) if "role" in turn else [turn]:
        if wire.has_media({wire.turns_key: [piece]}):
            yield "[media, not shown]"
        elif piece.get("type") not in _REASONING:
            yield as_text(piece.get("text") or piece)
    yield from map(as_text, objects(turn.get("tool_calls")))
