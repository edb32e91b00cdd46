"""`gate`: what a candidate must prove before it may serve."""

from pydantic import Field

from policies.documents import Percent, Section
from policies.schema.fields import JmesPath, Milliseconds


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
    verdict_days: float = Field(
        14, gt=0, le=3650, description="How long a pass or a fail stands before a new trial begins"
    )
