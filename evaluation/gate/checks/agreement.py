"""Agreement with live answers. The incumbent's own replays show how much difference is chance."""

from collections.abc import Iterator

import numpy as np

from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding, paired_rate

TOOLS = "tools"


def findings(evidence: Evidence) -> Iterator[Finding]:
    if any(
        not np.isnan(side["agrees_on_tool"]).all()
        for side in (evidence.incumbent, evidence.candidate)
    ):
        yield _disagreement(evidence, TOOLS, "agrees_on_tool", "which tool is called")
    if path := evidence.route.gate.agree_on:
        yield _disagreement(evidence, "agreement", "agrees_on_path", path)


def _disagreement(evidence: Evidence, name: str, field: str, subject: str) -> Finding:
    candidate, incumbent = evidence.candidate, evidence.incumbent
    # A side that failed has no opinion, and the failure check has counted it.
    applies = ~np.isnan(candidate[field] + incumbent[field])
    return paired_rate(
        evidence,
        name,
        f"disagreement with the live answer on {subject}",
        candidate_bad=candidate.unless_cut(candidate[field] == 0),
        incumbent_bad=incumbent.unless_cut(incumbent[field] == 0),
        margin_points=evidence.route.gate.agreement_margin_points,
        applies=applies,
    )
