"""`variants`: models with their own upstream, parameters, prompt or schema."""

from typing import Any

from pydantic import Field, JsonValue, field_validator, model_validator

from understudy.policies.documents import Section, mistake
from understudy.policies.schema.fields import Label, SchemaFileField, TextFileField
from understudy.policies.variant import OPENROUTER, Variant

# These would change who answers, what is asked, or the shape in which the caller reads it.
_NOT_PARAMS = ("model", "models", "fallbacks", "messages", "input", "stream")


class VariantSettings(Section):
    model: Label = Field(description="The model id")
    upstream: str = Field(OPENROUTER, description="An entry of `upstreams`")
    params: dict[str, JsonValue] = Field(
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
        if not isinstance(params.get("provider") or {}, dict):
            raise mistake(["provider"], "should be a mapping, such as {sort: latency}.")
        return params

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
