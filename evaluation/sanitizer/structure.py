"""Tells a request's content from its structure, which a replay needs exactly as it was."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from understudy.evaluation.sanitizer.detectors.labels import is_role, words_of_label
from understudy.evaluation.sanitizer.pieces import Leaf, Place, split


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
_MAPS = frozenset({"properties", "$defs", "definitions", "dependentRequired"})
_SCHEMA_VALUES = frozenset({"default", "example", "examples"})
_DATA_KEYS = frozenset(
    {"metadata", "arguments", "variables", "error", "trace", "headers", "input_examples"}
)
# With system messages, these hold what an application sends again with each request.
_STANDING_KEYS = frozenset({"system", "instructions", "tools", "functions", "response_format"})
_IDENTIFIER = re.compile(r"[A-Za-z$_][A-Za-z_-]*+\d{0,2}")
_WIRE_WORD = re.compile(r"@?[\w./:~+-]*+(?:@preset/[\w-]+|@\d+)?")
_SETTING = re.compile(
    r".*(?:tokens|penalty|index)|temperature|top_[pk]|min_p|seed|n|top_logprobs|max_results"
)

_Builder = Callable[[], Any]


class Outline:
    """A document with its content laid out as `leaves`, to edit before calling `rebuild`."""

    def __init__(self, document: Any) -> None:
        self._property_names: set[str] = set()
        self._leaves: list[Leaf] = []
        is_wire = isinstance(document, dict) and not _WIRE_ROOTS.isdisjoint(document)
        self.rebuild = self._read(document, _Zone.WIRE if is_wire else _Zone.DATA, None)
        # Arguments and answers must go on using the keys that their schema declares.
        self.leaves = [
            leaf for leaf in self._leaves if not (leaf.is_key and leaf.text in self._property_names)
        ]

    def _read(self, value: Any, zone: _Zone, place: Place | None) -> _Builder:
        if isinstance(value, str):
            return split(value, place, self._leaves)
        if isinstance(value, dict):
            strings = {key: each if type(each) is str else "" for key, each in value.items()}
            members = [self._member(Place(k, strings, place), v, zone) for k, v in value.items()]
            return lambda: _build_object(members)
        if isinstance(value, list | tuple):
            items = [self._read(item, zone, place) for item in value]
            return lambda: [item() for item in items]
        is_setting = zone is not _Zone.DATA and place and _SETTING.fullmatch(place.key)
        if type(value) in (int, float) and zone is not _Zone.SCHEMA and not is_setting:
            number = Leaf(repr(value), place, is_number=True).added_to(self._leaves)
            return lambda: type(value)(number())
        return lambda: value

    def _member(self, place: Place, value: Any, zone: _Zone) -> tuple[_Builder, _Builder]:
        key, start = place.key, len(self._leaves)
        is_fixed = zone is not _Zone.DATA and _IDENTIFIER.fullmatch(key)
        name = (lambda: key) if is_fixed else Leaf(key, is_key=True).added_to(self._leaves)
        if zone is _Zone.DATA:
            return name, self._read(value, zone, place)
        if zone is _Zone.SCHEMA:
            return name, self._schema_value(place, value)
        if zone is _Zone.PROPERTIES:
            self._property_names.update([key] if is_fixed else [])
            return name, self._read(value, _Zone.SCHEMA, Place(key, {}))
        read = self._wire_value(place, value)
        if key in _STANDING_KEYS or place.members.get("role") in ("system", "developer"):
            for leaf in self._leaves[start:]:
                leaf.passage = start + 1
        return name, read

    def _wire_value(self, place: Place, value: Any) -> _Builder:
        key, items = place.key, value if isinstance(value, list) else [value]
        if key == "name" and place.members.get("role") == "user":
            return self._read(value, _Zone.DATA, place._replace(key="first_name"))
        is_persons = key == "name" and place.outer and is_role(words_of_label(place.outer.key))
        is_words = all(isinstance(item, str) and _WIRE_WORD.fullmatch(item) for item in items)
        if is_words and _WIRE_WORDS.fullmatch(key) and not is_persons:
            return lambda: value
        if key in _SCHEMA_KEYS:
            return self._read(value, _Zone.SCHEMA, None)
        is_payload = key in ("input", "output", "content") and isinstance(value, dict)
        return self._read(
            value, _Zone.DATA if is_payload or key in _DATA_KEYS else _Zone.WIRE, place
        )

    def _schema_value(self, place: Place, value: Any) -> _Builder:
        if place.key in _SCHEMA_WORDS and not isinstance(value, dict):
            return lambda: value
        if place.key in _SCHEMA_VALUES:
            return self._read(value, _Zone.DATA, place.outer)
        start, zone = len(self._leaves), _Zone.PROPERTIES if place.key in _MAPS else _Zone.SCHEMA
        read = self._read(value, zone, None)
        for leaf in self._leaves[start:] if place.key == "required" else ():
            leaf.is_key = True
        return read


def _build_object(members: list[tuple[_Builder, _Builder]]) -> dict[str, Any]:
    built: dict[str, Any] = {}
    for key, value in members:
        name = key()
        # Two spellings of one value share a stand-in, but must stay two keys.
        built[f"{name} ({len(built)})" if name in built else name] = value()
    return built
