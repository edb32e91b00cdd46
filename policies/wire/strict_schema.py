"""Checks a response schema against OpenAI's strict mode, before any money is spent on it.

A schema that one lab accepts is a 400 at another, so a fallback or a candidate would fail on
every request. Rules that are not known for certain, such as `minLength`, are not enforced.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from understudy.policies.jsonio import JsonObject, mapping

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_DEFINITIONS = ("$defs", "definitions")
_CHECK_IN_CODE = "Remove it, and check this in your code."
_REJECTED = {
    "oneOf": "Use anyOf.",
    "allOf": "Merge its parts into one schema.",
    **dict.fromkeys(("if", "then", "else"), "List the alternatives under anyOf."),
    **dict.fromkeys(("prefixItems", "additionalItems"), "Use an object with named properties."),
    **dict.fromkeys(("patternProperties", "propertyNames"), "Use a list of {key, value} objects."),
    **dict.fromkeys(
        ("$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef"),
        "Use a $ref such as #/$defs/name.",
    ),
    **dict.fromkeys(
        (
            *("not", "dependentRequired", "dependentSchemas", "dependencies", "uniqueItems"),
            *("contains", "minContains", "maxContains", "minProperties", "maxProperties"),
            *("unevaluatedItems", "unevaluatedProperties"),
            *("contentEncoding", "contentMediaType", "contentSchema"),
        ),
        _CHECK_IN_CODE,
    ),
}

MAX_DEPTH = 10
MAX_PROPERTIES = 5000
MAX_ENUM_VALUES = 1000
MAX_CHARACTERS = 120_000
LARGE_ENUM_VALUES = 250
MAX_LARGE_ENUM_CHARACTERS = 15_000


class _Node(NamedTuple):
    path: str
    schema: Any
    # How many objects enclose it.
    depth: int


def strict_violations(response_schema: JsonObject) -> list[str]:
    """Takes `{"name", "strict", "schema"}`. Only the name is checked unless `strict` is true."""
    violations = []
    name = response_schema.get("name")
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
        violations.append(f"name: is {name!r:.80}. Use 1 to 64 letters, digits, _ and -.")
    if not response_schema.get("strict"):
        return violations
    root = response_schema.get("schema")
    if not isinstance(root, dict):
        return [*violations, "schema: is missing, or is not an object. Give a JSON Schema."]
    if root.get("type") != "object" or "anyOf" in root:
        violations.append(
            '#: the root must have "type": "object" and no anyOf. Wrap it in an object\'s property.'
        )
    nodes = list(_nodes(root))
    for node in nodes:
        violations += [f"{node.path}: {problem}" for problem in _problems(node, root)]
    schemas = [node.schema for node in nodes if isinstance(node.schema, dict)]
    return violations + [f"#: {problem}" for problem in _size_problems(schemas)]


def _nodes(root: JsonObject) -> Iterator[_Node]:
    waiting = [_Node("#", root, 0)]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node.schema, dict) and node.depth <= MAX_DEPTH:
            waiting += reversed(list(_children(node)))


def _children(node: _Node) -> Iterator[_Node]:
    path, schema, depth = node
    for name, child in mapping(schema.get("properties")).items():
        yield _Node(f"{path}/properties/{name}", child, depth + 1)
    if isinstance(schema.get("items"), dict | bool):
        yield _Node(f"{path}/items", schema["items"], depth)
    # The rejected ones too, so that one pass shows all there is to mend.
    for keyword in ("anyOf", "oneOf"):
        for index, child in enumerate(_listed(schema, keyword)):
            yield _Node(f"{path}/{keyword}/{index}", child, depth)
    for keyword in _DEFINITIONS:
        for name, child in mapping(schema.get(keyword)).items():
            yield _Node(f"{path}/{keyword}/{name}", child, 0)


def _problems(node: _Node, root: JsonObject) -> Iterator[str]:
    schema = node.schema
    if not isinstance(schema, dict):
        yield f"is {schema!r:.40}. Give a schema with a type."
        return
    yield from (f"{key} is not allowed. {_REJECTED[key]}" for key in schema if key in _REJECTED)
    if "$ref" in schema:
        yield from _reference_problems(schema, root)
        return
    types = _listed(schema, "type") or ([schema["type"]] if "type" in schema else [])
    if not types and not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const"}:
        yield "has no type. Add one."
    for kind in types:
        if kind not in _TYPES:
            yield f"type {kind!r:.40} is not allowed. Use one of: {', '.join(_TYPES)}."
    if "format" in schema and schema["format"] not in _FORMATS:
        yield (
            f"format {schema['format']!r:.40} is not allowed. "
            f"Remove it, or use one of: {', '.join(_FORMATS)}."
        )
    if "array" in types and not isinstance(schema.get("items"), dict | bool):
        yield "an array needs one schema under items. Add it."
    if "object" in types or "properties" in schema:
        yield from _object_problems(schema, node.depth)
    values = _listed(schema, "enum")
    if len(values) > LARGE_ENUM_VALUES and _characters(values) > MAX_LARGE_ENUM_CHARACTERS:
        yield (
            f"an enum of over {LARGE_ENUM_VALUES} values may hold at most "
            f"{MAX_LARGE_ENUM_CHARACTERS:,} characters. Shorten its values."
        )


def _object_problems(schema: JsonObject, depth: int) -> Iterator[str]:
    if depth == MAX_DEPTH:
        yield f"is nested more than {MAX_DEPTH} objects deep. Flatten the schema."
    if schema.get("additionalProperties") is not False:
        yield 'allows further properties. Set "additionalProperties": false.'
    properties = mapping(schema.get("properties"))
    required = dict.fromkeys(map(str, _listed(schema, "required")))
    if optional := [name for name in properties if name not in required]:
        yield (
            f"required leaves out {', '.join(optional)}. List every property, and make the "
            'optional ones nullable, as in "type": ["string", "null"].'
        )
    if unknown := [name for name in required if name not in properties]:
        yield f"required names {', '.join(unknown)}, which properties lacks. Add or remove it."


def _reference_problems(schema: JsonObject, root: JsonObject) -> Iterator[str]:
    if siblings := [key for key in schema if key != "$ref" and key not in _DEFINITIONS]:
        yield f"$ref may have nothing beside it. Move {', '.join(siblings)} into its definition."
    reference = str(schema["$ref"])
    if reference != "#" and not reference.startswith("#/"):
        yield f"$ref {reference!r:.80} is outside this schema. Copy it into $defs."
        return
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): each for index, each in enumerate(target)}
        name = step.replace("~1", "/").replace("~0", "~")
        target = target.get(name) if isinstance(target, dict) else None
    if target is None:
        yield f"$ref {reference!r:.80} leads nowhere. Define it under $defs."


def _size_problems(schemas: list[JsonObject]) -> Iterator[str]:
    properties = [name for each in schemas for name in mapping(each.get("properties"))]
    definitions = [
        name for each in schemas for key in _DEFINITIONS for name in mapping(each.get(key))
    ]
    values = [value for each in schemas for value in _listed(each, "enum")]
    constants = [each["const"] for each in schemas if "const" in each]
    characters = _characters([*properties, *definitions, *values, *constants])
    for count, limit, what in (
        (len(properties), MAX_PROPERTIES, "properties"),
        (len(values), MAX_ENUM_VALUES, "enum values"),
        (characters, MAX_CHARACTERS, "characters in names, enums and constants"),
    ):
        if count > limit:
            yield f"has {count:,} {what}, and the limit is {limit:,}. Make the schema smaller."


def _listed(schema: JsonObject, keyword: str) -> list[Any]:
    return schema[keyword] if isinstance(schema.get(keyword), list) else []


def _characters(values: list[Any]) -> int:
    return sum(len(value) for value in values if isinstance(value, str))
