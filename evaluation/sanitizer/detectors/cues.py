"""Words that announce a value. RE2 searches for hundreds at once, where `re` would try each."""

from collections.abc import Iterator
from typing import Any

import re2

from understudy.evaluation.sanitizer.text import is_spaced_letter

_EDGE = r"(?:\b|[^a-z]|^|$)"


def any_case(pattern: str) -> Any:
    """An RE2 pattern that ignores case, prefers the longest match and has no groups."""
    options = re2.Options()
    options.case_sensitive = False
    options.longest_match = True
    options.never_capture = True
    options.log_errors = False  # The log would quote the pattern, which may hold a user's details.
    return re2.compile(pattern, options)


class Cues:
    """Alternatives in RE2 syntax, matched in any case, as whole words unless `suffixes`."""

    def __init__(self, *alternatives: str, suffixes: bool = False) -> None:
        cue = "|".join(alternatives)
        self._pattern = any_case(cue)
        # Most matches of a short cue are inside words, and RE2 passes over those far more quickly.
        self._place = any_case(rf"{'' if suffixes else _EDGE}(?:{cue}){_EDGE}")
        self._suffixes = suffixes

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
            if not (_splits_word(text, end) or (_splits_word(text, start) and not self._suffixes)):
                yield start, end


def _splits_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and is_spaced_letter(text[at - 1]) and is_spaced_letter(text[at])
