"""`quality` and `gate.judges`: how much worse a judge finds the candidate's answers."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from understudy.evaluation.gate.evidence import (
    Evidence,
    Finding,
    Judging,
    Mask,
    check_of,
    over_all_pairs,
    undecidable,
)
from understudy.evaluation.gate.report import JudgeReport, VoteAgreement
from understudy.evaluation.scoring.judges.calibration import distrust
from understudy.evaluation.scoring.judges.judge import Judge, load_judge
from understudy.evaluation.scoring.judges.quality import QUALITY, Control, quality_judge
from understudy.evaluation.statistics.betting import Bet, Floats
from understudy.evaluation.statistics.paired import (
    compare_differences,
    compare_to_limit,
    pass_confidence,
)
from understudy.evaluation.statistics.verdict import Comparison, Count, Verdict
from understudy.evaluation.trials.marks import Mark, MarkState, count_other_versions, plain_mark
from understudy.evaluation.trials.votes import JudgedVote
from understudy.policies.config.trials import GateSettings
from understudy.policies.errors import ConfigError

# The mean score on controls to prove. Such a judge sees a candidate that is worse on 15% of
# requests as worse on at least 10%, which is the default margin.
_LEAST_CAUGHT = 2 / 3
_CONTROLS_OF_A_KIND = 8
_MOST_CONTROLS = 150
# Giving up on a judge stops the trial, so it takes more than the usual confidence.
_SURE = 0.999
_WAITING = Mark(MarkState.WAITING)
_CODES = {state: code for code, state in enumerate(MarkState)}
_WORST_LAST = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL)
_LEFT_OUT = {
    MarkState.ERASED: "whose text was erased before it was judged",
    MarkState.CANNOT_SERVE: "whose privacy limits its upstream does not meet",
}


class _Marks(list[Mark]):
    """With columns, each of which reads a long trial's marks once."""

    @cached_property
    def differences(self) -> Floats:
        return np.array([mark.difference for mark in self], np.float64)

    @cached_property
    def _states(self) -> NDArray[np.uint8]:
        return np.frombuffer(bytes([_CODES[mark.state] for mark in self]), np.uint8)

    def are(self, state: MarkState) -> Mask:
        mask: Mask = self._states == _CODES[state]
        return mask


def check_judges(evidence: Evidence) -> Iterator[Finding]:
    for file in evidence.route.gate.judges:
        name, about = f"judge:{file.name}", f"answers that {file.written} finds the worse of a pair"
        try:
            judge = load_judge(file.path)
            problem = distrust(judge)
        except ConfigError as error:
            yield undecidable(name, about, str(error))
            continue
        votes = _weigh_votes(evidence, judge, name)
        if votes and votes.disproof:
            problem = (
                f"The judge {file.written} {votes.disproof}, so it can give no pass. Mend its "
                "rubric or model, and calibrate it on the exported votes."
            )
        finding = (
            undecidable(name, about, problem) if problem else _find(evidence, judge, name, about)
        )
        yield replace(finding, votes=votes, judge=judge)


