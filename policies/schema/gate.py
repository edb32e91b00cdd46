"""`gate`: what a candidate must prove before it may serve."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
)

from understudy.policies.documents import Percent, Section, mistake, one_or_many
from understudy.policies.schema.fields import JmesPath, Milliseconds, RelativePath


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


class GateSettings(Section):
    confidence: float = Field(0.95, ge=0.5, lt=1, description="Per check, per trial")
    empty_margin_points: float = Field(
        5, gt=0, lt=100, description="How much more often it may be empty or refuse"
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
    judges: GateFiles = Field((), description="Files of judges that compare each pair's answers")
    judge_margin_points: float = Field(
        10, gt=0, lt=100, description="How much worse a judge may find it, on a scale of 100"
    )
    max_judge_errors_percent: Percent = Field(
        5, description="With more of a judge's verdicts missing, its check is inconclusive"
    )
    suites: GateFiles = Field((), description="Files of suites that it must have passed")
    verdict_days: float = Field(
        14, gt=0, le=3650, description="How long a pass or a fail stands before a new trial begins"
    )
