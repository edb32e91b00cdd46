"""The status report's figures in words, the same in the terminal and in the console."""

import time
from collections.abc import Callable, Iterator

from understudy.evaluation.live.alerts import Alert, PastAlert
from understudy.evaluation.reports.blocks import Block, Bullets, Heading, Line, Table
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.status.report import (
    CandidateStatus,
    FallbackEvidence,
    Figures,
    GuardStatus,
    Latency,
    Position,
    RouteStatus,
    Share,
    SliceStatus,
    Spend,
    Status,
    Tone,
    VariantStatus,
)
from understudy.evaluation.units import (
    NO_FIGURE,
    count_text,
    duration_text,
    logged_text,
    size_text,
    usd_text,
    utc_text,
)
from understudy.policies.errors import in_a_terminal

_VERDICTS = {Tone.BAD: Verdict.FAIL, Tone.WARN: Verdict.INCONCLUSIVE, Tone.GOOD: Verdict.PASS}
ROLES = {
    Position.PRIMARY: "primary",
    Position.ARM: "has a share",
    Position.CANARY: "rolling out",
    Position.FALLBACK: "fallback",
    Position.FORMER: "no longer serves",
}
_EVIDENCE = {
    FallbackEvidence.ADMITTED: "has served before",
    FallbackEvidence.SHADOWED: "tried on samples",
    FallbackEvidence.ROLLED_BACK: "was rolled back",
    FallbackEvidence.NONE: "no evidence",
}


def status_blocks(status: Status) -> Iterator[Block]:
    if not status.routes:
        yield Line("The policy has no routes. Add one under `routes`, with its `primary`.")
        return
    for route in status.routes:
        heading = f"{route.name}  Requests in the last {status.period}: {route.total.requests:,}"
        yield Heading(heading if route.primary else route.name)
        health = route.health
        yield Line(f"{health.headline}. {health.detail}", _VERDICTS.get(health.tone))
        for alert in route.alerts:
            age = duration_text(status.at - alert.since)
            yield Line(f"ALERT {alert.kind}, {age} ago: {alert.message}", Verdict.FAIL)
        yield from (Line(line, Verdict.INCONCLUSIVE) for line in change_lines(route))
        if route.variants:
            yield variant_table(route)
        yield from filter(None, [provider_table(route), site_table(route)])
        yield from map(Line, [*spend_lines(route), *sample_lines(route)])
    yield Line(store_line(status), Verdict.FAIL if status.store.problem else _doubt(status))
    yield Line(
        evaluator_line(status), None if status.evaluator.is_running else Verdict.INCONCLUSIVE
    )


def _doubt(status: Status) -> Verdict | None:
    return None if status.store.is_written and not status.store.stalled else Verdict.INCONCLUSIVE


def store_line(status: Status) -> str:
    store = status.store
    size = f"The store takes {size_text(store.size_bytes)}."
    if store.problem:
        return (
            f"{size} It takes no writes ({store.problem}), so these figures are not current, "
            "and nothing alerts or rolls back."
        )
    if store.is_written and store.stalled:
        silent = ", ".join(
            f"{address} for {duration_text(status.at - at)}"
            for address, at in store.stalled.items()
        )
        return f"{size} Records are missing from {silent}. If it is running, its log says why."
    if store.is_written or store.written_at is None:
        return size
    return (
        f"{size} No gateway has caught up with its records for "
        f"{duration_text(status.at - store.written_at)}. If one is running, its log says why."
    )


def evaluator_line(status: Status) -> str:
    seen_at = status.evaluator.last_seen_at
    if status.evaluator.is_running:
        return "The evaluator is running."
    when = (
        "has run" if seen_at is None else f"has run for {duration_text(abs(status.at - seen_at))}"
    )
    return (
        f"No evaluator {when}, so nothing alerts, steps or rolls back. "
        "`understudy serve` starts one, as does `understudy evaluator`."
    )


def change_lines(route: RouteStatus) -> Iterator[str]:
    """What is on its way in, or is being kept out."""
    if rollout := route.rollout:
        guard = rollout.guard
        steps = ", ".join(f"{percent}%" for percent in rollout.steps_percent)
        new, old = guard.variant_label, guard.against_label
        if rollout.percent == 100:
            yield f"Rollout: {new} has replaced {old}. " + _progress_text(
                guard, rollout.is_watching
            )
        else:
            share = f"gets {rollout.percent}% of requests (steps: {steps})"
            yield f"Rollout: {new} is replacing {old}, and {share}. " + _progress_text(guard, False)
    for guard in route.guarded_arms:
        beside = f"{guard.variant_label} may serve a share beside {guard.against_label}"
        yield f"Guarded: {beside}. " + _progress_text(guard, True)
    # The automatic ones have their alert.
    for it in (it for it in route.avoided if not it.is_automatic):
        yield f"Avoided: provider {it.provider} of {it.model}, until {utc_text(it.until)}."
    for held in route.held:
        yield f"Held back from `{held.asked_in}`: {held.missing}"
    if route.replaced_primary:
        yield (
            f"The policy still names {route.replaced_primary} as `primary`. "
            f"Change it to {route.primary}."
        )


