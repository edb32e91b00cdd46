"""Whether sanitizing spoils a route's task. Where it does, both models come back empty on the
samples, and any candidate looks level."""

from statistics import fmean

from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.statistics.paired import compare_rates
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.trials.trial import sanitizer_rule
from understudy.policies.answers import COMPLETED, Outcome

# How much worse than live the incumbent may do on sanitized samples.
MOST_DAMAGE = 0.05


def sanitizer_damage(evidence: Evidence) -> str | None:
    """A note, if the incumbent is proven worse on the samples than it was on them live."""
    # Errors and timeouts are the provider's, and come and go by the hour.
    pairs = [
        pair
        for pair in evidence.pairs
        if pair.live_outcome in COMPLETED
        and pair.incumbent.outcome in COMPLETED
        and not pair.incumbent.cut_by_our_limit
    ]
    replayed = [pair.incumbent.outcome is not Outcome.OK for pair in pairs]
    live = [pair.live_outcome is not Outcome.OK for pair in pairs]
    comparison = compare_rates(replayed, live, MOST_DAMAGE, evidence.route.gate.confidence)
    if comparison.verdict is not Verdict.FAIL:
        return None
    route = evidence.route_name
    return (
        f"The current model gave no usable answer to {fmean(replayed):.0%} of {len(pairs):,} "
        f"sanitized samples, but to only {fmean(live):.0%} of the same requests live. Sanitizing "
        "may have changed the task: `understudy samples show` marks what it replaced. Spare that "
        f"with routes.{route}.sample.names: introduced or keep_patterns, and a new trial begins."
    )


def was_remedied(evidence: Evidence) -> bool:
    """Spoiled pairs stay in a trial, and would block its pass long after the remedy."""
    pairs = evidence.pairs
    is_changed = pairs and pairs[0].sanitizer_rule != sanitizer_rule(evidence.route)
    return bool(is_changed and sanitizer_damage(evidence))
