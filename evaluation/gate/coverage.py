"""`coverage` and `sites`: whether the evidence stands for all of the route's traffic.

A rate over all pairs says nothing of requests that never became one, and hides a segment
that is rarer than the margin.
"""

from collections import Counter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.gate.damage import sanitizer_damage
from understudy.evaluation.gate.evidence import Columns, Evidence, Finding, Judging, Mask
from understudy.evaluation.gate.report import Check, Interval, SiteReport
from understudy.evaluation.gate.segments import LEAST_PAIRS, Segment, find_segments
from understudy.evaluation.samples.sample import KEPT, SkipReason
from understudy.evaluation.samples.storage import DAY_S, results_since
from understudy.evaluation.statistics.betting import Bet, Floats
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import WAITING
from understudy.evaluation.trials.counts import count_unplayed
from understudy.evaluation.trials.placed import load_placed
from understudy.evaluation.trials.trial import SPARE, Pair, Trial
from understudy.policies.answers import Outcome

MOST_UNSCORED = 0.05
# How much worse than the incumbent, on one site's requests, is broken.
SITE_MARGIN = 0.25
# So few at a time that a site which settles early wastes little.
_WANTED_AT_A_TIME = 10

_NO_REMEDY = "Give them a route of their own, or test them with a suite and waive `coverage`."
_ADD_CREDIT = "Add credit, or raise the key's limit, then restart the evaluator."
# The kinds of request that were never scored: what they are, and what to do.
_UNSCORED = {
    SkipReason.MEDIA: (
        "hold an image, audio or a file",
        "Set routes.{route}.sample.media to keep, which stores them unsanitized.",
    ),
    SkipReason.MEDIA_OUTPUT: ("ask for an image or audio, which no judge can be shown", _NO_REMEDY),
    SkipReason.TOO_LARGE: ("are too large to keep", _NO_REMEDY),
    SkipReason.SERVER_TOOLS: ("run tools on the server, whose cost has no limit", _NO_REMEDY),
    SkipReason.CUT_IN_LOG: (
        "were cut short in the log that they came from",
        "Import a log that has whole requests, or sample live ones.",
    ),
    SkipReason.SANITIZER_FAILED: ("could not be sanitized", "The gateway's log has the cause."),
    SkipReason.CANNOT_SERVE: (
        "cannot go to one of the two variants' upstreams",
        "Check that upstream's `formats` and `honours`.",
    ),
    SkipReason.OVER_CAP: (
        "could cost more than a day's cap",
        "Raise routes.{route}.shadow.max_usd_per_day.",
    ),
    SkipReason.NO_CREDIT: ("were refused for lack of credit", _ADD_CREDIT),
    SkipReason.SIGNED_REASONING: ("need signed reasoning, which is not kept", _NO_REMEDY),
    SkipReason.BAD_REQUEST: (
        "are rejected by the current model too, once they are replayed",
        "`understudy samples list {route}` shows what is sent.",
    ),
    SkipReason.INTERNAL_ERROR: ("fail inside Understudy", "The evaluator's log has the cause."),
}


def check_coverage(evidence: Evidence) -> Finding:
    shares = unscored_shares(evidence)
    share = sum(shares.values())
    is_short = share > MOST_UNSCORED + 1e-9
    damage = sanitizer_damage(evidence)
    is_blocked = is_short or damage is not None
    check = Check(
        name="coverage",
        verdict=Verdict.PASS if evidence.pairs and not is_blocked else Verdict.INCONCLUSIVE,
        about="requests of a kind that was never scored",
        interval=Interval("percent", MOST_UNSCORED, share if shares or evidence.pairs else None),
        pairs=len(evidence.pairs),
    )
    notes = (
        f"{part:.1%} of the requests {_UNSCORED[kind][0]}, and none of those was scored. "
        + _UNSCORED[kind][1].format(route=evidence.route_name)
        for kind, part in sorted(shares.items(), key=lambda each: -each[1])
    )
    said = (*(notes if is_short else ()), *([damage] if damage else ()))
    return Finding(check, notes=said, is_blocked=is_blocked)


def unscored_shares(evidence: Evidence) -> dict[SkipReason, float]:
    """Of the requests of the trial's time: those never kept, and then those never replayed."""
    if not (trial := evidence.trial):
        return {}
    since = max(trial.samples_since, trial.started_at - evidence.route.sample.keep_days * DAY_S)
    sampled = results_since(evidence.store, trial.route, since)
    unkept = _shares(sampled, sampled[KEPT] + sampled[SkipReason.OVER_MAX_MB])
    unplayed = _shares(count_unplayed(evidence.store, trial), len(evidence.pairs))
    kept = 1 - sum(unkept.values())
    return unkept | {kind: kept * share for kind, share in unplayed.items()}


