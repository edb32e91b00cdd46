"""`rollout`: the steps by which a promoted variant takes over."""

from pydantic import Field, field_validator

from policies.documents import Section, WholePercent


class RolloutSettings(Section):
    steps_percent: tuple[WholePercent, ...] = Field(
        (10, 50, 100), description="The new variant's share at each step"
    )
    min_requests: int = Field(50, ge=1, description="Its requests at each step")
    watch_requests: int = Field(2000, ge=0, description="Its requests guarded after the last step")

    @field_validator("steps_percent")
    @classmethod
    def _rise_to_all(cls, steps: tuple[int, ...]) -> tuple[int, ...]:
        if list(steps) != sorted(set(steps) - {0}) or steps[-1:] != (100,):
            raise ValueError("The steps should rise and end at 100, such as [10, 50, 100]")
        return steps
