"""The gate's checks. To add one, write a function here and list it in `run_pair_checks`.

A check yields nothing where the policy does not ask for it. Where it is asked for and has no
evidence, it yields an inconclusive finding.
"""

import shlex
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from understudy.evaluation.gate.coverage import check_coverage, check_sites
from understudy.evaluation.gate.evidence import (
    Columns,
    Evidence,
    Finding,
    check_of,
    over_all_pairs,
    paired_rate,
    undecidable,
    worst_first,
)
from understudy.evaluation.gate.judges import check_judges, check_quality
from understudy.evaluation.gate.report import Check, Interval
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.paired import (
    TIMED_OUT,
    LatencyComparison,
    compare_differences,
    compare_latency,
    compare_to_limit,
)
from understudy.evaluation.statistics.summaries import LEAST_LATENCIES
from understudy.evaluation.statistics.verdict import Comparison, Verdict
from understudy.evaluation.units import utc_text
from understudy.policies.answers import COMPLETED, UNANSWERED, Outcome
from understudy.policies.config.trials import GateFile
from understudy.policies.errors import ConfigError

TOOLS = "tools"


def run_checks(evidence: Evidence) -> list[Finding]:
    return [*run_pair_checks(evidence), *check_suites(evidence)]


def run_pair_checks(evidence: Evidence) -> list[Finding]:
    rates = [*check_empty(evidence), *check_failure(evidence), *check_latency(evidence)]
    quality, judges = [*check_quality(evidence)], [*check_judges(evidence)]
    coverage = [check_sites(evidence, [*quality, *judges]), check_coverage(evidence)]
    return [*rates, *quality, *coverage, *check_agreement(evidence), *check_cost(evidence), *judges]


def check_empty(evidence: Evidence) -> Iterator[Finding]:
    """A model can be level on accuracy and still answer most real requests with nothing."""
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
        limited = compare_to_limit(
            candidate, gate.max_empty_percent / 100, gate.confidence, evidence.risk_share
        )
        about = "empty answers and refusals, whatever the current model's"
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
            f"The new model is far less often empty than the current one ({ours} against "
            f"{theirs}). It may be guessing where nothing is the right answer: read some of its "
            "answers."
        )


def check_failure(evidence: Evidence) -> Iterator[Finding]:
    yield paired_rate(
        evidence,
        "failure",
        "errors, timeouts, answers cut short, and invalid JSON, schemas or tool calls",
        candidate_bad=evidence.candidate.unless_cut(evidence.candidate.failed),
        incumbent_bad=evidence.incumbent.unless_cut(evidence.incumbent.failed),
        margin_points=evidence.route.gate.failure_margin_points,
    )


def check_latency(evidence: Evidence) -> Iterator[Finding]:
    """How often an answer is slow: its first output for a stream, and all of it otherwise."""
    gate = evidence.route.gate
    candidate_ms = _waited_ms(evidence, evidence.candidate)
    compared = compare_latency(
        candidate_ms,
        _waited_ms(evidence, evidence.incumbent),
        evidence.streamed,
        gate.slow_margin_points / 100,
        gate.confidence,
        gate.slow_after_ms,
        evidence.risk_share,
    )
    check = check_of(evidence, "latency", _latency_about(evidence, compared), compared.comparison)
    slowest_first = sorted(compared.offenders, key=candidate_ms.__getitem__, reverse=True)
    notes = () if check.verdict is not Verdict.INCONCLUSIVE else tuple(_nothing_to_time(evidence))
    yield Finding(check, compared.comparison, slowest_first, notes)


def _nothing_to_time(evidence: Evidence) -> Iterator[str]:
    failed = int((~evidence.incumbent.ended_in(COMPLETED)).sum())
    if failed >= max(LEAST_LATENCIES, len(evidence.pairs) / 2):
        yield (
            f"The current model failed on {failed:,} of {len(evidence.pairs):,} replays, which "
            "leaves little to time the candidate against. Wait until it recovers, or promote with "
            "--accept latency."
        )


def _waited_ms(evidence: Evidence, side: Columns) -> Floats:
    waited = np.fmin(side["first_output_ms"], side["latency_ms"])
    waited[~side.ended_in(COMPLETED)] = np.nan
    waited[side.ended_in({Outcome.TIMEOUT})] = TIMED_OUT
    # A cut answer would have taken longer, by an unknown amount.
    waited[evidence.was_cut] = np.nan
    return waited


