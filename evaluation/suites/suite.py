"""The suite file, and a suite once its cases have been read and their labels checked."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from understudy.evaluation.inputs.rows import plain_name
from understudy.evaluation.scoring.case_files import load_cases
from understudy.evaluation.scoring.cases import Case, as_text, fields_in
from understudy.evaluation.scoring.files import digest, settings_digest
from understudy.evaluation.scoring.scorers.registry import AnyScorer
from understudy.evaluation.scoring.scorers.values import Ranking
from understudy.evaluation.suites.conversation import ConversationSettings
from understudy.evaluation.suites.logged_cases import with_logs_read
from understudy.evaluation.suites.requests import RequestSettings
from understudy.evaluation.suites.resolver import ResolverSettings
from understudy.policies.config.documents import (
    Names,
    Percent,
    Section,
    load_document,
    mistake,
    one_or_many,
)
from understudy.policies.config.fields import (
    EmptyPatterns,
    JmesPath,
    Label,
    Milliseconds,
    RelativePath,
)
from understudy.policies.config.route import AnswerSettings
from understudy.policies.errors import ConfigError
from understudy.policies.routing import Variant


class Thresholds(Section):
    tolerance_points: Percent = Field(5, description="How far a score may drop below the baseline")
    min_pass_percent: Percent | None = Field(None, description="The lowest share of cases passed")
    max_empty_percent: Percent = Field(10, description="Of answerable cases, refusals included")
    max_failed_percent: Percent = Field(0, description="Errors and timeouts, after retries")
    max_unscored_percent: Percent = Field(5, description="Cases on which a scorer gave an error")
    max_p95_ratio: float = Field(1.5, ge=1, description="Times the baseline's p95, plus 250 ms")
    max_p95_ms: Milliseconds | None = Field(
        None, description="A fixed limit, in place of the ratio"
    )


class SuiteAnswer(Section):
    requires: JmesPath | None = Field(None, description="As in a route. By default, the route's")
    empty_if: EmptyPatterns = Field((), description="As in a route. By default, the route's")

    def over(self, route: AnswerSettings) -> AnswerSettings:
        return route.model_copy(update={key: value for key, value in self if value})


class SuiteSettings(Section):
    name: Label | None = Field(None, description="Its name in reports. By default, the file's")
    cases: Annotated[tuple[RelativePath, ...], BeforeValidator(one_or_many)] = Field(
        min_length=1, description="One or more files of cases"
    )
    models: Names = Field((), description="What to run when the command names nothing")
    request: RequestSettings = Field(default_factory=RequestSettings)
    answer: SuiteAnswer = Field(default_factory=SuiteAnswer)
    conversation: ConversationSettings | None = None
    resolver: ResolverSettings | None = None
    scorers: dict[Label, AnyScorer] = Field(description="Scorers by name")
    thresholds: Thresholds = Field(default_factory=Thresholds)
    baseline: RelativePath | None = Field(None, description="By default, SUITE.baseline.json")
    timeout_ms: Milliseconds = Field(120_000, description="For one call")
    max_output_tokens: int = Field(4096, ge=16, description="For a request that sets no limit")

    @model_validator(mode="after")
    def _something_is_scored(self) -> Self:
        if all(scorer.is_measurement for scorer in self.scorers.values()):
            raise mistake(["scorers"], "has none that can pass or miss. Add one, such as `equals`.")
        return self

    def case_fields(self) -> list[str]:
        persona = fields_in(self.conversation.persona) if self.conversation else []
        labels = [name for scorer in self.scorers.values() for name in scorer.case_fields()]
        return [*self.request.case_fields(), *persona, *labels]

    def helper_variants(self) -> list[Variant]:
        """The models that it calls besides those under test."""
        user = self.conversation and self.conversation.user
        judges = [variant for scorer in self.scorers.values() for variant in scorer.variants()]
        return [user.named(user.model), *judges] if user else judges


@dataclass(frozen=True)
class Suite:
    path: Path
    settings: SuiteSettings
    cases: list[Case]
    answer: AnswerSettings

    @property
    def name(self) -> str:
        is_generic = self.path.stem.lower() == "suite"
        return self.settings.name or (self.path.absolute().parent if is_generic else self.path).stem

    @property
    def baseline_path(self) -> Path:
        return self.settings.baseline or self.path.with_suffix(".baseline.json")

    @property
    def work_folder(self) -> Path:
        return self.path.parent / ".understudy"

    @cached_property
    def case_digests(self) -> dict[str, str]:
        return {
            case.id: digest({plain_name(key): value for key, value in case.fields.items()})
            for case in self.cases
        }

    @cached_property
    def scoring_digests(self) -> dict[str, str]:
        """By the key that each stands for. The prompt is left out: it is what is being tested."""
        settings = self.settings
        parts = {
            "answer.requires": self.answer.requires,
            "answer.empty_if": sorted(self.answer.empty_if) or None,
            "conversation": settings.conversation,
            "resolver": settings.resolver,
            **{f"scorers.{name}": scorer for name, scorer in settings.scorers.items()},
        }
        return {key: settings_digest(part) for key, part in parts.items() if part is not None}

    @cached_property
    def digest(self) -> str:
        """All that a run's scores depend on, the model apart."""
        settings = self.settings
        request = settings_digest(
            [settings.request, settings.max_output_tokens, settings.timeout_ms]
        )
        return digest([self.case_digests, self.scoring_digests, request])


def load_suite(path: Path, route_answer: AnswerSettings | None = None) -> Suite:
    """Runs no hook and calls no model. Raises ConfigError."""
    settings = load_document(path, SuiteSettings)
    fields = settings.case_fields()
    cases = load_cases(settings.cases, fields, partial(with_logs_read, settings.request, fields))
    suite = Suite(path, settings, cases, settings.answer.over(route_answer or AnswerSettings()))
    for case in () if settings.conversation else cases:
        for field in ("user_turns", "tool_results"):
            if case.items(field):
                fix = f"Add `conversation: {{}}` to {path}, or only the first reply is scored"
                raise case.mistake(field, fix)
    for name, scorer in settings.scorers.items():
        # A list, so that every case's label is checked.
        applicable = [case for case in cases if scorer.applies(case)]
        if not applicable:
            raise applies_to_no_case(suite, name)
        if isinstance(scorer.critical, str) and not any(map(scorer.is_critical, applicable)):
            raise ConfigError(
                f"{path}: scorers.{name}.critical is true of no case. Check the field's name, "
                "and put text in single quotes, as in priority == 'urgent'."
            )
        if isinstance(scorer, Ranking) and settings.resolver:
            _check_ids(scorer, settings.resolver, applicable)
    return suite


def applies_to_no_case(suite: Suite, name: str) -> ConfigError:
    scorer = suite.settings.scorers[name]
    fix = "Add a case that it applies to, or remove it."
    if scorer.when:
        fix = f"Check its `when`. {fix}"
    if wanted := scorer.case_fields():
        fields = ", ".join(list(suite.cases[0].fields)[:20])
        fix = f"It reads {', '.join(wanted)}, and the first case has {fields}. {fix}"
    return ConfigError(f"{suite.path}: scorers.{name} applies to no case. {fix}")


def _check_ids(scorer: Ranking, resolver: ResolverSettings, cases: list[Case]) -> None:
    """No answer could ever match a label that the snapshot lacks."""
    known = set(resolver.known.values())
    for case in () if resolver.hook else cases:
        if unknown := [each for each in map(as_text, scorer.labels(case)) if each not in known]:
            row, path = scorer.source(case)
            raise row.mistake(path, f"{resolver.snapshot} has no id {unknown[0]!r:.80}")
