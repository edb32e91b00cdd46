"""Reads cases from JSON Lines, JSON, YAML, and CSV as spreadsheets save it: any usual delimiter,
titles above the header, empty rows. No case is dropped without an error."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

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
    elif suffix in (".jsonl", ".ndjson", ".json"):
        read = partial(_json_rows)
    elif suffix in (".yaml", ".yml"):
        read = partial(_yaml_rows)
    else:
        raise ConfigError(f"{path}: cannot be read. Save it as .jsonl, .json, .yaml or .csv.")
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: is over {MAX_FILE_BYTES // 2**20} MiB. Split it.")
    records = list(read(path, read_text(path)))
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


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """Values one after another, or in a list, or in a list under `cases`."""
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


def _yaml_rows(path: Path, text: str) -> Iterator[Row]:
    document = parse_yaml(path, text) or []
    if isinstance(document, dict) and [plain_name(str(key)) for key in document] == ["cases"]:
        [document] = document.values()
    if not isinstance(document, list):
        raise ConfigError(f"{path}:1: should be a list, with each row starting with `- `.")

    def place(index: int) -> str:
        root = YAML(typ="safe", pure=True).compose(text)
        rows = root.value[0][1] if root.id == "mapping" else root
        return f"{path}:{rows.value[index].start_mark.line + 1}"

    for index, fields in enumerate(document):
        try:
            # Dates become text, as they would be in JSON.
            plain = jsonio.decode(jsonio.encode(fields))
        except (TypeError, ValueError, msgspec.EncodeError):
            raise ConfigError(
                f"{place(index)}: has a key or a value that JSON cannot hold. Put it in quotes."
            ) from None
        yield Row(plain, partial(place, index), is_untyped=False)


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
