"""What a check returns, and the two ways in which most checks build it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from understudy.evaluation.gate.evidence import Evidence, Mask
from understudy.evaluation.gate.report import Check, Interval, Unit
from understudy.evaluation.judges.judge import Judge
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.paired import compare_rates
from understudy.evaluation.statistics.verdict import Comparison, Verdict
from understudy.policies.answers import Outcome


@dataclass(frozen=True)
class Judging:
    judge: Judge
    # Pairs that have been replayed, and that it has yet to read.
    backlog: int
    pair_usd: float


@dataclass(frozen=True)
class Finding:
    check: Check
    # None for a check that does not rest on pairs, or cannot use them yet.
    comparison: Comparison | None = None
    # Positions in `Evidence.pairs`, worst first.
    offenders: Sequence[int] = ()
    notes: tuple[str, ...] = ()
    # Whether it says if answers are right, which the report otherwise lists as not measured.
    measures_correctness: bool = False
    # What it still leaves unmeasured.
    gaps: tuple[str, ...] = ()
    judging: Judging | None = None


def undecidable(name: str, about: str, why: str) -> Finding:
    """A check that waits for a person, not for pairs. `why` says what to do."""
    return Finding(Check(name=name, verdict=Verdict.INCONCLUSIVE, about=about), notes=(why,))


def paired_rate(
    evidence: Evidence,
    name: str,
    about: str,
    *,
    candidate_bad: Floats,
    incumbent_bad: Floats,
    margin_points: float,
    applies: Mask | None = None,
) -> Finding:
    """Compares two rates of bad outcomes. Each has a 1, a 0 or a NaN (unknown) for every pair."""
    if applies is None:
        applies = np.ones(len(evidence.pairs), np.bool_)
    comparison = compare_rates(
        candidate_bad[applies],
        incumbent_bad[applies],
        margin_points / 100,
        evidence.route.gate.confidence,
    )
    comparison = over_all_pairs(comparison, applies)
    offenders = worst_first(evidence, applies & (candidate_bad > incumbent_bad))
    return Finding(check_of(evidence, name, about, comparison), comparison, offenders)


def worst_first(evidence: Evidence, offending: Mask) -> list[int]:
    """Those that the incumbent answered lead, and of them the newest, whose text is still kept."""
    answered = evidence.incumbent.ended_in({Outcome.OK})
    groups = (offending & answered, offending & ~answered)
    return [position for group in groups for position in np.flatnonzero(group)[::-1].tolist()]


def over_all_pairs(comparison: Comparison, applies: Mask) -> Comparison:
    """Restates a comparison of some pairs in terms of the whole trial."""
    decided, needed = comparison.decided_at, comparison.pairs_needed
    return replace(
        comparison,
        decided_at=decided and int(np.flatnonzero(applies)[decided - 1]) + 1,
        pairs_needed=needed and math.ceil(needed * len(applies) / comparison.pairs),
    )


def check_of(
    evidence: Evidence, name: str, about: str, comparison: Comparison, unit: Unit = "points"
) -> Check:
    decided = comparison.decided_at
    return Check(
        name=name,
        verdict=comparison.verdict,
        about=about,
        candidate=comparison.candidate,
        incumbent=comparison.incumbent,
        interval=Interval(
            unit, comparison.margin, comparison.estimate, comparison.low, comparison.high
        ),
        pairs=comparison.pairs,
        unknown=comparison.unknown,
        decided_at=evidence.pairs[decided - 1].scored_at if decided else None,
        pairs_needed=comparison.pairs_needed,
    )
