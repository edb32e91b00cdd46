"""A race's request and its attempts, as far as the rules need to know them."""

from typing import Protocol, Self

from msgspec import Struct

from understudy.policies import jsonio
from understudy.policies.answers import Answer, Outcome, Role
from understudy.policies.failures import limits_providers
from understudy.policies.hedge import workload_of
from understudy.policies.jsonio import JsonObject
from understudy.policies.routing import Variant
from understudy.policies.wire.rendering import named_models

_CHOOSES_PROVIDERS = ("provider", "service_tier", "inference_geo")


class RaceRequest(Struct, gc=False):
    """A request, as far as the rules need to know it."""

    streamed: bool
    # A plain request that is streamed upstream.
    is_assembled: bool
    workload: str
    # Tells one choice of providers from another. 0 for none.
    pins: int
    limits_providers: bool
    # Its own list of fallbacks.
    models: list[str]
    # How long the caller will wait for a first byte.
    timeout_ms: float
    # Its SDK has sent it before.
    is_resent: bool

    @classmethod
    def of(
        cls,
        body: JsonObject,
        size_bytes: int,
        timeout_ms: float,
        *,
        is_resent: bool,
        is_assembled: bool,
    ) -> Self:
        choice = list(map(body.get, _CHOOSES_PROVIDERS))
        pins = hash(jsonio.encode(choice)) if any(choice) else 0
        workload = workload_of(body, size_bytes, is_pinned=bool(pins), is_assembled=is_assembled)
        streamed, models = body.get("stream") is True, named_models(body)[1:]
        is_limited = limits_providers(body)
        return cls(
            streamed, is_assembled, workload, pins, is_limited, models, timeout_ms, is_resent
        )


class Entrant(Protocol):
    """An attempt, as far as the rules need to know it. An open stream has no outcome yet."""

    variant: Variant
    role: Role
    in_first_lane: bool
    outcome: Outcome | None
    answer: Answer
    longest_silence_ms: float
    # The output tokens of the attempt that it lost to, once known.
    rivals_tokens: int

    @property
    def silent_ms(self) -> float:
        """Since its last real event, or else since it began."""

    @property
    def is_working(self) -> bool:
        """It has sent reasoning or output."""

    @property
    def may_pause(self) -> bool:
        """It is at work that comes in bursts, or whose pauses are not timed."""

    @property
    def has_begun(self) -> bool:
        """The upstream has sent its 200."""

    @property
    def is_cache_hit(self) -> bool: ...

    @property
    def silent_tokens(self) -> int:
        """The output tokens that it wrote in silence: unseen, or sent in a burst afterwards."""
