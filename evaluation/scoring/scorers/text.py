"""Scorers for what an answer says: phrases that it must have or must not, identifiers in which one
wrong character finds the wrong record, and whether it holds back when it should."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Self

import re2
from pydantic import AfterValidator, Field, model_validator

from understudy.evaluation.scoring.cases import MISSING, Case, as_text
from understudy.evaluation.scoring.comparisons import has_token
from understudy.evaluation.scoring.scorers.base import (
    PASSED,
    FieldScorer,
    ListLabelled,
    Score,
    Services,
    missed,
    shown,
)
from understudy.evaluation.scoring.transcript import Transcript, readable, values_in
from understudy.policies.answers import UNANSWERED
from understudy.policies.config.documents import Names, mistake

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
            row, path = self.source(case)
            raise row.mistake(path, str(error)) from None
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


class Verbatim(FieldScorer, ListLabelled):
    async def score(self, transcript: Transcript, services: Services) -> Score:
        text = self.text_in(transcript)
        if not self.field:
            text = "\n".join([text, *(readable(call.arguments) for call in transcript.tool_calls)])
        wanted = [as_text(label) for label in self.labels(transcript.case)]
        if lacking := [each for each in wanted if not has_token(text, each)]:
            return self.graded(1 - len(lacking) / len(wanted), f"did not copy {shown(lacking)}")
        return PASSED


class Cites(FieldScorer):
    pattern: Pattern | None = Field(None, description="What an id looks like, to find it in text")
    optional: bool = Field(False, description="An answer that cites nothing passes")

    @model_validator(mode="after")
    def _can_find_ids(self) -> Self:
        if not (self.field or self.pattern):
            raise mistake([], "needs `field` or `pattern`, to find the ids in an answer.")
        return self

    async def score(self, transcript: Transcript, services: Services) -> Score:
        cited = self._cited(transcript)
        if not cited:
            return PASSED if self._may_be_silent(transcript.case) else missed("cites nothing")
        if invented := [each for each in cited if not has_token(transcript.shown, each)]:
            note = f"cites {shown(invented)}, which it was not given"
            return self.graded(1 - len(invented) / len(cited), note)
        return PASSED

    def _may_be_silent(self, case: Case) -> bool:
        return self.optional or not case.answerable

    def _cited(self, transcript: Transcript) -> Sequence[str]:
        if not self.pattern:
            return list(dict.fromkeys(values_in(self.value_in(transcript))))
        pattern = compiled(self.pattern)
        found = (
            each[min(1, pattern.groups)] for each in pattern.finditer(self.text_in(transcript))
        )
        return list(dict.fromkeys(filter(None, found)))


class _Answering(FieldScorer):
    phrases: Names = Field((), description='Words that mean no answer, such as "I don\'t know"')

    def holds_back(self, transcript: Transcript) -> bool:
        if transcript.outcome in UNANSWERED:
            return True
        found = self.value_in(transcript)
        if self.field and (found is None or found is False or found in ("", [], {})):
            return True
        return any(folded(each) in folded(self.text_in(transcript)) for each in self.phrases)


class Answers(_Answering):
    def has_label(self, case: Case) -> bool:
        return case.answerable

    async def score(self, transcript: Transcript, services: Services) -> Score:
        return missed("gave no answer") if self.holds_back(transcript) else PASSED


class Abstains(_Answering):
    def has_label(self, case: Case) -> bool:
        return not case.answerable

    async def score(self, transcript: Transcript, services: Services) -> Score:
        if self.holds_back(transcript):
            return PASSED
        return missed(f"has no answer, yet it gave {shown(self.value_in(transcript))}")
