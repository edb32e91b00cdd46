"""What an inconclusive trial still needs, in pairs, days and dollars."""

import math

from understudy.evaluation.calls.spend import spend_today
from understudy.evaluation.gate.evidence import Evidence, Finding
from understudy.evaluation.gate.report import Needed
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.statistics.verdict import Verdict, pairs_to_verdict
from understudy.evaluation.trials.counts import added_cost_usd
from understudy.evaluation.trials.trial import current_trials
from understudy.policies.ledger.standing import Standing

# The rate of new pairs is taken over this many of the latest.
_RECENT_PAIRS = 1000
# Another trial shares the cap if it was scored on one of this many latest samples.
_SHARED_PAIRS = 30


def still_needed(
    evidence: Evidence,
    findings: list[Finding],
    standing: Standing,
    waiting: int,
    pair_usd: float | None,
    now: float,
) -> Needed | None:
    """None where the pairs so far lead to no verdict."""
    comparisons = [finding.comparison for finding in findings if finding.comparison]
    pairs = pairs_to_verdict(comparisons)
    if pairs is None:
        return None
    is_failing = any(comparison.leaning is Verdict.FAIL for comparison in comparisons)
    days = None
    # A log says nothing of when more requests will come.
    awaits_traffic = pairs > waiting and evidence.pairs[-1].logged_at is not None
    if (shadow := evidence.route.shadow) and not awaits_traffic:
        recent = evidence.pairs[-_RECENT_PAIRS:]
        days_per_pair = max(now - recent[0].sampled_at, 0) / DAY_S / (len(recent) + waiting)
        all_usd = pairs * ((pair_usd or 0) + _rivals_usd(evidence, standing))
        # Whichever runs out first: new requests, or each day's money.
        days = max(
            max(pairs - waiting, 0) * days_per_pair,
            _days_to_spend(evidence, all_usd, shadow.max_usd_per_day, now),
        )
    usd = None if pair_usd is None else pairs * pair_usd
    return Needed(pairs, days, usd, Verdict.FAIL if is_failing else Verdict.PASS)


def _rivals_usd(evidence: Evidence, standing: Standing) -> float:
    """What the route's other open trials add to each sample. They share the incumbent's replay."""
    store, own = evidence.store, evidence.candidate_variant.fingerprint
    since = evidence.pairs[-_SHARED_PAIRS:][0].sample_id
    return sum(
        added_cost_usd(store, trial, since)
        for variant, trial in current_trials(store, evidence.route_name, evidence.route, standing)
        if trial and not trial.stop and variant.fingerprint != own
    )


def _days_to_spend(evidence: Evidence, usd: float, cap_usd: float, now: float) -> float:
    """Money comes a day's cap at a time, at 00:00 UTC."""
    today = spend_today(evidence.store, evidence.route_name, now)
    left_usd = 0 if today.at_cap else max(cap_usd - today.settled_usd - today.reserved_usd, 0)
    if usd <= left_usd:
        return 0
    return math.ceil((usd - left_usd) / cap_usd) - now % DAY_S / DAY_S
