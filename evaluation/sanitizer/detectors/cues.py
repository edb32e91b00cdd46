"""Words that announce a value. RE2 searches for hundreds at once, where `re` would try each."""

from collections.abc import Iterator
from typing import Any

import re2

from evaluation.sanitizer.plaintext import is_spaced_letter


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
        self._pattern = any_case("|".join(alternatives))
        self._suffixes = suffixes

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        for match in self._pattern.finditer(text):
            start, end = match.span()
            # RE2's own \b knows only ASCII.
            if not (_splits_word(text, end) or (_splits_word(text, start) and not self._suffixes)):
                yield start, end


def _splits_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and is_spaced_letter(text[at - 1]) and is_spaced_letter(text[at])
