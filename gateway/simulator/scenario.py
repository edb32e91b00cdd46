"""The scenario file: which models exist, what they cost and when they behave in which way. A
scenario and its seed give the same run every time."""

from collections.abc import Iterator, Sequence
from datetime import date
from random import Random
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from understudy.gateway.simulator.behaviour import Behaviour
from understudy.gateway.simulator.prompt import Prompt
from understudy.policies.config.documents import Names, Percent, Section, WholePercent, mistake
from understudy.policies.jsonio import mapping

ANY_MODEL = "*"

_PARAMETERS = (
    "max_tokens",
    "max_completion_tokens",
    "reasoning",
    "reasoning_effort",
    "response_format",
    "seed",
    "stop",
    "structured_outputs",
    "temperature",
    "tool_choice",
    "tools",
    "top_p",
)


class Sometimes(Behaviour):
    percent: WholePercent


class Mix(Behaviour):
    sometimes: tuple[Sometimes, ...] = ()

    @model_validator(mode="after")
    def _fits_in_a_hundred(self) -> Self:
        if (total := sum(share.percent for share in self.sometimes)) > 100:
            raise mistake(["sometimes"], f"adds up to {total} percent. Lower it to 100 or less.")
        return self


class Rule(Mix):
    # Texts that must all be in the last user message, or anywhere in the request, in any case.
    # A rule's own `sometimes` replaces the model's.
    when: Names = ()
    when_anywhere: Names = ()

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not self.when and not self.when_anywhere:
            raise mistake([], "has no condition. Add when or when_anywhere.")
        return self


class TokenPrices(Section):
    """US dollars per million tokens."""

    prompt: float = Field(ge=0)
    completion: float = Field(ge=0)


class Override(TokenPrices):
    min_prompt_tokens: int = Field(ge=0)


class ListPrice(TokenPrices):
    request_usd: float = Field(0, ge=0)
    cache_read: float | None = Field(None, ge=0)
    overrides: tuple[Override, ...] = ()

    def rates_at(self, prompt_tokens: int) -> TokenPrices:
        applying = (o for o in reversed(self.overrides) if prompt_tokens > o.min_prompt_tokens)
        return next(applying, self)


USUAL_PRICE = ListPrice(prompt=1, completion=4)
# `unknown` is listed as "-1" and billed at the usual price.
PriceOrUnknown = Annotated[
    ListPrice | None,
    BeforeValidator(lambda typed: None if typed in ("unknown", "-1", -1) else typed),
]


class Endpoint(Section):
    """What the catalog lists. Its parameters and limits are not enforced."""

    provider: str = "Simulator"
    tag: str | None = None
    price: PriceOrUnknown = USUAL_PRICE
    supported_parameters: Names = _PARAMETERS
    context_length: int = Field(200_000, gt=0)
    max_completion_tokens: int | None = Field(32_000, gt=0)

    @property
    def slug(self) -> str:
        return self.tag or self.provider.lower()

    def is_among(self, slugs: Any) -> bool:
        return isinstance(slugs, list) and (
            self.slug in slugs or self.slug.partition("/")[0] in slugs
        )


class OtherEndpoint(Endpoint):
    # Its share of the model's calls, and how it differs from the model on them.
    percent: WholePercent = 0
    does: Behaviour | None = None


class Model(Mix, Endpoint):
    """It is its own first endpoint, which serves the calls that the others leave, and bills all."""

    rules: tuple[Rule, ...] = ()
    script: tuple[Behaviour, ...] = ()
    other_endpoints: tuple[OtherEndpoint, ...] = ()
    # The `model` in replies, where it differs from the id sent.
    reported_as: str | None = None
    # Usage has `cost: 0`, and the amount in `upstream_inference_cost`.
    byok: bool = False
    # Every model plays the built-in judge, unless its `json` has a `prefer`. It errs this often.
    judge_error_percent: Percent = 0
    # The model that answers for it. It lists no endpoints.
    alias_of: str | None = None
    # The share of each prompt that is billed as read from the cache.
    cached_percent: WholePercent = 0
    input_modalities: Names = ("text",)
    expiration_date: date | None = None


def _any_model() -> dict[str, Any]:
    return {ANY_MODEL: Model()}


class Scenario(Section):
    seed: int = 0
    api_key: str | None = None
    models: dict[str, Model] = Field(default_factory=_any_model)
    # Listed, and never applied.
    presets: dict[str, dict[str, Any]] = Field(default_factory=dict)


class BehaviourChooser:
    """One model, with its place in its script and in its shuffled blocks."""

    def __init__(self, model: Model, seed: str) -> None:
        self.model = model
        self._latency_random = Random(f"{seed}/latency")
        self._endpoint_random = Random(f"{seed}/endpoint")
        self._script = iter(model.script)
        self._mix = _shuffled(model.sometimes, Random(seed))
        self._rules = [
            (rule, _shuffled(rule.sometimes, Random(f"{seed}/{position}")))
            for position, rule in enumerate(model.rules)
        ]

    def next_behaviour(self, prompt: Prompt) -> Behaviour:
        behaviour: Behaviour = self.model
        mix = self._mix
        for rule, own_mix in self._rules:
            if _matches(rule, prompt):
                behaviour = behaviour.overlaid(rule)
                if "sometimes" in rule.model_fields_set:
                    mix = own_mix
                break
        layer = next(self._script, None) or next(mix)
        return behaviour.overlaid(layer) if layer else behaviour

    def next_endpoint(self, prompt: Prompt) -> Endpoint | None:
        """None if the request's `provider.only` and `ignore` leave none of those that serve."""
        model, asked = self.model, mapping(prompt.body.get("provider"))
        if not (others := [it for it in model.other_endpoints if it.percent]):
            return model
        shares: list[tuple[Endpoint, int]] = [(it, it.percent) for it in others]
        allowed = [
            (it, percent)
            for it, percent in [(model, 100 - sum(it.percent for it in others)), *shares]
            if percent > 0 and not it.is_among(asked.get("ignore"))
            if not asked.get("only") or it.is_among(asked["only"])
        ]
        if not allowed:
            return None
        return self._endpoint_random.choices(allowed, [percent for _, percent in allowed])[0][0]

    def draw_latency_s(self, behaviour: Behaviour) -> float:
        return behaviour.latency_ms.draw_ms(self._latency_random) / 1000


def _shuffled(shares: Sequence[Sometimes], random: Random) -> Iterator[Sometimes | None]:
    block: list[Sometimes | None] = [share for share in shares for _ in range(share.percent)]
    block += [None] * (100 - len(block))
    while True:
        random.shuffle(block)
        yield from block


def _matches(rule: Rule, prompt: Prompt) -> bool:
    return all(text.casefold() in prompt.last_user_text for text in rule.when) and all(
        text.casefold() in prompt.all_text for text in rule.when_anywhere
    )
