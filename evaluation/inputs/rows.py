"""Reads rows from JSON Lines, JSON and spreadsheets as people save them: gzipped or not, with any
usual delimiter, titles above the header, empty rows. It holds one row at a time."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from understudy.policies import jsonio
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

MAX_ROW_BYTES = 64 * 2**20

_HEAD_BYTES = 4 * 2**20
_CHUNK = 2**20
_WRAPPER = re.compile(r'\{\s*"cases"\s*:\s*\[', re.IGNORECASE)
_BETWEEN_VALUES = re.compile(r"(?:[\s,\x1a\ufeff]+|(?:#|//)[^\n]*|/\*.*?\*/)*+", re.DOTALL)
# The lines between belong to a row that was written over several.
_NEXT_ROW = re.compile(r"\n(?=[^\s}\]]|[ \t]+\{[^\n]*\}\n)")

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 30
_DELIMITER_HINT = re.compile(r'\A"?sep=."?[,;\t]*$')

_Cells = tuple[int, list[str]]


class FileRow(NamedTuple):
    # `file:line`
    place: str
    fields: Any
    # A spreadsheet's cells are all text, whatever they stand for.
    is_untyped: bool = False
    # Why it has no fields, and what to do.
    problem: str = ""


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`Order ID`, `orderId` and `order_id` are one field."""
    return re.sub(r"[\s_-]", "", name).casefold()


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(
    path: Path, known_fields: Collection[str], on_progress: Callable[[int], object] = int
) -> Iterator[FileRow]:
    """JSON, unless its name says otherwise. `known_fields` tell a spreadsheet's header from the
    title above it. `on_progress` is given the bytes of the file that have been read.

    Raises ConfigError for a fault after which the next row cannot be found.
    """
    suffix = suffix_of(path)
    with _explained(path), path.open("rb") as raw:
        is_gzip = raw.peek(2).startswith(b"\x1f\x8b")
        file = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if is_gzip else raw
        if suffix in (".csv", ".tsv"):
            rows = _csv_rows(path, file, known_fields)
        elif suffix == ".xlsx":
            rows = _workbook_rows(path, file, known_fields)
        else:
            rows = _JsonText(path, io.TextIOWrapper(file, "utf-8")).rows()
        for row in rows:
            if not raw.closed:
                on_progress(raw.tell())
            yield row


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise ConfigError(f"{path}: is cut short or damaged. Copy or export it again.") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror or error}. Check the path.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None


def _broken(place: str, problem: str) -> FileRow:
    return FileRow(place, None, problem=problem)


def _too_large(path: Path) -> ConfigError:
    return ConfigError(f"{path}: has a row of over {MAX_ROW_BYTES // 2**20} MiB. Remove it.")


