"""Non-inferiority checks that looking after every pair cannot fool.

Give every pair of the trial, in the order sampled: a window, or the order of finishing, voids
the guarantee. None stands for an outcome that is not known, such as an answer cut by our own
output limit. It is taken at its worst when proving a pass and at its best when proving a fail.
In an array it is NaN. Margins and limits are fractions: 0.05 is 5 points.

`risk_share` is a trial's part of the chance of a false pass, where several trials divide one. It
raises the proof that a pass needs, and leaves that of a fail as it is.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from understudy.evaluation.statistics.betting import Bet, Floats
from understudy.evaluation.statistics.summaries import LEAST_LATENCIES, slow_limit_ms
from understudy.evaluation.statistics.verdict import Comparison, Count, Verdict

Flags = Sequence[bool | None] | NDArray[np.bool_] | Floats


TIMED_OUT = math.inf


def pass_confidence(confidence: float, risk_share: float) -> float:
    return confidence + (1 - confidence) * (1 - risk_share)


def compare_rates(
    candidate_bad: Flags,
    incumbent_bad: Flags,
    margin: float,
    confidence: float,
    risk_share: float = 1,
) -> Comparison:
    """Is the candidate's rate of bad outcomes less than `margin` above the incumbent's?"""
    if len(candidate_bad) != len(incumbent_bad):
        raise ValueError(
            f"Pairs need both sides, but there are {len(candidate_bad)} candidate outcomes "
            f"and {len(incumbent_bad)} incumbent outcomes."
        )
    candidate_best, candidate_worst = _extremes(candidate_bad, 0)
    incumbent_best, incumbent_worst = _extremes(incumbent_bad, 0)
    best, worst = candidate_best - incumbent_worst, candidate_worst - incumbent_best
    return replace(
        _compare(best, worst, -1, margin, confidence, risk_share),
        candidate=_count(candidate_best, candidate_worst),
        incumbent=_count(incumbent_best, incumbent_worst),
    )


def compare_to_limit(
    candidate_bad: Flags, limit: float, confidence: float, risk_share: float = 1
) -> Comparison:
    """Is the candidate's rate of bad outcomes below `limit`? A limit of 0 can only fail."""
    best, worst = _extremes(candidate_bad, 0)
    return replace(
        _compare(best, worst, 0, limit, confidence, risk_share), candidate=_count(best, worst)
    )


def compare_differences(
    differences: Sequence[float | None] | Floats,
    margin: float,
    confidence: float,
    risk_share: float = 1,
) -> Comparison:
    """Is the mean difference below `margin`? Each is in [-1, 1], and above 0 is worse."""
    return _compare(*_extremes(differences, -1), -1, margin, confidence, risk_share)


def _extremes(values: Flags | Sequence[float | None], floor: int) -> tuple[Floats, Floats]:
    """The values with every unknown at its best, and at its worst."""
    numbers = np.asarray(values, dtype=np.float64)
    outside = np.flatnonzero((numbers < floor) | (numbers > 1))
    if len(outside):
        raise ValueError(
            f"Pair {outside[0] + 1} has the value {numbers[outside[0]]:g}. "
            f"Scale the values to lie between {floor} and 1."
        )
    return np.fmax(numbers, floor), np.fmin(numbers, 1)


def _count(best: Floats, worst: Floats) -> Count:
    return Count(int(best.sum()), int((best == worst).sum()))


def _compare(
    best: Floats, worst: Floats, floor: int, margin: float, confidence: float, risk_share: float
) -> Comparison:
    if not (floor <= margin <= 1 and 0 < confidence < 1):
        raise ValueError(
            f"The margin is {margin:g} and the confidence {confidence:g}. Give both as fractions."
        )
    span = 1 - floor

    def bets(pairs: int) -> tuple[Bet, Bet]:
        return (
            Bet(
                (1 - worst[:pairs]) / span,
                (1 - margin) / span,
                pass_confidence(confidence, risk_share),
            ),
            Bet((best[:pairs] - floor) / span, (margin - floor) / span, confidence),
        )

    within, outside = bets(len(best))
    passed_at, failed_at = within.won_at(), outside.won_at()
    if failed_at and best.mean() <= margin:
        # A fail is final, so later pairs that look better do not move its interval either.
        within, outside = bets(failed_at)
    low, high = floor + span * outside.lower_bound(), 1 - span * within.lower_bound()

    verdict, decided_at, leaning, needed = Verdict.INCONCLUSIVE, None, None, None
    if failed_at:
        verdict, decided_at, low = Verdict.FAIL, failed_at, max(low, margin)
    # A pass is withheld as soon as the pairs as a whole stop agreeing with it.
    elif passed_at and worst.mean() < margin:
        verdict, decided_at, high = Verdict.PASS, passed_at, min(high, margin)
    elif needed := within.values_needed():
        leaning = Verdict.PASS
    elif needed := outside.values_needed():
        leaning = Verdict.FAIL

    known = best[best == worst]
    return Comparison(
        verdict=verdict,
        margin=margin,
        pairs=len(best),
        unknown=len(best) - len(known),
        estimate=float(known.mean()) if len(known) else None,
        low=low,
        high=high,
        decided_at=decided_at,
        first_passed_at=None if failed_at and failed_at < (passed_at or 0) else passed_at,
        leaning=leaning,
        pairs_needed=needed,
    )


