"""`sample` and `shadow`: which requests are kept, and who replays them."""

from typing import Annotated, Literal

import re2
from pydantic import AfterValidator, BeforeValidator, Field

from understudy.policies.documents import Names, Percent, Section, one_or_many


def _pattern(pattern: str) -> str:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error:
        raise ValueError("It is not an RE2 pattern (RE2 has no lookaround)") from None
    return pattern


Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_pattern)], ...], BeforeValidator(one_or_many)
]


class SampleSettings(Section):
    percent: Percent | None = Field(
        None, description="Share of requests to keep: 100 where `shadow` is set, else 0"
    )
    keep_days: float = Field(14, gt=0, le=3650, description="Samples are erased after this long")
    redact_keys: Names = Field((), description="JSON keys whose values are removed")
    redact_patterns: Patterns = Field((), description="RE2 patterns to remove")
    keep_patterns: Patterns = Field((), description="RE2 patterns to leave in")
    name_model: str | None = Field(
        None, description="A local model that finds names in free text: a hub id or a folder"
    )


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
        "deny", description="`deny` keeps replays from providers that may store or train on them"
    )
