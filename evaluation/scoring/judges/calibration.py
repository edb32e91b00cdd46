"""How well a judge's grades match its labelled examples, and so whether it may decide anything.

The record is a file beside the judge, so that CI has it too. It holds scores, not verdicts, so that
raising a minimum cannot leave an old pass standing.
"""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct

from understudy.evaluation.scoring.case_files import load_cases
from understudy.evaluation.scoring.cases import MISSING, Case, as_text
from understudy.evaluation.scoring.files import digest, read_versioned, write_whole
from understudy.evaluation.scoring.judges.judge import Judge, JudgeKind
from understudy.evaluation.scoring.judges.verdicts import (
    ASSISTANT,
    Judgement,
    Passage,
    Subject,
    request_passages,
    turn_passages,
)
from understudy.evaluation.statistics.summaries import geometric_mean
from understudy.evaluation.statistics.verdict import Verdict
from understudy.policies import jsonio
from understudy.policies.config.documents import read_text
from understudy.policies.errors import ConfigError
from understudy.policies.wire import CHAT

_FIELDS = ("answer", "reference", "label", "why")
_GRADES = {"pass": 1.0, "true": 1.0, "yes": 1.0, "fail": 0.0, "false": 0.0, "no": 0.0}
_RESULTS = {"win": 1.0, "tie": 0.5, "loss": 0.0}
# Between 0 and 1, a comma can only be a decimal one.
_NUMBER = re.compile(r"((?:\d*[.,])?\d+(?:e[-+]?\d+)?)\s*(%?)")


MAX_ERRORS_PERCENT = 5
# One step of a five-point scale.
_DISAGREES_AT = 0.25
_EPSILON = 1e-9


_FORMAT, _VERSION = "understudy calibration", 1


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


class Graded(Struct, frozen=True):
    example: str
    label: float
    judgement: Judgement
    # exp(-4 d²)
    agreement: float
    disagrees: bool
    input: str
    answer: str
    why: str


class ModelCalibration(Struct, frozen=True, kw_only=True):
    model: str
    fingerprint: str
    verdict: Verdict
    # Why it is not a pass, as a phrase.
    shortfall: str
    score: float
    errors: int
    cost_usd: float
    examples: list[Graded]


class Calibration(Struct, frozen=True, kw_only=True):
    version: int = 1
    judge: str
    examples: int
    min_score: float
    min_examples: int
    # Empty if it stopped at the cap.
    models: list[ModelCalibration]
    skipped: int
    rejected_by_all: list[str]
    lacks_middle_cases: bool
    spent_usd: float


def agreement(distance: float) -> float:
    return math.exp(-4 * distance**2)


def calibrate_model(
    judge: Judge, examples: Sequence[Example], judgements: Sequence[Judgement], cost_usd: float
) -> ModelCalibration:
    graded = [_graded(*pair) for pair in zip(examples, judgements, strict=True)]
    score = geometric_mean([each.agreement for each in graded]) or 0
    errors = sum(each.score is None for each in judgements)
    verdict, shortfall = decide(judge, examples, score, errors)
    return ModelCalibration(
        model=judge.variant.model,
        fingerprint=judge.fingerprint,
        verdict=verdict,
        shortfall=shortfall,
        score=score,
        errors=errors,
        cost_usd=cost_usd,
        examples=graded,
    )


def decide(
    judge: Judge, examples: Sequence[Example], score: float, errors: int
) -> tuple[Verdict, str]:
    settings, count = judge.settings, len(examples)
    if has_too_many(errors, count):
        return Verdict.INCONCLUSIVE, f"it gave no verdict on {errors} of {count} examples"
    if count < settings.min_examples:
        return Verdict.INCONCLUSIVE, f"it needs {settings.min_examples} examples, and has {count}"
    if score < settings.min_score - _EPSILON:
        return Verdict.FAIL, f"it scores {score:.3f}, and needs {settings.min_score:g}"
    if _blind_score(judge.kind, examples) >= settings.min_score:
        return Verdict.INCONCLUSIVE, (
            "the labels are so alike that giving every answer one grade would pass, so the set "
            "needs both good and bad answers"
        )
    return Verdict.PASS, ""