class LatencyComparison(Struct, frozen=True):
    # `pairs` counts the scored pairs; `decided_at` and `pairs_needed` count all the trial's.
    comparison: Comparison
    # The limits now in force.
    plain_limit_ms: float | None
    stream_limit_ms: float | None
    # Positions, from 0, of the pairs in which only the candidate was slow.
    offenders: list[int]


def compare_latency(
    candidate_ms: Sequence[float | None] | Floats,
    incumbent_ms: Sequence[float | None] | Floats,
    streamed: Sequence[bool] | NDArray[np.bool_],
    margin: float,
    confidence: float,
    slow_after_ms: float | None = None,
    risk_share: float = 1,
) -> LatencyComparison:
    """Is the candidate slow less than `margin` more often than the incumbent?

    A limit that had seen the pair it judges would void the guarantee, so each pair is judged by the
    incumbent's earlier answers only. The limit is set after 20 of them and again at 40, 80 and so
    on, for streams and plain requests apart. Pairs that come before their limit are not scored.

    Give the time to first output for a stream, and the whole time for a plain request. A side
    that timed out is TIMED_OUT, and slow. A side that failed otherwise is None: a quick error is
    not a quick answer, so that pair is left to the failure check.
    """
    candidate = np.asarray(candidate_ms, dtype=np.float64)
    incumbent = np.asarray(incumbent_ms, dtype=np.float64)
    streams = np.asarray(streamed, dtype=np.bool_)
    limits = np.full(len(streams), slow_after_ms, dtype=np.float64)
    plain_limit_ms = stream_limit_ms = slow_after_ms
    if slow_after_ms is None:
        plain_limit_ms = _learn_limits(limits, incumbent, ~streams)
        stream_limit_ms = _learn_limits(limits, incumbent, streams)

    scored = np.flatnonzero(~np.isnan(candidate + incumbent + limits))
    candidate_slow, incumbent_slow = (candidate > limits)[scored], (incumbent > limits)[scored]
    comparison = compare_rates(candidate_slow, incumbent_slow, margin, confidence, risk_share)

    def in_trial(pair: int | None) -> int | None:
        return pair and int(scored[pair - 1]) + 1

    needed = comparison.pairs_needed
    if needed:
        # Pairs will go on being left out as often as they have been since there was a limit.
        needed = math.ceil(needed * int((~np.isnan(limits)).sum()) / len(scored))
    comparison = replace(
        comparison,
        decided_at=in_trial(comparison.decided_at),
        first_passed_at=in_trial(comparison.first_passed_at),
        pairs_needed=needed,
    )
    offenders = scored[candidate_slow & ~incumbent_slow].tolist()
    return LatencyComparison(comparison, plain_limit_ms, stream_limit_ms, offenders)


def _learn_limits(limits: Floats, incumbent: Floats, kind: NDArray[np.bool_]) -> float | None:
    """Fill in the limits of one kind of request, and return the latest."""
    completed = np.flatnonzero(kind & np.isfinite(incumbent))
    limit_ms, seen = None, LEAST_LATENCIES
    while seen <= len(completed):
        # NumPy sorts far faster than Python, which then finds nothing to do.
        limit_ms = slow_limit_ms(np.sort(incumbent[completed[:seen]]).tolist())
        later = slice(completed[seen - 1] + 1, None)
        np.putmask(limits[later], kind[later], limit_ms or math.nan)
        seen *= 2
    return limit_ms