class _JsonText:
    """Values one after another, or in lists, or in a list under `cases`."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self._path, self._file = path, file
        self._text, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)

    def rows(self) -> Iterator[FileRow]:
        closers = ""
        while next_one := self._peek():
            if not closers and (wrapper := _WRAPPER.match(self._text, self._at)):
                closers = "]}"
                self._move(wrapper.end())
            elif next_one == closers[:1] or (next_one == "[" and self._opens_list(closers)):
                closers = closers[1:] if closers else "]"
                self._move(self._at + 1)
            elif closers == "}":
                break
            elif (row := self._row(is_listed=bool(closers))).problem and closers:
                raise ConfigError(f"{row.place}: {row.problem}")
            else:
                yield row
        if closers:
            raise ConfigError(
                f"{self._path}:{self._line}: should end here with {closers}, after the last row."
            )

    def _opens_list(self, closers: str) -> bool:
        """Not so for a line such as `[INFO] started` in the midst of a log."""
        inside = self._text[self._at + 1 : self._at + 100].lstrip()
        return not closers and (inside.startswith(("{", "]", "/", "#")) or self._line == 1)

    def _row(self, *, is_listed: bool) -> FileRow:
        place, end = f"{self._path}:{self._line}", None
        try:
            end = self._end_of_value()
            # Decoded again as everything else is: no NaN, and no half of a surrogate pair.
            row = FileRow(place, jsonio.decode(self._text[self._at : end].encode()))
        except json.JSONDecodeError as error:
            line = self._line + self._text.count("\n", self._at, error.pos)
            row = _broken(
                place,
                f"is not valid JSON: {error.msg.removesuffix(' at')}"
                f"{f' on line {line}' * (line != self._line)}, column {error.colno}. "
                "Check its quotes, commas and brackets.",
            )
        except (ValueError, RecursionError) as error:
            row = _broken(place, f"is not valid JSON: {error}.")
        if row.problem or (not isinstance(row.fields, dict) and not is_listed):
            while not (found := _NEXT_ROW.search(self._text, self._at)) and self._read_more():
                pass
            end = found.end() if found else len(self._text)
        self._move(end or len(self._text))
        return row

    def _end_of_value(self) -> int:
        while True:
            try:
                return self._decoder.raw_decode(self._text, self._at)[1]
            except json.JSONDecodeError as error:
                is_near_end = len(self._text) - error.pos < len("\\ud83d\\ude00")
                may_go_on = is_near_end or error.msg.startswith("Unterminated")
                if not (may_go_on and self._read_more()):
                    raise

    def _peek(self) -> str:
        """Moves on to the next character that matters. Blank at the end."""
        while True:
            gap = _BETWEEN_VALUES.match(self._text, self._at)
            end = gap.end() if gap else self._at
            if len(self._text) - end > _CHUNK // 4 or not self._read_more():
                self._move(end)
                return self._text[end : end + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_ROW_BYTES:
            raise _too_large(self._path)
        if more := self._file.read(max(_CHUNK, held)):
            # From the start of the line where that is near, so that errors have the right column.
            start = self._text.rfind("\n", max(self._at - 1000, 0), self._at) + 1 or self._at
            self._text, self._at = self._text[start:] + more, self._at - start
        return bool(more)


def _without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r:.80} is given twice. Remove one")
    return fields


def _csv_rows(path: Path, file: IO[bytes], known_fields: Collection[str]) -> Iterator[FileRow]:
    from bs4 import UnicodeDammit

    head = file.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES:
        # Not in the middle of a character.
        head = head[: next((at for at in range(len(head), 0, -4) if head[at - 1] < 0x80), 0)]
    # Excel's plain "CSV" is Windows-1252.
    encoding = (
        head and UnicodeDammit(head, user_encodings=["utf-8", "windows-1252"]).original_encoding
    )
    text = io.TextIOWrapper(file, encoding or "utf-8")
    # The default, 128 KB, is less than a long conversation.
    csv.field_size_limit(MAX_ROW_BYTES)

    def cells(delimiter: str) -> Iterator[_Cells]:
        text.seek(0)
        first = _DELIMITER_HINT.sub("", text.readline(MAX_ROW_BYTES).removeprefix("\ufeff"))
        rest = iter(partial(text.readline, MAX_ROW_BYTES), "")
        return _cells(path, (line.rstrip("\x1a") for line in chain([first], rest)), delimiter)

    fits = {each: _header_fit(cells(each), known_fields) for each in _DELIMITERS}
    delimiter = max(fits, key=fits.__getitem__)
    return _table_rows(str(path), cells(delimiter), fits[delimiter])


def _workbook_rows(path: Path, file: IO[bytes], known_fields: Collection[str]) -> Iterator[FileRow]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = {
            name: list(_filled(sheet(name).to_python(skip_empty_area=False)))
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise ConfigError(
            f"{path}: is not a workbook that can be read ({error}). Save it with no password."
        ) from None
    fits = {name: _header_fit(rows, known_fields) for name, rows in sheets.items() if rows}
    most = max((fit.known_fields for fit in fits.values()), default=0)
    best = [name for name, fit in fits.items() if fit.known_fields == most]
    if len(best) > 1:
        raise ConfigError(
            f"{path}: the sheets {' and '.join(map(repr, best))} could each hold the rows. "
            "Save each as a file of its own."
        )
    for name in best:
        yield from _table_rows(str(path), sheets[name], fits[name])


def _filled(rows: Sequence[Sequence[object]]) -> Iterator[_Cells]:
    """As a CSV of the sheet would have them, so that both give the same cases."""

    def as_typed(cell: object) -> str:
        if isinstance(cell, bool):
            return str(cell).upper()
        return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()

    return (
        (line, cells) for line, row in enumerate(rows, 1) if any(cells := [*map(as_typed, row)])
    )


class _HeaderFit(NamedTuple):
    """The greater is the likelier header."""

    known_fields: int
    earliness: int
    columns: int


def _header_fit(rows: Iterable[_Cells], known_fields: Collection[str]) -> _HeaderFit:
    """Of the first row that names the most of the fields that will be read."""
    known = {plain_name(name.partition(".")[0]) for name in known_fields}
    best = _HeaderFit(-1, 0, 0)
    # The wrong delimiter can make sound quotes look broken.
    with suppress(ConfigError):
        for line, cells in islice(rows, _ROWS_SEARCHED_FOR_HEADER):
            named = {plain_name(cell.partition(".")[0]) for cell in cells}
            best = max(best, _HeaderFit(len(named & known), -line, len(cells)))
    return best


def _table_rows(file: str, rows: Iterable[_Cells], fit: _HeaderFit) -> Iterator[FileRow]:
    header: list[str] = []
    for line, cells in rows:
        if line == -fit.earliness:
            header = _checked_header(f"{file}:{line}", cells)
        elif header and cells != header:
            yield _table_row(f"{file}:{line}", header, cells)


def _cells(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[_Cells]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise _too_large(path) from None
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


def _table_row(place: str, header: list[str], cells: list[str]) -> FileRow:
    """`expect.category` becomes a nested field, as it would be in JSON."""
    fields: JsonObject = {}
    for column, cell in enumerate(cells):
        name = header[column] if column < len(header) else ""
        # Data frames write their row numbers in a first column with no name.
        if cell and not name and column > 0:
            return _broken(
                place,
                f"column {column + 1} holds {cell!r:.60} but has no name. Name it in the "
                "header, or put quotes around the cell that holds the delimiter.",
            )
        if cell and name:
            *outer, last = (step.strip() for step in name.split("."))
            holder = fields
            for step in outer:
                holder = holder.setdefault(step, {})
            holder[last] = cell
    return FileRow(place, fields, is_untyped=True)
