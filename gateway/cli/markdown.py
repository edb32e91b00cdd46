"""Writes text into Markdown so that it stays text: no link, image, mention or HTML."""

import re
from collections.abc import Iterable, Sequence

from understudy.gateway.cli.common import printable

# Our own messages put commands in backticks, and nothing inside a code span is markup.
_CODE = r"(?<![`\\])`[\w .:/-]+`(?!`)"
# The last two would start a link that has no brackets.
_MARKUP = r"[\\`*_\[\]<>|~&#$@]|^[-+](?!\d)|(?<=\d)[.)](?= |$)|:(?=//)|(?<=www)\."
_CODE_OR_MARKUP = re.compile(f"(?P<code>{_CODE})|{_MARKUP}", re.IGNORECASE)


def escaped(text: str, *, keep_code: bool = False) -> str:
    """As one line. `keep_code` is for sentences of our own."""

    def escape(found: re.Match[str]) -> str:
        if not found["code"]:
            return f"\\{found[0]}"
        return found[0] if keep_code else f"\\`{escaped(found[0][1:-1])}\\`"

    return _CODE_OR_MARKUP.sub(escape, " ".join(printable(text).split()))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(escaped, headings), ["---"] * len(headings), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
