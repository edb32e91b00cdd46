"""A model can be level on accuracy and still answer most real requests with nothing."""

from collections.abc import Iterator
from dataclasses import replace

from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding, check_of, paired_rate, worst_first
from understudy.evaluation.statistics.paired import compare_to_limit
from understudy.evaluation.statistics.verdict import Comparison
from understudy.policies.answers import UNANSWERED


def findings(evidence: Evidence) -> Iterator[Finding]:
    gate = evidence.route.gate
    candidate, incumbent = (
        side.unless_cut(side.ended_in(UNANSWERED))
        for side in (evidence.candidate, evidence.incumbent)
    )
    finding = paired_rate(
        evidence,
        "empty",
        "empty answers and refusals",
        candidate_bad=candidate,
        incumbent_bad=incumbent,
        margin_points=gate.empty_margin_points,
    )
    yield replace(finding, notes=tuple(_guessing(finding.comparison)))

    if gate.max_empty_percent is not None:
        limited = compare_to_limit(candidate, gate.max_empty_percent / 100, gate.confidence)
        about = "empty answers and refusals, whatever the incumbent's"
        check = check_of(evidence, "max_empty", about, limited, "percent")
        yield Finding(check, limited, worst_first(evidence, candidate == 1))


def _guessing(comparison: Comparison | None) -> Iterator[str]:
    if comparison is None or comparison.candidate is None or comparison.incumbent is None:
        return
    ours, theirs = comparison.candidate.count, comparison.incumbent.count
    fewer = -(comparison.estimate or 0)
    # A trial stops at its pass, which comes too soon for such a gap to be proven as well.
    if fewer > comparison.margin and ours <= theirs / 2 and theirs - ours >= 5:
        yield (
            f"The candidate is far less often empty than the incumbent ({ours} against {theirs}). "
            "It may be guessing where nothing is the right answer: read some of its answers."
        )
