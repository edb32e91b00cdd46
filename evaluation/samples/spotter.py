"""Draws the few live requests from which `sites` learns what call sites there are.

Hashing a prompt's sentences is too slow for every request. So the nth of a route's day has a chance
of 300 in n, and the nth of its hour at least 30 in n, and each stands for those passed by.
"""

import re
from random import Random

from understudy.evaluation.records import Sighting
from understudy.evaluation.samples.sites import request_kind, sentence_hashes, signature
from understudy.policies.jsonio import JsonObject
from understudy.policies.matching import schema_name
from understudy.policies.wire.base import WireFormat

_FIRST_OF_DAY, _FIRST_OF_HOUR = 300, 30
# What a programmer calls a tool or a schema. Anything else could be any text.
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)
_MOST_TOOLS, _MOST_SIGNATURE_BYTES = 32, 4096


class Spotter:
    def __init__(self, random: Random) -> None:
        self._random = random
        # By route: the hour, and the requests so far of that hour and of its day.
        self._counts: dict[str, tuple[int, int, int]] = {}

    def draw(self, route: str, now: float) -> float:
        """How many requests this one stands for. 0 where it is passed by."""
        hour = int(now // 3600)
        last_hour, of_hour, of_day = self._counts.get(route, (hour, 0, 0))
        of_hour = of_hour + 1 if hour == last_hour else 1
        of_day = of_day + 1 if hour // 24 == last_hour // 24 else 1
        self._counts[route] = hour, of_hour, of_day
        one_in = max(1, min(of_day / _FIRST_OF_DAY, of_hour / _FIRST_OF_HOUR))
        return one_in if self._random.random() * one_in < 1 else 0


def sighting_of(
    wire: WireFormat, body: JsonObject, at: float, route: str, model: str, stands_for: float
) -> Sighting:
    tools = sorted(filter(_NAME.fullmatch, wire.tool_schemas(body)))[:_MOST_TOOLS]
    schema = name if _NAME.fullmatch(name := schema_name(wire, body)) else ""
    hashes = signature(wire, body)[:_MOST_SIGNATURE_BYTES]
    sentences = len(sentence_hashes(wire.system_prompt(body)))
    live_name = request_kind(wire, body, 0).site
    return Sighting(at, route, model, stands_for, hashes, sentences, tools, schema, None, live_name)
