"""The gate's report as Markdown, for a CI summary or a pull request. Stored text stays text."""

import html

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.reports import gate
from understudy.gateway.cli import markdown
from understudy.gateway.cli.common import printable

_MOST_CHARACTERS = 600


def as_markdown(report: GateReport) -> str:
    blocks = [
        f"## {report.verdict.capitalize()}: {_text(gate.title(report))}",
        _text(" ".join([report.summary, *gate.progress_lines(report)])),
    ]
    if report.pairs:
        blocks.append(_table(gate.check_table(report)))
        blocks.append(_bullets([f"{check.name}: {check.about}" for check in report.checks]))
        blocks.append(_table(gate.contender_table(report)))
    if report.offenders:
        blocks += [f"### {gate.offenders_heading(report)}", _offenders(report)]
    for heading, lines in (("Notes", report.notes), ("Not measured", report.not_measured)):
        if lines:
            blocks += [f"### {heading}", _bullets(lines)]
    return "\n\n".join(blocks)


def _text(text: str) -> str:
    return markdown.escaped(text, keep_code=True)


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _table(rows: list[list[str]]) -> str:
    return markdown.table(rows[0], rows[1:])


def _offenders(report: GateReport) -> str:
    """HTML, since inside `pre` nothing becomes a link, an image or a mention."""
    headings, *pairs = gate.offender_table(report, _MOST_CHARACTERS)
    rows = [[f"<th>{heading}</th>" for heading in headings], *(map(_cell, pair) for pair in pairs)]
    return "\n".join(["<table>", *(f"<tr>{''.join(row)}</tr>" for row in rows), "</table>"])


def _cell(text: str) -> str:
    # A blank line would end the HTML block, and what follows would be read as Markdown.
    escaped = html.escape(printable(text), quote=False).replace("\n", "&#10;")
    return f"<td><pre>{escaped}</pre></td>"
