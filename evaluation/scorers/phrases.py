"""Scorers for text that an answer must have, or must not."""

import unicodedata
from functools import lru_cache
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, Field

from understudy.evaluation.scorers.base import (
    PASSED,
    FieldScorer,
    ListLabelled,
    Score,
    Services,
    missed,
    shown,
)
from understudy.evaluation.suites.cases import MISSING, Case, as_text
from understudy.evaluation.suites.transcript import Transcript

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """RE2, whose time is linear in the text whatever the pattern. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise ValueError("It should be a regular expression with no lookaround") from None


def _checked(pattern: str) -> str:
    compiled(pattern)
    return pattern


Pattern = Annotated[str, AfterValidator(_checked)]


def folded(text: str, *, keep_case: bool = False) -> str:
    """Models break lines and curl apostrophes where a label does not."""
    plain = " ".join(unicodedata.normalize("NFKC", text).translate(_STRAIGHT_QUOTES).split())
    return plain if keep_case else plain.casefold()


class _Phrases(FieldScorer, ListLabelled):
    regex: bool = Field(False, description="The labels are regular expressions")
    case_sensitive: bool = Field(False, description="Letter case matters")

    def labels(self, case: Case) -> list[Any]:
        # A blank phrase is in every answer.
        return [each for each in super().labels(case) if as_text(each).strip()]

    def has_label(self, case: Case) -> bool:
        try:
            if self.regex:
                self.present(case, "")
        except ValueError as error:
            record, path = self.source(case)
            raise record.mistake(path, str(error)) from None
        return super().has_label(case)

    def present(self, case: Case, text: str) -> dict[str, bool]:
        phrases = map(as_text, self.labels(case))
        if self.regex:
            flags = "" if self.case_sensitive else "(?i)"
            return {each: bool(compiled(flags + each).search(text)) for each in phrases}
        text = folded(text, keep_case=self.case_sensitive)
        return {each: folded(each, keep_case=self.case_sensitive) in text for each in phrases}


class Contains(_Phrases):
    @property
    def allows_commas(self) -> bool:
        return True

    async def score(self, transcript: Transcript, services: Services) -> Score:
        present = self.present(transcript.case, self.text_in(transcript))
        if lacking := [phrase for phrase, is_there in present.items() if not is_there]:
            return self.graded(1 - len(lacking) / len(present), f"lacks {shown(lacking)}")
        return PASSED


class Forbids(_Phrases):
    @property
    def allows_commas(self) -> bool:
        # No answer holds a whole list word for word, so it would pass unseen.
        return self.regex

    async def score(self, transcript: Transcript, services: Services) -> Score:
        if self.field and self.value_in(transcript) in (MISSING, None):
            return missed(f"the answer has no {self.field}")
        present = self.present(transcript.case, self.text_in(transcript))
        found = [phrase for phrase, is_there in present.items() if is_there]
        return missed(f"says {shown(found)}") if found else PASSED
