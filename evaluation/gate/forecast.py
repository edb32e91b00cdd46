"""What an inconclusive trial still needs, in pairs, days and dollars."""

from understudy.evaluation.gate.conclusion import DAY_S
from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding
from understudy.evaluation.gate.report import Needed
from understudy.evaluation.statistics.verdict import Verdict, pairs_to_verdict

# The rate of new pairs is taken over this many of the latest.
_RECENT_PAIRS = 1000


def still_needed(
    evidence: Evidence, findings: list[Finding], waiting: int, pair_usd: float | None, now: float
) -> Needed | None:
    """None where the pairs so far lead to no verdict."""
    comparisons = [finding.comparison for finding in findings if finding.comparison]
    pairs = pairs_to_verdict(comparisons)
    if pairs is None:
        return None
    is_failing = any(comparison.leaning is Verdict.FAIL for comparison in comparisons)
    usd = None if pair_usd is None else pairs * pair_usd
    days = None
    if shadow := evidence.route.shadow:
        recent = evidence.pairs[-_RECENT_PAIRS:]
        days_per_pair = max(now - recent[0].sampled_at, 0) / DAY_S / (len(recent) + waiting)
        # Whichever runs out first: new requests, or each day's money.
        days = max(max(pairs - waiting, 0) * days_per_pair, (usd or 0) / shadow.max_usd_per_day)
    return Needed(pairs, days, usd, Verdict.FAIL if is_failing else Verdict.PASS)
