"""Finds every other mention of the values found, in one pass however many there are.

The search ignores case, accents and separators, so `4111 1111 1111 1111` is found again as
`4111111111111111`, and José as JOSE.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import ahocorasick

from understudy.evaluation.sanitizer.lexicon import WORD, traits
from understudy.evaluation.sanitizer.text import LETTER, ValueKind, digits_of, fold

_SEPARATORS = " \t\n\r.,()/_+-"
_NOT_ASCII = re.compile(r"[^\0-\x7f]")
# AdaOkafor is two words, but McDonald and MacLeod are one each.
_IN_A_WORD = re.compile(rf"(?<={LETTER}){LETTER}(?<![A-Za-z][a-z][a-z][A-Z](?=[a-z]))|(?<=Mac)\w")
# A number this long is recognized in any layout. A shorter one could be a price or a date.
_DISTINCTIVE_DIGITS = 7
# This much is recognized even inside a longer number, as a phone is after its country code.
_UNMISTAKABLE_CHARS = 9
# A declared value this long is recognized inside a word, as Okafor is in `aokafor`.
_EMBEDDED_CHARS = 6
# These keep the pass linear. A longer value is looked for in pieces that overlap.
_PIECE_CHARS, _MAX_SPELLINGS, _MAX_MATCHES_PER_CHAR = 64, 8, 8


class Value(NamedTuple):
    kind: ValueKind
    text: str
    is_declared: bool = False  # The app named it, so no doubt or keep pattern spares it.


def recurrences(
    text: str, spellings: Iterable[tuple[str, Value]]
) -> Iterator[tuple[int, int, Value]]:
    automaton = ahocorasick.Automaton()
    for spelling, value in spellings:
        whole = "".join(_words(spelling))
        last = max(0, len(whole) - _PIECE_CHARS)
        for at in (*range(0, last, _PIECE_CHARS // 2), last):
            _, known = automaton.get(key := whole[at : at + _PIECE_CHARS], (0, []))
            automaton.add_word(key, (len(key), [*known, (spelling, value)][:_MAX_SPELLINGS]))
    automaton.make_automaton()
    words = _words(text)
    ends = list(accumulate(map(len, words)))
    for count, (last, (length, known)) in enumerate(automaton and automaton.iter("".join(words))):
        if count > _MAX_MATCHES_PER_CHAR * len(text):
            raise ValueError("The values overlap too often to be found in linear time")
        # One separator was left out for each word that has ended.
        start, end = (at + bisect_right(ends, at) for at in (last - length + 1, last))
        for spelling, value in known:
            if _is_mention(text, start, end + 1, spelling, value):
                start -= spelling[0] in "+(" and text.endswith(spelling[0], 0, start)
                yield start, end + 1, value
                break


def _words(text: str) -> list[str]:
    """What lies between separators, with one character for each of the text's."""
    flat = text if text.isascii() else _NOT_ASCII.sub(lambda it: _base_of(it[0]), text)
    for separator in _SEPARATORS:
        flat = flat.replace(separator, " ")
    return flat.lower().split(" ")


@lru_cache(maxsize=4096)
def _base_of(character: str) -> str:
    base = fold(character) or " "
    return base if len(base) == 1 else character.lower()[0]


def _is_mention(text: str, start: int, end: int, spelling: str, value: Value) -> bool:
    if end - start > 2 * len(spelling) + 8:
        return False
    written = text[start:end]
    is_distinctive = value.is_declared and len(written) >= _EMBEDDED_CHARS
    if len(spelling) > _PIECE_CHARS or (is_distinctive and fold(written) == fold(spelling)):
        return True
    is_exact = value.kind is ValueKind.IP or len(spelling) < _UNMISTAKABLE_CHARS
    for edge in (start, end):
        in_a_number = 0 < edge < len(text) and text[edge - 1 : edge + 1].isdigit()
        if _IN_A_WORD.match(text, edge) or (is_exact and in_a_number):
            return False
    if value.kind is ValueKind.NAME:
        # Someone called Will does not make the verb personal, nor Justin "just in".
        is_ordinary = len(written) < 3 or traits(written) & WORD
        is_split = len(written.split()) > len(_words(spelling))
        return written == spelling or not (is_split or (is_ordinary and written.islower()))
    is_number = not any(map(str.isalpha, spelling))
    if value.kind is ValueKind.IP or (is_number and len(digits_of(spelling)) < _DISTINCTIVE_DIGITS):
        return written.lower() == spelling.lower().strip(_SEPARATORS)
    return True