def variant_table(route: RouteStatus) -> Table:
    """A column for each variant. Blank rows are left out."""
    variants = route.variants
    columns = ["", *(variant_heading(variant, variants) for variant in variants)]
    rows = [["Role", *map(_part_text, variants)]]
    for label, of_share in _SHARE_ROWS.items():
        rows.append([label, *(of_share(it.share) if it.share else NO_FIGURE for it in variants)])
    for label, of_figures in _FIGURE_ROWS.items():
        rows.append([label, *(of_figures(it.figures) for it in variants)])
    for name in (feedback.name for feedback in route.total.feedback):
        found = [next((f for f in it.figures.feedback if f.name == name), None) for it in variants]
        rows.append([f"{name}: yes", *(_rate(f.yes) if f else NO_FIGURE for f in found)])
        rows.append([f"{name}: replied", *(_rate(f.responses) if f else NO_FIGURE for f in found)])
    return Table(columns, [row for row in rows if set(row[1:]) != {NO_FIGURE}])


def provider_table(route: RouteStatus) -> Table | None:
    if not any(it.name for it in route.providers):
        return None
    rows = [[it.name or "not named", it.variant or "", *_slice_cells(it)] for it in route.providers]
    return Table(["Provider", "Variant", "Empty", "Failed", "p50 / p95"], rows)


def site_table(route: RouteStatus) -> Table | None:
    """One call site would only repeat the route's own figures."""
    if len(route.sites) < 2:
        return None
    rows = [[it.name, *_slice_cells(it)] for it in route.sites]
    return Table(["Call site", "Empty, users saw", "Failed, users saw", "p50 / p95"], rows)


def alert_blocks(live: list[Alert], past: list[PastAlert]) -> Iterator[Block]:
    if not (live or past):
        yield Line("No alert has been raised.")
    for alert, until in [*((it, None) for it in live), *((it.alert, it.until) for it in past)]:
        heading = (
            f"{utc_text(alert.since)}  {alert.route}: {alert.kind}, {lasted_text(alert, until)}"
        )
        yield Line(heading, Verdict.FAIL if until is None else None)
        yield Bullets([alert.message])


def lasted_text(alert: Alert, until: float | None) -> str:
    return "still live" if until is None else f"for {duration_text(until - alert.since)}"


def _slice_cells(it: SliceStatus) -> list[str]:
    return [_rate(it.empty), _rate(it.failed), _latency_text(it.latency)]


def spend_lines(route: RouteStatus) -> Iterator[str]:
    total = route.total
    if total.requests:
        yield f"Spend: {spend_text(total.serving)} serving, {spend_text(total.hedging)} hedging."
    if total.unpriced:
        yield (
            f"The cost of {total.unpriced:,} of the attempts is unknown, and left out. "
            "An upstream that reports none needs `prices`."
        )
    if shadow := route.shadow:
        no_room = " The cap has stopped it: the next calls could cost more than is left."
        stopped = no_room if shadow.at_cap else ""
        yield (
            f"Shadowing today (UTC): {spend_text(shadow.today)} of "
            f"{usd_text(shadow.cap_usd)}.{stopped}"
        )


def sample_lines(route: RouteStatus) -> Iterator[str]:
    samples = route.samples
    if samples.ever_kept or samples.skipped:
        skipped = _skipped_text(samples.skipped)
        stored = f"{samples.stored:,} stored of {samples.ever_kept:,} ever kept"
        yield f"Samples: {stored}{skipped}. They take {size_text(route.sample_bytes)}."
    if logs := samples.imported:
        age = logged_text(logs.first_logged_at, logs.last_logged_at, time.time())
        yield f"{logs.count:,} of them are imported, from requests {age}."
    for candidate in route.candidates:
        yield " ".join(_candidate_sentences(route.name, candidate))
    if route.unwatched:
        yield f"No evaluator came for {route.unwatched:,} of the requests, so no alert saw them."


def spend_text(spend: Spend) -> str:
    total = usd_text(spend.total_usd)
    if not spend.estimated_usd:
        return total
    return f"{total} ({usd_text(spend.estimated_usd) + ' ' if spend.billed_usd else ''}estimated)"


