"""Asks a judge and reads its reply. Whatever is not plainly its own verdict is an error.

The text under judgement is laid out so that it can neither end its block nor pose as another. Tags
carry a hash of all the text, which that text cannot contain. Unlike a random code, it is the same
on every run, so a recording still fits. No model is named.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from understudy.evaluation.scoring.cases import as_text
from understudy.evaluation.scoring.files import digest
from understudy.evaluation.scoring.judges.judge import (
    VERDICT_KEYS,
    Judge,
    JudgeKind,
    verdict_schema,
)
from understudy.policies.answers import Answer, ToolCall, answer_json
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire import CHAT
from understudy.policies.wire.base import WireFormat, text_of

ASSISTANT = "assistant"
_ROLES = ("system", "developer", "user", ASSISTANT, "tool")
# These say which lab wrote an earlier turn, or cannot be read.
_REASONING = ("reasoning", "reasoning_details", "thinking", "redacted_thinking")


_MOST_CHARACTERS = 4000
_PREFERENCES = {"a": 1.0, "tie": 0.5, "b": 0.0}
# Spacing and JSON's escapes, which a copy need not share with its source.
_LAYOUT = re.compile(r"\\+[nrt]?|\s+")


class Passage(NamedTuple):
    # Always a word of ours.
    role: str
    text: str


class Subject(Struct, frozen=True):
    request: list[Passage]
    answer: list[Passage]
    # What a pairwise judge compares the answer with. The others see it as a good answer.
    reference: list[Passage] | None = None


def request_passages(
    wire: WireFormat, body: JsonObject, *, attaches_media: bool = False
) -> list[Passage]:
    parts = [Passage("system", text) for text in wire.system_texts(body)]
    if tools := body.get("tools"):
        parts.append(Passage("tools", as_text(tools)))
    for turn in wire.turns(body):
        role = turn["role"] if turn.get("role") in _ROLES else "item"
        parts.append(Passage(role, "\n".join(_texts(wire, turn, attaches_media))))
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


def _texts(wire: WireFormat, turn: JsonObject, attaches_media: bool) -> Iterator[str]:
    content = turn.get("content")
    if isinstance(content, str):
        yield content
    for piece in objects(content) if "role" in turn else [turn]:
        if wire.has_media({wire.turns_key: [piece]}):
            # A tool's result may hold text beside its image.
            beside = text_of(piece.get("content") or piece.get("output")) if attaches_media else ""
            yield f"{beside}[media, attached]" if attaches_media else "[media, not shown]"
        elif piece.get("type") not in _REASONING:
            yield as_text(piece.get("text") or piece)
    yield from map(as_text, objects(turn.get("tool_calls")))


class Judgement(Struct, frozen=True):
    # From 0 to 1. For a pairwise judge, 1 is a win in both orders. None is an error.
    score: float | None
    # For an error, whatever came in place of a verdict.
    reasoning: str
    # Our own words, which quote no one.
    error: str = ""

    @property
    def note(self) -> str:
        return ": ".join(filter(None, [self.error, self.reasoning]))


def questions(
    judge: Judge, subject: Subject, wire: WireFormat = CHAT, media: Sequence[JsonObject] = ()
) -> list[JsonObject]:
    """A pairwise judge gets two: the answer as A, and then as B."""
    answer, reference = subject.answer, subject.reference
    if judge.kind is JudgeKind.PAIRWISE:
        assert reference
        orders = [(answer, reference), (reference, answer)]
        shown = [{"answer_a": first, "answer_b": second} for first, second in orders]
    else:
        shown = [({"reference": reference} if reference else {}) | {"answer": answer}]
    materials = [laid_out({"request": subject.request, **each}) for each in shown]
    bodies = [wire.question(judge.instructions, each, media) for each in materials]
    limit, schema = judge.settings.max_output_tokens, verdict_schema(judge.kind)
    return [wire.with_output_limit(wire.with_response_schema(it, schema), limit) for it in bodies]


def read_judgement(judge: Judge, subject: Subject, replies: Sequence[Answer]) -> Judgement:
    """`replies` are to `questions`, in order."""
    parts = [*subject.request, *subject.answer, *(subject.reference or ())]
    material = _LAYOUT.sub("", "".join(part.text for part in parts))
    verdicts = [_read(judge.kind, reply, material) for reply in replies]
    if judge.kind is not JudgeKind.PAIRWISE:
        return verdicts[0]
    as_a, as_b = verdicts
    if as_a.score is None or as_b.score is None:
        return as_a if as_a.score is None else as_b
    # A judge that only favours a position gives a tie.
    reasoning = f"Shown as A: {as_a.reasoning}\nShown as B: {as_b.reasoning}"
    return Judgement((as_a.score + 1 - as_b.score) / 2, reasoning)


async def ask_judge(
    judge: Judge, subject: Subject, call: Callable[[JsonObject], Awaitable[Answer]]
) -> Judgement:
    return read_judgement(judge, subject, [await call(body) for body in questions(judge, subject)])


def _read(kind: JudgeKind, reply: Answer, material: str) -> Judgement:
    said = (reply.text or reply.refusal)[:_MOST_CHARACTERS]
    if failure := reply.failure:
        error = f"the judge's call failed with status {failure.status}"
        return Judgement(None, failure.message[:_MOST_CHARACTERS], error)
    if reply.hit_output_limit:
        return Judgement(None, said, "the verdict was cut at the judge's max_output_tokens")
    # The whole reply must be the verdict: JSON found inside prose may be a quotation.
    try:
        verdict = mapping(answer_json(reply.text))
    except ValueError:
        return Judgement(None, said, "the judge's reply is not one JSON object")
    key, written = VERDICT_KEYS[kind], reply.text[reply.text.find("{") : reply.text.rfind("}") + 1]
    if key not in verdict:
        return Judgement(None, said, f"the judge's reply has no `{key}`")
    if _repeats_a_key(written) or _LAYOUT.sub("", written) in material:
        return Judgement(None, said, "the verdict may be copied from the text under judgement")
    if (score := _score(kind, verdict[key])) is None:
        return Judgement(None, said, f"the judge's `{key}` is out of range")
    return Judgement(score, str(verdict.get("reasoning") or "")[:_MOST_CHARACTERS])


def _repeats_a_key(written: str) -> bool:
    """As happens when the reasoning quotes `", "score": 1` without escaping it."""
    try:
        keys = [key for key, _ in json.loads(written, object_pairs_hook=list)]
    except (ValueError, RecursionError):
        return True
    return len(set(keys)) < len(keys)


def _score(kind: JudgeKind, given: Any) -> float | None:
    if kind is JudgeKind.PAIRWISE:
        return _PREFERENCES.get(str(given).strip().lower())
    is_of_kind = type(given) is bool if kind is JudgeKind.PASS_FAIL else type(given) in (int, float)
    return float(given) if is_of_kind and 0 <= given <= 1 else None
