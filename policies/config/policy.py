"""The policy file as a whole."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from understudy.policies.config.defaults import in_defaults, with_defaults
from understudy.policies.config.documents import (
    KeyPath,
    Section,
    load_document,
    mistake,
    suggestion,
)
from understudy.policies.config.fields import Label
from understudy.policies.config.route import Route
from understudy.policies.config.services import (
    OPENROUTER_DEFAULTS,
    FlagAssignment,
    ImpliedUpstream,
    PostHogSettings,
    Upstream,
    VariantSettings,
)
from understudy.policies.routing import OPENROUTER

# The label of everything that the policy does not name.
OTHER = "other"


class Limits(Section):
    request_mb: float = Field(64, gt=0, description="A request's body, images included")
    json_depth: int = Field(128, ge=8, le=200, description="Nesting in a request's JSON")
    response_mb: float = Field(128, gt=0, description="The most kept in memory of one reply")
    event_mb: float = Field(32, gt=0, description="One event of a stream")
    in_flight: int = Field(4096, ge=1, description="Open requests per worker")
    in_flight_mb: float = Field(
        256, gt=0, description="Open requests' bodies per worker, and likewise their replies"
    )


class Policy(Section):
    routes: dict[Label, Route] = Field(description="Routes by name")
    defaults: dict[str, Any] = Field(
        {}, description="Route keys for every route. A route's own value wins, key by key"
    )
    upstreams: dict[Label, Upstream] = Field(
        {}, validate_default=True, description="Servers by name. `openrouter` needs no entry"
    )
    store: str = Field("sqlite:///understudy.db", description="A SQLite or PostgreSQL URL")
    limits: Limits = Field(default_factory=Limits)
    posthog: PostHogSettings | None = None

    def files(self) -> list[Path]:
        """The prompts and schemas that were read with it."""
        variants = [each for route in self.routes.values() for each in route.variants.values()]
        files = [f for v in variants for f in (v.system_prompt_file, v.response_schema_file)]
        return [file.path for file in files if file]

    def upstreams_in_use(self) -> dict[str, Upstream]:
        """A policy of local servers needs no key for OpenRouter, and sends nothing there."""
        used = {r.variant(name).upstream for r in self.routes.values() for _, name in r.mentions()}
        used |= {
            judge.upstream for route in self.routes.values() if (judge := route.gate.named_judge)
        }
        return {
            name: upstream
            for name, upstream in self.upstreams.items()
            if name in used or not isinstance(upstream, ImpliedUpstream)
        }

    @classmethod
    def with_plain_keys(cls, typed: Any) -> Any:
        typed = super().with_plain_keys(typed)
        return with_defaults(typed) if isinstance(typed, dict) and "defaults" in typed else typed

    @classmethod
    def where_written(cls, keys: KeyPath, typed: Any) -> KeyPath:
        return in_defaults(keys, typed) or keys

    @field_validator("upstreams", mode="before")
    @classmethod
    def _with_openrouter(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            return typed
        upstreams = {
            OPENROUTER if str(name).lower() == OPENROUTER else name: settings
            for name, settings in typed.items()
        }
        if upstreams and OPENROUTER not in upstreams:
            return upstreams | {OPENROUTER: ImpliedUpstream.model_validate(OPENROUTER_DEFAULTS)}
        try:
            given = Upstream.with_plain_keys(upstreams.get(OPENROUTER))
        except PydanticCustomError:
            # Validating the entry itself reports this under its full key.
            return upstreams
        if isinstance(given, dict):
            upstreams[OPENROUTER] = OPENROUTER_DEFAULTS | given
        return upstreams

    @field_validator("store")
    @classmethod
    def _known_database(cls, url: str) -> str:
        if not re.match(r"sqlite:///|postgres(ql)?(\+\w+)?://", url):
            raise mistake([], "should start with sqlite:/// or postgresql://.")
        return url

    @model_validator(mode="after")
    def _routes_are_told_apart(self) -> Self:
        if OTHER in self.routes:
            raise mistake(["routes", OTHER], "is the label of unrouted requests. Rename the route.")
        owners = {name: name for name in self.routes}
        for name, route in self.routes.items():
            for index, selector in enumerate(route.selectors):
                if (owner := owners.setdefault(selector.key, name)) != name:
                    raise mistake(
                        ["routes", name, "match", index],
                        f"is {str(selector)!r}, which already chooses route {owner}. "
                        "Keep it in one.",
                    )
        return self

    @model_validator(mode="after")
    def _services_exist(self) -> Self:
        for name, route in self.routes.items():
            models: dict[tuple[str, ...], VariantSettings] = {
                ("variants", key): each for key, each in route.variants.items()
            }
            if judge := route.gate.named_judge:
                models["gate", "quality", "model"] = judge
            for keys, model in models.items():
                if model.upstream not in self.upstreams:
                    raise mistake(
                        ["routes", name, *keys, "upstream"],
                        f"is {model.upstream!r}, which is not in upstreams. "
                        + suggestion(model.upstream, self.upstreams),
                    )
            if isinstance(route.assign, FlagAssignment) and not self.posthog:
                raise mistake(
                    ["routes", name, "assign"],
                    "names a PostHog flag. Add `posthog: {host: ...}` at the top of the policy.",
                )
        return self


def load_policy(path: Path) -> Policy:
    return load_document(path, Policy)
