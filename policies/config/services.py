"""`upstreams` and `posthog`: the servers that attempts go to, and assignment by a flag."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from understudy.policies.config.documents import Names, Section, one_or_many
from understudy.policies.config.fields import HttpUrl, VariableName
from understudy.policies.costs import Rates

FormatName = Literal["chat", "responses", "messages"]
PrivacyLimit = Literal["zdr", "data_collection", "tee"]

OPENROUTER_DEFAULTS = {
    "kind": "openrouter",
    "base_url": "https://openrouter.ai/api/v1",
    "api_key_env": "OPENROUTER_API_KEY",
}


class Price(Section):
    input_usd_per_million: float = Field(ge=0, description="Price of a million input tokens")
    output_usd_per_million: float = Field(ge=0, description="Price of a million output tokens")

    def rates(self) -> Rates:
        return Rates(self.input_usd_per_million / 1e6, self.output_usd_per_million / 1e6)


class Upstream(Section):
    base_url: HttpUrl = Field(description="The URL up to and including `/v1`")
    api_key_env: VariableName | None = Field(None, description="The variable that holds its key")
    kind: Literal["openrouter", "openai"] = Field(
        "openai", description="An `openai` server is sent only the vendor's standard fields"
    )
    formats: Annotated[tuple[FormatName, ...], BeforeValidator(one_or_many)] = Field(
        ("chat",), description="The wire formats that an `openai` server speaks"
    )
    extra_fields: Names = Field((), description="Further request fields that it understands")
    honours: Annotated[tuple[PrivacyLimit, ...], BeforeValidator(one_or_many)] = Field(
        (), description="Callers' privacy limits that it meets. Requests with others skip it"
    )
    prices: dict[str, Price] = Field({}, description="Prices by model id, where none are published")

    @property
    def is_openrouter(self) -> bool:
        return self.kind == "openrouter"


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
