"""Who gets a request first. A flag per visitor gave 77/23 for 70/30, so shares here are exact."""

import hashlib
import math
from collections.abc import Sequence
from random import Random

from understudy.policies.formats.base import WireFormat
from understudy.policies.jsonio import JsonObject
from understudy.policies.lineup import Arm
from understudy.policies.variant import Variant


class Blocks:
    """Deals variants from shuffled blocks of a hundred."""

    def __init__(self, shares: Sequence[Arm], random: Random) -> None:
        self.shares = shares
        self._random = random
        self._block: list[Variant] = []

    def deal(self) -> Variant:
        if not self._block:
            self._block = [arm.variant for arm in self.shares for _ in range(arm.percent)]
            self._random.shuffle(self._block)
        return self._block.pop()


def sticky(route_name: str, key: str, shares: Sequence[Arm]) -> Variant:
    """The same variant for the same key, on every machine and with no shared state.

    Each variant draws a waiting time that shrinks with its share, and the shortest wins. So a
    variant whose share rises keeps everyone it had, whatever the number and order of arms.
    """
    who = hashlib.sha256(f"{route_name}\0{key}".encode(errors="replace")).digest()

    def wait(arm: Arm) -> float:
        draw = hashlib.sha256(who + arm.variant.fingerprint.encode()).digest()
        return -math.log((int.from_bytes(draw[:6]) + 1) / 2**48) / arm.percent

    return min((arm for arm in shares if arm.percent), key=wait).variant


def conversation_key(wire: WireFormat, body: JsonObject, session: str | None) -> str | None:
    """What keeps a tool loop on one model. A request without tools has none."""
    if not body.get("tools"):
        return None
    return session or next(wire.user_messages(body), "")
