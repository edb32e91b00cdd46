"""JSON as it travels between callers and models."""

import re
from typing import Any

import msgspec

JsonObject = dict[str, Any]

# Consuming every other escape keeps `\\ud83d`, which is plain text, from matching.
_ESCAPE = re.compile(
    rb"\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE | re.DOTALL
)
_decode = msgspec.json.Decoder().decode

encode = msgspec.json.Encoder().encode


def decode(data: bytes) -> Any:
    """Raises ValueError for anything that is not JSON."""
    try:
        try:
            return _decode(data)
        except msgspec.DecodeError:
            # JavaScript that cuts a string inside an emoji sends half of a surrogate pair.
            return _decode(_ESCAPE.sub(lambda m: rb"\ufffd" if m["half"] else m[0], data))
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def canonical(value: Any) -> bytes:
    """The same bytes for equal values, for fingerprints."""
    return msgspec.json.encode(value, order="sorted")


def is_deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def mapping(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[JsonObject]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
