"""The gate's report for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.reports import gate
from understudy.gateway.cli.common import STYLES, printable

_MOST_CHARACTERS = 300


def print_report(console: Console, report: GateReport) -> None:
    headline = (report.verdict.upper(), f"bold {STYLES[report.verdict]}")
    console.print(Text.assemble(headline, "  ", (gate.title(report), "bold")))
    for line in (report.summary, *gate.progress_lines(report)):
        console.print(printable(line), soft_wrap=True)
    if report.pairs:
        console.print()
        console.print(text_table(gate.check_table(report)))
        for check in report.checks:
            console.print(printable(f"{check.name}: {check.about}"), style="dim")
        console.print()
        console.print(text_table(gate.contender_table(report)))
    if report.offenders:
        console.print(f"\n{gate.offenders_heading(report)}", style="bold")
        console.print(_offenders(report))
    for heading, lines in (("Notes", report.notes), ("Not measured", report.not_measured)):
        if lines:
            console.print(f"\n{heading}", style="bold")
        for line in lines:
            console.print(f"- {printable(line)}", soft_wrap=True)


def text_table(rows: list[list[str]]) -> Table:
    """The first row holds the headings."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell), STYLES.get(cell, "")) for cell in row))
    return table


def _offenders(report: GateReport) -> Table:
    table = text_table(gate.offender_table(report, _MOST_CHARACTERS))
    table.expand = table.show_lines = True
    table.box = box.HORIZONTALS
    for column in table.columns[1:]:
        column.ratio = 1
    return table
