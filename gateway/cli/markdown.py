"""Lays a report out in Markdown, where text stays text: no link, image, mention or HTML."""

import html
import re
from collections.abc import Iterable

from understudy.evaluation.reports.blocks import Block, Bullets, Excerpt, Heading, Line, Table
from understudy.evaluation.units import printable

# Our own messages put commands in backticks, and nothing inside a code span is markup.
_CODE = r"(?<![`\\])`[\w .:/-]+`(?!`)"
# The last two would start a link that has no brackets.
_MARKUP = r"[\\`*_\[\]<>|~&#$@]|^[-+](?!\d)|(?<=\d)[.)](?= |$)|:(?=//)|(?<=www)\."
_CODE_OR_MARKUP = re.compile(f"(?P<code>{_CODE})|{_MARKUP}", re.IGNORECASE)


def as_markdown(blocks: Iterable[Block]) -> str:
    """The first block is the title."""
    return "\n\n".join(map(_block, blocks)).removeprefix("#")


def escaped(text: str, *, keep_code: bool = False) -> str:
    """As one line. `keep_code` is for sentences of our own."""

    def escape(found: re.Match[str]) -> str:
        if not found["code"]:
            return f"\\{found[0]}"
        return found[0] if keep_code else f"\\`{escaped(found[0][1:-1])}\\`"

    return _CODE_OR_MARKUP.sub(escape, " ".join(printable(text).split()))


def _block(block: Block) -> str:
    match block:
        case Heading(text, verdict):
            return f"### {f'{verdict.capitalize()}: ' if verdict else ''}{escaped(text)}"
        case Line(text, verdict):
            return ("**{}**" if verdict else "{}").format(escaped(text, keep_code=True))
        case Bullets(items):
            return "\n".join(f"- {escaped(item, keep_code=True)}" for item in items)
        case Table(columns, rows, quotes=True):
            # HTML, since inside `pre` nothing becomes a link, an image or a mention.
            cells = [[f"<th>{column}</th>" for column in columns], *(map(_cell, r) for r in rows)]
            return "\n".join(["<table>", *(f"<tr>{''.join(r)}</tr>" for r in cells), "</table>"])
        case Table(columns, rows):
            lines = [
                map(escaped, columns),
                ["---"] * len(columns),
                *(map(escaped, r) for r in rows),
            ]
            return "\n".join(f"| {' | '.join(line)} |" for line in lines)
        case Excerpt(title, parts):
            body = printable("\n".join(f"{label}: {text}" for label, text in parts))
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", body)))
            return f"**{escaped(title)}**\n\n{fence}text\n{body}\n{fence}"


def _cell(text: str) -> str:
    # A blank line would end the HTML block, and what follows would be read as Markdown.
    kept = html.escape(printable(text), quote=False).replace("\n", "&#10;")
    return f"<td><pre>{kept}</pre></td>"
