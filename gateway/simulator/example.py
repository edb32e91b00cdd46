"""A value that fits a simple JSON Schema, so that structured requests work with no scenario."""

from typing import Any

from understudy.gateway.simulator.prompt import dig

# Schemas may refer to themselves. Past this depth arrays are empty and nullable values null.
_FULL_DEPTH = 6
_MAX_DEPTH = 24
_MAX_VALUES = 5000
_FORMATS = {
    "date-time": "2026-01-01T00:00:00Z",
    "date": "2026-01-01",
    "time": "00:00:00Z",
    "email": "someone@example.com",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def example_of(schema: Any) -> Any:
    """Raises ValueError for a schema that is malformed or describes an enormous value."""
    try:
        return _Builder(schema).build(schema or {"type": "object"}, depth=0)
    except (AttributeError, LookupError, TypeError):
        raise ValueError("it is not a JSON Schema") from None


class _Builder:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._values = 0

    def build(self, schema: Any, depth: int) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES or depth > _MAX_DEPTH:
            raise ValueError("it describes too large a value")
        if not isinstance(schema, dict):
            return None
        if "$ref" in schema:
            return self.build(dig(self._root, *schema["$ref"].split("/")[1:]), depth + 1)
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return schema["enum"][0]
        branches = schema.get("anyOf") or schema.get("oneOf")
        if isinstance(schema.get("type"), list):
            branches = [{**schema, "type": kind} for kind in schema["type"]]
        if branches:
            wants_null = depth > _FULL_DEPTH
            best = max(branches, key=lambda branch: (dig(branch, "type") == "null") == wants_null)
            return self.build(best, depth + 1)
        return self._of_one_type(schema, depth)

    def _of_one_type(self, schema: Any, depth: int) -> Any:
        match schema.get("type", "object" if "properties" in schema else "string"):
            case "object":
                properties = schema.get("properties", {})
                names = properties if depth <= _FULL_DEPTH else schema.get("required", ())
                return {name: self.build(properties.get(name), depth + 1) for name in names}
            case "array":
                usual = min(int(depth <= _FULL_DEPTH), schema.get("maxItems", 1))
                count = max(usual, schema.get("minItems", 0))
                return [self.build(schema.get("items", {}), depth + 1) for _ in range(count)]
            case "integer" | "number":
                return min(max(1, schema.get("minimum", 1)), schema.get("maximum", float("inf")))
            case "boolean":
                return True
            case "null":
                return None
        return _FORMATS.get(schema.get("format"), "simulated")
