"""How often an answer is slow: its first output for a stream, and all of it otherwise."""

from collections.abc import Iterator

import numpy as np

from understudy.evaluation.gate.evidence import Columns, Evidence
from understudy.evaluation.gate.finding import Finding, check_of
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.latency import TIMED_OUT, LatencyComparison, compare_latency
from understudy.evaluation.statistics.slowness import LEAST_LATENCIES
from understudy.policies.answers import COMPLETED, Outcome


def findings(evidence: Evidence) -> Iterator[Finding]:
    gate = evidence.route.gate
    candidate_ms = _waited_ms(evidence, evidence.candidate)
    compared = compare_latency(
        candidate_ms,
        _waited_ms(evidence, evidence.incumbent),
        evidence.streamed,
        gate.slow_margin_points / 100,
        gate.confidence,
        gate.slow_after_ms,
    )
    check = check_of(evidence, "latency", _about(evidence, compared), compared.comparison)
    slowest_first = sorted(compared.offenders, key=candidate_ms.__getitem__, reverse=True)
    yield Finding(check, compared.comparison, slowest_first)


def _waited_ms(evidence: Evidence, side: Columns) -> Floats:
    waited = np.fmin(side["first_output_ms"], side["latency_ms"])
    waited[~side.ended_in(COMPLETED)] = np.nan
    waited[side.ended_in({Outcome.TIMEOUT})] = TIMED_OUT
    # A cut answer would have taken longer, by an unknown amount.
    waited[evidence.was_cut] = np.nan
    return waited


def _about(evidence: Evidence, compared: LatencyComparison) -> str:
    limits = []
    if compared.plain_limit_ms and not evidence.streamed.all():
        limits.append(f"answers later than {compared.plain_limit_ms:,.0f} ms")
    if compared.stream_limit_ms and evidence.streamed.any():
        limits.append(f"first output later than {compared.stream_limit_ms:,.0f} ms")
    if limits or evidence.route.gate.slow_after_ms:
        return " or ".join(limits) or "slow answers"
    return f"slow answers, once {LEAST_LATENCIES} of the incumbent's have set the limit"
