"""Finds every other mention of the values found, in one pass however many there are.

An Aho-Corasick automaton runs over words and single digits and steps over separators, so
`4111 1111 1111 1111` is found again as `4111111111111111`, and José as JOSE.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import re2

from understudy.evaluation.sanitizer.lexicon import WORD, traits
from understudy.evaluation.sanitizer.text import (
    LETTER,
    ValueKind,
    any_case,
    digits_of,
    fold,
)

# AdaOkafor is two words, but McDonald and MacLeod are one each.
_TOKEN = re.compile(rf"(?!Mac)[A-Za-z][a-z]{{2,}}+(?=[A-Z][a-z])|{LETTER}++|[^\s.,()/_+-]")
# A number this long is recognized in any layout. A shorter one could be a price or a date.
_DISTINCTIVE_DIGITS = 7
# This much is recognized even inside a longer number, as a phone is after its country code.
_UNMISTAKABLE_CHARS = 9
# A declared value this long is recognized inside a word.
_EMBEDDED_CHARS = 6
# How many values that end at one place are tried, longest first. It keeps the pass linear.
_MAX_TRIES = 8
# With more words than this to look for, RE2 runs out of memory and slows down.
_MAX_OPENINGS = 100


class Value(NamedTuple):
    kind: ValueKind
    text: str
    is_declared: bool = False  # The app named it, so no doubt or keep pattern spares it.


@dataclass(slots=True, eq=False)
class _State:
    depth: int
    onward: "dict[str, _State]" = field(default_factory=dict)
    values: list[tuple[str, Value]] = field(default_factory=list)
    fallback: "_State | None" = None
    shorter_match: "_State | None" = None


def recurrences(
    text: str, spellings: Iterable[tuple[str, Value]]
) -> Iterator[tuple[int, int, Value]]:
    root = _automaton(spellings)
    state = root
    starts: list[int] = []

    def is_midway() -> bool:
        return state is not root

    for token in _tokens(text, root, is_midway):
        word = fold(token[0])
        while word not in state.onward and state.fallback:
            state = state.fallback
        state = state.onward.get(word, root)
        if state is not root:
            starts.append(token.start())
            if (state.values or state.shorter_match) and (
                found := _longest(state, text, starts, token.end())
            ):
                yield found


def _tokens(text: str, root: _State, is_midway: Callable[[], bool]) -> Iterator[re.Match[str]]:
    """Passes over the words at which no value can start, which is nearly all of them."""
    # A byte for each character. One that may fold to anything becomes a question mark.
    flat = text.encode("ascii", "replace")
    length = 4 if len(root.onward) <= _MAX_OPENINGS else 1
    openings = {word[:length] for word in root.onward if word.isascii()} | {"?"}
    worth_reading = any_case(f"([a-z]*({'|'.join(map(re2.escape, openings))}) ?)+")
    done = 0
    while done < len(text) and (stretch := worth_reading.search(flat, done)):
        start, end = stretch.span()
        done = len(text)
        for token in _TOKEN.finditer(text, start):
            yield token
            if token.end() >= end and not is_midway():
                done = token.end()
                break


def embedded(text: str, declared: list[Value]) -> Iterator[tuple[int, int, Value]]:
    """Mentions with no word boundary around them, such as Okafor in `aokafor`."""
    values = {fold(each.text): each for each in declared if len(each.text) >= _EMBEDDED_CHARS}
    if values:
        pattern = any_case("|".join(re2.escape(value.text) for value in values.values()))
        for match in pattern.finditer(text):
            value = values.get(fold(match[0])) or Value(ValueKind.OTHER, match[0], is_declared=True)
            yield match.start(), match.end(), value


def _longest(last: _State, text: str, starts: list[int], end: int) -> tuple[int, int, Value] | None:
    state: _State | None = last
    for _ in range(_MAX_TRIES):
        if state is None:
            break
        start = starts[-state.depth]
        for spelling, value in state.values:
            if _is_mention(text, start, end, spelling, value):
                if spelling[0] in "+(" and text[start - 1 : start] == spelling[0]:
                    start -= 1
                return start, end, value
        state = state.shorter_match
    return None


def _automaton(spellings: Iterable[tuple[str, Value]]) -> _State:
    root = _State(0)
    for spelling, value in spellings:
        state = root
        for token in _TOKEN.findall(spelling):
            word = fold(token)
            state = state.onward.get(word) or state.onward.setdefault(word, _State(state.depth + 1))
        if state is not root and len(state.values) < _MAX_TRIES:
            state.values.append((spelling, value))
    waiting = deque([root])
    while waiting:
        state = waiting.popleft()
        for word, child in state.onward.items():
            suffix = state.fallback
            while suffix and word not in suffix.onward:
                suffix = suffix.fallback
            child.fallback = suffix.onward[word] if suffix else root
            child.shorter_match = (
                child.fallback if child.fallback.values else child.fallback.shorter_match
            )
            waiting.append(child)
    return root


def _is_mention(text: str, start: int, end: int, spelling: str, value: Value) -> bool:
    if end - start > 2 * len(spelling) + 8:
        return False
    if (value.kind is ValueKind.IP or len(spelling) < _UNMISTAKABLE_CHARS) and (
        (text[start].isdigit() and text[start - 1 : start].isdigit())
        or (text[end - 1].isdigit() and text[end : end + 1].isdigit())
    ):
        return False
    if len(spelling) > 64:
        return True  # Not read again, since long mentions can overlap at every token.
    written = text[start:end]
    if value.kind is ValueKind.NAME:
        # Someone called Will or Mark does not make the verbs personal.
        is_ordinary = len(written) < 3 or traits(written) & WORD
        return written == spelling or not (is_ordinary and written.islower())
    is_number = not any(map(str.isalpha, spelling))
    if value.kind is ValueKind.IP or (is_number and len(digits_of(spelling)) < _DISTINCTIVE_DIGITS):
        return written.lower() == spelling.lower().strip(" .,()/_+-")
    return True
