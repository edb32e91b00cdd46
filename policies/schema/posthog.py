"""`posthog`, and assignment by one of its flags."""

from typing import Any

from pydantic import Field, field_validator

from understudy.policies.documents import Section
from understudy.policies.schema.fields import HttpUrl, VariableName


class PostHogSettings(Section):
    host: HttpUrl = Field("https://us.i.posthog.com", description="Your PostHog's address")
    project_key_env: VariableName = Field(
        "POSTHOG_PROJECT_KEY", description="The variable that holds the project key"
    )
    secret_key_env: VariableName = Field(
        "POSTHOG_SECRET_KEY", description="The variable that holds the key for reading flags"
    )
    poll_seconds: int = Field(30, ge=5, description="How often flags are fetched")
    events: bool = Field(True, description="Send generation and rollout events")


class FlagAssignment(Section):
    posthog_flag: str = Field(description="The flag's key")
    variants: dict[str, str] = Field(min_length=1, description="The variant for each flag value")

    @field_validator("variants", mode="before")
    @classmethod
    def _values_as_text(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            return typed
        return {flag_value_text(value): variant for value, variant in typed.items()}


def flag_value_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
