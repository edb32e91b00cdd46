"""What "slow" means, to the gate and to the rollout guard alike."""

from collections.abc import Sequence

from understudy.evaluation.statistics.summaries import percentile

# Fewer answers than this have no 95th percentile but their maximum.
LEAST_LATENCIES = 20


def slow_limit_ms(incumbent_ms: Sequence[float]) -> float | None:
    """1.5 x the p95 of the incumbent's completed answers, plus 250 ms; None if they are too few."""
    p95_ms = percentile(incumbent_ms, 95)
    if p95_ms is None or len(incumbent_ms) < LEAST_LATENCIES:
        return None
    return 1.5 * p95_ms + 250
