"""`rollout` and `alerts`: the steps by which a promoted variant takes over, what users' feedback
may say about it, and who is told of trouble."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from understudy.policies.config.documents import Percent, Section, WholePercent
from understudy.policies.config.fields import HttpUrl, VariableName

# A name is stored and shown, so it must not be room for a user's own words.
FEEDBACK_NAME = re.compile(r"\w[\w .'-]{0,63}")


def _feedback_name(name: str) -> str:
    if not FEEDBACK_NAME.fullmatch(name):
        raise ValueError("Use up to 64 letters, digits, spaces and - _ . ' only")
    return name


class FeedbackGuard(Section):
    bad: bool = Field(description="The value that is a complaint: true for `none_match`")
    margin_points: float = Field(
        5, gt=0, lt=100, description="How many more complaints per 100 replies are tolerated"
    )


class RolloutSettings(Section):
    steps_percent: tuple[WholePercent, ...] = Field(
        (10, 50, 100), description="The new variant's share at each step"
    )
    min_requests: int = Field(50, ge=1, description="Its requests at each step")
    watch_requests: int = Field(2000, ge=0, description="Its requests guarded after the last step")
    feedback: dict[Annotated[str, AfterValidator(_feedback_name)], FeedbackGuard] = Field(
        {}, description="Feedback, by name, that can roll a new variant back"
    )

    @field_validator("steps_percent")
    @classmethod
    def _rise_to_all(cls, steps: tuple[int, ...]) -> tuple[int, ...]:
        if list(steps) != sorted(set(steps) - {0}) or steps[-1:] != (100,):
            raise ValueError("The steps should rise and end at 100, such as [10, 50, 100]")
        return steps


class AlertSettings(Section):
    normal_empty_percent: Percent | None = Field(
        None, description="The usual empty rate. By default, learned"
    )
    webhook_url_env: VariableName | None = Field(
        None, description="The variable that holds a webhook's URL"
    )
    webhook_format: Literal["auto", "slack", "discord", "teams"] = Field(
        "auto", description="`slack`, `discord` or `teams`. `auto` goes by the host, else `slack`"
    )
    console_url: HttpUrl | None = Field(
        None, description="The console's address, for links. By default the one that `serve` prints"
    )
