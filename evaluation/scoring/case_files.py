"""Reads cases from JSON Lines, JSON, YAML and spreadsheets. No case is dropped without an error."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from understudy.evaluation.inputs.rows import plain_name, read_rows, suffix_of
from understudy.evaluation.scoring.cases import (
    MAX_DEPTH,
    OWN_FIELDS,
    Case,
    Row,
    as_case,
    lookup,
)
from understudy.policies import jsonio
from understudy.policies.config.documents import parse_yaml, read_text
from understudy.policies.errors import ConfigError

MAX_FILE_BYTES = 512 * 2**20
_LEADING_ZERO = re.compile(r"(?<![\w.:-])0\d+(?![\w.:-])")
# Of two names of eight letters, one may differ.
_MISSPELT_AT = 0.87


def load_cases(
    paths: Sequence[Path],
    known_fields: Collection[str] = (),
    reread: Callable[[list[list[Row]]], list[list[Row]]] = list,
) -> list[Case]:
    """`reread` is given each file's rows, and may put others in their place."""
    cases: dict[str, Case] = {}
    files = reread([load_rows(path, [*OWN_FIELDS, *known_fields]) for path in paths])
    for path, rows in zip(paths, files, strict=True):
        _check_spelling(rows, [*known_fields, "answerable", "critical"])
        prefix = f"{path.stem}-" if len(paths) > 1 else ""
        for number, row in enumerate(rows, 1):
            case = as_case(row, f"{prefix}{number}")
            if case.id in cases:
                raise ConfigError(
                    f"{case.place()}: the id {case.id!r:.80} is also at {cases[case.id].place()}. "
                    "Give each case its own."
                )
            cases[case.id] = case
    return list(cases.values())


def load_rows(path: Path, known_fields: Collection[str]) -> list[Row]:
    """`known_fields` tell a spreadsheet's header from the title above it."""
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise _too_large(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        rows = list(_yaml_rows(path))
    elif suffix_of(path) in (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".json"):
        rows = list(_file_rows(path, known_fields))
    else:
        raise ConfigError(
            f"{path}: cannot be read. Save it as .jsonl, .json, .yaml, .csv or .xlsx."
        )
    if not rows:
        raise ConfigError(f"{path}: holds no rows. Add at least one.")
    for row in rows:
        _check_shape(row)
    return rows


def _too_large(path: Path) -> ConfigError:
    return ConfigError(f"{path}: is over {MAX_FILE_BYTES // 2**20} MiB. Split it.")


def _file_rows(path: Path, known_fields: Collection[str]) -> Iterator[Row]:
    unpacked_bytes = 0
    for row in read_rows(path, known_fields):
        if row.problem:
            raise ConfigError(f"{row.place}: {row.problem}")
        if (unpacked_bytes := unpacked_bytes + len(jsonio.encode(row.fields))) > MAX_FILE_BYTES:
            raise _too_large(path)
        yield Row(row.fields, partial(str, row.place), row.is_untyped)


def _check_shape(row: Row) -> None:
    if not isinstance(row.fields, dict):
        raise ConfigError(
            f"{row.place()}: is {row.fields!r:.60}. It should have named fields, such as "
            '{"input": "..."}.'
        )
    if jsonio.is_deeper_than(row.fields, MAX_DEPTH):
        raise ConfigError(f"{row.place()}: is nested over {MAX_DEPTH} deep. Flatten it.")
    if len(set(map(plain_name, row.fields))) < len(row.fields):
        [(name, _)] = Counter(map(plain_name, row.fields)).most_common(1)
        twins = " and ".join(key for key in row.fields if plain_name(key) == name)
        raise ConfigError(f"{row.place()}: {twins} name one field. Remove or rename one.")


def _check_spelling(rows: list[Row], read_fields: Collection[str]) -> None:
    """A misspelt label or `critical` would leave its case unchecked. A name that some row has
    beside the right one, or that only adds to it, is taken for a field of the user's own."""
    paths = {tuple(map(plain_name, field.split("."))) for field in read_fields}
    for outer in {path[:depth] for path in paths for depth in range(len(path))}:
        depth = len(outer)
        read = {path[depth] for path in paths if path[:depth] == outer and path[depth:]}
        first_with: dict[frozenset[str], Row] = {}
        for row in rows:
            if isinstance(holder := lookup(row.fields, outer), dict):
                first_with.setdefault(frozenset(map(plain_name, holder)), row)
        for right in sorted(read):
            own = read.union(*(names for names in first_with if right in names))
            for names, row in first_with.items():
                others = [name for name in names - own if right not in name]
                if close := difflib.get_close_matches(right, others, 1, _MISSPELT_AT):
                    raise ConfigError(
                        f"{row.place()}: has {close[0]}, which nothing reads. "
                        f"Did you mean {right}? If not, rename it."
                    )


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

    has_zeros = _LEADING_ZERO.search(text)
    for index, fields in enumerate(document):
        try:
            # Dates become text, as they would be in JSON.
            plain = jsonio.decode(encoded := jsonio.encode(fields))
        except (TypeError, ValueError, msgspec.EncodeError):
            raise ConfigError(
                f"{place(index)}: has a key or a value that JSON cannot hold. Put it in quotes."
            ) from None
        # Parsing it again is slow, so that is done only where it could find something.
        scalars = list(_scalars(nodes()[index])) if has_zeros or b":null" in encoded else []
        for steps, node in scalars:
            if steps != ("id",) and not node.style and _LEADING_ZERO.fullmatch(node.value):
                raise ConfigError(
                    f"{path}:{node.start_mark.line + 1}: {node.value} would be read as a number, "
                    f'without its first 0. Write "{node.value}", or drop the 0.'
                )
        blanks = frozenset(steps for steps, node in scalars if not node.value)
        yield Row(plain, partial(place, index), is_untyped=False, blanks=blanks)


def _scalars(node: Node, steps: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(node, ScalarNode):
        yield steps, node
    elif isinstance(node, SequenceNode):
        for index, value in enumerate(node.value):
            yield from _scalars(value, (*steps, str(index)))
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            step = () if key.value == "<<" else (plain_name(str(key.value)),)
            yield from _scalars(value, steps + step)