def _candidate_sentences(route: str, candidate: CandidateStatus) -> Iterator[str]:
    yield f"Candidate {candidate.name}:"
    if (samples := candidate.samples) is None:
        yield "its trial begins when an evaluator runs."
        return
    skipped = _skipped_text(samples.skipped)
    unscored = "waiting" if candidate.is_replaying else "not replayed"
    yield f"{samples.scored:,} scored, {samples.waiting:,} {unscored}{skipped}."
    if stop := candidate.stop:
        yield f"Its trial has stopped. {stop.cause} {stop.fix}"
    if monthly := candidate.monthly:
        yield (
            f"Projected {usd_text(monthly.candidate_usd)} a month against the current model's "
            f"{usd_text(monthly.incumbent_usd)}, for {monthly.requests:,} requests (the rate of "
            f"the last {duration_text(monthly.basis_s)})."
        )
    if samples.scored:
        yield in_a_terminal(f"gate {route} {candidate.name}")


def _progress_text(guard: GuardStatus, is_last_stage: bool) -> str:
    needs = "that end its probation" if is_last_stage else "of this step"
    text = (
        "It is rolled back if it proves worse, and has had "
        f"{guard.requests.count:,} of the {guard.requests.of:,} requests {needs}."
    )
    if guard.is_compared:
        text += f" For now it shares requests with {guard.against}, to be compared with it."
    if guard.in_doubt:
        text += " It waits there while it looks worse."
    if guard.waived:
        text += f" It is not rolled back for: {', '.join(guard.waived)}."
    return text


def variant_heading(variant: VariantStatus, variants: list[VariantStatus]) -> str:
    has_twin = sum(other.label == variant.label for other in variants) > 1
    return f"{variant.label}, {ROLES[variant.part]}" if has_twin else variant.label


def _part_text(variant: VariantStatus) -> str:
    role = ROLES[variant.part]
    return f"{role}, {_EVIDENCE[variant.evidence]}" if variant.evidence else role


def _skipped_text(counts: dict[str, int]) -> str:
    ordered = sorted(counts.items(), key=lambda bucket: -bucket[1])
    reasons = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in ordered)
    return f", {sum(counts.values()):,} skipped ({reasons})" if counts else ""


def _rate(count: Count) -> str:
    return count_text(count) if count.of else NO_FIGURE


def _if_any(count: Count) -> str:
    return count_text(count) if count.count else NO_FIGURE


def _latency_text(latency: Latency | None) -> str:
    return f"{latency.p50_ms:,.0f} / {latency.p95_ms:,.0f} ms" if latency else NO_FIGURE


def _spent(spend: Spend) -> str:
    return spend_text(spend) if spend.total_usd else NO_FIGURE


def _tokens_text(figures: Figures) -> str:
    counts = figures.input_tokens, figures.output_tokens
    return "{:,} / {:,}".format(*counts) if any(counts) else NO_FIGURE


_SHARE_ROWS: dict[str, Callable[[Share], str]] = {
    "Intended share": lambda it: (
        "flag not read yet" if it.intended_percent is None else f"{it.intended_percent:.4g}%"
    ),
    "Share by requests": lambda it: _rate(it.by_requests),
    "Share by people": lambda it: _rate(it.by_people),
}
_FIGURE_ROWS: dict[str, Callable[[Figures], str]] = {
    "Assigned / served": lambda it: (
        f"{it.requests:,} / {it.served:,}" if it.requests or it.served else NO_FIGURE
    ),
    "Empty, own": lambda it: _rate(it.empty),
    "Empty, users saw": lambda it: _rate(it.users_empty),
    "Failed, own": lambda it: _rate(it.failed),
    "Failed, users saw": lambda it: _rate(it.users_failed),
    "Gave up waiting": lambda it: _if_any(Count(it.gave_up, it.requests)),
    "Callers' mistakes": lambda it: _if_any(Count(it.mistaken, it.requests)),
    "Breaker open": lambda it: _if_any(Count(it.skipped, it.requests)),
    "Rescued": lambda it: _if_any(it.rescued),
    "Hedged": lambda it: _if_any(it.hedged),
    "Hedges won": lambda it: _rate(it.hedges_won),
    "p50 / p95, own": lambda it: _latency_text(it.latency),
    "p50 / p95, users saw": lambda it: _latency_text(it.users_latency),
    "p50 / p95, first output": lambda it: _latency_text(it.first_output),
    "Tokens in / out": _tokens_text,
    "Serving spend": lambda it: _spent(it.serving),
    "Hedging spend": lambda it: _spent(it.hedging),
}