def _latency_about(evidence: Evidence, compared: LatencyComparison) -> str:
    limits = []
    if compared.plain_limit_ms and not evidence.streamed.all():
        limits.append(f"answers later than {compared.plain_limit_ms:,.0f} ms")
    if compared.stream_limit_ms and evidence.streamed.any():
        limits.append(f"first output later than {compared.stream_limit_ms:,.0f} ms")
    if limits or evidence.route.gate.slow_after_ms:
        return " or ".join(limits) or "slow answers"
    return f"slow answers, once {LEAST_LATENCIES} of the current model's have set the limit"


def check_agreement(evidence: Evidence) -> Iterator[Finding]:
    """With live answers. The incumbent's own replays show how much difference is chance."""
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


def check_cost(evidence: Evidence) -> Iterator[Finding]:
    """A cost has no upper bound, and a proof needs one. So each pair's excess is taken as a share
    of the dearest pair so far, which understates only a new record, and the totals must agree."""
    gate = evidence.route.gate
    if (limit := gate.max_cost_ratio) is None:
        return
    ours, theirs = evidence.candidate["serving_cost_usd"], evidence.incumbent["serving_cost_usd"]
    priced = ~np.isnan(ours + theirs)
    spent, allowed = ours[priced], limit * theirs[priced]
    dearest = np.maximum.accumulate(np.maximum(spent, allowed))
    # Where both are free, the candidate is as far within the limit as it can be.
    excess = np.divide(spent - allowed, dearest, out=np.full(len(spent), -1.0), where=dearest > 0)
    cut = evidence.was_cut[priced]
    excess[cut] = np.nan
    comparison = compare_differences(excess, 0, gate.confidence, evidence.risk_share)
    comparison = over_all_pairs(comparison, priced)

    total_spent, total_allowed = float(spent[~cut].sum()), float(allowed[~cut].sum())
    if comparison.verdict is Verdict.PASS and total_spent > total_allowed:
        comparison = replace(comparison, verdict=Verdict.INCONCLUSIVE, decided_at=None)
    ratio = limit * total_spent / total_allowed if total_allowed else None
    check = check_of(evidence, "cost", "cost, as a multiple of the current model's", comparison)
    notes: tuple[str, ...] = ()
    if evidence.pairs and not priced.any():
        notes = ("No pair has both costs. State `prices` for the upstream that reports none.",)
    elif any(pair.incumbent.warmed_cost_usd is not None for pair in evidence.pairs):
        notes = (
            "Both models are priced with as much of each prompt cached as the live request had. "
            "One with no known price for reading its cache pays the full price of input.",
        )
    yield Finding(replace(check, interval=Interval("ratio", limit, ratio)), comparison, notes=notes)


def check_suites(evidence: Evidence) -> Iterator[Finding]:
    """The candidate's latest live run of each suite, as that suite stands today."""
    return (_suite_finding(evidence, file) for file in evidence.route.gate.suites)


def _suite_finding(evidence: Evidence, file: GateFile) -> Finding:
    # Slow to import, and most gates have no suite.
    from understudy.evaluation.suites.saved_runs import find_evidence

    name, about = f"suite:{file.name}", f"its latest live run of {file.written}"
    candidate, answer = evidence.candidate_variant, evidence.route.answer
    try:
        run = find_evidence(evidence.store, file.path, candidate.fingerprint, answer)
    except ConfigError as error:
        return undecidable(name, about, str(error))
    detail = run.detail.rstrip(".")
    if run.started_at is None:
        words = ["eval", str(file.path), "--route", evidence.route_name, "--model", candidate.name]
        command = f"`understudy {shlex.join(words)} --max-cost 1`"
        return undecidable(name, about, f"{name} has {detail}. Run {command}.")
    about += f", on {utc_text(run.started_at)}"
    if run.verdict is Verdict.INCONCLUSIVE:
        return undecidable(name, about, f"{name} is inconclusive on {detail}.")
    return Finding(
        Check(name=name, verdict=run.verdict, about=about),
        notes=() if run.verdict is Verdict.PASS else (f"{name} failed on {detail}.",),
        measures_correctness=True,
        gaps=(f"Correctness beyond the cases of {name}, which are not live requests.",),
    )
