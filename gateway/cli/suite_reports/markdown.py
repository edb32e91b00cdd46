"""The report as Markdown, for a CI summary. Nothing from a case or an answer becomes markup."""

import re

from understudy.evaluation.suites.report import RunReport
from understudy.gateway.cli.common import printable
from understudy.gateway.cli.markdown import escaped, table
from understudy.gateway.cli.suite_reports.outline import (
    Block,
    Heading,
    Line,
    Miss,
    Table,
    conclusion,
    outline,
)


def as_markdown(report: RunReport) -> str:
    title, *blocks = outline(report)
    verdict = f"**{escaped(conclusion(report).text)}**"
    # The reader starts at the top here, so the scores go before the misses.
    scores_at = blocks.index(Heading("Scores")) if report.models else 0
    ordered = [*blocks[scores_at:], *blocks[:scores_at]]
    return "\n\n".join([_block(title).removeprefix("#"), verdict, *map(_block, ordered)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {escaped(text)}"
        case Line(text):
            return escaped(text)
        case Table(columns, rows):
            return table(columns, rows)
        case Miss(title, parts):
            body = printable("\n".join(f"{label}: {text}" for label, text in parts))
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", body)))
            return f"**{escaped(title)}**\n\n{fence}text\n{body}\n{fence}"
