"""What came back from a model, in words that do not depend on the wire format."""

from enum import StrEnum

from msgspec import Struct

from understudy.policies.failure import Failure


class Outcome(StrEnum):
    OK = "ok"
    REFUSED = "refused"
    EMPTY = "empty"
    INVALID = "invalid"
    TIMEOUT = "timeout"
    ERROR = "error"
    LOST = "lost"
    CANCELLED = "cancelled"


# The model finished what it had to say, whatever that was worth.
COMPLETED = frozenset({Outcome.OK, Outcome.REFUSED, Outcome.EMPTY, Outcome.INVALID})
# What the gate, the rollout guard and the reports mean by "empty" and "failure".
UNANSWERED = frozenset({Outcome.EMPTY, Outcome.REFUSED})
FAILED = frozenset({Outcome.INVALID, Outcome.TIMEOUT, Outcome.ERROR})


class Role(StrEnum):
    FIRST = "first"
    RETRY = "retry"
    HEDGE = "hedge"
    FALLBACK = "fallback"
    SHADOW = "shadow"


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Usage(Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


class Answer(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    refusal: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    has_media: bool = False
    hit_output_limit: bool = False
    usage: Usage | None = None
    failure: Failure | None = None

    @property
    def is_blank(self) -> bool:
        return not (self.tool_calls or self.has_media or (self.text and not self.text.isspace()))
