"""Upstreams reject or ignore `temperature: "0.2"`, and the model would get the blame."""

import re
from typing import Annotated

from pydantic import AfterValidator, JsonValue

from understudy.policies.config.documents import mistake
from understudy.policies.jsonio import JsonObject

_NUMBERS = re.compile(
    r"temperature|top_[pka]|min_p|\w+_penalty|(max|budget)_(\w+_)?tokens|top_logprobs|seed|n"
)
_NUMERAL = re.compile(r"-?(\d{1,19}|\d{0,9}\.\d+)")
# Elsewhere, as in `metadata` or a schema, these names mean what their author likes.
_NESTED = ("reasoning", "thinking")


def as_sent(params: JsonObject) -> JsonObject:
    """With numbers out of their quotes. A variant's fingerprint is of what was written."""
    sent = dict(params)
    for name, value in params.items():
        if name in _NESTED and isinstance(value, dict):
            sent[name] = as_sent(value)
        elif isinstance(value, str) and _NUMBERS.fullmatch(name) and _NUMERAL.fullmatch(value):
            sent[name] = float(value) if "." in value else int(value)
    return sent


def _checked(params: JsonObject) -> JsonObject:
    for name, value in as_sent(params).items():
        if isinstance(value, str) and _NUMBERS.fullmatch(name):
            raise mistake([name], f"is {value!r}. Write a number, such as 0.2 or 500.")
    return params


Params = Annotated[dict[str, JsonValue], AfterValidator(_checked)]
