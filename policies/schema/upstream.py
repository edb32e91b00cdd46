"""`upstreams`: the servers that attempts go to."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from understudy.policies.documents import Names, Section, one_or_many
from understudy.policies.outcome import Usage
from understudy.policies.schema.fields import HttpUrl, VariableName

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

    def cost_usd(self, usage: Usage) -> float:
        input_usd = usage.input_tokens * self.input_usd_per_million
        return (input_usd + usage.output_tokens * self.output_usd_per_million) / 1e6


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
