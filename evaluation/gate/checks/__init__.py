"""The gate's checks. To add one, write a module with a `findings` function and list it here.

A check yields nothing where the policy does not ask for it. Where it is asked for and has no
evidence, it yields an inconclusive finding.
"""

from understudy.evaluation.gate.checks import (
    agreement,
    cost,
    empty,
    failure,
    judges,
    latency,
    suites,
)
from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding

_ON_PAIRS = (empty, failure, latency, agreement, cost, judges)


def run_checks(evidence: Evidence) -> list[Finding]:
    return [*run_pair_checks(evidence), *suites.findings(evidence)]


def run_pair_checks(evidence: Evidence) -> list[Finding]:
    return [finding for check in _ON_PAIRS for finding in check.findings(evidence)]
