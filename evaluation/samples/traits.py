"""What some requests of any call site have, and some models are broken on.

All of it is known before any replay, so grouping pairs by it favours neither side.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat

# Close enough that a model which breaks at any depth is broken on much of the next step down.
DEPTHS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128)


class Aspect(IntEnum):
    # It has at least so many replies.
    DEPTH = 0
    MEDIA = 1
    TOOL_RESULT = 2
    # The live answer called this tool.
    TOOL_CALL = 3
    # The first and last sentences of the user's first message, where a template's fixed text is.
    OPENING = 4
    CLOSING = 5


class Trait(NamedTuple):
    aspect: Aspect
    # A depth, or a hash of 26 bits.
    value: int = 0

    @property
    def code(self) -> int:
        """Its lowest three bits are clear, as those of a call site's feature never are."""
        return self.value << 6 | self.aspect << 3

    @classmethod
    def of(cls, code: int) -> "Trait":
        return cls(Aspect(code >> 3 & 7), code >> 6)


def shape(wire: WireFormat, body: JsonObject) -> Iterator[Trait]:
    """Those that take no reading of text."""
    replies = sum(
        turn.get("role") == "assistant" or "arguments" in turn for turn in wire.turns(body)
    )
    yield from (Trait(Aspect.DEPTH, depth) for depth in DEPTHS if replies >= depth)
    if wire.has_media(body):
        yield Trait(Aspect.MEDIA)
    if wire.follows_tool_result(body):
        yield Trait(Aspect.TOOL_RESULT)
