"""Cells of a CSV or Markdown table, which take their label from the head of their column."""

import re
from collections.abc import Iterator

from understudy.evaluation.sanitizer.pieces import Members, Place

_HEAD = re.compile(
    r'^\|?[ "]{0,3}[^\W\d][\w ]{0,30}+"?(?P<separator>[,;|\t])[\w ,;|\t".#-]{1,1000}+\r?\n',
    re.MULTILINE,
)
_CELLS = {
    separator: re.compile(rf'(?:\A|(?<=[{separator}])) *+(?:"([^"]*+)"|([^{separator}]*+))')
    for separator in ",;|\t"
}


def cells(text: str) -> Iterator[tuple[Place, int, str]]:
    """Each cell with its offset, placed as if its row were a JSON object."""
    at = 0
    while head := _HEAD.search(text, at):
        at = head.end()
        cell = _CELLS[head["separator"]]
        names = [(quoted or bare).strip() for quoted, bare in cell.findall(head[0])]
        if any(name.count(" ") > 2 for name in names):
            continue  # A sentence with a comma in it.
        record = Members(None, dict.fromkeys(map(str.lower, names), ""))
        while at < len(text):
            line_end = text.find("\n", at)
            line = text[at : line_end if line_end >= 0 else len(text)]
            row = list(cell.finditer(line))
            if len(row) != len(names):
                break
            for name, match in zip(names, row, strict=True):
                group = match.lastindex or 0
                yield Place(name, record), at + match.start(group), match[group]
            at += len(line) + 1
