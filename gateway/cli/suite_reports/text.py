"""The report on a terminal."""

from collections.abc import Iterable

from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.suites.report import RunReport
from understudy.gateway.cli.common import STYLES, printable, terminal
from understudy.gateway.cli.suite_reports.outline import (
    Block,
    Heading,
    Line,
    Miss,
    Table,
    conclusion,
    outline,
)


def print_report(report: RunReport) -> None:
    print_blocks([*outline(report), conclusion(report)])


def print_blocks(blocks: Iterable[Block]) -> None:
    console = terminal()
    previous = None
    for block in blocks:
        if previous and (isinstance(block, Heading) or isinstance(previous, Table)):
            console.print()
        match block:
            case Heading(text):
                console.print(_one_line(text), style="bold")
            case Line(text, verdict):
                # Not wrapped, so that a path in it can be copied.
                console.print(
                    _one_line(text), style=STYLES[verdict] if verdict else "", soft_wrap=True
                )
            case Table():
                console.print(_table(block))
            case Miss():
                console.print(_one_line(block.title), style="red")
                console.print(_parts(block))
        previous = block


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=None, pad_edge=False, header_style="dim")
    for column in table.columns:
        drawn.add_column(column, overflow="fold")
    for row in table.rows:
        drawn.add_row(
            *(Text(_one_line(c), STYLES[c] if isinstance(c, Verdict) else "") for c in row)
        )
    return drawn


def _parts(miss: Miss) -> Padding:
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for label, text in miss.parts:
        # A CI runner reads a line that starts with :: as a command, however it is indented.
        grid.add_row(Text(label), Text(printable(text).replace("::", ":\u2060:")))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
