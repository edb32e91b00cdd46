"""Reads CSV as spreadsheets save it: any usual delimiter, titles above the header, empty rows."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from understudy.evaluation.suites.cases import Row, plain_name
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 30
_DELIMITER_HINT = re.compile(r'\A"?sep=."?[,;\t]*$', re.MULTILINE)

_Cells = tuple[int, list[str]]


def _csv_rows(path: Path, text: str, known_fields: Collection[str]) -> Iterator[Row]:
    # The default, 128 KB, is less than a long conversation.
    csv.field_size_limit(2**31 - 1)
    text = _DELIMITER_HINT.sub("", text.rstrip("\x1a"))
    delimiter, header_line = _find_header(path, text, known_fields)
    header: list[str] = []
    for line, cells in _cells(path, text, delimiter):
        if line == header_line:
            header = _checked_header(f"{path}:{line}", cells)
        elif header and cells != header:
            fields = _fields(f"{path}:{line}", header, cells)
            yield Row(fields, partial("{}:{}".format, path, line), is_untyped=True)


def _find_header(path: Path, text: str, known_fields: Collection[str]) -> tuple[str, int]:
    """The first row that names the most of the fields that the suite reads."""
    known = {plain_name(name.partition(".")[0]) for name in known_fields}
    best, most = (",", 0), (-1, 0, 0)
    for delimiter in _DELIMITERS:
        # The wrong delimiter can make sound quotes look broken.
        with suppress(ConfigError):
            for line, cells in islice(_cells(path, text, delimiter), _ROWS_SEARCHED_FOR_HEADER):
                named = {plain_name(cell.partition(".")[0]) for cell in cells}
                if (fit := (len(named & known), -line, len(cells))) > most:
                    best, most = (delimiter, line), fit
    return best


def _cells(path: Path, text: str, delimiter: str) -> Iterator[_Cells]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise ConfigError(
            f"{path}:{line}: a quote opens in this row and is not closed at the end of its cell. "
            'Write a quote inside a cell as "".'
        ) from None


def _checked_header(place: str, names: list[str]) -> list[str]:
    seen: dict[str, str] = {}
    for name in filter(None, names):
        if plain_name(name) in seen:
            raise ConfigError(f"{place}: two columns are named {name!r:.80}. Rename one.")
        seen[plain_name(name)] = name
    for plain, name in seen.items():
        steps = plain.split(".")
        for outer in (".".join(steps[:count]) for count in range(1, len(steps))):
            if outer in seen:
                raise ConfigError(f"{place}: {name!r} is a part of {seen[outer]!r}. Rename one.")
    return names


def _fields(place: str, header: list[str], cells: list[str]) -> JsonObject:
    """`expect.category` becomes a nested field, as it would be in JSON."""
    fields: JsonObject = {}
    for column, cell in enumerate(cells):
        name = header[column] if column < len(header) else ""
        # Data frames write their row numbers in a first column with no name.
        if cell and not name and column > 0:
            raise ConfigError(
                f"{place}: column {column + 1} holds {cell!r:.60} but has no name. Name it in the "
                "header, or put quotes around the cell that holds the delimiter."
            )
        if cell and name:
            *outer, last = (step.strip() for step in name.split("."))
            holder = fields
            for step in outer:
                holder = holder.setdefault(step, {})
            holder[last] = cell
    return fields
