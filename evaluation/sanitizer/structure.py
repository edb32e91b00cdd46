"""Tells a request's content from its structure, which a replay needs exactly as it was."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from understudy.evaluation.sanitizer.detectors.labels import is_role, words_of_label
from understudy.evaluation.sanitizer.pieces import Leaf, Members, Piece, Place, join, split


class _Zone(Enum):
    WIRE = auto()  # The API's own fields.
    SCHEMA = auto()  # A JSON schema.
    PROPERTIES = auto()  # Schemas by name.
    DATA = auto()  # Whatever the app, a tool or the model put there.


_WIRE_ROOTS = frozenset({"request", "answer", "messages", "model", "input"})
_WIRE_WORDS = re.compile(
    r"role|type|models?|id|(?:tool_call|tool_use|call|item|previous_response|approval_request)_id"
    r"|name|namespace|tool_name|tool_choice|function_call|allowed_tools|server_label|status|format"
    r"|effort|reasoning_effort|verbosity|service_tier|include|modalities|truncation|ttl|phase|mode"
    r"|order|only|ignore|sort|quantizations|data_collection|route|transforms|engine|syntax"
)
_SCHEMA_WORDS = frozenset({"type", "format", "pattern", "$ref", "$schema", "$id", "$anchor"})
_SCHEMA_KEYS = frozenset({"parameters", "input_schema", "output_schema", "schema"})
_PROPERTY_MAPS = frozenset({"properties", "$defs", "definitions", "dependentRequired"})
_SCHEMA_VALUES = frozenset({"default", "example", "examples"})
_DATA_KEYS = frozenset(
    {"metadata", "arguments", "variables", "error", "trace", "headers", "input_examples"}
)
# With system messages, these hold what an application sends again with each request.
STANDING_KEYS = frozenset({"system", "instructions", "tools", "functions", "response_format"})
_IDENTIFIER = re.compile(r"[A-Za-z$_][A-Za-z_-]*+\d{0,2}")
_WIRE_WORD = re.compile(r"@?[\w./:~+-]*+(?:@preset/[\w-]+|@\d+)?")


@dataclass(slots=True)
class _String:
    pieces: list[Piece]


@dataclass(slots=True)
class _Number:
    value: float
    leaf: Leaf


@dataclass(slots=True)
class _Object:
    members: list[tuple[Any, Any]]


class Outline:
    """A document with its content laid out as `leaves`, to edit before calling `rebuild`."""

    def __init__(self, document: Any) -> None:
        self._property_names: set[str] = set()
        self._leaves: list[Leaf] = []
        self._passages = 0
        is_wire = isinstance(document, dict) and not _WIRE_ROOTS.isdisjoint(document)
        self._root = self._read(document, _Zone.WIRE if is_wire else _Zone.DATA, None)
        # Arguments and answers must go on using the keys that their schema declares.
        self.leaves = [
            leaf for leaf in self._leaves if not (leaf.is_key and leaf.text in self._property_names)
        ]

    def rebuild(self) -> Any:
        return _build(self._root)

    def _read(self, value: Any, zone: _Zone, place: Place | None) -> Any:
        if isinstance(value, str):
            return _String(split(value, place, self._leaves))
        if isinstance(value, dict):
            record = Members(place, {k: v if type(v) is str else "" for k, v in value.items()})
            start = len(self._leaves)
            read = _Object([self._member(Place(k, record), v, zone) for k, v in value.items()])
            if zone is _Zone.WIRE and value.get("role") in ("system", "developer"):
                self._mark_standing(start)
            return read
        if isinstance(value, list | tuple):
            return [self._read(item, zone, place) for item in value]
        if type(value) in (int, float) and zone is not _Zone.SCHEMA:
            leaf = Leaf(repr(value), place, is_number=True)
            if zone is _Zone.DATA or not (place and _is_setting(place)):
                self._leaves.append(leaf)
            return _Number(value, leaf)
        return value

    def _member(self, place: Place, value: Any, zone: _Zone) -> tuple[Any, Any]:
        key = place.key
        if zone is _Zone.DATA or not _IDENTIFIER.fullmatch(key):
            written: Any = self._key(key)
        else:
            written = key
            if zone is _Zone.PROPERTIES:
                self._property_names.add(key)
        if zone is _Zone.WIRE:
            start, read = len(self._leaves), self._wire_value(place, value)
            if key in STANDING_KEYS:
                self._mark_standing(start)
            return written, read
        if zone is _Zone.SCHEMA:
            return written, self._schema_value(place, value)
        if zone is _Zone.PROPERTIES:
            return written, self._read(value, _Zone.SCHEMA, Place(key, Members(None)))
        return written, self._read(value, zone, place)

    def _mark_standing(self, start: int) -> None:
        self._passages += 1
        for leaf in self._leaves[start:]:
            leaf.passage = self._passages

    def _key(self, key: str) -> _String:
        self._leaves.append(Leaf(key, is_key=True))
        return _String([self._leaves[-1]])

    def _wire_value(self, place: Place, value: Any) -> Any:
        key = place.key
        if key == "name" and place.record.members.get("role") == "user":
            return self._read(value, _Zone.DATA, Place("first_name", place.record))
        if _WIRE_WORDS.fullmatch(key) and _is_words(value) and not _names_a_person(place):
            return value
        if key in _SCHEMA_KEYS:
            return self._read(value, _Zone.SCHEMA, None)
        is_data = key in _DATA_KEYS or (
            key in ("input", "output", "content") and isinstance(value, dict)
        )
        return self._read(value, _Zone.DATA if is_data else _Zone.WIRE, place)

    def _schema_value(self, place: Place, value: Any) -> Any:
        key = place.key
        if key in _PROPERTY_MAPS:
            return self._read(value, _Zone.PROPERTIES, None)
        if key in _SCHEMA_WORDS and not isinstance(value, dict):
            return value
        if key == "required" and isinstance(value, list):
            return [self._key(name) if isinstance(name, str) else name for name in value]
        if key in _SCHEMA_VALUES:
            return self._read(value, _Zone.DATA, place.record.place)
        return self._read(value, _Zone.SCHEMA, None)


def _is_words(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str) and _WIRE_WORD.fullmatch(item) for item in items)


def _names_a_person(place: Place) -> bool:
    owner = place.record.place
    return place.key == "name" and owner is not None and is_role(words_of_label(owner.key))


def _is_setting(place: Place) -> bool:
    return place.key.endswith(("tokens", "penalty", "index")) or place.key in (
        "temperature", "top_p", "top_k", "min_p", "seed", "n", "top_logprobs", "max_results"
    )  # fmt: skip


def _build(node: Any) -> Any:
    if isinstance(node, _String):
        return join(node.pieces)
    if isinstance(node, _Number):
        return type(node.value)(node.leaf.text)
    if isinstance(node, list):
        return [_build(item) for item in node]
    if not isinstance(node, _Object):
        return node
    built: dict[str, Any] = {}
    for key, value in node.members:
        name = _build(key)
        # Two spellings of one value share a stand-in, but must stay two keys.
        built[f"{name} ({len(built)})" if name in built else name] = _build(value)
    return built
