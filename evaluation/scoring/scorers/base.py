"""What a scorer is. To add one, subclass `Scorer` in a module here and list it in `registry.py`.

Right, wrong, not applicable and "could not be scored" are four results. Whether a scorer applies
depends on the case alone, so that a model cannot leave the denominator by failing.
"""

from abc import abstractmethod
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Protocol, Self

from msgspec import Struct
from pydantic import Field, JsonValue, PlainValidator, TypeAdapter, model_validator

from understudy.evaluation.scoring.cases import MISSING, Case, Row, yes_or_no
from understudy.evaluation.scoring.comparisons import is_true_of, search
from understudy.evaluation.scoring.files import given_keys
from understudy.evaluation.scoring.hooks import Hook
from understudy.evaluation.scoring.transcript import Transcript, values_in
from understudy.policies.answers import Answer
from understudy.policies.config.documents import Percent, Section, mistake
from understudy.policies.config.fields import JmesPath
from understudy.policies.jsonio import JsonObject
from understudy.policies.routing import Variant


class ScoreStatus(StrEnum):
    PASSED = "passed"
    MISSED = "missed"
    NOT_APPLICABLE = "not_applicable"
    # The scorer could not decide. It stays in the denominator, and is never a pass.
    ERROR = "error"
    # A plain number, which is reported and decides nothing.
    MEASURED = "measured"


class Score(Struct, frozen=True, omit_defaults=True, gc=False):
    status: ScoreStatus
    value: float = 0
    note: str = ""


PASSED = Score(ScoreStatus.PASSED, 1)
NOT_APPLICABLE = Score(ScoreStatus.NOT_APPLICABLE)


def missed(note: str) -> Score:
    return Score(ScoreStatus.MISSED, 0, note)


def could_not_score(note: str) -> Score:
    return Score(ScoreStatus.ERROR, 0, note)


class Services(Protocol):
    """What a run lends a scorer, for one transcript."""

    async def call(self, variant: Variant, chat_body: JsonObject) -> Answer:
        """Calls a model within the run's spend cap, with its retries, recording and replay.

        A failed call comes back in `Answer.failure`. Make calls one at a time, in a fixed order.
        """

    async def ask(self, hook: Hook, question: JsonObject) -> Any: ...

    async def resolve(self, item: Any) -> str | None:
        """The id of something that an answer names, by the suite's `resolver`."""


def _always_or_when(typed: Any) -> bool | str:
    always = yes_or_no(typed) if len(str(typed)) > 1 else None
    return TypeAdapter(JmesPath).validate_python(typed) if always is None else always


class Scorer(Section):
    type: str = Field(description="The kind of scorer")
    when: JmesPath | None = Field(None, description="A JMESPath that picks the cases it applies to")
    critical: Annotated[bool | str, PlainValidator(_always_or_when)] = Field(
        False, description="Whether one miss fails the run: true, or a JMESPath on the case"
    )
    pass_at: float | None = Field(None, gt=0, le=1, description="The lowest score that passes")
    min_percent: Percent | None = Field(None, description="The lowest mean score that passes a run")
    tolerance_points: Percent | None = Field(None, description="Replaces the suite's, for this one")

    @abstractmethod
    async def score(self, transcript: Transcript, services: Services) -> Score: ...

    def has_label(self, case: Case) -> bool:
        """Whether the case gives it something to check. Raises ConfigError for a bad label."""
        return True

    def case_fields(self) -> Sequence[str]:
        """The fields of a case that it reads."""
        return ()

    def variants(self) -> Sequence[Variant]:
        """The models that it calls, so that their keys and prices are checked first."""
        return ()

    def distrust(self) -> str | None:
        """Why its scores may be shown but decide nothing, and what to do about it."""
        return None

    @property
    def is_measurement(self) -> bool:
        return False

    def definition(self) -> JsonObject:
        """All that its scores depend on. A change makes baselines incomparable."""
        limits = ("min_percent", "tolerance_points")
        return {key: value for key, value in given_keys(self).items() if key not in limits}

    def applies(self, case: Case) -> bool:
        return (not self.when or is_true_of(self.when, case)) and self.has_label(case)

    def is_critical(self, case: Case) -> bool:
        if isinstance(self.critical, bool):
            return self.critical
        return is_true_of(self.critical, case)

    def graded(self, value: float, note: str = "") -> Score:
        """For a score between 0 and 1."""
        return Score(
            ScoreStatus.PASSED if value >= (self.pass_at or 1) else ScoreStatus.MISSED, value, note
        )


class FieldScorer(Scorer):
    """Reads a part of the answer."""

    field: JmesPath | None = Field(None, description="A JMESPath into the answer's JSON")

    def value_in(self, transcript: Transcript) -> Any:
        """MISSING where a field is wanted and the answer is not JSON."""
        if not self.field:
            return transcript.answer.text.strip()
        document = transcript.document
        return MISSING if document is MISSING else search(self.field, document)

    def text_in(self, transcript: Transcript) -> str:
        return "\n".join(values_in(self.value_in(transcript))) if self.field else transcript.said


class Labelled(Scorer):
    """Compares with a label from the case, or with one value for all cases."""

    expected: str | None = Field(None, description="The case's field that holds the label")
    value: JsonValue = Field(None, description="The label of every case, in place of `expected`")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.expected and self._has_value:
            raise mistake(["value"], "cannot stand beside `expected`. Remove one of the two.")
        return self

    @property
    def _has_value(self) -> bool:
        return "value" in self.model_fields_set

    def definition(self) -> JsonObject:
        return super().definition() | ({"value": self.value} if self._has_value else {})

    def source(self, case: Case) -> tuple[Row, str]:
        """The row that holds the label, and the label's path in it."""
        if self._has_value:
            return Row({"value": self.value}, lambda: f"A {self.type} scorer", False), "value"
        return case, self.expected or "expected"

    def label(self, case: Case) -> Any:
        row, path = self.source(case)
        return row.structure(path)

    def has_label(self, case: Case) -> bool:
        return self.label(case) is not MISSING

    def case_fields(self) -> Sequence[str]:
        return () if self._has_value else (self.expected or "expected",)


class ListLabelled(Labelled):
    """Has a list for its label. A case whose list is empty gives it nothing to check."""

    separator: str = Field("", max_length=1, description="Splits a label that is one text")

    @property
    def allows_commas(self) -> bool:
        """Whether a cell with a comma in it may be taken for one item without asking."""
        return False

    def labels(self, case: Case) -> list[Any]:
        row, path = self.source(case)
        return row.items(path, self.separator)

    def has_label(self, case: Case) -> bool:
        label = self.label(case)
        row, path = self.source(case)
        is_one_line = row.is_untyped and isinstance(label, str) and "\n" not in label
        if is_one_line and not (self.separator or self.allows_commas) and set(label) & set(",;|"):
            raise case.mistake(
                path, 'It could be one item or several. Write ["a", "b"], or set `separator`'
            )
        return bool(self.labels(case))


def shown(value: Any) -> str:
    return "no JSON" if value is MISSING else f"{value!r:.120}"
