import pytest

from understudy.policies.wire.strict_schema import strict_violations

TEXT = {"type": "string"}


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def violations(schema):
    return strict_violations({"name": "answer", "strict": True, "schema": schema})


def nested(levels):
    return closed(a=nested(levels - 1)) if levels else TEXT


def test_everything_that_strict_mode_allows_passes():
    schema = closed(
        note={"type": ["string", "null"], "pattern": "^a", "minLength": 1},
        day={"type": "string", "format": "date"},
        kind={"enum": ["a", "b"]},
        either={"anyOf": [TEXT, {"$ref": "#/$defs/a~1b"}]},
        children={"type": "array", "items": {"$ref": "#"}, "maxItems": 3},
        oneOf=TEXT,
    )
    assert violations(schema | {"$defs": {"a/b": closed(x=TEXT)}}) == []
    assert violations(nested(10)) == []


@pytest.mark.parametrize(
    ("field", "path", "says"),
    [
        ({"type": "object", "properties": {}}, "", '"additionalProperties": false'),
        (closed(a=TEXT) | {"required": []}, "", "required leaves out a"),
        (closed() | {"required": ["b"]}, "", "required names b"),
        ({"type": "array"}, "", "needs one schema under items"),
        ({"type": "array", "items": [TEXT]}, "", "needs one schema under items"),
        ({"type": "array", "items": {"type": "object"}}, "/items", "further properties"),
        ({"anyOf": [TEXT, {"type": "object"}]}, "/anyOf/1", "further properties"),
        ({"oneOf": [TEXT]}, "", "Use anyOf"),
        ({"type": "string", "format": "uri"}, "", "format 'uri'"),
        ({"type": "text"}, "", "type 'text'"),
        ({}, "", "has no type"),
        (True, "", "Give a schema"),
        ({"$ref": "#", "description": "x"}, "", "Move description"),
        ({"$ref": "#/$defs/gone"}, "", "leads nowhere"),
        ({"$ref": "other.json"}, "", "outside this schema"),
        ({"enum": [f"{n:070}" for n in range(251)]}, "", "15,000 characters"),
        (nested(10), "/properties/a" * 9, "10 objects deep"),
    ],
)
def test_a_violation_names_its_path_and_its_fix(field, path, says):
    [violation] = violations(closed(field=field))
    assert violation.startswith(f"#/properties/field{path}: ")
    assert says in violation


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        ({"type": "array", "items": TEXT}, "the root must"),
        (closed(**{f"p{n}": TEXT for n in range(5001)}), "5,001 properties"),
        (closed(a={"enum": list(range(1001))}), "1,001 enum values"),
        (closed(a={"const": "x" * 120_000}), "120,001 characters"),
        (closed() | {"$defs": {"open": {"type": "object"}}}, "#/$defs/open: "),
    ],
)
def test_rules_about_the_whole_schema(schema, says):
    [violation] = violations(schema)
    assert says in violation


def test_only_the_name_matters_outside_strict_mode():
    [violation] = strict_violations({"name": "my answer", "schema": {"type": "array"}})
    assert violation.startswith("name: is 'my answer'")
