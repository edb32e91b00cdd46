"""What a check concludes, and how checks add up. Missing evidence is never a pass."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Count(Struct, frozen=True):
    count: int
    of: int


class Comparison(Struct, frozen=True, kw_only=True):
    """One check's evidence. Figures are fractions (0.05 is 5 points), and higher is worse."""

    verdict: Verdict
    margin: float
    pairs: int
    # Pairs with a side that is not known. They are part of `pairs`.
    unknown: int
    # The mean over the known pairs.
    estimate: float | None
    # Each end holds at the confidence asked for, however often it is looked at.
    low: float
    high: float
    # Pairs are numbered from 1. A pass that was later lost keeps its `first_passed_at`.
    decided_at: int | None
    first_passed_at: int | None
    # While inconclusive: the verdict that more pairs like these would bring, and how many more.
    leaning: Verdict | None = None
    pairs_needed: int | None = None
    # For rates: how often each side was bad, of the pairs where that side is known.
    candidate: Count | None = None
    incumbent: Count | None = None


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """One fail fails. A pass needs every check to pass, and at least one check."""
    seen = set(verdicts)
    if Verdict.FAIL in seen:
        return Verdict.FAIL
    return Verdict.PASS if seen == {Verdict.PASS} else Verdict.INCONCLUSIVE


def pairs_to_verdict(checks: Iterable[Comparison]) -> int | None:
    """Further pairs until the combined verdict; None if it is decided or none is in sight."""
    unpassed = [check for check in checks if check.verdict is not Verdict.PASS]
    if any(check.verdict is Verdict.FAIL for check in unpassed):
        return None
    needs = [(check.leaning, check.pairs_needed) for check in unpassed if check.pairs_needed]
    if failing := [pairs for leaning, pairs in needs if leaning is Verdict.FAIL]:
        return min(failing)
    if len(needs) < len(unpassed):
        return None
    return max((pairs for _, pairs in needs), default=None)
