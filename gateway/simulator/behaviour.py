"""What a simulated model does with one call. Defaults, rules, shares and scripts all use it."""

import gzip
import math
from enum import StrEnum
from functools import cached_property
from random import Random
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from understudy.policies import jsonio
from understudy.policies.config.documents import Section, mistake
from understudy.policies.config.fields import RelativePath

_P95_IN_SIGMAS = 1.6449
_ANSWER_KEYS = ("text", "json_text", "tool_calls", "refusal")
_FAILURE_KEYS = ("fault", "error", "raw")


def _as_json_text(value: Any) -> str:
    try:
        return jsonio.encode(value).decode()
    except TypeError:
        raise ValueError("JSON cannot hold it. Put its keys in quotes") from None


JsonText = Annotated[str, BeforeValidator(_as_json_text)]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$", to_lower=True)]
HeaderValue = Annotated[str, StringConstraints(pattern=r"^[ -~]*$")]


class Fault(StrEnum):
    BLANK = "blank"
    REASONING_ONLY = "reasoning_only"
    INVALID_JSON = "invalid_json"
    STALL = "stall"
    SILENCE = "silence"
    CUT = "cut"
    DROP = "drop"
    TRICKLE = "trickle"


class LatencySpread(Section):
    """A constant, or a lognormal spread."""

    median: float = Field(ge=0)
    p95: float | None = None

    @classmethod
    def with_plain_keys(cls, typed: Any) -> Any:
        is_constant = type(typed) in (int, float, str)
        return super().with_plain_keys({"median": typed} if is_constant else typed)

    @model_validator(mode="after")
    def _is_a_spread(self) -> Self:
        if self.p95 is not None and not 0 < self.median <= self.p95:
            raise mistake(["p95"], "needs a median above 0 and no larger than itself.")
        return self

    def draw_ms(self, random: Random) -> float:
        if self.p95 is None:
            return self.median
        sigma = math.log(self.p95 / self.median) / _P95_IN_SIGMAS
        return random.lognormvariate(math.log(self.median), sigma)


class ScriptedCall(Section):
    name: str
    arguments: JsonText = "{}"


class Error(Section):
    status: int = Field(ge=400, le=599)
    message: str = "Provider returned error"
    error_type: str | None = None
    retry_after_s: int | None = Field(None, ge=0)
    # Sent in the body of a 200, as when a provider fails after it has accepted the call.
    inside_200: bool = False

    @classmethod
    def with_plain_keys(cls, typed: Any) -> Any:
        return super().with_plain_keys({"status": typed} if isinstance(typed, int | str) else typed)


class Raw(Section):
    """A reply given byte for byte."""

    body: bytes = b""
    file: RelativePath | None = None
    status: int = Field(200, ge=200, le=599)
    content_type: HeaderValue | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    # The size of each write. `piece_ms` separates them.
    write_bytes: int | None = Field(None, gt=0)
    gzip: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.file and self.body:
            raise mistake(["file"], "is given together with body. Remove one of the two.")
        try:
            self.content  # noqa: B018 - read now, so that a missing file names its line
        except OSError as error:
            raise mistake(["file"], f"is {self.file}: {error.strerror}. Check the path.") from None
        return self

    @cached_property
    def content(self) -> bytes:
        content = self.file.read_bytes() if self.file else self.body
        return gzip.compress(content) if self.gzip else content


class Behaviour(Section):
    # Before the first output, or before an error's status.
    latency_ms: LatencySpread = LatencySpread(median=0)
    # How often a wait is padded, with whitespace or comment lines as OpenRouter does.
    pad_ms: float = Field(100, ge=1)
    # A plain reply takes as long as its stream would.
    piece_chars: int = Field(16, gt=0)
    piece_ms: float = Field(0, ge=0)

    # Sent first, with the signature `signed-by:MODEL`.
    reasoning: str | None = None
    text: str | None = None
    json_text: JsonText | None = Field(None, alias="json")
    tool_calls: tuple[ScriptedCall, ...] = ()
    refusal: str | None = None
    # What it says is wrong, which a simulated judge can see.
    wrong: bool = False
    fault: Fault | None = None
    error: Error | None = None
    raw: Raw | None = None
    # An error, stall, silence or drop comes after the 200 and half of the answer.
    midway: bool = False

    @classmethod
    def with_plain_keys(cls, typed: Any) -> Any:
        """Lets `503`, `stall` and `ok` stand for a whole behaviour."""
        if isinstance(typed, int):
            typed = {"error": typed}
        elif isinstance(typed, str):
            typed = {"fault": None if typed == "ok" else typed}
        return super().with_plain_keys(typed)

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        for rivals in (("text", "json_text", "refusal"), _FAILURE_KEYS):
            given = [name.removesuffix("_text") for name in rivals if getattr(self, name)]
            if len(given) > 1:
                raise mistake([given[1]], f"is given together with {given[0]}. Remove one.")
        can_wait = self.error or self.fault in (Fault.STALL, Fault.SILENCE, Fault.DROP, Fault.CUT)
        if self.midway and not can_wait:
            raise mistake(["midway"], "needs an error, or a fault of stall, silence or drop.")
        return self

    def overlaid(self, layer: "Behaviour") -> "Behaviour":
        """A layer that says something replaces all that is said, and clears any fault beneath."""
        names = layer.model_fields_set & Behaviour.model_fields.keys()
        if not names.isdisjoint(_ANSWER_KEYS):
            names.update(_ANSWER_KEYS, _FAILURE_KEYS, ["wrong"])
        if not names.isdisjoint(_FAILURE_KEYS):
            names.update(_FAILURE_KEYS, ["midway"])
        return self.model_copy(update={name: getattr(layer, name) for name in names})
