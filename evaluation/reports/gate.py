"""A report's figures in words, the same in the terminal, in Markdown and in the console."""

from collections.abc import Iterator

from understudy.evaluation.gate.report import (
    Check,
    GateReport,
    Interval,
    JudgeReport,
    Needed,
    Percentiles,
    ShownAnswer,
    VariantSummary,
    VoteAgreement,
)
from understudy.evaluation.reports.blocks import Block, Bullets, Heading, Line, Table
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.units import NO_FIGURE, count_text, plural, shortened, usd_text, utc_text

_CONTROLS = {
    "another_answer": "answers to another request",
    "another_media_answer": "answers to other media",
    "half_an_answer": "halved answers",
    "lost_ending": "long answers without their endings",
    "changed_number": "changed numbers or ids",
}
_TRUST = {
    Verdict.PASS: "That is enough to trust it.",
    Verdict.INCONCLUSIVE: "That is not yet enough to trust it.",
    Verdict.FAIL: "That is too few for it to give a pass.",
}
_ERASED = "(no longer kept)"
_UNITS = {"points": " points", "percent": "%", "ratio": " x"}


def gate_blocks(report: GateReport, most_characters: int) -> Iterator[Block]:
    """`most_characters` is for each request and answer that it quotes."""
    yield Heading(title(report), report.verdict)
    yield from map(Line, [report.summary, *difference_lines(report), *progress_lines(report)])
    if report.pairs:
        yield check_table(report)
        yield Bullets([f"{check.name}: {check.about}" for check in report.checks])
        yield variant_table(report)
    if report.judge:
        yield Line(controls_text(report.judge))
    yield from (Line(agreement_text(each)) for each in report.votes)
    if report.sites:
        yield from (Heading("By call site"), site_table(report))
        yield from map(Line, site_lines(report))
    if report.offenders:
        yield Heading(offenders_heading(report))
        yield _offender_table(report, most_characters)
    for heading, lines in (("Notes", report.notes), ("Not measured", report.not_measured)):
        if lines:
            yield from (Heading(heading), Bullets(lines))


def title(report: GateReport) -> str:
    return f"{report.candidate.label} against {report.incumbent.label} on {report.route}"


def difference_lines(report: GateReport) -> list[str]:
    return [f"The two differ in {', '.join(report.differences)}."] if report.differences else []


def check_table(report: GateReport) -> Table:
    estimate = f"Estimate ({report.confidence * 100:g}% bounds)"
    rows = []
    for check in report.checks:
        verdict = verdict_text(check, report.accepted)
        counts = [count_text(check.candidate), count_text(check.incumbent)]
        rows.append([check.name, verdict, *counts, estimate_text(check), margin_text(check)])
    return Table(["Check", "Verdict", "New", "Current", estimate, "Margin"], rows)


def variant_table(report: GateReport) -> Table:

    def row(role: str, side: VariantSummary) -> list[str]:
        cost_usd = side.cost_per_request_usd
        return [
            role,
            side.label,
            _timing_text(side.latency),
            _timing_text(side.first_output),
            NO_FIGURE if cost_usd is None else usd_text(cost_usd * 1000),
        ]

    return Table(
        ["", "Model", "Latency p50, p95", "First output p50, p95", "Per 1,000 requests"],
        [row("New", report.candidate), row("Current", report.incumbent)],
    )


def site_table(report: GateReport) -> Table:
    return Table(
        ["Call site", "Verdict", "New model worse", "Current model worse", "What sets it apart"],
        [
            [
                it.name,
                it.verdict,
                count_text(it.candidate),
                count_text(it.incumbent),
                it.text or NO_FIGURE,
            ]
            for it in report.sites
        ],
    )


def site_lines(report: GateReport) -> list[str]:
    if sum(site.pairs for site in report.sites) <= report.pairs:
        return []
    return [
        f"The rows add up to more than the {plural(report.pairs, 'pair')} of the other checks. A "
        "request can be in several rows, and a small call site gets extra pairs of its own."
    ]


def controls_text(judge: JudgeReport) -> str:
    scores = (f"{it.count} of {it.of} {_CONTROLS[kind]}" for kind, it in judge.controls.items())
    return (
        f"The judge {judge.model} was tested on spoiled answers. It caught {', '.join(scores)}. "
        + _TRUST[judge.verdict]
    )


