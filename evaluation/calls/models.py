"""How evaluation reaches models. The gateway hands in its upstream client."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from understudy.policies.answers import Answer
from understudy.policies.config.policy import Policy
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat


class Link(Enum):
    """What became of a call's connection before any status line came."""

    HELD = auto()
    NEVER_MADE = auto()
    DROPPED = auto()


class Reply(Struct, frozen=True):
    answer: Answer
    # 0 where no status line came.
    http_status: int
    latency_ms: float
    # Only a stream has one.
    first_output_ms: float | None = None
    # Only a plain reply has one. A tool loop sends its turn back, signed reasoning included.
    body: bytes = b""
    link: Link = Link.HELD


class StreamLimits(Struct, frozen=True):
    """From a stream's first output on, these take the place of the call's timeout."""

    idle_ms: int
    max_ms: int


class CatalogError(Exception):
    """The upstream's catalog could not be read just now."""


class Models(Protocol):
    def configure(self, policy: Policy) -> None:
        """Takes the upstreams of a policy that has changed."""

    async def call(
        self,
        upstream: str,
        wire: WireFormat,
        body: JsonObject,
        *,
        timeout_ms: float,
        stream: StreamLimits | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """One attempt, never from a cache, read to its end. Failures are in `answer.failure`."""

    async def catalog(self, upstream: str, path: str) -> JsonObject | None:
        """GETs a path such as `/models`. None means not found. Raises CatalogError."""
