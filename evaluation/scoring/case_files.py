"""Reads cases from JSON Lines, JSON, YAML, and spreadsheets as people save them: any usual
delimiter, titles above the header, empty rows. No case is dropped without an error."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from understudy.evaluation.scoring.cases import (
    MAX_DEPTH,
    OWN_FIELDS,
    Case,
    Row,
    as_case,
    plain_name,
)
from understudy.policies import jsonio
from understudy.policies.config.documents import parse_yaml, read_text
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

MAX_FILE_BYTES = 512 * 2**20

_WRAPPER = re.compile(r'\{\s*"cases"\s*:\s*\[', re.IGNORECASE)
_BETWEEN_VALUES = re.compile(r"(?:[\s,\x1a]+|(?:#|//)[^\n]*|/\*.*?\*/)*+", re.DOTALL)


_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 30
_DELIMITER_HINT = re.compile(r'\A"?sep=."?[,;\t]*$', re.MULTILINE)

_Cells = tuple[int, list[str]]


def load_cases(paths: Sequence[Path], known_fields: Collection[str] = ()) -> list[Case]:
    cases: dict[str, Case] = {}
    for path in paths:
        prefix = f"{path.stem}-" if len(paths) > 1 else ""
        records = load_rows(path, [*OWN_FIELDS, *known_fields])
        for number, record in enumerate(records, 1):
            case = as_case(record, f"{prefix}{number}")
            if case.id in cases:
                raise ConfigError(
                    f"{case.place()}: the id {case.id!r:.80} is also at {cases[case.id].place()}. "
                    "Give each case its own."
                )
            cases[case.id] = case
    return list(cases.values())


def load_rows(path: Path, known_fields: Collection[str]) -> list[Row]:
    """`known_fields` tell a spreadsheet's header from the title above it."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        read = partial(_csv_rows, known_fields=known_fields)
    elif suffix == ".xlsx":
        read = partial(_workbook_rows, known_fields=known_fields)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        read = partial(_json_rows)
    elif suffix in (".yaml", ".yml"):
        read = partial(_yaml_rows)
    else:
        raise ConfigError(
            f"{path}: cannot be read. Save it as .jsonl, .json, .yaml, .csv or .xlsx."
        )
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: is over {MAX_FILE_BYTES // 2**20} MiB. Split it.")
    try:
        records = list(read(path))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the path.") from None
    if not records:
        raise ConfigError(f"{path}: holds no rows. Add at least one.")
    for record in records:
        _check_shape(record)
    return records


def _check_shape(record: Row) -> None:
    if not isinstance(record.fields, dict):
        raise ConfigError(
            f"{record.place()}: is {record.fields!r:.60}. It should have named fields, such as "
            '{"input": "..."}.'
        )
    if jsonio.is_deeper_than(record.fields, MAX_DEPTH):
        raise ConfigError(f"{record.place()}: is nested over {MAX_DEPTH} deep. Flatten it.")
    if len(set(map(plain_name, record.fields))) < len(record.fields):
        [(name, _)] = Counter(map(plain_name, record.fields)).most_common(1)
        twins = " and ".join(key for key in record.fields if plain_name(key) == name)
        raise ConfigError(f"{record.place()}: {twins} name one field. Remove or rename one.")


def _json_rows(path: Path) -> Iterator[Row]:
    """Values one after another, or in a list, or in a list under `cases`."""
    text = read_text(path)
    at = _next_value(text, 0)
    closers = ""
    if wrapper := _WRAPPER.match(text, at):
        at, closers = wrapper.end(), "]}"
    elif text.startswith("[", at):
        at, closers = at + 1, "]"
    line, counted_to = 1, 0
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    while (at := _next_value(text, at)) < len(text) and not (closers and text[at] == "]"):
        line, counted_to = line + text.count("\n", counted_to, at), at
        try:
            _, end = decoder.raw_decode(text, at)
            # Decoded again as everything else is: no NaN, and no half of a surrogate pair.
            fields = jsonio.decode(text[at:end].encode())
        except json.JSONDecodeError as error:
            where = f" on line {error.lineno}" if error.lineno != line else ""
            raise ConfigError(
                f"{path}:{line}: is not valid JSON: {error.msg.removesuffix(' at')}{where}, "
                f"column {error.colno}. Check its quotes, commas and brackets."
            ) from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path}:{line}: is not valid JSON: {error}.") from None
        yield Row(fields, partial("{}:{}".format, path, line), is_untyped=False)
        at = end
    if _BETWEEN_VALUES.sub("", text[at:]) != closers:
        line += text.count("\n", counted_to, at)
        raise ConfigError(f"{path}:{line}: should end here with {closers}, after the last row.")


