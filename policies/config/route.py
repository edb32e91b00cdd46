"""A route of an application, with the variants that may answer it."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from understudy.policies.answers import Answer, Requirement
from understudy.policies.config.documents import (
    KeyPath,
    Names,
    Percent,
    Section,
    WholePercent,
    mistake,
    suggestion,
)
from understudy.policies.config.fields import (
    EmptyPatterns,
    JmesPath,
    Label,
    Milliseconds,
)
from understudy.policies.config.matches import Matches, Selector
from understudy.policies.config.rollouts import AlertSettings, RolloutSettings
from understudy.policies.config.services import FlagAssignment, VariantSettings
from understudy.policies.config.trials import GateSettings, SampleSettings, ShadowSettings
from understudy.policies.errors import ConfigError
from understudy.policies.routing import Variant

MODEL_ID = re.compile(r"[~@]?[\w.-]+/[\w.:/@+-]{1,160}", re.ASCII)
# `strict+openai/gpt-5.4-mini` is the variant `strict`, on that model.
SWAP = "+"


def _hedge_setting(typed: Any) -> int | str:
    text = str(typed).strip().lower()
    if text in ("off", "false"):
        return "off"
    if re.fullmatch(r"p[5-9][0-9]", text):
        return text
    if number := re.fullmatch(r"([0-9]+)(\.0)? ?(ms)?", text):
        return int(number[1])
    raise ValueError("It should be milliseconds such as 2000, a percentile from p50 to p99, or off")


def _assign_setting(typed: Any, info: ValidationInfo) -> str | FlagAssignment:
    if isinstance(typed, dict):
        return FlagAssignment.model_validate(typed, context=info.context)
    if (text := str(typed).strip().lower()) in ("request", "user"):
        return text
    raise ValueError("It should be request, user, or {posthog_flag: KEY, variants: {true: NAME}}")


def _avoid_setting(typed: Any) -> str:
    text = str(typed).strip().lower()
    return "off" if text == "false" else text


HedgeSetting = Annotated[int | str, BeforeValidator(_hedge_setting)]
_Assign = Literal["request", "user"] | FlagAssignment
AssignSetting = Annotated[_Assign, PlainValidator(_assign_setting, json_schema_input_type=_Assign)]


class AnswerSettings(Section):
    requires: JmesPath | None = Field(
        None, description="A JMESPath that must find something in the answer's JSON"
    )
    empty_if: EmptyPatterns = Field(
        (), description="RE2 patterns. An answer whose text matches one is empty"
    )
    on_empty: Literal["auto", "fallback", "return"] = Field(
        "auto", description="What to do when either finds an answer empty"
    )

    def requirement(self) -> Requirement | None:
        return Requirement(self.requires, self.empty_if) if self.requires or self.empty_if else None

    def is_well_formed(self, empty: Answer) -> bool:
        """Whether `on_empty` applies. Only the application knows if silence may end a tool loop."""
        return not empty.is_blank or (empty.is_silent_turn and self.on_empty == "return")


class BreakerSettings(Section):
    failures: int = Field(5, ge=1, description="Consecutive failures or stalls that open it")
    cooldown_ms: Milliseconds = Field(15_000, description="The wait before a probe")


class Route(Section):
    primary: str = Field(description="The variant or model id that should serve")
    match: Matches = Field(
        (), description="Model ids that also choose this route, alone or with conditions"
    )
    variants: dict[Label, VariantSettings] = Field({}, description="Named variants")
    split: dict[str, WholePercent] = Field(
        {}, description="Percent of requests per arm. The primary takes the rest"
    )
    override: dict[str, Annotated[str, Field(min_length=1)]] = Field(
        {}, description="Variants that skip the gate, each with the reason"
    )
    assign: AssignSetting = Field("request", description="`request`, `user` or a PostHog flag")
    fallback: Names = Field((), description="Variants to try next, in order")
    hedge_after_ms: HedgeSetting = Field(
        "p95", description="When a fallback is raced: milliseconds, a learned `pNN`, or `off`"
    )
    hedge_waste_percent: Percent = Field(10, description="Needless hedges allowed per 100 requests")
    attempt_timeout_ms: Milliseconds | None = Field(
        None, description="The time limit of one attempt"
    )
    # Just inside the ten minutes after which OpenAI's and Anthropic's SDKs send a request again.
    deadline_ms: Milliseconds = Field(
        570_000, description="The time limit of all attempts together"
    )
    # Some models go quiet for minutes while they write a long tool call.
    stream_idle_ms: Milliseconds = Field(
        300_000, description="The longest pause in a winning stream"
    )
    stream_max_ms: Milliseconds = Field(1_800_000, description="The time limit of a winning stream")
    stream_commit: Literal["output", "reasoning", "complete"] = Field(
        "output", description="When a stream wins and starts to flow"
    )
    stream_upstream: bool = Field(
        False, description="Stream plain requests upstream, to see a stall early"
    )
    keep_alive_ms: Milliseconds | None = Field(
        None, description="Send a 200, then padding this often, until an attempt wins"
    )
    avoid_providers: Annotated[Literal["auto", "off"], BeforeValidator(_avoid_setting)] = Field(
        "auto", description="Avoid a provider that does much worse than the others"
    )
    breaker: BreakerSettings = Field(default_factory=BreakerSettings)
    answer: AnswerSettings = Field(default_factory=AnswerSettings)
    sample: SampleSettings = Field(default_factory=SampleSettings)
    shadow: ShadowSettings | None = None
    gate: GateSettings = Field(default_factory=GateSettings)
    rollout: RolloutSettings = Field(default_factory=RolloutSettings)
    alerts: AlertSettings = Field(default_factory=AlertSettings)

    @property
    def selectors(self) -> list[Selector]:
        return [Selector(it) if isinstance(it, str) else it.selector for it in self.match]

    @property
    def sample_percent(self) -> float:
        if self.sample.percent is not None:
            return self.sample.percent
        return 100 if self.shadow else 0

    @property
    def hedge_percentile(self) -> int | None:
        setting = str(self.hedge_after_ms)
        return int(setting[1:]) if setting.startswith("p") else None

    def knows(self, name: str) -> bool:
        return name in self.variants or bool(self._swapped(name) or MODEL_ID.fullmatch(name))

    def variant(self, name: str) -> Variant:
        """A bare model id works wherever a name does."""
        settings = self.variants.get(name)
        return settings.named(name) if settings else self._swapped(name) or Variant(name, name)

    def in_place_of(self, incumbent: Variant, candidate: Variant) -> Variant:
        """A bare model takes over the incumbent's prompt, schema, parameters and privacy limits."""
        is_plain = not (incumbent.params or incumbent.system_prompt or incumbent.response_schema)
        if is_plain or candidate.name != candidate.model or candidate.name in self.variants:
            return candidate
        swapped = self._swapped(f"{incumbent.name.partition(SWAP)[0]}{SWAP}{candidate.model}")
        if swapped and swapped == incumbent.on_model(swapped.name, candidate.model):
            return swapped
        raise ConfigError(
            f"The incumbent {incumbent.name} has settings that the policy no longer holds, so "
            f"{candidate.name} cannot be given them. Restore that variant, or name one of your own."
        )

    def _swapped(self, name: str) -> Variant | None:
        base, _, model = name.partition(SWAP)
        if base not in self.variants or not MODEL_ID.fullmatch(model):
            return None
        return self.variants[base].named(base).on_model(name, model)

    def mentions(self) -> Iterator[tuple[KeyPath, str]]:
        """Each place where the route names a variant."""
        yield ["primary"], self.primary
        yield from ((["split", name], name) for name in self.split)
        yield from ((["override", name], name) for name in self.override)
        yield from ((("fallback", index), name) for index, name in enumerate(self.fallback))
        for index, name in enumerate(self.shadow.candidates if self.shadow else ()):
            yield ["shadow", "candidates", index], name
        if isinstance(self.assign, FlagAssignment):
            for value, name in self.assign.variants.items():
                yield ["assign", "variants", value], name

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for keys, name in self.mentions():
            if not self.knows(name):
                hint = suggestion(name, self.variants) if self.variants else ""
                raise mistake(
                    keys,
                    f"is {name!r}, which is neither one of this route's variants nor a model id "
                    f"such as openai/gpt-5.4-mini. {hint or 'Write the id in full.'}",
                )
        return self

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if (total := sum(self.split.values())) > 100:
            raise mistake(["split"], f"adds up to {total}%. Lower the shares to 100% or less.")
        if self.primary in self.split and total != 100:
            raise mistake(
                ["split", self.primary],
                f"is {self.split[self.primary]}, but the primary takes whatever the arms leave. "
                "Remove it from split.",
            )
        if self.split and isinstance(self.assign, FlagAssignment):
            raise mistake(["split"], "cannot stand beside a PostHog flag. Remove one of the two.")
        return self

    @model_validator(mode="after")
    def _hedge_can_start(self) -> Self:
        if isinstance(self.hedge_after_ms, int) and self.hedge_after_ms >= self.deadline_ms:
            raise mistake(
                ["hedge_after_ms"],
                f"is {self.hedge_after_ms} but deadline_ms is {self.deadline_ms}, so the hedge "
                "could never start. Lower hedge_after_ms or raise deadline_ms.",
            )
        return self
