"""Finds a request's route from its model and, where `match` asks, from what else it holds."""

import re
from collections.abc import Callable, Collection, Container
from functools import cache, partial

import re2

from understudy.policies.config.matches import (
    ROUTE_PREFIX,
    SCHEMA,
    SYSTEM_CONTAINS,
    TOOL,
    Condition,
    Selector,
)
from understudy.policies.config.policy import Policy
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire.base import WireFormat

_SNAPSHOT = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


class RouteTable:
    def __init__(self, policy: Policy, sentence_hashes: Callable[[str], Container[int]]) -> None:
        """`sentence_hashes` is given a system prompt."""
        self._sentence_hashes = sentence_hashes
        # By model, whatever else the request holds.
        self.bare = {ROUTE_PREFIX + name: name for name in policy.routes}
        self.bare |= {name: name for name in policy.routes}
        # By model, the highest rank first.
        self._narrow: dict[str, list[tuple[Selector, str]]] = {}
        entries = [(it, name) for name, route in policy.routes.items() for it in route.selectors]
        for selector, name in sorted(entries, key=lambda each: each[0].rank, reverse=True):
            if selector.conditions:
                self._narrow.setdefault(selector.model, []).append((selector, name))
            else:
                self.bare[selector.model] = name
        self._phrases = {
            value: re2.compile(b"(?i)" + rb"[\s\pZ]+".join(map(re2.escape, value.encode().split())))
            for selector, _ in entries
            for kind, value in selector.conditions
            if kind == SYSTEM_CONTAINS
        }

    @property
    def models(self) -> set[str]:
        return {*self.bare, *self._narrow}

    def find(self, model: str, wire: WireFormat, body: JsonObject) -> str | None:
        if narrow := self._narrow.get(model.removeprefix(ROUTE_PREFIX)):
            holds = partial(self._holds, wire, body, cache(partial(wire.system_prompt, body)))
            for selector, name in narrow:
                if all(map(holds, selector.conditions)):
                    return name
        return self.bare.get(model)

    def _holds(
        self, wire: WireFormat, body: JsonObject, prompt: Callable[[], str], condition: Condition
    ) -> bool:
        kind, value = condition
        if kind == TOOL:
            return value in wire.tool_schemas(body)
        if kind == SCHEMA:
            return value == wire.schema_name(body)
        if kind == SYSTEM_CONTAINS:
            return bool(self._phrases[value].search(prompt().encode(errors="replace")))
        return int(value, 16) in self._sentence_hashes(prompt())


def models_meant(logged: str, models: Collection[str]) -> set[str]:
    """Logs leave out a model's lab, put their own prefix before it, or add a snapshot's date."""
    logged = logged.removeprefix(ROUTE_PREFIX)
    exact = {it for it in models if "/" in it and f"/{logged}".endswith(f"/{it}")}
    return exact or {it for it in models if _stem(it) == _stem(logged)}


def _stem(model: str) -> str:
    return _SNAPSHOT.sub("", model.rpartition("/")[2].lower().replace(".", "-"))
