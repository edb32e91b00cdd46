"""What detectors read and report: text as a reader sees it, so that an escape or a full-width
digit hides no value; the word lists in `words/`; and a stretch of text with its kind of value."""

import html
import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import re2

# Scripts that put no spaces between words: kana, Han and Hangul (whose particles attach).
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# `\w` leaves out combining accents and the vowel signs of Arabic, Indic and Thai scripts.
_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0981-\u0dff\u0e31-\u0e4e"
LETTER = rf"(?:[^\W\d_{UNSPACED}]|[{_MARKS}])"
# From a cue in a question to the value in the next turn: "passport number?", "Customer: it's ".
ANSWERED = r"[^\0\n?0-9]{0,40}\?[\s\0]{1,8}(?:\w{2,12}: )?(?:[A-Za-z']{2,6}[,.]? ){0,3}"

_INVISIBLE = [*range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A), 0xAD, 0xFEFF]
# Each alternative starts with a plain character, which lets `re` skip ahead to one.
_DISGUISE = re.compile(
    r"\\\\*+(?P<escaped>u[dD][89abAB][0-9a-fA-F]{2}\\++u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{4}|[nrtbf\"'/])?"
    r"|:(?P<windows_path>\\{1,2}(?:Users|Documents)[\w\\]*+)"
    r"|%(?P<percent>[0-7][0-9A-Fa-f]|[C-Fc-f][0-9A-Fa-f](?:%[89ABab][0-9A-Fa-f]){1,3})"
    r"|&(?P<entity>#\d{2,6}|#x[0-9A-Fa-f]{2,5}|amp|quot|apos|lt|gt|nbsp|commat);"
    f"|{'|'.join(map(chr, _INVISIBLE))}"
)
_LOOKALIKES = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **{zero + n: str(n) for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50) for n in range(10)},
    **{ord(space): " " for space in "\0\u00a0\u2007\u2009\u202f\u3000"},
    **dict(zip(map(ord, "‐‑‒–−‘’“”"), "-----''\"\"", strict=True)),
    **dict.fromkeys(_INVISIBLE, ""),
}
_UNUSUAL = re.compile(f"[{re.escape(''.join(map(chr, _LOOKALIKES)))}\ud800-\udfff]")
_ACCENTS = re.compile("[\u0300-\u036f]")
_TWO_LETTERS = re.compile(rf"[^\W\d_{UNSPACED}]{{2}}")
_BESIDE_CHARS = 100
_EDGE = r"(?:\b|[^a-z]|^|$)"


def _normal(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text
    return _UNUSUAL.sub(lambda match: _LOOKALIKES.get(ord(match[0]), "\ufffd"), text)


def _meaning(match: re.Match[str]) -> str:
    if escaped := match["escaped"]:
        literal = re.sub(r"\\+", r"\\", "\\" + escaped)
        return {"'": "'", "b": " ", "f": " "}.get(escaped) or str(json.loads(f'"{literal}"'))
    if match.lastgroup:
        return html.unescape(unquote(match[0]))
    return "\\" if match[0][0] == "\\" else ""


class Plaintext:
    """`text` has no NUL and no lone surrogate. `raw_offset` leads back to what was written."""

    def __init__(self, raw: str) -> None:
        self._offsets, self._raw_offsets = [0], [0]
        parts = []
        for match in _DISGUISE.finditer(raw):
            part = _normal(raw[self._raw_offsets[-1] : match.start()] + _meaning(match))
            parts.append(part)
            self._offsets.append(self._offsets[-1] + len(part))
            self._raw_offsets.append(match.end())
        self.text = "".join(parts) + _normal(raw[self._raw_offsets[-1] :])

    def raw_offset(self, offset: int) -> int:
        index = bisect_right(self._offsets, offset) - 1
        return self._raw_offsets[index] + offset - self._offsets[index]


def fold(text: str) -> str:
    """Without case or accents: José, JOSE and jose are one word."""
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())).replace("ı", "i")


