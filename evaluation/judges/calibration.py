"""How well a judge's grades match the labels, and what looks wrong with the labels."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from msgspec import Struct

from understudy.evaluation.judges.examples import Example
from understudy.evaluation.judges.instructions import JudgeKind
from understudy.evaluation.judges.judge import Judge
from understudy.evaluation.judges.verdicts import Judgement
from understudy.evaluation.statistics.summaries import geometric_mean
from understudy.evaluation.statistics.verdict import Verdict

MAX_ERRORS_PERCENT = 5
# One step of a five-point scale.
_DISAGREES_AT = 0.25
_EPSILON = 1e-9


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
