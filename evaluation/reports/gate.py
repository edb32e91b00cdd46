"""A report's figures in words, the same in the terminal, in Markdown and in the console."""

from datetime import UTC, datetime

import msgspec

from understudy.evaluation.gate.report import (
    Check,
    GateReport,
    Interval,
    Needed,
    Percentiles,
    ShownAnswer,
    VariantSummary,
    VerdictRecord,
)
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.policies.ledger.state import Change, ChangeKind

_NONE = "-"
_ERASED = "(no longer kept)"
_UNITS = {"points": " points", "percent": "%", "ratio": " x"}


def utc_text(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def title(report: GateReport) -> str:
    return f"{report.candidate.name} against {report.incumbent.name} on {report.route}"


def check_table(report: GateReport) -> list[list[str]]:
    """The first row holds the headings."""
    estimate = f"Estimate ({report.confidence * 100:g}% bounds)"
    rows = [["Check", "Verdict", "Candidate", "Incumbent", estimate, "Margin"]]
    for check in report.checks:
        verdict = _verdict_text(check, report.accepted)
        counts = [count_text(check.candidate), count_text(check.incumbent)]
        rows.append([check.name, verdict, *counts, estimate_text(check), margin_text(check)])
    return rows


def contender_table(report: GateReport) -> list[list[str]]:
    """The first row holds the headings."""

    def row(role: str, side: VariantSummary) -> list[str]:
        cost_usd = side.cost_per_request_usd
        return [
            role,
            f"{side.name} ({side.fingerprint[:8]})",
            _timing_text(side.latency),
            _timing_text(side.first_output),
            _NONE if cost_usd is None else _usd_text(cost_usd * 1000),
        ]

    return [
        ["", "Variant", "Latency p50, p95", "First output p50, p95", "Per 1,000 requests"],
        row("Candidate", report.candidate),
        row("Incumbent", report.incumbent),
    ]


def offenders_heading(report: GateReport) -> str:
    shown = f"{len(report.offenders)} of {report.offending_pairs:,}"
    return f"Pairs that count against the candidate ({shown})"


def offender_table(report: GateReport, most_characters: int) -> list[list[str]]:
    """The first row holds the headings."""
    rows = [["Sample", "Request", "Incumbent", "Candidate", "Judges"]] + [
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
    is_judged = any(pair.reasoning for pair in report.offenders)
    return rows if is_judged else [row[:-1] for row in rows]


def progress_lines(report: GateReport) -> list[str]:
    """Where the trial stands, as sentences."""
    waiting = report.buckets.waiting if report.buckets else 0
    lines = [
        f"{_counted(report.pairs, 'pair')} scored, {waiting:,} waiting. "
        f"This route has had {_counted(report.trials, 'trial')}."
    ]
    is_decided = report.verdict is not Verdict.INCONCLUSIVE
    is_over = report.stop or report.expires_at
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
        costs.append(_usd_text(needed.usd))
    within = f" ({', '.join(costs)})" if costs else ""
    pairs = _counted(needed.pairs, "more pair")
    return f"At these rates, about {pairs}{within} would bring a {needed.leaning}."


def change_lines(change: Change) -> list[str]:
    """An entry of history: what and who, then why, then the gate's evidence if it has any."""
    what = " ".join(filter(None, [change.kind.replace("_", " "), change.variant]))
    if change.fingerprint:
        what += f" ({change.fingerprint[:8]})"
    if change.kind is ChangeKind.ROLLED_BACK:
        what += f" to {change.evidence['to']}"
    lines = [f"{utc_text(change.at)}  {change.route}: {what}, by {change.who}", change.why]
    if "trial_id" in change.evidence:
        record = msgspec.convert(change.evidence, VerdictRecord)
        lines.append(f"Gate: {record.verdict}, on {_counted(record.pairs, 'pair')}.")
        lines += [
            f"{check.name}: {_verdict_text(check, record.accepted)}, {estimate_text(check)}"
            for check in record.checks
            if record.pairs
        ]
        lines += record.notes if change.kind is not ChangeKind.REFUSED and record.pairs else []
    return lines


def count_text(count: Count | None) -> str:
    if count is None:
        return _NONE
    rate = f" ({count.count / count.of:.1%})" if count.of else ""
    return f"{count.count:,} of {count.of:,}{rate}"


def estimate_text(check: Check) -> str:
    interval = check.interval
    if interval is None or interval.estimate is None:
        return _NONE
    estimate = _figure(interval, interval.estimate) + _UNITS[interval.unit]
    if interval.low is None or interval.high is None:
        return estimate
    return f"{estimate} ({_figure(interval, interval.low)} to {_figure(interval, interval.high)})"


def margin_text(check: Check) -> str:
    interval = check.interval
    return _figure(interval, interval.margin) + _UNITS[interval.unit] if interval else _NONE


def _replay_text(replay: ShownAnswer, most: int) -> str:
    text = _ERASED if replay.text is None else shortened(replay.text, most)
    return f"{replay.outcome}, {replay.latency_ms:,.0f} ms\n{text}".rstrip()


def _verdict_text(check: Check, accepted: tuple[str, ...]) -> str:
    return f"{check.verdict} (accepted)" if check.name in accepted else check.verdict


def _figure(interval: Interval, value: float) -> str:
    if interval.unit == "ratio":
        return f"{value:.2f}"
    return f"{value * 100:{'+' if interval.unit == 'points' else ''}.1f}"


def _timing_text(timing: Percentiles | None) -> str:
    return f"{timing.p50_ms:,.0f} ms, {timing.p95_ms:,.0f} ms" if timing else _NONE


def _usd_text(usd: float) -> str:
    return "under $0.01" if 0 < usd < 0.005 else f"${usd:,.2f}"


def _duration_text(days: float) -> str:
    if days >= 1:
        return f"{days:,.1f} days"
    return f"{days * 24:.1f} hours" if days * 24 >= 1 else "under an hour"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
