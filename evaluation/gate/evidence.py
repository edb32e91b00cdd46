"""What a check is given and what it returns. A trial's pairs are columns, so that 100,000 of them
stay quick."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from understudy.evaluation.gate.report import (
    Check,
    Interval,
    JudgeReport,
    SiteReport,
    Unit,
    VoteAgreement,
)
from understudy.evaluation.scoring.judges.judge import Judge
from understudy.evaluation.scoring.judges.quality import Control
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.paired import compare_rates
from understudy.evaluation.statistics.verdict import Comparison, Verdict
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.marks import Mark, load_marks
from understudy.evaluation.trials.placed import Placed, load_placed
from understudy.evaluation.trials.trial import Pair, Side, Trial
from understudy.evaluation.trials.votes import JudgedVote, load_judged_votes
from understudy.policies.answers import FAILED, Outcome
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.routing import Variant

Mask = NDArray[np.bool_]

_CODES = {outcome: code for code, outcome in enumerate(Outcome)}


class Columns:
    """One side of every pair, in the order sampled."""

    def __init__(self, sides: list[Side]) -> None:
        self._sides = sides
        self._columns: dict[str, Floats] = {}
        codes = bytes([_CODES[side.outcome] for side in sides])
        self._outcomes = np.frombuffer(codes, np.uint8)

    def __getitem__(self, field: str) -> Floats:
        """A field of `Side` as numbers, with NaN for None."""
        if field not in self._columns:
            values = list(map(attrgetter(field), self._sides))
            # Most scores apply to no pair of a route, and NumPy is slow to convert None.
            is_blank = values[:1] == [None] and values.count(None) == len(values)
            self._columns[field] = (
                np.full(len(values), np.nan) if is_blank else np.fromiter(values, np.float64)
            )
        return self._columns[field]

    def ended_in(self, outcomes: Collection[Outcome]) -> Mask:
        wanted: Mask = np.array([outcome in outcomes for outcome in Outcome])[self._outcomes]
        return wanted

    @property
    def was_cut(self) -> Mask:
        cut: Mask = self["cut_by_our_limit"] == 1
        return cut

    @property
    def failed(self) -> Mask:
        """Errors, timeouts, and answers that the application could not use."""
        malformed = (self["schema_valid"] == 0) | (self["tool_calls_valid"] == 0)
        unusable = malformed | (self["cut_by_callers_limit"] == 1)
        failed: Mask = self.ended_in(FAILED) | (self.ended_in({Outcome.OK}) & unusable)
        return failed

    def unless_cut(self, flags: Mask) -> Floats:
        """An answer that our own limit ended is unknown: it can block a pass, but not fail."""
        return np.where(self.was_cut, np.nan, flags)


@dataclass(frozen=True)
class Evidence:
    store: Store
    route_name: str
    policy: Policy
    incumbent_variant: Variant
    candidate_variant: Variant
    # None before the first pair.
    trial: Trial | None
    pairs: list[Pair]

    @property
    def route(self) -> Route:
        return self.policy.routes[self.route_name]

    @property
    def risk_share(self) -> float:
        return self.trial.risk_share if self.trial else 1

    @cached_property
    def incumbent(self) -> Columns:
        return Columns([pair.incumbent for pair in self.pairs])

    @cached_property
    def candidate(self) -> Columns:
        return Columns([pair.candidate for pair in self.pairs])

    @cached_property
    def streamed(self) -> Mask:
        return np.array([pair.streamed for pair in self.pairs], np.bool_)

    @property
    def was_cut(self) -> Mask:
        return self.incumbent.was_cut | self.candidate.was_cut

    def placed(self) -> list[Placed]:
        return load_placed(self.store, self.trial) if self.trial else []

    def marks_by(self, judge: Judge) -> dict[int, Mark]:
        return load_marks(self.store, self.trial, judge.fingerprint) if self.trial else {}

    def votes_on(self, judge: Judge) -> Sequence[JudgedVote]:
        return load_judged_votes(self.store, self.route_name, judge.fingerprint)


class Judging(Struct, frozen=True):
    judge: Judge
    # Pairs that have been replayed, and that it has yet to read.
    backlog: int
    pair_usd: float
    # By sample id, from -1 to 1: above 0, the candidate's answer is the worse.
    differences: Mapping[int, float] = {}
    # Whether it has earned the right to call an answer no worse, and what it must still catch.
    is_trusted: bool = True
    controls: tuple[Control, ...] = ()
    # It is asked no more.
    is_dismissed: bool = False
    report: JudgeReport | None = None
    # By sample id, why it gave no verdict.
    problems: Mapping[int, str] = {}


class Finding(Struct, frozen=True):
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
    # It waits for a person, and no further pair can decide it.
    is_blocked: bool = False
    # Waiting samples that it wants scored next. With none, it wants them looked for.
    wanted_samples: frozenset[int] | None = None
    # Each call site, with a sample that shows it and the features that set it apart.
    sites: tuple[tuple[SiteReport, int, frozenset[int]], ...] = ()
    votes: VoteAgreement | None = None
    # Even one that has lost its say, whose reasons can still be read.
    judge: Judge | None = None


def undecidable(name: str, about: str, why: str) -> Finding:
    """A check that waits for a person, not for pairs. `why` says what to do."""
    return Finding(
        Check(name=name, verdict=Verdict.INCONCLUSIVE, about=about), notes=(why,), is_blocked=True
    )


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
        evidence.risk_share,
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