def agreement_text(votes: VoteAgreement) -> str:
    return f"The judge {votes.model} agrees with {count_text(votes.agreed)} of your votes."


def offenders_heading(report: GateReport) -> str:
    shown = f"{len(report.offenders)} of {report.offending_pairs:,}"
    return f"Pairs that count against the new model ({shown})"


def _offender_table(report: GateReport, most_characters: int) -> Table:
    rows = [
        [
            "\n".join([str(pair.sample_id), *pair.checks]),
            _ERASED if pair.request is None else shortened(pair.request, most_characters),
            _replay_text(pair.incumbent, most_characters),
            _replay_text(pair.candidate, most_characters),
            "\n".join(
                f"{name}\n{shortened(said, most_characters)}"
                for name, said in pair.reasoning.items()
            ),
        ]
        for pair in report.offenders
    ]
    shown = 5 if any(pair.reasoning for pair in report.offenders) else 4
    columns = ["Sample", "Request", "Current", "New", "Judges"]
    return Table(columns[:shown], [row[:shown] for row in rows], quotes=True)


def progress_lines(report: GateReport) -> list[str]:
    """Where the trial stands, as sentences."""
    waiting = report.buckets.waiting if report.buckets else 0
    is_decided = report.verdict is not Verdict.INCONCLUSIVE
    is_over = report.stop or report.expires_at
    state = "not replayed" if is_decided or is_over else "waiting"
    unscored = f", {waiting:,} {state}" if waiting else ""
    lines = [
        f"{plural(report.pairs, 'pair')} scored{unscored}. "
        f"This route has had {plural(report.trials, 'trial')}."
    ]
    if report.needed:
        lines.append(needed_text(report.needed))
    elif is_decided and report.expires_at:
        lines.append(f"The verdict stands until {utc_text(report.expires_at)}.")
    elif report.pairs and report.awaits_pairs and not (is_decided or is_over):
        lines.append("The pairs so far give no estimate of how many more are needed.")
    if report.blocked and not is_decided:
        lines.append(f"A pass also needs what the notes ask for: {', '.join(report.blocked)}.")
    return lines


def needed_text(needed: Needed) -> str:
    costs = []
    if needed.days is not None:
        costs.append(_duration_text(needed.days))
    if needed.usd is not None:
        costs.append(usd_text(needed.usd))
    within = f" ({', '.join(costs)})" if costs else ""
    pairs = plural(needed.pairs, "more pair")
    return f"At these rates, about {pairs}{within} would bring a {needed.leaning}."


def estimate_text(check: Check) -> str:
    interval = check.interval
    if interval is None or interval.estimate is None:
        return NO_FIGURE
    estimate = _figure(interval, interval.estimate) + _UNITS[interval.unit]
    if interval.low is None or interval.high is None:
        return estimate
    return f"{estimate} ({_figure(interval, interval.low)} to {_figure(interval, interval.high)})"


def margin_text(check: Check) -> str:
    interval = check.interval
    return _figure(interval, interval.margin) + _UNITS[interval.unit] if interval else NO_FIGURE


def _replay_text(replay: ShownAnswer, most: int) -> str:
    text = _ERASED if replay.text is None else shortened(replay.text, most)
    heading = f"{'wrong' if replay.is_flawed else replay.outcome}, {replay.latency_ms:,.0f} ms"
    return "\n".join([heading, *replay.faults, text]).rstrip()


def verdict_text(check: Check, accepted: tuple[str, ...]) -> str:
    return f"{check.verdict} (accepted)" if check.name in accepted else check.verdict


def _figure(interval: Interval, value: float) -> str:
    if interval.unit == "ratio":
        return f"{value:.2f}"
    return f"{value * 100:{'+' if interval.unit == 'points' else ''}.1f}"


def _timing_text(timing: Percentiles | None) -> str:
    return f"{timing.p50_ms:,.0f} ms, {timing.p95_ms:,.0f} ms" if timing else NO_FIGURE


def _duration_text(days: float) -> str:
    if days >= 1:
        return f"{days:,.1f} days"
    return f"{days * 24:.1f} hours" if days * 24 >= 1 else "under an hour"
