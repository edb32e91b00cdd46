"""The gate's checks. To add one, write a module with a `findings` function and list it here.

A check yields nothing where the policy does not ask for it. Where it is asked for and has no
evidence, it yields an inconclusive finding.
"""

from evaluation.gate.checks import agreement, cost, empty, failure, latency
from evaluation.gate.evidence import Evidence
from evaluation.gate.finding import Finding

_CHECKS = (empty, failure, latency, agreement, cost)


def run_checks(evidence: Evidence) -> list[Finding]:
    return [finding for check in _CHECKS for finding in check.findings(evidence)]
