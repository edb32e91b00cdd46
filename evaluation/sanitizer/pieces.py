"""Takes strings apart at the JSON inside them, so that replacing a value cannot break it.

The reader is lexical: JSON that is cut short, or set in prose, is read as far as it goes.
"""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

# Past this many levels of JSON in a string in JSON, the rest is searched as plain text.
_MAX_NESTING = 8
_START = re.compile(r'\{\s*+["\[{]|\[\s*+(?:["\[{]|-?\d)|"(?<=\A")(?:[^"\\\n]|\\.)*+"\Z')
_TOKEN = re.compile(
    r'[\s,:]*+(?:"(?P<string>(?:[^"\\\n]|\\.)*+)(?:(?P<closed>")(?P<colon>\s*+:)?|\\?\Z)'
    r"|(?P<number>-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?)(?=\s*+(?:[,\]}]|\Z))"
    r"|(?P<open>[\[{])|(?P<close>[\]}])|true|false|null)"
)
_CUT_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{0,3}\Z")


@dataclass(slots=True)
class Members:
    """A JSON object: where it is, and its keys with their string values."""

    place: "Place | None"
    members: dict[str, str] = field(default_factory=dict)


class Place(NamedTuple):
    key: str
    record: Members


@dataclass(slots=True)
class Leaf:
    """Text to search. The sanitizer writes its result back to `text`."""

    text: str
    place: Place | None = None
    is_number: bool = False
    is_key: bool = False
    # The same, and not 0, for the leaves of one system prompt or list of tools.
    passage: int = 0


@dataclass(slots=True)
class Escaped:
    """The inside of a JSON string literal."""

    written: str
    decoded: str
    pieces: "list[Piece]"


Piece = str | Leaf | Escaped


def split(text: str, place: Place | None, leaves: list[Leaf], nesting: int = 0) -> list[Piece]:
    """Pieces that `join` puts together again. Their leaves are appended to `leaves`."""
    reader = _Reader(text, leaves, nesting)
    while nesting < _MAX_NESTING and (start := _START.search(text, reader.done)):
        if not reader.read_json(start.start(), place):
            break
    reader.add_leaf(len(text), place)
    return reader.pieces


def join(pieces: list[Piece]) -> str:
    return "".join([_written(piece) for piece in pieces])


def _written(piece: Piece) -> str:
    if isinstance(piece, str):
        return piece
    if isinstance(piece, Leaf):
        return piece.text
    text = join(piece.pieces)
    if text == piece.decoded:
        return piece.written
    return json.dumps(text, ensure_ascii=piece.written.isascii())[1:-1]


class _Reader:
    def __init__(self, text: str, leaves: list[Leaf], nesting: int) -> None:
        self._text = text
        self._leaves = leaves
        self._nesting = nesting
        self.pieces: list[Piece] = []
        self.done = 0

    def add_leaf(
        self, end: int, place: Place | None, *, is_number: bool = False, is_key: bool = False
    ) -> None:
        if end > self.done:
            leaf = Leaf(self._text[self.done : end], place, is_number, is_key)
            self._leaves.append(leaf)
            self.pieces.append(leaf)
            self.done = end

    def read_json(self, start: int, place: Place | None) -> bool:
        """Reads one value, or as much of it as is JSON. False if there was none."""
        self.add_leaf(start, place)
        enclosing: list[Members] = []
        while token := _TOKEN.match(self._text, self.done):
            if token["open"]:
                enclosing.append(Members(place))
            elif token["close"] and enclosing:
                place = enclosing.pop().place
            elif token["number"]:
                self._skip_to(token.start("number"))
                self.add_leaf(token.end(), place, is_number=True)
            elif token["colon"] and enclosing:
                place = Place(token["string"], enclosing[-1])
                place.record.members[place.key] = ""
                self._skip_to(token.start("string"))
                self.add_leaf(token.end("string"), None, is_key=True)
            elif token["string"] is not None:
                self._add_string(token, place)
            self._skip_to(token.end())
            if not enclosing:
                break
        return self.done > start

    def _skip_to(self, end: int) -> None:
        self.pieces.append(self._text[self.done : end])
        self.done = end

    def _add_string(self, token: re.Match[str], place: Place | None) -> None:
        self._skip_to(token.start("string"))
        written = token["string"] if token["closed"] else _CUT_ESCAPE.sub("", token["string"])
        try:
            decoded = json.loads(f'"{written}"', strict=False) if "\\" in written else written
        except ValueError:
            self.add_leaf(token.end("string"), place)
            return
        if place:
            place.record.members[place.key] = decoded
        pieces = split(decoded, place, self._leaves, self._nesting + 1)
        self.pieces.append(Escaped(written, decoded, pieces))
        self.done += len(written)
