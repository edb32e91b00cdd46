"""`max_cost_ratio`: the candidate's bill, as a multiple of the incumbent's.

A cost has no upper bound, and a proof needs one. So each pair's excess is taken as a share of the
dearest pair so far, which understates only a new record, and the totals must agree as well.
"""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding, check_of, over_all_pairs
from understudy.evaluation.gate.report import Interval
from understudy.evaluation.statistics.paired import compare_differences
from understudy.evaluation.statistics.verdict import Verdict


def findings(evidence: Evidence) -> Iterator[Finding]:
    gate = evidence.route.gate
    if (limit := gate.max_cost_ratio) is None:
        return
    priced = ~np.isnan(evidence.candidate["cost_usd"] + evidence.incumbent["cost_usd"])
    spent = evidence.candidate["cost_usd"][priced]
    allowed = limit * evidence.incumbent["cost_usd"][priced]
    dearest = np.maximum.accumulate(np.maximum(spent, allowed))
    # Where both are free, the candidate is as far within the limit as it can be.
    excess = np.divide(spent - allowed, dearest, out=np.full(len(spent), -1.0), where=dearest > 0)
    cut = evidence.was_cut[priced]
    excess[cut] = np.nan
    comparison = over_all_pairs(compare_differences(excess, 0, gate.confidence), priced)

    total_spent, total_allowed = float(spent[~cut].sum()), float(allowed[~cut].sum())
    if comparison.verdict is Verdict.PASS and total_spent > total_allowed:
        comparison = replace(comparison, verdict=Verdict.INCONCLUSIVE, decided_at=None)
    ratio = limit * total_spent / total_allowed if total_allowed else None
    check = check_of(evidence, "cost", "cost, as a multiple of the incumbent's", comparison)
    notes: tuple[str, ...] = ()
    if evidence.pairs and not priced.any():
        notes = ("No pair has both costs. State `prices` for the upstream that reports none.",)
    yield Finding(replace(check, interval=Interval("ratio", limit, ratio)), comparison, notes=notes)
