"""Errors, timeouts, and answers that the application could not use."""

from collections.abc import Iterator

from understudy.evaluation.gate.evidence import Columns, Evidence
from understudy.evaluation.gate.finding import Finding, paired_rate
from understudy.evaluation.statistics.betting import Floats
from understudy.policies.answers import FAILED, Outcome


def findings(evidence: Evidence) -> Iterator[Finding]:
    yield paired_rate(
        evidence,
        "failure",
        "errors, timeouts, and invalid JSON, schemas or tool calls",
        candidate_bad=_failed(evidence.candidate),
        incumbent_bad=_failed(evidence.incumbent),
        margin_points=evidence.route.gate.failure_margin_points,
    )


def _failed(side: Columns) -> Floats:
    malformed = (side["schema_valid"] == 0) | (side["tool_calls_valid"] == 0)
    return side.unless_cut(side.ended_in(FAILED) | (side.ended_in({Outcome.OK}) & malformed))
