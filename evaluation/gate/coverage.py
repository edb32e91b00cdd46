"""`coverage` and `sites`: whether the evidence stands for all of the route's traffic.

A rate over all pairs says nothing of requests that never became one, and hides a call site that is
smaller than the margin.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from understudy.evaluation.gate.evidence import Columns, Evidence, Finding, Mask
from understudy.evaluation.gate.report import Check, Interval, SiteReport
from understudy.evaluation.samples.sample import KEPT, SkipReason
from understudy.evaluation.samples.sites import Site, find_sites
from understudy.evaluation.samples.storage import DAY_S, results_since
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.paired import compare_differences
from understudy.evaluation.statistics.verdict import Comparison, Count, Verdict
from understudy.evaluation.trials.trial import Pair, Placed, count_unplayed, load_placed
from understudy.policies.answers import UNANSWERED

MOST_UNSCORED = 0.05
# How much worse than the incumbent, on one site's requests, is broken.
SITE_MARGIN = 0.25
# A site gets this many pairs before a pass, as far as it has samples.
_LEAST_SITE_PAIRS = 5
# So few at a time that a site which settles early wastes little.
_WANTED_AT_A_TIME = 10

_NO_REMEDY = "Give them a route of their own, or test them with a suite and --accept coverage."
# The kinds of request that were never scored: what they are, and what to do.
_KINDS = {
    SkipReason.MEDIA: (
        "hold an image, audio or a file",
        "Set routes.{route}.sample.media to keep, which stores them unsanitized.",
    ),
    SkipReason.MEDIA_OUTPUT: ("ask for an image or audio, which no judge can be shown", _NO_REMEDY),
    SkipReason.TOO_LARGE: ("are too large to keep", _NO_REMEDY),
    SkipReason.SERVER_TOOLS: ("run tools on the server, whose cost has no limit", _NO_REMEDY),
    SkipReason.SANITIZER_FAILED: ("could not be sanitized", "The gateway's log has the cause."),
    SkipReason.CANNOT_SERVE: (
        "cannot go to one of the two variants' upstreams",
        "Check that upstream's `formats` and `honours`.",
    ),
    SkipReason.OVER_CAP: (
        "could cost more than a day's cap",
        "Raise routes.{route}.shadow.max_usd_per_day.",
    ),
    SkipReason.SIGNED_REASONING: ("need signed reasoning, which is not kept", _NO_REMEDY),
    SkipReason.BAD_REQUEST: (
        "are rejected by the incumbent too, once they are replayed",
        "`understudy samples list {route}` shows what is sent.",
    ),
    SkipReason.INTERNAL_ERROR: ("fail inside Understudy", "The evaluator's log has the cause."),
}


def check_coverage(evidence: Evidence) -> Finding:
    shares = unscored_shares(evidence)
    share = sum(shares.values())
    is_short = share > MOST_UNSCORED + 1e-9
    check = Check(
        name="coverage",
        verdict=Verdict.PASS if evidence.pairs and not is_short else Verdict.INCONCLUSIVE,
        about="requests of a kind that was never scored",
        interval=Interval("percent", MOST_UNSCORED, share if shares or evidence.pairs else None),
        pairs=len(evidence.pairs),
    )
    notes = (
        f"{part:.1%} of the requests {_KINDS[kind][0]}, and none of those was scored. "
        + _KINDS[kind][1].format(route=evidence.route_name)
        for kind, part in sorted(shares.items(), key=lambda each: -each[1])
    )
    return Finding(check, notes=tuple(notes) if is_short else (), is_blocked=is_short)


def unscored_shares(evidence: Evidence) -> dict[SkipReason, float]:
    """Of the requests of the trial's time: those never kept, and then those never replayed."""
    if not (trial := evidence.trial):
        return {}
    since = max(trial.samples_since, trial.started_at - evidence.route.sample.keep_days * DAY_S)
    sampled = results_since(evidence.store, trial.route, since)
    unkept = _shares(sampled, sampled[KEPT])
    unplayed = _shares(count_unplayed(evidence.store, trial), len(evidence.pairs))
    kept = 1 - sum(unkept.values())
    return unkept | {kind: kept * share for kind, share in unplayed.items()}


def _shares(counts: Counter[str], others: int) -> dict[SkipReason, float]:
    """What is skipped by chance, or as a repeat, is of no one kind and counts on neither side."""
    total = others + sum(counts[kind] for kind in _KINDS)
    return {kind: counts[kind] / total for kind in _KINDS if counts[kind]}