def check_quality(evidence: Evidence) -> Iterator[Finding]:
    """On the pairs with two answers to compare, since `empty` and `failure` have the rest.

    A judge's blindness looks like a tie. So until it has caught the controls, it can fail a
    candidate, and each pair that it read counts towards a pass at its worst.
    """
    gate, variants = evidence.route.gate, (evidence.incumbent_variant, evidence.candidate_variant)
    if not (judge := quality_judge(evidence.route, evidence.policy.upstreams, *variants)):
        return
    taken = evidence.marks_by(judge)
    marks = _in_turn(evidence, taken, knows_ties=True)
    scores = [(mark.control, mark.caught or 0) for mark in taken.values() if mark.control]
    trust, controls = trust_in(scores, pass_confidence(gate.confidence, evidence.risk_share))
    applies = ~(marks.are(MarkState.FORFEIT) | marks.are(MarkState.UNANSWERED))
    # An erased pair of release 0.1.0 may have been a tie, and says nothing either way.
    is_old = np.array([pair.is_same is None for pair in evidence.pairs[: len(marks)]], np.bool_)
    applies &= ~(marks.are(MarkState.ERASED) & is_old)
    differences = marks.differences
    comparison = _compare(differences, applies, evidence)
    unread = _compare(np.where(marks.are(MarkState.SAME), 0, np.nan), applies, evidence)
    votes = _weigh_votes(evidence, judge, QUALITY)
    dismissal = _dismissal(evidence, judge, marks, trust, _caught(scores), votes)
    if dismissal or (trust is not Verdict.PASS and comparison.verdict is Verdict.PASS):
        comparison = replace(
            unread,
            candidate=comparison.candidate,
            incumbent=comparison.incumbent,
            estimate=comparison.estimate,
        )
    about = f"answers that {judge.variant.model} finds materially worse. Identical ones tie"
    finding = _finding(evidence, judge, QUALITY, about, comparison, taken, marks)
    assert finding.judging
    report = JudgeReport(judge.variant.model, trust, _caught(scores)) if scores else None
    judging = replace(
        finding.judging,
        is_trusted=trust is Verdict.PASS and not (votes and votes.disproof),
        controls=controls,
        report=report,
    )
    finding = replace(finding, judging=replace(judging, is_dismissed=bool(dismissal)))
    if dismissal and Verdict.PASS not in (unread.verdict, unread.leaning):
        check = replace(finding.check, pairs_needed=None)
        finding = replace(finding, check=check, comparison=None, is_blocked=True, offenders=())
    is_measured = bool((marks.are(MarkState.SAME) | marks.are(MarkState.JUDGED)).any())
    notes = (dismissal,) if dismissal else finding.notes
    yield replace(finding, notes=notes, measures_correctness=is_measured, votes=votes, judge=judge)


def trust_in(
    scores: Sequence[tuple[Control, float]], confidence: float
) -> tuple[Verdict, tuple[Control, ...]]:
    """Whether its scores on controls prove a judge, and the kinds that it should still get."""

    by_kind = {kind: [caught for it, caught in scores if it is kind] for kind in Control}
    pooled = [caught for _, caught in scores]
    # A kind that few answers allow, such as a changed number, takes every chance that it gets.
    kinds = tuple(sorted(Control, key=lambda kind: len(by_kind[kind])))

    def is_proven(sign: int, caught: list[float], confidence: float) -> bool:
        """That the mean is above the least that will do, or with a sign of -1 below it."""
        values, level = (1 + sign * np.array(caught)) / 2, (1 + sign * _LEAST_CAUGHT) / 2
        return bool(Bet(values, level, confidence).won_at() and values.mean() > level)

    # Good scores on some kinds must not hide blindness to another.
    sees_all = all(fmean(each) >= 0.5 for each in by_kind.values() if each)
    if sees_all and is_proven(1, pooled, confidence):
        return Verdict.PASS, tuple(it for it in kinds if len(by_kind[it]) < _CONTROLS_OF_A_KIND)
    is_blind = any(is_proven(-1, each, _SURE) for each in (pooled, *by_kind.values()))
    # A proof at a higher confidence takes longer, in proportion to its logarithm.
    if is_blind or len(scores) >= round(_MOST_CONTROLS * max(math.log(1 - confidence, 0.05), 1)):
        return Verdict.FAIL, ()
    return Verdict.INCONCLUSIVE, kinds


def _weigh_votes(evidence: Evidence, judge: Judge, name: str) -> VoteAgreement | None:
    votes = evidence.votes_on(judge)
    if not votes:
        return None
    # Votes on sound candidates must not hide its blindness to this one's fault.
    own = [it for it in votes if evidence.trial and it.trial_id == evidence.trial.id]
    gate = evidence.route.gate
    agreed = Count(sum(it.vote == it.judged for it in votes), len(votes))
    why = disproof(votes, gate) or disproof(own, gate)
    return VoteAgreement(name, judge.variant.model, agreed, why)