def _shares(counts: Counter[str], others: int) -> dict[SkipReason, float]:
    """What is skipped by chance, or as a repeat, is of no one kind and counts on neither side."""
    total = others + sum(counts[kind] for kind in _UNSCORED)
    return {kind: counts[kind] / total for kind in _UNSCORED if counts[kind]}


def check_sites(evidence: Evidence, findings: list[Finding]) -> Finding:
    segments = find_segments(evidence.placed())
    verdict = Verdict.PASS if evidence.pairs else Verdict.INCONCLUSIVE
    found = f"has {len(segments)}" if segments else "has only one"
    about = f"whether it is broken on one call site, or other segment. The route {found}"
    check = Check(name="sites", verdict=verdict, about=about)
    sites = [_weighed(evidence, findings, segment, len(segments)) for segment in segments]
    unpassed = [site for site in sites if site.report.verdict is not Verdict.PASS]
    failed_at = [site.failed_at for site in sites if site.failed_at is not None]
    if unpassed:
        verdict = Verdict.FAIL if failed_at else Verdict.INCONCLUSIVE
    offending = {sample_id for site in unpassed for sample_id in site.offending}
    wanted = frozenset(sample_id for site in unpassed for sample_id in site.wanted)
    is_open = verdict is Verdict.INCONCLUSIVE and bool(unpassed)
    return Finding(
        replace(check, verdict=verdict, decided_at=min(failed_at, default=None)),
        offenders=[at for at, it in enumerate(evidence.pairs) if it.sample_id in offending][::-1],
        notes=tuple(site.note for site in unpassed if site.note),
        is_blocked=is_open and all(site.needs_a_judge for site in unpassed),
        wanted_samples=wanted if is_open else None,
        sites=tuple((it.report, it.segment.placed[-1].sample_id, it.segment.own) for it in sites),
    )


def samples_of_site(store: Store, trial: Trial, name: str) -> set[int]:
    """Those that `sites` weighs it on."""
    segments = find_segments(load_placed(store, trial))
    return {
        each.sample_id for segment in segments if segment.name == name for each in segment.placed
    }


class _Weighed(Struct, frozen=True):
    segment: Segment
    report: SiteReport
    failed_at: float | None
    # By sample id.
    offending: list[int]
    wanted: list[int]
    note: str
    # Its answers differ, and the judge that should read them cannot.
    needs_a_judge: bool


def _weighed(
    evidence: Evidence, findings: list[Finding], segment: Segment, segments: int
) -> _Weighed:
    pairs = [each.pair for each in segment.placed if each.pair]
    unscored = [each for each in segment.placed if not each.pair]
    judgings = [finding.judging for finding in findings if finding.judging]
    seen, unsure = _differences(pairs, judgings)
    confidence = evidence.route.gate.confidence
    verdict, failed_at = _verdict_on(segment, seen, unsure, segments, confidence)
    worse, better = (Count(int(side.sum()), len(pairs)) for side in (seen > 0, seen < 0))
    report = SiteReport(segment.name, verdict, len(pairs), worse, better)
    was_cut = np.isnan(seen)
    unread = [pair for pair, it in zip(pairs, unsure & ~was_cut & ~(seen > 0), strict=True) if it]
    obstacle = _judge_obstacle(evidence, judgings, unread, len(pairs))
    waiting = [each.sample_id for each in unscored if each.state == WAITING]
    spare = [each.sample_id for each in unscored if each.state in SPARE]
    unpaid = sum(each.state == SkipReason.NO_CREDIT for each in unscored)
    wanted = waiting[:_WANTED_AT_A_TIME] or spare[-LEAST_PAIRS:]
    if obstacle:
        then, wanted = obstacle, []
    elif was_cut.sum() > SITE_MARGIN * len(pairs):
        then = f"Raise routes.{evidence.route_name}.shadow.max_output_tokens."
    elif unpaid > len(pairs):
        # Refusals in a row would pass for an empty account, and pause the whole route.
        then, wanted = _ADD_CREDIT, wanted[:1]
    elif len(unscored) > unpaid:
        then = "Its samples are scored next."
    else:
        then = "It needs more requests. If they have ended, waive `sites` when you promote."
    return _Weighed(
        segment,
        report,
        pairs[failed_at - 1].scored_at if failed_at else None,
        [pair.sample_id for pair, it in zip(pairs, seen, strict=True) if it > 0],
        wanted,
        _site_note(report, len(unread), int(was_cut.sum()), unpaid, then),
        needs_a_judge=bool(obstacle),
    )


