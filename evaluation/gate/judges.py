"""`gate.judges`: how much worse a calibrated judge finds the candidate's answers.

A pair that one side left unanswered can flatter the candidate in two ways. Left out, it lets the
candidate dodge hard requests. Counted as a forfeit, it pays the candidate for any guess where the
incumbent was empty. So the pairs are compared both ways, and the worse result stands.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from msgspec.structs import replace

from understudy.evaluation.gate.evidence import (
    Evidence,
    Finding,
    Judging,
    Mask,
    check_of,
    over_all_pairs,
    undecidable,
)
from understudy.evaluation.scoring.judges.calibration import distrust
from understudy.evaluation.scoring.judges.judge import Judge, load_judge
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.paired import compare_differences, compare_to_limit
from understudy.evaluation.statistics.verdict import Comparison, Count, Verdict
from understudy.evaluation.trials.marks import Mark, MarkState, count_other_versions, load_marks
from understudy.policies.config.trials import GateSettings
from understudy.policies.errors import ConfigError

_WORST_LAST = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL)
_LEFT_OUT = {
    MarkState.ERASED: "whose text was erased before it was judged",
    MarkState.CANNOT_SERVE: "whose privacy limits its upstream does not meet",
}


def check_judges(evidence: Evidence) -> Iterator[Finding]:
    for file in evidence.route.gate.judges:
        name, about = f"judge:{file.name}", f"answers that {file.written} finds the worse of a pair"
        try:
            judge = load_judge(file.path)
            problem = distrust(judge)
        except ConfigError as error:
            problem = str(error)
        yield undecidable(name, about, problem) if problem else _find(evidence, judge, name, about)


def _find(evidence: Evidence, judge: Judge, name: str, about: str) -> Finding:
    gate, trial = evidence.route.gate, evidence.trial
    taken = load_marks(evidence.store, trial, judge.fingerprint) if trial else []
    del taken[len(evidence.pairs) :]
    marks = list(takewhile(lambda mark: mark.state is not MarkState.WAITING, taken))
    differences = np.array([mark.difference for mark in marks], np.float64)
    erred, judged = _in(marks, MarkState.ERROR), _in(marks, MarkState.JUDGED)
    error_limit = gate.max_judge_errors_percent / 100
    errors = erred[erred | judged]
    if compare_to_limit(errors, error_limit, gate.confidence).verdict is Verdict.FAIL:
        fix = f"It is asked no more. Change the model or max_output_tokens in {judge.path}."
        return undecidable(name, about, f"{_errors_note(name, marks, errors, gate)} {fix}")

    answered = erred | judged | _in(marks, MarkState.CUT)
    both_ways = [answered, answered | _in(marks, MarkState.FORFEIT)]
    comparison = max((_compare(differences, each, gate) for each in both_ways), key=_badness)
    if errors.sum() > error_limit * len(errors):
        unknown = dict.fromkeys(("decided_at", "leaning", "pairs_needed"))
        comparison = replace(comparison, verdict=Verdict.INCONCLUSIVE, **unknown)
    backlog = len(evidence.pairs) - len(marks)
    notes = [_errors_note(name, marks, errors, gate)] if errors.any() else []
    if backlog and comparison.verdict is Verdict.INCONCLUSIVE:
        holdup = taken[len(marks)].problem if len(taken) > len(marks) else ""
        notes.append(f"{name} has {backlog:,} of the pairs still to judge. {holdup}".strip())
    if trial and count_other_versions(evidence.store, trial, name, judge.fingerprint):
        notes.append(
            f"{name} has judged this trial with another rubric or model too. The stated "
            "confidence does not cover a judge that was chosen with its scores in view."
        )
    worse = np.flatnonzero(judged & (differences > 0))[::-1]
    return Finding(
        check_of(evidence, name, about, comparison),
        comparison,
        offenders=worse[np.argsort(-differences[worse], kind="stable")].tolist(),
        notes=tuple(notes),
        measures_correctness=bool(judged.any()),
        gaps=tuple(_gaps(name, marks)),
        judging=Judging(judge, backlog, sum(mark.cost_usd for mark in marks) / (len(marks) or 1)),
    )


def _in(marks: list[Mark], state: MarkState) -> Mask:
    return np.array([mark.state is state for mark in marks], np.bool_)


def _compare(differences: Floats, applies: Mask, gate: GateSettings) -> Comparison:
    counted = differences[applies]
    comparison = compare_differences(counted, gate.judge_margin_points / 100, gate.confidence)
    known = len(counted) - comparison.unknown
    return replace(
        over_all_pairs(comparison, applies),
        candidate=Count(int((counted > 0).sum()), known),
        incumbent=Count(int((counted < 0).sum()), known),
    )


def _badness(comparison: Comparison) -> tuple[int, float]:
    return _WORST_LAST.index(comparison.verdict), comparison.high


def _errors_note(name: str, marks: list[Mark], errors: Mask, gate: GateSettings) -> str:
    [(cause, _)] = Counter(m.problem for m in marks if m.state is MarkState.ERROR).most_common(1)
    return (
        f"{name} gave no verdict on {int(errors.sum()):,} of {len(errors):,} pairs, most often "
        f"because {cause}. These count against a pass, and over "
        f"{gate.max_judge_errors_percent:g}% of them leave the check inconclusive."
    )


def _gaps(name: str, marks: list[Mark]) -> Iterator[str]:
    counts = Counter(mark.state for mark in marks)
    if counts[MarkState.JUDGED]:
        yield f"Correctness beyond the rubric of {name}, whose grades are a model's opinion."
    for state, which in _LEFT_OUT.items():
        if counts[state]:
            yield f"By {name}: {counts[state]:,} of the pairs, {which}."