def _next_value(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at


def _without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r:.80} is given twice. Remove one")
    return fields


def _yaml_rows(path: Path) -> Iterator[Row]:
    text = read_text(path)
    document = parse_yaml(path, text) or []
    if isinstance(document, dict) and [plain_name(str(key)) for key in document] == ["cases"]:
        [document] = document.values()
    if not isinstance(document, list):
        raise ConfigError(f"{path}:1: should be a list, with each row starting with `- `.")

    @cache
    def nodes() -> Any:
        root = YAML(typ="safe", pure=True).compose(text)
        return (root.value[0][1] if root.id == "mapping" else root).value

    def place(index: int) -> str:
        return f"{path}:{nodes()[index].start_mark.line + 1}"

    for index, fields in enumerate(document):
        try:
            # Dates become text, as they would be in JSON.
            plain = jsonio.decode(encoded := jsonio.encode(fields))
        except (TypeError, ValueError, msgspec.EncodeError):
            raise ConfigError(
                f"{place(index)}: has a key or a value that JSON cannot hold. Put it in quotes."
            ) from None
        blanks = frozenset(_blank_keys(nodes()[index]) if b":null" in encoded else ())
        yield Row(plain, partial(place, index), is_untyped=False, blanks=blanks)


def _blank_keys(node: Node, steps: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(node, ScalarNode) and not node.value:
        yield steps
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            step = () if key.value == "<<" else (plain_name(str(key.value)),)
            yield from _blank_keys(value, steps + step)


def _csv_rows(path: Path, known_fields: Collection[str]) -> Iterator[Row]:
    from bs4 import UnicodeDammit

    # Excel's plain "CSV" is Windows-1252.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    text = io.StringIO(decoded.unicode_markup, newline=None).read()
    # The default, 128 KB, is less than a long conversation.
    csv.field_size_limit(2**31 - 1)
    text = _DELIMITER_HINT.sub("", text.rstrip("\x1a"))
    fits = {each: _header_fit(_cells(path, text, each), known_fields) for each in _DELIMITERS}
    delimiter = max(fits, key=fits.__getitem__)
    return _table_rows(str(path), _cells(path, text, delimiter), fits[delimiter])


def _workbook_rows(path: Path, known_fields: Collection[str]) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        sheets = {
            name: list(_filled(book.get_sheet_by_name(name).to_python(skip_empty_area=False)))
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
    """Of the first row that names the most of the fields that the suite reads."""
    known = {plain_name(name.partition(".")[0]) for name in known_fields}
    best = _HeaderFit(-1, 0, 0)
    # The wrong delimiter can make sound quotes look broken.
    with suppress(ConfigError):
        for line, cells in islice(rows, _ROWS_SEARCHED_FOR_HEADER):
            named = {plain_name(cell.partition(".")[0]) for cell in cells}
            best = max(best, _HeaderFit(len(named & known), -line, len(cells)))
    return best


def _table_rows(file: str, rows: Iterable[_Cells], fit: _HeaderFit) -> Iterator[Row]:
    header: list[str] = []
    for line, cells in rows:
        if line == -fit.earliness:
            header = _checked_header(f"{file}:{line}", cells)
        elif header and cells != header:
            fields = _fields(f"{file}:{line}", header, cells)
            yield Row(fields, partial("{}:{}".format, file, line), is_untyped=True)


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
