"""Scorers for whether a model answers when it can, and holds back when it cannot."""

from pydantic import Field

from understudy.evaluation.scorers.base import PASSED, FieldScorer, Score, Services, missed, shown
from understudy.evaluation.scorers.phrases import folded
from understudy.evaluation.suites.cases import Case
from understudy.evaluation.suites.transcript import Transcript
from understudy.policies.answers import UNANSWERED
from understudy.policies.config.documents import Names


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
