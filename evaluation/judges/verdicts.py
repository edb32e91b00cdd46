"""Asks a judge and reads its reply. Whatever is not plainly its own verdict is an error."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from understudy.evaluation.judges.instructions import VERDICT_KEYS, JudgeKind, verdict_schema
from understudy.evaluation.judges.judge import Judge
from understudy.evaluation.judges.material import Subject, laid_out
from understudy.policies.answers import Answer, answer_json
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire import CHAT

_MOST_CHARACTERS = 4000
_PREFERENCES = {"a": 1.0, "tie": 0.5, "b": 0.0}
# Spacing and JSON's escapes, which a copy need not share with its source.
_LAYOUT = re.compile(r"\\+[nrt]?|\s+")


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


def questions(judge: Judge, subject: Subject) -> list[JsonObject]:
    """Chat requests. A pairwise judge gets two: the answer as A, and then as B."""
    answer, reference = subject.answer, subject.reference
    if judge.kind is JudgeKind.PAIRWISE:
        assert reference
        orders = [(answer, reference), (reference, answer)]
        shown = [{"answer_a": first, "answer_b": second} for first, second in orders]
    else:
        shown = [({"reference": reference} if reference else {}) | {"answer": answer}]
    return [_question(judge, laid_out({"request": subject.request, **each})) for each in shown]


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


def _question(judge: Judge, material: str) -> JsonObject:
    messages = [
        {"role": "system", "content": judge.instructions},
        {"role": "user", "content": material},
    ]
    body = CHAT.with_response_schema({"messages": messages}, verdict_schema(judge.kind))
    return CHAT.with_output_limit(body, judge.settings.max_output_tokens)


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