def _judge_obstacle(
    evidence: Evidence, judgings: list[Judging], unread: list[Pair], pairs: int
) -> str | None:
    """Why further pairs of this segment would stay unread too."""
    for judging in (it for it in judgings if it.judge.needs_controls and pairs >= LEAST_PAIRS):
        if judging.is_dismissed and len(unread) > SITE_MARGIN * pairs:
            return "It needs a better judge."
        causes = Counter(filter(None, (judging.problems.get(it.sample_id) for it in unread)))
        if causes.total() >= LEAST_PAIRS and causes.total() > SITE_MARGIN * pairs:
            return (
                f"The judge {judging.judge.variant.model} gave no verdict on them "
                f"({causes.most_common(1)[0][0]}). Name one that can read them in "
                f"routes.{evidence.route_name}.gate.quality.model."
            )
    return None


def _verdict_on(
    segment: Segment, seen: Floats, unsure: Mask, segments: int, confidence: float
) -> tuple[Verdict, int | None]:
    """With the pair that proved a fail. The segments share one chance of a false one. A pass is
    withheld on mere suspicion, since a small segment could never prove that it is sound."""
    at_best = (1 + np.fmax(seen, -1)) / 2
    if failed_at := Bet(at_best, (1 + SITE_MARGIN) / 2, 1 - (1 - confidence) / segments).won_at():
        return Verdict.FAIL, failed_at
    # While it has samples, it must be clear by a few pairs: one loss in five is what a model that
    # is broken half of the time shows in nearly a fifth of trials.
    has_samples = len(segment.placed) > len(seen)
    cleared = len(seen) - LEAST_PAIRS * has_samples
    # Chance alone would leave one of many guesses in doubt, with nothing left to settle it.
    margin = SITE_MARGIN * (2 if segment.is_guess and not has_samples else 1)
    is_clear = cleared >= 0 and np.where(unsure, 1, seen).sum() <= margin * cleared
    return Verdict.PASS if is_clear else Verdict.INCONCLUSIVE, None


def _differences(pairs: list[Pair], judgings: list[Judging]) -> tuple[Floats, Mask]:
    """How much worse the candidate was on each, and where nothing vouches for a good figure."""
    incumbent, candidate = (
        Columns([p.incumbent for p in pairs]),
        Columns([p.candidate for p in pairs]),
    )
    # A flawed answer, such as one that `max_tokens: 1` ends, is still better than none.
    had, has = (side.ended_in({Outcome.OK}) for side in (incumbent, candidate))
    had |= np.array([pair.is_against_live for pair in pairs], np.bool_)
    was_flawed = incumbent.failed & incumbent.ended_in({Outcome.OK})
    seen = np.where(had & has, 1.0 * candidate.failed - was_flawed, 1.0 * had - has)
    is_same = np.array([bool(pair.is_same) for pair in pairs], np.bool_)
    differs, was_cut = had & has & ~is_same & (seen <= 0), incumbent.was_cut | candidate.was_cut
    unsure, marks = was_cut.copy(), []
    for judging in judgings:
        marked = np.array([judging.differences.get(pair.sample_id) for pair in pairs], np.float64)
        marks += [] if judging.is_dismissed else [marked]
        if judging.judge.needs_controls:
            unsure |= differs & (np.isnan(marked) | (not judging.is_trusted))
    if marks:
        seen = np.where(differs, np.nan_to_num(np.fmax.reduce(marks)), seen)
    return np.where(was_cut, np.nan, seen), unsure


def _site_note(site: SiteReport, unread: int, cut: int, unpaid: int, then: str) -> str:
    worse = f"the candidate was worse on {site.candidate.count:,} of {site.pairs:,} pairs"
    if site.verdict is Verdict.FAIL:
        return f"Call site `{site.name}` fails: {worse}."
    doubts = [worse] * bool(site.candidate.count)
    if unread:
        doubts.append(
            f"{unread:,} of its {site.pairs:,} pairs await a judge that has passed its tests"
        )
    if cut:
        doubts.append(f"our own output limit cut {cut:,} of its {site.pairs:,} pairs")
    if unpaid:
        doubts.append(f"{unpaid:,} of its replays were refused for lack of credit")
    if not doubts:
        # It only waits for its first pairs.
        return ""
    return f"Call site `{site.name}` is in doubt: {', and '.join(doubts)}. {then}"
