"""The latency check: the paired rate of slow answers.

A limit that had seen the pair it judges would void the guarantee, so each pair is judged by the
incumbent's earlier answers only. The limit is set after 20 of them and again at 40, 80 and so on,
for streams and plain requests apart. Pairs that come before their limit are not scored.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.paired import compare_rates
from understudy.evaluation.statistics.summaries import LEAST_LATENCIES, slow_limit_ms
from understudy.evaluation.statistics.verdict import Comparison

TIMED_OUT = math.inf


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
) -> LatencyComparison:
    """Is the candidate slow less than `margin` more often than the incumbent?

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
    comparison = compare_rates(candidate_slow, incumbent_slow, margin, confidence)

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
