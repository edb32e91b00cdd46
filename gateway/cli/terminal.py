"""Lays a report out on a terminal. Nothing in it is read as markup."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from understudy.evaluation.reports.blocks import Block, Bullets, Excerpt, Heading, Line, Table
from understudy.evaluation.units import printable

# By verdict.
_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def terminal(*, to_stderr: bool = False) -> Console:
    width = None if (sys.stderr if to_stderr else sys.stdout).isatty() else 120
    return Console(stderr=to_stderr, markup=False, highlight=False, emoji=False, width=width)


def print_blocks(blocks: Iterable[Block], *, to_stderr: bool = False) -> None:
    console, previous = terminal(to_stderr=to_stderr), None
    for block in blocks:
        begins_table = isinstance(block, Table) and not isinstance(previous, Heading)
        if previous and (begins_table or isinstance(block, Heading) or isinstance(previous, Table)):
            console.print()
        # Sentences are not wrapped, so that a path or a command in one can be copied.
        match block:
            case Heading(text, verdict):
                lead = Text(f"{verdict.upper()}  ", _STYLES[verdict]) if verdict else Text()
                console.print(lead + _one_line(text), style="bold", soft_wrap=True)
            case Line(text, verdict):
                console.print(_one_line(text), style=_STYLES.get(verdict or ""), soft_wrap=True)
            case Bullets(items):
                console.print("\n".join(f"- {_one_line(item)}" for item in items), soft_wrap=True)
            case Table():
                console.print(_table(block))
            case Excerpt(title, parts):
                console.print(_one_line(title), style="red")
                console.print(_parts(parts))
        previous = block


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=None, pad_edge=False, show_edge=False, header_style="dim")
    if table.quotes:
        drawn.box, drawn.expand, drawn.show_lines = box.HORIZONTALS, True, True
    for position, column in enumerate(table.columns):
        drawn.add_column(column, overflow="fold", ratio=1 if table.quotes and position else None)
    shown = quoted if table.quotes else _one_line
    for row in table.rows:
        drawn.add_row(*(Text(shown(cell), _STYLES.get(cell, "")) for cell in row))
    return drawn


def _parts(parts: list[tuple[str, str]]) -> RenderableType:
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for label, text in parts:
        grid.add_row(Text(label), Text(quoted(text)))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def quoted(text: str) -> str:
    # A CI runner reads a line that starts with :: as a command, however it is indented.
    return printable(text).replace("::", ":\u2060:")


def _one_line(text: str) -> str:
    return " ".join(filter(None, printable(text).splitlines()))
