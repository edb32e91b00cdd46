"""Variants, who among them serves a route right now, and who gets a request first."""

import hashlib
import math
import re
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

OPENROUTER = "openrouter"
_CACHE_KEYS_KEPT = 10_000
# Retries, edits and a trimmed history restart a session too.
_SESSION_RESTARTS = 30


class Variant(Struct, frozen=True, dict=True):
    """A model with all that shapes its answers, so that no edit is served on an old verdict."""

    name: str
    model: str
    upstream: str = OPENROUTER
    params: JsonObject = {}
    system_prompt: str | None = None
    # {"name", "strict", "schema"}
    response_schema: JsonObject | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Stored in ledgers, so it must never change. A new name is the same variant."""
        parts = [self.model, self.upstream, self.params, self.system_prompt, self.response_schema]
        return hashlib.sha256(jsonio.canonical(parts)).hexdigest()[:16]

    @property
    def label(self) -> str:
        return labelled(self.name, self.model)

    def differences_from(self, other: "Variant") -> list[str]:
        """Beside the model, as phrases. A parameter's value may be long, so it is not given."""
        parts = {"upstream": "upstream", "system_prompt": "system prompt"}
        parts["response_schema"] = "response schema"
        found = [it for key, it in parts.items() if getattr(self, key) != getattr(other, key)]
        keys = sorted({*self.params, *other.params})
        return found + [key for key in keys if self.params.get(key) != other.params.get(key)]

    def label_beside(self, other: "Variant") -> str:
        """With what sets it apart, since an edit can leave the name and the model as they were."""
        differences = ", ".join(self.differences_from(other))
        return f"{self.label} with a different {differences}" if differences else self.label

    @property
    def is_alias(self) -> bool:
        """OpenRouter moves such an id to a newer model, and the fingerprint stays as it is."""
        return self.model.startswith("~")

    def pinned_to(self, target: str) -> "Variant":
        """An alias's variant on one model for good, with its suffix and preset."""
        model = re.sub("^[^:@]*", lambda _: target.partition(":")[0], self.model, count=1)
        return replace(self, name=model, model=model)

    def on_model(self, name: str, model: str) -> "Variant":
        """Its settings on another of OpenRouter's models."""
        params = dict(self.params)
        if provider := jsonio.mapping(params.get("provider")):
            # It was chosen among one model's endpoints, and limits nobody's sight of the text.
            params["provider"] = {k: v for k, v in provider.items() if k != "quantizations"}
        return replace(self, name=name, model=model, upstream=OPENROUTER, params=params)

    @cached_property
    def lab(self) -> str:
        author, slash, _ = self.model.removeprefix("~").partition("/")
        return author if slash else self.upstream


def labelled(name: str, model: str | None) -> str:
    """A variant as people are shown it."""
    return f"{name} ({model})" if model and model != name else name


def is_same_model(one: str, other: str) -> bool:
    """OpenRouter answers for `claude-haiku-4.5` under that name or `claude-4.5-haiku-20251001`."""
    words, other_words = (set(re.split("[-/]", name)) for name in (one, other))
    extra = words ^ other_words
    return len(extra) <= 1 and all(re.fullmatch("20[0-9]{6}", word) for word in extra)


class Arm(Struct, frozen=True):
    variant: Variant
    # 0 where only a PostHog flag gives it traffic.
    percent: int
    # The primary needs requests to be compared on, so it takes half of what a flag gives this arm.
    is_compared: bool = False


class Avoidance(Struct, frozen=True):
    """One of a model's providers on OpenRouter, which a route keeps off for a while."""

    model: str
    # As answers name it.
    provider: str
    # As `provider.ignore` names it: one for each of its endpoints.
    slugs: tuple[str, ...]
    until: float
    why: str
    is_automatic: bool = False


class Lineup(Struct, frozen=True):
    primary: Variant
    # Admitted variants only, a rollout's present step included. The primary takes the rest.
    arms: tuple[Arm, ...] = ()
    fallbacks: tuple[Variant, ...] = ()
    # A promoted primary counts as an arm until its watch ends. The old one is `fallbacks[0]`.
    primary_is_watched: bool = False
    avoided: tuple[Avoidance, ...] = ()

    def slugs_to_ignore(self, model: str, now: float) -> list[str]:
        """Goes by the clock, so that an avoidance ends even while no evaluator runs."""
        current = (it for it in self.avoided if it.model == model and it.until > now)
        return [slug for avoidance in current for slug in avoidance.slugs]

    def shares(self) -> list[Arm]:
        rest = 100 - sum(arm.percent for arm in self.arms)
        return [Arm(self.primary, rest), *self.arms]

    def variants(self) -> list[Variant]:
        return [self.primary, *(arm.variant for arm in self.arms), *self.fallbacks]

    def chain(self, assigned: Variant) -> list[Variant]:
        """The order in which a request tries variants. None backs itself."""
        chain: dict[str, Variant] = {}
        for variant in (assigned, self.primary, *self.fallbacks):
            chain.setdefault(variant.fingerprint, variant)
        return list(chain.values())

    def is_arm(self, variant: Variant) -> bool:
        if variant.fingerprint == self.primary.fingerprint:
            return self.primary_is_watched
        return any(arm.variant.fingerprint == variant.fingerprint for arm in self.arms)


class BlockAssigner:
    """Assigns from shuffled blocks of a hundred. A flag per visitor gave 77/23 for 70/30."""

    def __init__(self, shares: Sequence[Arm], random: Random) -> None:
        self.shares = shares
        self._random = random
        self._block: list[Variant] = []

    def assign(self) -> Variant:
        if not self._block:
            self._block = [arm.variant for arm in self.shares for _ in range(arm.percent)]
            self._random.shuffle(self._block)
        return self._block.pop()


class CacheKeys:
    """Tells a session's `prompt_cache_key` from one that a whole application sends, which would
    put all of a split on one variant. A session grows with each turn, and a shared key does not."""

    def __init__(self) -> None:
        self._seen: OrderedDict[int, tuple[int, int]] = OrderedDict()

    def is_session(self, route_name: str, key: str, turns: int) -> bool:
        which = hash((route_name, key))
        last_turns, restarts = self._seen.pop(which, (0, 0))
        restarts += turns <= last_turns
        self._seen[which] = turns, restarts
        if len(self._seen) > _CACHE_KEYS_KEPT:
            self._seen.popitem(last=False)
        return restarts < _SESSION_RESTARTS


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
