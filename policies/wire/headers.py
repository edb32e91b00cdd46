"""The caller's headers that change what a model does, and so belong to a replay."""

import re
from collections.abc import Iterable

SHAPING = (b"anthropic-version", b"anthropic-beta", b"x-anthropic-beta")

# Every version and feature flag ends in a date, which no key or person's name does.
_DATED_NAME = re.compile(r"([a-z0-9][a-z0-9.-]{0,63}-)?20\d\d-?\d\d-?\d\d")
_MOST_VALUES = 64


def safe_headers(headers: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Those of `SHAPING`, with only the values that are safe to store."""
    values: dict[str, list[str]] = {}
    for name, line in headers:
        if name.lower().encode() in SHAPING:
            listed = map(str.strip, str(line).split(","))
            values.setdefault(name.lower(), []).extend(filter(_DATED_NAME.fullmatch, listed))
    return {name: ",".join(kept[:_MOST_VALUES]) for name, kept in values.items() if kept}
