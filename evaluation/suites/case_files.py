"""Reads cases from JSON Lines, JSON, YAML and CSV. No case is dropped without an error."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from understudy.evaluation.suites.cases import (
    MAX_DEPTH,
    OWN_FIELDS,
    Case,
    Row,
    as_case,
    plain_name,
)
from understudy.evaluation.suites.spreadsheets import _csv_rows
from understudy.policies import jsonio
from understudy.policies.config.documents import parse_yaml, read_text
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

MAX_FILE_BYTES = 512 * 2**20

_WRAPPER = re.compile(r'\{\s*"cases"\s*:\s*\[', re.IGNORECASE)
_BETWEEN_VALUES = re.compile(r"(?:[\s,\x1a]+|(?:#|//)[^\n]*|/\*.*?\*/)*+", re.DOTALL)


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
