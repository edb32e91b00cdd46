"""`upstreams`, `variants` and `posthog`: the servers and models that attempts go to, and
assignment by a flag."""

from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from understudy.policies.config.documents import (
    Names,
    Section,
    mistake,
    one_or_many,
)
from understudy.policies.config.fields import (
    HttpUrl,
    Label,
    SchemaFileField,
    TextFileField,
    VariableName,
)
from understudy.policies.config.params import Params
from understudy.policies.costs import Rates
from understudy.policies.routing import OPENROUTER, Variant

FormatName = Literal["chat", "responses", "messages"]
PrivacyLimit = Literal["zdr", "data_collection", "tee"]

OPENROUTER_DEFAULTS = {
    "kind": "openrouter",
    "base_url": "https://openrouter.ai/api/v1",
    "api_key_env": "OPENROUTER_API_KEY",
}
_PROVIDER_AT = {
    ".api.openai.com": "openai",
    ".openai.azure.com": "azure",
    ".api.anthropic.com": "anthropic",
}


class Price(Section):
    input_usd_per_million: float = Field(ge=0, description="Input tokens")
    output_usd_per_million: float = Field(ge=0, description="Output tokens")
    cache_read_usd_per_million: float | None = Field(
        None, ge=0, description="Prompt cache reads. By default the input price"
    )
    cache_write_usd_per_million: float | None = Field(
        None, ge=0, description="Prompt cache writes. By default 1.25 times the input price"
    )

    def rates(self) -> Rates:
        read, write = self.cache_read_usd_per_million, self.cache_write_usd_per_million
        return Rates(
            self.input_usd_per_million / 1e6,
            self.output_usd_per_million / 1e6,
            cache_read_token_usd=None if read is None else read / 1e6,
            cache_write_token_usd=None if write is None else write / 1e6,
        )


class Upstream(Section):
    base_url: HttpUrl = Field(description="The URL up to and including `/v1`")
    api_key_env: VariableName | None = Field(None, description="The variable that holds its key")
    kind: Literal["openrouter", "openai"] = Field(
        "openai", description="`openrouter`, or `openai` to send only standard fields"
    )
    formats: Annotated[tuple[FormatName, ...], BeforeValidator(one_or_many)] = Field(
        ("chat",), description="The wire formats that an `openai` server speaks"
    )
    provider: str | None = Field(
        None,
        description="Its slug in callers' `provider.only` and `ignore`. Implied for OpenAI, Azure "
        "and Anthropic",
    )
    extra_fields: Names = Field((), description="Further request fields that it understands")
    honours: Annotated[tuple[PrivacyLimit, ...], BeforeValidator(one_or_many)] = Field(
        (), description="Callers' privacy limits that it meets"
    )
    prices: dict[str, Price] = Field({}, description="Prices by model id, where none are published")

    @property
    def is_openrouter(self) -> bool:
        return self.kind == "openrouter"

    @cached_property
    def provider_slug(self) -> str | None:
        host = f".{urlsplit(self.base_url).hostname}"
        known = next((slug for end, slug in _PROVIDER_AT.items() if host.endswith(end)), None)
        return self.provider.lower() if self.provider else known


class ImpliedUpstream(Upstream):
    """OpenRouter, in a policy whose `upstreams` name only other servers."""


class PostHogSettings(Section):
    host: HttpUrl = Field("https://us.i.posthog.com", description="Your PostHog's address")
    project_key_env: VariableName = Field(
        "POSTHOG_PROJECT_KEY", description="The variable that holds the project key"
    )
    secret_key_env: VariableName = Field(
        "POSTHOG_SECRET_KEY", description="Likewise, the key for reading flags"
    )
    poll_seconds: int = Field(30, ge=5, description="How often flags are fetched")
    events: bool = Field(True, description="Send events")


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


# These would change who answers, what is asked, or the shape in which the caller reads it.
_NOT_PARAMS = ("model", "models", "fallbacks", "messages", "input", "stream")


class VariantSettings(Section):
    model: Label = Field(description="The model id")
    upstream: str = Field(OPENROUTER, description="An entry of `upstreams`")
    params: Params = Field(
        {}, description="Request fields to replace. `null` removes one, and `provider` is merged"
    )
    system_prompt_file: TextFileField | None = Field(
        None, description="Replaces the caller's system prompt, which `{{system}}` inserts"
    )
    response_schema_file: SchemaFileField | None = Field(
        None, description="Replaces the caller's response schema"
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_model_id(cls, typed: Any) -> Any:
        return {"model": typed} if isinstance(typed, str) else typed

    @field_validator("params")
    @classmethod
    def _only_parameters(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in _NOT_PARAMS:
            if key in params:
                raise mistake([key], "is not a parameter that a variant can set. Remove it.")
        if not isinstance(params.get("provider"), dict | None):
            raise mistake(["provider"], "should be a mapping, such as {sort: latency}.")
        return params

    def refuse_own_prompt(self, *keys: str) -> None:
        """For the validator of a judge, which has its own instructions."""
        for key in ("system_prompt_file", "response_schema_file"):
            if getattr(self, key):
                raise mistake([*keys, key], "would replace the judge's own. Remove it.")

    def named(self, name: str) -> Variant:
        prompt, schema = self.system_prompt_file, self.response_schema_file
        return Variant(
            name,
            self.model,
            self.upstream,
            self.params,
            system_prompt=prompt.text if prompt else None,
            response_schema=schema.content if schema else None,
        )
