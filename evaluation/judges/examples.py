"""A judge's calibration set: answers with the grades that they should get."""

import re

from msgspec import Struct

from understudy.evaluation.judges.instructions import JudgeKind
from understudy.evaluation.judges.judge import Judge
from understudy.evaluation.judges.material import (
    ASSISTANT,
    Passage,
    Subject,
    request_passages,
    turn_passages,
)
from understudy.evaluation.suites.case_files import load_cases
from understudy.evaluation.suites.cases import MISSING, Case, as_text
from understudy.policies.errors import ConfigError
from understudy.policies.wire import CHAT

_FIELDS = ("answer", "reference", "label", "why")
_GRADES = {"pass": 1.0, "true": 1.0, "yes": 1.0, "fail": 0.0, "false": 0.0, "no": 0.0}
_RESULTS = {"win": 1.0, "tie": 0.5, "loss": 0.0}
# Between 0 and 1, a comma can only be a decimal one.
_NUMBER = re.compile(r"((?:\d*[.,])?\d+(?:e[-+]?\d+)?)\s*(%?)")


class Example(Struct, frozen=True):
    id: str
    subject: Subject
    label: float
    why: str


def load_examples(judge: Judge) -> list[Example]:
    """Raises ConfigError."""
    if not (path := judge.settings.calibration):
        raise ConfigError(
            f"{judge.path}: names no labelled examples. Add `calibration: FILE`, with `input`, "
            "`answer` and `label` in each row."
        )
    return [_example(judge.kind, case) for case in load_cases([path], _FIELDS)]


def answer_in(case: Case, field: str) -> list[Passage] | None:
    value = case.get(field)
    return None if value is MISSING or value is None else turn_passages(ASSISTANT, as_text(value))


def _example(kind: JudgeKind, case: Case) -> Example:
    answer, reference = answer_in(case, "answer"), answer_in(case, "reference")
    if not answer:
        raise case.mistake("answer", "Give the answer to be judged")
    if kind is JudgeKind.PAIRWISE and not reference:
        raise case.mistake("reference", "Give the answer to compare it with")
    why = case.get("why")
    subject = Subject(_request(case), answer, reference)
    return Example(case.id, subject, _label(kind, case), why if isinstance(why, str) else "")


def _request(case: Case) -> list[Passage]:
    given = case.structure("input")
    is_conversation = isinstance(given, list) and all(
        isinstance(turn, dict) and "role" in turn for turn in given
    )
    if given is not MISSING and given is not None and not is_conversation:
        given = [{"role": "user", "content": as_text(given)}]
    if not (parts := request_passages(CHAT, {"messages": given})):
        raise case.mistake("input", "Give the user's message, or a list of messages")
    return parts


def _label(kind: JudgeKind, case: Case) -> float:
    words = _RESULTS if kind is JudgeKind.PAIRWISE else _GRADES
    typed = str(case.get("label")).strip().lower()
    label = words.get(typed)
    if number := _NUMBER.fullmatch(typed):
        label = float(number[1].replace(",", ".")) / (100 if number[2] else 1)
    if label is None or label > 1:
        named = "win, tie or loss" if kind is JudgeKind.PAIRWISE else "pass or fail"
        raise case.mistake("label", f"Give a number from 0 to 1, or {named}")
    return label
