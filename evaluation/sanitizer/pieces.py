"""Takes strings apart at the JSON inside them, so that replacing a value cannot break it.

The reader is lexical: JSON that is cut short, or set in prose, is read as far as it goes.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

# Past this many levels of JSON in a string in JSON, the rest is searched as plain text.
_MAX_NESTING = 8
_START = re.compile(r'\{\s*+["\[{]|\[\s*+(?:["\[{]|-?\d)|"(?<=\A")(?:[^"\\\n]|\\.)*+"\Z')
_TOKEN = re.compile(
    r'[\s,:]*+(?:"(?P<string>(?:[^"\\\n]++|\\(?!u[0-9a-fA-F]{0,3}\Z).)*+)'
    r'(?:"(?P<colon>\s*+:)?|\\?\w{0,4}\Z)'
    r"|(?P<number>-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?)(?=\s*+(?:[,\]}]|\Z))"
    r"|(?P<open>[\[{])|(?P<close>[\]}])|true|false|null)"
)


class Place(NamedTuple):
    """A key, the string values of the object that it is in, and where that object is."""

    key: str
    members: dict[str, str]
    outer: "Place | None" = None


@dataclass(slots=True)
class Leaf:
    """Text to search. The sanitizer writes its result back to `text`."""

    text: str
    place: Place | None = None
    is_number: bool = False
    is_key: bool = False
    # The same, and not 0, for the leaves of one system prompt or list of tools.
    passage: int = 0

    def added_to(self, leaves: "list[Leaf]") -> Callable[[], str]:
        leaves.append(self)
        return lambda: self.text


def split(text: str, place: Place | None, leaves: list[Leaf], depth: int = 0) -> Callable[[], str]:
    """Adds the text's leaves to `leaves`. The result puts the text together again."""
    pieces: list[str | Callable[[], str]] = []
    done = 0
    while depth < _MAX_NESTING and (start := _START.search(text, done)):
        if start.start() > done:
            pieces.append(Leaf(text[done : start.start()], place).added_to(leaves))
        done = start.start()
        for token, inner in _tokens(text, done, place):
            if token["string"] or token["number"]:
                first, last = token.span("string" if token["string"] else "number")
                pieces += text[done:first], _read(token, inner, leaves, depth)
                done = last
            pieces.append(text[done : (done := token.end())])
        if done == start.start():
            break
    if done < len(text):
        pieces.append(Leaf(text[done:], place).added_to(leaves))
    return lambda: "".join([piece if isinstance(piece, str) else piece() for piece in pieces])


def _tokens(
    text: str, at: int, place: Place | None
) -> Iterator[tuple[re.Match[str], Place | None]]:
    """Those of one value, or of as much of it as is JSON."""
    enclosing: list[tuple[dict[str, str], Place | None]] = []
    while token := _TOKEN.match(text, at):
        at = token.end()
        if token["open"]:
            enclosing.append(({}, place))
        elif token["close"] and enclosing:
            _, place = enclosing.pop()
        elif token["colon"] and enclosing:
            place = Place(token["string"], *enclosing[-1])
            place.members[place.key] = ""
        yield token, place
        if not enclosing:
            return


def _read(
    token: re.Match[str], place: Place | None, leaves: list[Leaf], depth: int
) -> Callable[[], str]:
    if token["number"]:
        return Leaf(token["number"], place, is_number=True).added_to(leaves)
    written: str = token["string"]
    if token["colon"]:
        return Leaf(written, is_key=True).added_to(leaves)
    try:
        decoded = json.loads(f'"{written}"', strict=False) if "\\" in written else written
    except ValueError:
        return Leaf(written, place).added_to(leaves)
    if place:
        place.members[place.key] = decoded
    join = split(decoded, place, leaves, depth + 1)
    in_ascii = written.isascii()
    return lambda: (
        written if (it := join()) == decoded else json.dumps(it, ensure_ascii=in_ascii)[1:-1]
    )
