"""Whether an answer keeps to the schemas that its request carried.

Providers drop `response_format` without a word, and do not check tool arguments. None means that
there was nothing to check, or that the schema itself cannot be used.
"""

from functools import lru_cache
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs

from understudy.evaluation.units import shortened
from understudy.policies import jsonio
from understudy.policies.answers import Answer, ToolCall, answer_json
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat

_MOST_BREACHES, _BREACH_CHARACTERS = 10, 300


def schema_valid(wire: WireFormat, sent: JsonObject, answer: Answer) -> bool | None:
    schema = wire.output_format(sent).get("schema")
    if schema is None or answer.failure or answer.refusal or answer.tool_calls or answer.is_blank:
        return None
    return _text_fits(schema, answer.text)


def tool_calls_valid(wire: WireFormat, sent: JsonObject, answer: Answer) -> bool | None:
    """Each call must name a tool that was offered, with arguments that fit its schema."""
    if answer.failure or not answer.tool_calls:
        return None
    schemas = wire.tool_schemas(sent)
    return all(_call_fits(call, schemas) for call in answer.tool_calls)


def adds_a_fence(usual: Answer, answer: Answer) -> bool:
    """An application that is used to bare JSON may well be unable to parse it in a code fence."""
    is_bare = usual.text.lstrip().startswith(("{", "[")) and _is_json(usual.text)
    return is_bare and answer.text.lstrip().startswith("```") and _is_json(answer.text)


def _is_json(text: str) -> bool:
    try:
        answer_json(text)
    except ValueError:
        return False
    return True


def explain_invalid(wire: WireFormat, sent: JsonObject, answer: Answer) -> list[str]:
    """Where it breaks those schemas, as sentences that may quote it."""
    if answer.failure or answer.refusal or answer.is_blank:
        return []
    schemas, found = wire.tool_schemas(sent), []
    for call in answer.tool_calls:
        if call.name not in schemas:
            found.append(f"No tool named {call.name} was offered.")
        elif (schema := schemas[call.name]) is not None:
            breaches = _breaches(schema, call.arguments or "{}", fenced=False)
            found += [f"In the call of {call.name}: {each}." for each in breaches]
    if wire.wants_json(sent) and not answer.tool_calls:
        breaches = _breaches(wire.output_format(sent).get("schema", {}), answer.text)
        found += [f"In the answer: {each}." for each in breaches]
    return found


def validator_for(schema: Any) -> jsonschema_rs.Validator:
    """Raises ValueError for a schema that is malformed or refers outside itself."""
    # The schema is a caller's text: it may not make us fetch a URL, read a file or backtrack.
    return jsonschema_rs.validator_for(
        schema,
        retriever=_refuse_reference,
        pattern_options=jsonschema_rs.FancyRegexOptions(100_000),
    )


def _call_fits(call: ToolCall, schemas: dict[str, Any]) -> bool:
    if call.name not in schemas:
        return False
    # A tool with no schema takes free text, and a call with no arguments may stream none.
    schema = schemas[call.name]
    return schema is None or _text_fits(schema, call.arguments or "{}", fenced=False) is not False


def _text_fits(schema: Any, text: str, *, fenced: bool = True) -> bool | None:
    try:
        document = answer_json(text) if fenced else jsonio.decode(text.encode())
        validator = _compiled(jsonio.encode(schema))
        return validator.is_valid(document) if validator else None
    except ValueError:
        return False


def _breaches(schema: Any, text: str, *, fenced: bool = True) -> list[str]:
    try:
        document = answer_json(text) if fenced else jsonio.decode(text.encode())
        validator = _compiled(jsonio.encode(schema))
        errors = list(islice(validator.iter_errors(document), _MOST_BREACHES)) if validator else []
    except ValueError:
        return ["it is not whole JSON"]
    places = [".".join(map(str, error.instance_path)) for error in errors]
    return [
        shortened(f"at {place}, {error.message}" if place else error.message, _BREACH_CHARACTERS)
        for place, error in zip(places, errors, strict=True)
    ]


@lru_cache(maxsize=256)
def _compiled(schema: bytes) -> jsonschema_rs.Validator | None:
    try:
        return validator_for(jsonio.decode(schema))
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _refuse_reference(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is outside the schema. Put it under $defs")
