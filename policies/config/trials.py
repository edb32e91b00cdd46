"""`sample`, `shadow` and `gate`: which requests are kept, who replays them, and what a candidate
must prove before it may serve."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from understudy.policies.config.documents import Names, Percent, Section, mistake, one_or_many
from understudy.policies.config.fields import JmesPath, Milliseconds, Patterns, RelativePath
from understudy.policies.config.services import VariantSettings


class SampleSettings(Section):
    percent: Percent | None = Field(
        None, description="Share of requests to keep: 100 where `shadow` is set, else 0"
    )
    keep_days: float = Field(14, gt=0, le=3650, description="Samples are erased after this long")
    max_mb: float = Field(500, gt=0, description="Room for the route's samples and replays")
    media: Literal["skip", "keep"] = Field(
        "skip", description="`skip` or `keep` requests with media, which cannot be sanitized"
    )
    names: Literal["remove", "introduced"] = Field(
        "remove", description="`remove` all names, or only those that a text has `introduced`"
    )
    redact_keys: Names = Field((), description="JSON keys whose values are removed")
    redact_patterns: Patterns = Field((), description="RE2 patterns to remove")
    keep_patterns: Patterns = Field((), description="RE2 patterns to leave in")
    name_model: str | None = Field(
        None, description="A local model that finds names in free text: a hub id or a folder"
    )

    @property
    def max_bytes(self) -> float:
        return self.max_mb * 2**20

    @property
    def sanitizer_rules(self) -> dict[str, Any]:
        return {
            "redact_keys": self.redact_keys,
            "redact_patterns": self.redact_patterns,
            "keep_patterns": self.keep_patterns,
            "names": self.names,
            "name_model": self.name_model,
        }


class ShadowSettings(Section):
    candidates: Names = Field((), description="Variants to score. Held variants are scored too")
    max_usd_per_day: float = Field(gt=0, description="The cap on replays and judges, per UTC day")
    concurrency: int = Field(
        4, ge=1, le=256, description="Samples that one evaluator replays at a time"
    )
    max_output_tokens: int = Field(
        4096, ge=16, description="The output limit of a replay whose request sets none"
    )
    data_collection: Literal["deny", "allow"] = Field(
        "deny", description="`deny` or `allow` providers that may store or train on replays"
    )


@dataclass(frozen=True)
class GateFile:
    """A judge or a suite. It is read when the gate is asked, and not with the policy."""

    # As in the policy, which is the same from every folder. The ledger records this.
    written: str
    path: Path

    @property
    def name(self) -> str:
        file = Path(self.written)
        return (file.parent.name if file.stem.lower() in ("judge", "suite") else "") or file.stem


def _gate_file(typed: Any, info: ValidationInfo) -> GateFile:
    if not isinstance(typed, str) or not typed.strip():
        raise ValueError("It should be the path of a file")
    return GateFile(typed, TypeAdapter(RelativePath).validate_python(typed, context=info.context))


def _named_apart(files: tuple[GateFile, ...]) -> tuple[GateFile, ...]:
    first: dict[str, int] = {}
    for index, file in enumerate(files):
        if first.setdefault(file.name, index) != index:
            raise mistake([index], f"would be a second check named {file.name}. Rename its file.")
    return files


_GateFileField = Annotated[
    GateFile,
    PlainValidator(_gate_file, json_schema_input_type=str),
    PlainSerializer(lambda file: file.written, return_type=str),
]
GateFiles = Annotated[
    tuple[_GateFileField, ...], BeforeValidator(one_or_many), AfterValidator(_named_apart)
]


_ID_OR_KEYS = WithJsonSchema({"type": ["string", "object", "null"]})


class QualitySettings(Section):
    model: Annotated[VariantSettings | None, _ID_OR_KEYS] = Field(
        None,
        description="The judge: a model id",
    )

    @field_validator("model")
    @classmethod
    def _keeps_its_prompt(cls, model: VariantSettings | None) -> VariantSettings | None:
        if model:
            model.refuse_own_prompt()
        return model


def _quality_setting(typed: Any, info: ValidationInfo) -> str | QualitySettings:
    word = str(typed).strip().lower()
    if word in ("off", "false", "no"):
        return "off"
    if word in ("on", "true", "yes") or isinstance(typed, dict):
        return QualitySettings.model_validate(
            typed if isinstance(typed, dict) else {}, context=info.context
        )
    if "/" in word:
        return QualitySettings.model_validate({"model": typed})
    raise ValueError("It should be off, or name a judge as in {model: x-ai/grok-5}")


_Quality = Literal["off"] | QualitySettings
QualitySetting = Annotated[
    _Quality,
    PlainValidator(_quality_setting, json_schema_input_type=_Quality),
    PlainSerializer(lambda it: it if it == "off" else it.model_dump(mode="json"), return_type=Any),
]


class GateSettings(Section):
    confidence: float = Field(0.95, ge=0.5, lt=1, description="How sure each check must be")
    empty_margin_points: float = Field(
        5, gt=0, lt=100, description="How much more often a candidate may be empty or refuse"
    )
    failure_margin_points: float = Field(3, gt=0, lt=100, description="How much more it may fail")
    slow_margin_points: float = Field(5, gt=0, lt=100, description="How much more it may be slow")
    slow_after_ms: Milliseconds | None = Field(
        None, description="What slow means. By default 1.5 x the incumbent's p95, plus 250 ms"
    )
    max_empty_percent: Percent | None = Field(
        None, description="A limit on its empty rate, whatever the incumbent's"
    )
    max_cost_ratio: float | None = Field(
        None, gt=0, description="A limit on its cost, as a multiple of the incumbent's"
    )
    agree_on: JmesPath | None = Field(
        None, description="A JMESPath on which it must agree with live answers"
    )
    agreement_margin_points: float = Field(
        10, gt=0, lt=100, description="How much more it may disagree, on tools or on `agree_on`"
    )
    quality: QualitySetting = Field(
        default_factory=QualitySettings, description="The built-in judge of answers, or `off`"
    )
    judges: GateFiles = Field((), description="Files of your own judges, which replace that one")
    judge_margin_points: float = Field(
        10, gt=0, lt=100, description="How much worse a judge may find it, on a scale of 100"
    )
    max_judge_errors_percent: Percent = Field(
        5, description="With more of a judge's verdicts missing, its check is inconclusive"
    )
    suites: GateFiles = Field((), description="Files of suites that it must have passed")
    verdict_days: float = Field(
        14, gt=0, le=3650, description="How long a verdict stands before a new trial"
    )

    @property
    def named_judge(self) -> VariantSettings | None:
        return None if self.quality == "off" else self.quality.model