def disproof(votes: Sequence[JudgedVote], gate: GateSettings) -> str:
    """A judge can agree on most pairs, and still clear enough bad answers for a false pass."""
    differs = np.array([it.vote != it.judged for it in votes], np.bool_)
    if compare_to_limit(differs, 1 / 2, gate.confidence).verdict is Verdict.FAIL:
        return f"disagrees with {int(differs.sum()):,} of {len(votes):,} votes"
    cleared = np.array([it.vote for it in votes if it.judged <= 0], np.float64)
    margin = gate.judge_margin_points / 100
    if compare_differences(cleared, margin, gate.confidence).verdict is Verdict.FAIL:
        worse = f"{int((cleared > 0).sum()):,} of {len(cleared):,}"
        return f"cleared answers that votes then found worse, {worse} times"
    return ""


def _caught(scores: Sequence[tuple[Control, float]]) -> dict[str, Count]:
    tried, caught = Counter(kind for kind, _ in scores), Counter(k for k, it in scores if it == 1)
    return {kind.value: Count(caught[kind], tried[kind]) for kind in Control if tried[kind]}


def _dismissal(
    evidence: Evidence,
    judge: Judge,
    marks: _Marks,
    trust: Verdict,
    caught: dict[str, Count],
    votes: VoteAgreement | None,
) -> str | None:
    unread = marks.are(MarkState.ERROR) | marks.are(MarkState.CANNOT_SERVE)
    if _errs_too_often(unread[unread | marks.are(MarkState.JUDGED)], evidence.route.gate):
        causes = Counter(
            m.problem or _LEFT_OUT[m.state] for m, it in zip(marks, unread, strict=True) if it
        )
        why = f"gave no verdict on {int(unread.sum()):,} pairs ({causes.most_common(1)[0][0]})"
    elif trust is Verdict.FAIL:
        why = "did not catch enough of the answers that were spoiled to test it"
    elif votes and votes.disproof:
        why = votes.disproof
    else:
        return None
    fix = f"Name a better judge in routes.{evidence.route_name}.gate.quality.model."
    if evidence.route.sample.media == "keep":
        fix += " It must be able to read this route's images, audio or files."
    if [kind for kind, it in caught.items() if it.count < it.of / 2] == [Control.ANOTHER_ANSWER]:
        fix += (
            " If any of this route's answers would suit any of its requests, no judge can pass "
            "that test: write your own under gate.judges, or waive `quality` when you promote."
        )
    return f"The judge {judge.variant.model} {why}, so it can give no pass. {fix}"


def _find(evidence: Evidence, judge: Judge, name: str, about: str) -> Finding:
    """A pair that one side left unanswered can flatter the candidate in two ways. Left out, it lets
    it dodge hard requests. Counted as a forfeit, it pays for any guess where the incumbent was
    empty. So the pairs are compared both ways, and the worse result stands."""
    gate, taken = evidence.route.gate, evidence.marks_by(judge)
    marks = _in_turn(evidence, taken, knows_ties=False)
    differences = marks.differences
    erred, judged = marks.are(MarkState.ERROR), marks.are(MarkState.JUDGED)
    errors = erred[erred | judged]
    if _errs_too_often(errors, gate):
        fix = f"It is asked no more. Change the model or max_output_tokens in {judge.path}."
        return undecidable(name, about, f"{_errors_note(name, marks, errors, gate)} {fix}")
    answered = erred | judged | marks.are(MarkState.CUT)
    both_ways = [answered, answered | marks.are(MarkState.FORFEIT)]
    comparison = max((_compare(differences, each, evidence) for each in both_ways), key=_badness)
    if errors.sum() > gate.max_judge_errors_percent / 100 * len(errors):
        unknown = dict.fromkeys(("decided_at", "leaning", "pairs_needed"))
        comparison = replace(comparison, verdict=Verdict.INCONCLUSIVE, **unknown)
    return _finding(evidence, judge, name, about, comparison, taken, marks)