def has_too_many(errors: int, examples: int) -> bool:
    return errors * 100 > MAX_ERRORS_PERCENT * examples


def rejected_by_all(models: Sequence[ModelCalibration]) -> Iterator[str]:
    """One judge's dissent says as much about the judge as about the label."""
    for grades in zip(*(model.examples for model in models), strict=True):
        if len(grades) > 1 and all(grade.disagrees for grade in grades):
            yield grades[0].example


def lacks_middle_cases(judge: Judge, examples: Sequence[Example]) -> bool:
    has_middle = any(_DISAGREES_AT <= example.label <= 1 - _DISAGREES_AT for example in examples)
    return judge.kind is not JudgeKind.PASS_FAIL and not has_middle


def _graded(example: Example, judgement: Judgement) -> Graded:
    label, score, subject = example.label, judgement.score, example.subject
    # An error counts as the worst grade that it could have been.
    distance = max(label, 1 - label) if score is None else abs(score - label)
    return Graded(
        example.id,
        label,
        judgement,
        agreement(distance),
        disagrees=score is not None and distance >= _DISAGREES_AT - _EPSILON,
        input=subject.request[-1].text,
        answer=subject.answer[0].text,
        why=example.why,
    )


def _blind_score(kind: JudgeKind, examples: Sequence[Example]) -> float:
    """The best that a judge could do without reading."""
    labels = [example.label for example in examples]
    grade = {
        JudgeKind.SCORE: fmean(labels),
        JudgeKind.PASS_FAIL: round(fmean(labels)),
        JudgeKind.PAIRWISE: 0.5,
    }
    return geometric_mean([agreement(label - grade[kind]) for label in labels]) or 0


class _Entry(Struct, frozen=True):
    model: str
    examples_digest: str
    score: float
    errors: int


class _Record(Struct, frozen=True, kw_only=True):
    format: str = _FORMAT
    version: int = _VERSION
    # By the judge's fingerprint.
    judges: dict[str, _Entry]


def record_path(judge: Judge) -> Path:
    return judge.path.with_suffix(".calibrated.json")


def distrust(judge: Judge) -> str | None:
    """Why it may not decide, and what to run. None if it may. Raises ConfigError for a bad file."""
    command = f"`understudy calibrate {shlex.quote(str(judge.path))} --max-cost 1`"
    start = f"The judge {judge.path} is not calibrated"
    if not judge.settings.calibration:
        return f"{start}. Name labelled examples under its `calibration`, then run {command}."
    examples, entry = load_examples(judge), read_entries(judge).get(judge.fingerprint)
    if not entry or entry.examples_digest != _digest(examples):
        return f"{start} for its present rubric, model and examples. Run {command}."
    _, shortfall = decide(judge, examples, entry.score, entry.errors)
    return f"{start}: {shortfall}. Mend that, then run {command}." if shortfall else None


def save_calibration(
    judge: Judge, examples: Sequence[Example], models: Sequence[ModelCalibration]
) -> bool:
    """Each model's latest score replaces its last. An outage is no score, and replaces nothing."""
    of_examples = _digest(examples)
    new = {
        each.fingerprint: _Entry(each.model, of_examples, each.score, each.errors)
        for each in models
        if not has_too_many(each.errors, len(examples))
    }
    if new:
        record = jsonio.canonical(_Record(judges=read_entries(judge) | new))
        write_whole(record_path(judge), msgspec.json.format(record) + b"\n")
    return bool(new)


def read_entries(judge: Judge) -> dict[str, _Entry]:
    if not (path := record_path(judge)).exists():
        return {}
    return read_versioned(str(path), read_text(path).encode(), _Record, _FORMAT, _VERSION).judges


def _digest(examples: Sequence[Example]) -> str:
    return digest(sorted(digest([example.subject, example.label]) for example in examples))
