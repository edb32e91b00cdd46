"""The report as Markdown, for a CI summary. Nothing from a case or an answer becomes markup."""

import re

from evaluation.suites.report import Report
from gateway.cli.common import printable
from gateway.cli.suite_reports.outline import Block, Heading, Line, Miss, Table, conclusion, outline

# The last two would start a link that has no brackets.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$@]|^[-+=]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\.", re.I)


def as_markdown(report: Report) -> str:
    title, *blocks = outline(report)
    verdict = f"**{_text(conclusion(report).text)}**"
    # The reader starts at the top here, so the scores go before the misses.
    scores_at = blocks.index(Heading("Scores")) if report.models else 0
    ordered = [*blocks[scores_at:], *blocks[:scores_at]]
    return "\n\n".join([_block(title).removeprefix("#"), verdict, *map(_block, ordered)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_text(text)}"
        case Line(text):
            return _text(text)
        case Table(columns, rows):
            lines = [map(_text, columns), ["---"] * len(columns), *(map(_text, r) for r in rows)]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        case Miss(title, parts):
            body = printable("\n".join(f"{label}: {text}" for label, text in parts))
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", body)))
            return f"**{_text(title)}**\n\n{fence}text\n{body}\n{fence}"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