def _finding(
    evidence: Evidence,
    judge: Judge,
    name: str,
    about: str,
    comparison: Comparison,
    taken: dict[int, Mark],
    marks: _Marks,
) -> Finding:
    erred, judged = marks.are(MarkState.ERROR), marks.are(MarkState.JUDGED)
    errors, trial = erred[erred | judged], evidence.trial
    notes = [_errors_note(name, marks, errors, evidence.route.gate)] if errors.any() else []
    if (backlog := len(evidence.pairs) - len(marks)) and comparison.verdict is Verdict.INCONCLUSIVE:
        holdup = taken.get(evidence.pairs[len(marks)].sample_id, _WAITING).problem
        notes.append(f"{name} has {backlog:,} of the pairs still to judge. {holdup}".strip())
    if trial and count_other_versions(evidence.store, trial, name, judge.fingerprint):
        notes.append(
            f"{name} has judged this trial with another rubric or model too. The stated "
            "confidence does not cover a judge that was chosen with its scores in view."
        )
    differences = marks.differences
    worse = np.flatnonzero(judged & (differences > 0))[::-1]
    return Finding(
        check_of(evidence, name, about, comparison),
        comparison,
        offenders=worse[np.argsort(-differences[worse], kind="stable")].tolist(),
        notes=tuple(notes),
        measures_correctness=bool(judged.any()),
        gaps=tuple(_gaps(name, marks)),
        judging=Judging(
            judge,
            backlog,
            sum([mark.cost_usd for mark in marks]) / (len(marks) or 1),
            {key: it.difference for key, it in taken.items() if it.difference is not None},
            problems={
                key: it.problem or _LEFT_OUT[it.state]
                for key, it in taken.items()
                if it.state in (MarkState.ERROR, MarkState.CANNOT_SERVE)
            },
        ),
    )


def _in_turn(evidence: Evidence, taken: dict[int, Mark], *, knows_ties: bool) -> _Marks:
    """One for each of the trial's first pairs, up to the first that has yet to be judged."""
    marks, waiting = _Marks(), MarkState.WAITING
    for pair in evidence.pairs:
        mark = (knows_ties and plain_mark(pair)) or taken.get(pair.sample_id, _WAITING)
        if mark.state is waiting:
            break
        marks.append(mark)
    return marks


def _errs_too_often(errors: Mask, gate: GateSettings) -> bool:
    limit = gate.max_judge_errors_percent / 100
    return compare_to_limit(errors, limit, gate.confidence).verdict is Verdict.FAIL


def _compare(differences: Floats, applies: Mask, evidence: Evidence) -> Comparison:
    counted, gate = differences[applies], evidence.route.gate
    comparison = compare_differences(
        counted, gate.judge_margin_points / 100, gate.confidence, evidence.risk_share
    )
    known = len(counted) - comparison.unknown
    return replace(
        over_all_pairs(comparison, applies),
        candidate=Count(int((counted > 0).sum()), known),
        incumbent=Count(int((counted < 0).sum()), known),
    )


def _badness(comparison: Comparison) -> tuple[int, float]:
    return _WORST_LAST.index(comparison.verdict), comparison.high


def _errors_note(name: str, marks: _Marks, errors: Mask, gate: GateSettings) -> str:
    [(cause, _)] = Counter(m.problem for m in marks if m.state is MarkState.ERROR).most_common(1)
    return (
        f"{name} gave no verdict on {int(errors.sum()):,} of {len(errors):,} pairs, most often "
        f"because {cause}. These count against a pass, and "
        f"{gate.max_judge_errors_percent:g}% is the limit."
    )


def _gaps(name: str, marks: _Marks) -> Iterator[str]:
    if marks.are(MarkState.JUDGED).any():
        yield f"Correctness beyond the rubric of {name}, whose grades are a model's opinion."
    if alone := int((marks.are(MarkState.FORFEIT) & (marks.differences == -1)).sum()):
        yield f"By {name}: {alone:,} of the candidate's answers, where no other model gave one."
    for state, which in _LEFT_OUT.items():
        if count := int(marks.are(state).sum()):
            yield f"By {name}: {count:,} of the pairs, {which}."
