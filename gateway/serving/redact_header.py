"""Reads `x-understudy-redact`. A value that is misread would be stored, so every reading of an
ambiguous header is kept: one too many only removes a little more."""

from contextlib import suppress
from urllib.parse import unquote

from understudy.policies import jsonio


def values_to_redact(lines: list[bytes]) -> list[str]:
    values: list[str] = []
    # Python's clients send UTF-8 or Latin-1, and JavaScript's send Latin-1.
    texts = {line.decode(code, errors="ignore") for line in lines for code in ("utf-8", "latin-1")}
    for text in sorted(texts):
        parts = text.split(",")
        if text.startswith("["):
            with suppress(ValueError):
                parts = [str(value) for value in jsonio.decode(text.encode())]
        values += [reading.strip() for part in parts for reading in (part, unquote(part))]
    return [value for value in dict.fromkeys(values) if value]
