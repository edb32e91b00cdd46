"""Small summaries for reports and detectors. No data gives no figure, never a zero."""

import math
from collections.abc import Iterable, Sequence

Z_95 = 1.959964


# Fewer answers than this have no 95th percentile but their maximum.
LEAST_LATENCIES = 20


def wilson_interval(count: float, of: float, z: float = Z_95) -> tuple[float, float]:
    """Bounds on the rate behind `count` of `of`, for one look at the data. 0 of 0 gives (0, 1)."""
    if of == 0:
        return 0.0, 1.0
    centre = count + z * z / 2
    spread = z * math.sqrt(count * (of - count) / of + z * z / 4)
    low = (centre - spread) / (of + z * z) if count else 0.0
    high = (centre + spread) / (of + z * z) if count < of else 1.0
    return low, high


def chance_of_as_many(tables: Iterable[tuple[int, int, int, int]]) -> float:
    """The chance that a group has this many of the bad outcomes, if it is no worse than the rest.

    A table is the group's bad and all, and then the rest's. Outcomes are compared only within
    their table (Fisher's exact test, stratified).
    """
    chances, seen = [1.0], 0
    for bad, of, other_bad, other_of in tables:
        all_bad, ways = bad + other_bad, math.comb(of + other_of, bad + other_bad)
        combined = [0.0] * (len(chances) + min(of, all_bad))
        for count in range(min(of, all_bad) + 1):
            chance = math.comb(of, count) * math.comb(other_of, all_bad - count) / ways
            for earlier, earlier_chance in enumerate(chances):
                combined[earlier + count] += chance * earlier_chance
        chances, seen = combined, seen + bad
    return sum(chances[seen:])


def percentile(values: Iterable[float], percent: float) -> float | None:
    """The least value that `percent` of the values do not exceed (nearest rank)."""
    ordered = sorted(values)
    if not ordered:
        return None
    return ordered[max(math.ceil(len(ordered) * percent / 100), 1) - 1]


def geometric_mean(values: Sequence[float]) -> float | None:
    """For values of zero or more. One zero makes the mean zero."""
    if not values:
        return None
    if 0 in values:
        return 0.0
    return math.exp(math.fsum(map(math.log, values)) / len(values))


def slow_limit_ms(incumbent_ms: Sequence[float]) -> float | None:
    """1.5 x the p95 of the incumbent's completed answers, plus 250 ms; None if they are too few."""
    p95_ms = percentile(incumbent_ms, 95)
    if p95_ms is None or len(incumbent_ms) < LEAST_LATENCIES:
        return None
    return 1.5 * p95_ms + 250
