"""What a reader must know before trusting a verdict."""

from collections.abc import Iterator

from understudy.evaluation.gate.checks.agreement import TOOLS
from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding
from understudy.evaluation.ledger.reading import history
from understudy.evaluation.shadow.trials import SampleCounts
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger.settings import describe
from understudy.policies.ledger.state import Change, ChangeKind


def not_measured(
    evidence: Evidence, findings: list[Finding], buckets: SampleCounts | None
) -> list[str]:
    gaps = []
    if not any(finding.measures_correctness for finding in findings):
        gaps.append("Correctness: a wrong answer in the right form passes every check here.")
    gaps += [gap for finding in findings for gap in finding.gaps]
    if not evidence.route.answer.requires:
        gaps.append("Well-formed answers with nothing in them: `answer.requires` is not set.")
    if evidence.pairs and not any(finding.check.name == TOOLS for finding in findings):
        gaps.append("Choice of tool: no pair had one to compare.")
    if evidence.pairs and not evidence.streamed.any():
        gaps.append("Streaming: no sampled request was streamed.")
    if buckets and buckets.skipped:
        reasons = (f"{count:,} {why.replace('_', ' ')}" for why, count in buckets.skipped.items())
        gaps.append(f"Requests that were skipped: {', '.join(reasons)}.")
    return gaps


def cut_pairs(evidence: Evidence) -> Iterator[str]:
    if cut := int(evidence.was_cut.sum()):
        shadow = evidence.route.shadow
        value = f" (now {shadow.max_output_tokens})" if shadow else ""
        yield (
            f"Our own output limit cut {cut:,} of the pairs. They count against a pass and never "
            f"towards a fail. Raise routes.{evidence.route_name}.shadow.max_output_tokens{value}. "
            "A trial that is still undecided then begins anew."
        )


def moved_goalposts(evidence: Evidence, unrecorded: list[Change]) -> Iterator[str]:
    """The stated confidence holds only for margins that were chosen before the pairs were seen."""
    if not (evidence.trial and evidence.pairs):
        return
    recorded = history(evidence.store, evidence.route_name, kinds=[ChangeKind.GATE_CHANGED])
    since = [change for change in recorded if change.at >= evidence.trial.started_at]
    net: JsonObject = {}
    for change in since + [each for each in unrecorded if each.kind is ChangeKind.GATE_CHANGED]:
        for key, values in change.evidence.items():
            net.setdefault(key, dict(values))["after"] = values["after"]
    if moved := {key: values for key, values in net.items() if values["before"] != values["after"]}:
        yield (
            f"The gate was changed after this trial began: {describe(moved)}. The stated "
            "confidence does not cover settings that were chosen with the pairs in view."
        )