def digits_of(text: str) -> str:
    return re.sub("[^0-9]+", "", text)


class ValueKind(StrEnum):
    EMAIL = "email"
    PHONE = "phone"
    CARD = "card"
    IBAN = "iban"
    ID = "id"
    IP = "ip"
    SECRET = "secret"
    ADDRESS = "address"
    POSTCODE = "postcode"
    NAME = "name"
    BIRTHDAY = "birthday"
    OTHER = "other"  # Named by the app or the policy, so its kind is unknown.


class Detection(NamedTuple):
    start: int
    end: int
    kind: ValueKind

    def moved(self, offset: int) -> "Detection":
        return type(self)(self.start + offset, self.end + offset, self.kind)


class Doubtful(Detection):
    """Counts only beside other details of a person."""


def without_overlaps(findings: Iterable[Detection]) -> list[Detection]:
    """Covers the same text, in order. Of two findings on one stretch, the first given wins."""
    merged: list[Detection] = []
    for finding in sorted(findings, key=lambda each: (each.start, -each.end)):
        if not merged or finding.start >= merged[-1].end:
            merged.append(finding)
        elif finding.end > merged[-1].end:
            merged[-1] = Detection(merged[-1].start, finding.end, merged[-1].kind)
    return merged


def surroundings(text: str, found: Iterable[Detection]) -> list[Detection]:
    """The stretches beside a person's details, where a doubtful word or number is one too."""
    stretches, impersonal = [], (ValueKind.IP, ValueKind.SECRET)
    for start, end, kind in found:
        if kind not in impersonal:
            first, last = max(0, start - _BESIDE_CHARS), end + _BESIDE_CHARS
            before, after = text.rfind("\0", first, start), text.find("\0", end, last)
            stretches.append(Detection(max(first, before), last if after < 0 else after, kind))
    return without_overlaps(stretches)


def is_within(stretches: list[Detection], start: int, end: int) -> bool:
    index = bisect_right(stretches, start, key=lambda stretch: stretch.start)
    return index > 0 and end <= stretches[index - 1].end


def _word_lists() -> Iterator[tuple[str, frozenset[str]]]:
    """Each is named by its file, or by the `[heading]` above it."""
    for path in (Path(__file__).parent / "words").glob("*.txt"):
        parts = [path.stem, *re.split(r"\[(\w+)\]", re.sub("#.*", "", path.read_text("utf-8")))]
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            yield name, frozenset(entry.replace("_", " ") for entry in fold(text).split())


WORDS = dict(_word_lists())


class Cues:
    """Alternatives in RE2 syntax, matched in any case, as whole words."""

    def __init__(self, *alternatives: str) -> None:
        options, cue = re2.Options(), "|".join(alternatives)
        options.case_sensitive, options.longest_match, options.never_capture = False, True, True
        self._pattern = re2.compile(cue, options)
        # Most matches of a short cue are inside words, and RE2 passes over those far more quickly.
        self._place = re2.compile(rf"{_EDGE}(?:{cue}){_EDGE}", options)

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        # Given a `str`, RE2 would encode all of it again for each search.
        encoded = text.encode()
        done = end = 0
        while place := self._place.search(encoded, done):
            first, last = self._pattern.search(encoded, place.start()).span()
            start = end + len(encoded[done:first].decode())
            end = start + len(encoded[first:last].decode())
            done = last
            # RE2's own \b knows only ASCII.
            if not (splits_word(text, end) or splits_word(text, start)):
                yield start, end

    def values(self, text: str, after: re.Pattern[str]) -> Iterator[tuple[int, int]]:
        """Where the group of `after` is, each time that it matches right after a cue."""
        matches = (after.match(text, end) for _, end in self.find(text))
        return (match.span(1) for match in matches if match)


def splits_word(text: str, at: int) -> bool:
    return at > 0 and bool(_TWO_LETTERS.match(text, at - 1))