def check_sites(evidence: Evidence, findings: list[Finding]) -> Finding:
    placed = load_placed(evidence.store, evidence.trial) if evidence.trial else []
    site_of = find_sites(each.signature for each in placed)
    by_site: defaultdict[Site, list[Placed]] = defaultdict(list)
    for each in placed:
        by_site[site_of[each.signature]].append(each)
    verdict = Verdict.PASS if evidence.pairs else Verdict.INCONCLUSIVE
    check = Check(name="sites", verdict=verdict, about="call sites on which it is broken")
    if len(by_site) < 2:
        # The other checks are about this one.
        return Finding(check)
    reports, notes, decided_at = [], list[str](), []
    wanted, offending = set[int](), set[int]()
    for site, its in sorted(by_site.items(), key=lambda each: -len(each[1])):
        pairs = [each.pair for each in its if each.pair]
        waiting = [each.sample_id for each in its if not each.pair]
        seen, unsure = _differences(pairs, findings)
        verdict, comparison = weigh_site(
            seen, unsure, len(waiting), len(by_site), evidence.route.gate.confidence
        )
        worse, better = (Count(int(side.sum()), len(pairs)) for side in (seen > 0, seen < 0))
        report = SiteReport(site.name, verdict, len(pairs), worse, better)
        reports.append((report, its[-1].sample_id, site.own))
        if verdict is not Verdict.PASS:
            offending.update(pair.sample_id for pair, it in zip(pairs, seen, strict=True) if it > 0)
            notes += _site_note(report, int((unsure & ~(seen > 0)).sum()))
        if verdict is Verdict.FAIL:
            decided_at.append(pairs[(comparison.decided_at or 0) - 1].scored_at)
        elif verdict is Verdict.INCONCLUSIVE:
            wanted.update(waiting[:_WANTED_AT_A_TIME])
    verdicts = Counter(report.verdict for report, _, _ in reports)
    worst = next(
        it
        for it in (Verdict.FAIL, Verdict.INCONCLUSIVE, check.verdict)
        if verdicts[it] or it is check.verdict
    )
    is_stuck = (
        any(it.is_dismissed for it in (each.judging for each in findings) if it) and not offending
    )
    return Finding(
        replace(
            check,
            verdict=worst,
            candidate=Count(verdicts[Verdict.FAIL], len(reports)),
            pairs=sum(report.pairs for report, _, _ in reports),
            decided_at=min(decided_at, default=None),
        ),
        offenders=[at for at, pair in enumerate(evidence.pairs) if pair.sample_id in offending][
            ::-1
        ],
        notes=tuple(notes),
        is_blocked=worst is Verdict.INCONCLUSIVE and is_stuck and bool(notes),
        wanted_samples=frozenset(wanted) if worst is Verdict.INCONCLUSIVE else None,
        sites=tuple(reports),
    )


def weigh_site(
    seen: Floats, unsure: Mask, waiting: int, sites: int, confidence: float
) -> tuple[Verdict, Comparison]:
    """A fail takes proof, with the chance of a false one shared among the sites. A pass is withheld
    on mere suspicion, since a small site could never prove that it is sound."""
    comparison = compare_differences(seen, SITE_MARGIN, 1 - (1 - confidence) / sites)
    if comparison.verdict is Verdict.FAIL:
        return Verdict.FAIL, comparison
    looks_broken = np.where(unsure, 1, seen).sum() > SITE_MARGIN * len(seen)
    is_untried = waiting and len(seen) < _LEAST_SITE_PAIRS
    return Verdict.INCONCLUSIVE if looks_broken or is_untried else Verdict.PASS, comparison


def _differences(pairs: list[Pair], findings: list[Finding]) -> tuple[Floats, Mask]:
    """How much worse the candidate was on each, and where nothing vouches for a good figure."""
    incumbent, candidate = (
        Columns([p.incumbent for p in pairs]),
        Columns([p.candidate for p in pairs]),
    )
    was_bad, is_bad = (side.failed | side.ended_in(UNANSWERED) for side in (incumbent, candidate))
    both_answered, was_cut = ~(was_bad | is_bad), incumbent.was_cut | candidate.was_cut
    differs = both_answered & ~np.array([bool(pair.is_same) for pair in pairs], np.bool_)
    seen, unsure = is_bad.astype(np.float64) - was_bad, was_cut.copy()
    marks = []
    for judging in filter(None, (finding.judging for finding in findings)):
        marked = np.array([judging.differences.get(pair.sample_id) for pair in pairs], np.float64)
        marks += [] if judging.is_dismissed else [marked]
        if judging.judge.needs_controls:
            unsure |= differs & (np.isnan(marked) | (not judging.is_trusted))
    if marks:
        seen = np.where(differs, np.nan_to_num(np.fmax.reduce(marks)), seen)
    return np.where(was_cut, np.nan, seen), unsure


def _site_note(site: SiteReport, unsure: int) -> Iterator[str]:
    worse = f"the candidate was worse on {site.candidate.count:,} of {site.pairs:,} pairs"
    if site.verdict is Verdict.FAIL:
        yield f"On call site {site.name}, {worse}."
    elif site.candidate.count or unsure:
        unread = f", and no proven judge has read {unsure:,}" if unsure else ""
        yield f"Call site {site.name} is in doubt: {worse}{unread}. Its samples are scored next."
