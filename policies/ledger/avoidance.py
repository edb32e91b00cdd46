"""Keeps a route off a provider for a while. It is no new variant, so it needs no verdict."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from understudy.policies.config.documents import suggestion
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger.state import ChangeKind, Event, Ledger, Transition
from understudy.policies.routing import Avoidance

# One model's providers, by the name that answers give, each with the slugs of its endpoints.
Providers = Mapping[str, tuple[str, ...]]


_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_LONGEST_S = 30 * 86_400


def duration_s(typed: str) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd])", typed.strip().lower())
    if not (found and 0 < (seconds := float(found[1]) * _UNITS_S[found[2]]) <= _LONGEST_S):
        raise ConfigError(
            f"Cannot avoid it for {typed!r}. Give a time such as 30m, 1h or 2d, up to 30d."
        )
    return seconds


def leaves_another(
    avoided: Iterable[Avoidance], model: str, provider: str, listed: Providers, now: float
) -> bool:
    gone = {it.provider for it in avoided if it.model == model and it.until > now}
    return bool(listed.keys() - gone - {provider})


def avoid(ledger: Ledger, avoidances: Sequence[Avoidance], now: float) -> Transition:
    """The caller has found that each leaves its model another provider."""
    keys = {(it.model, it.provider) for it in avoidances}
    kept = [it for it in ledger.avoided if (it.model, it.provider) not in keys]
    events = [
        Event(ChangeKind.PROVIDER_AVOIDED, None, it.why, _facts(it) | {"for_s": it.until - now})
        for it in avoidances
    ]
    return replace(ledger, avoided=(*kept, *avoidances)), events


def restore(ledger: Ledger, is_over: Callable[[Avoidance], bool], why: str) -> Transition | None:
    if not (over := [it for it in ledger.avoided if is_over(it)]):
        return None
    events = [Event(ChangeKind.PROVIDER_RESTORED, None, why, _facts(it)) for it in over]
    return replace(ledger, avoided=tuple(it for it in ledger.avoided if it not in over)), events


def avoid_by_hand(
    ledger: Ledger,
    typed: str,
    by_model: Mapping[str, Providers],
    why: str,
    until: float,
    now: float,
) -> Transition:
    """On each of the models that has this provider and another."""
    found = [
        Avoidance(model, name, slugs, until, why)
        for model, listed in by_model.items()
        for name, slugs in listed.items()
        if is_called(typed, name, slugs)
    ]
    if not found:
        names = {name for listed in by_model.values() for name in listed}
        hint = suggestion(typed, names) if names else "OpenRouter lists no provider for any."
        raise ConfigError(f"None of the route's models has a provider called {typed!r}. {hint}")
    spared = [
        it
        for it in found
        if leaves_another(ledger.avoided, it.model, it.provider, by_model[it.model], now)
    ]
    if not spared:
        raise ConfigError(
            f"{found[0].provider} is the last provider left for "
            f"{', '.join(it.model for it in found)}, so it cannot be avoided."
        )
    return avoid(ledger, spared, now)


def is_called(typed: str, name: str, slugs: Sequence[str]) -> bool:
    """By its name or by a slug, such as `Amazon Bedrock` or `amazon-bedrock`."""
    spellings = (name, *slugs, *(slug.partition("/")[0] for slug in slugs))
    return typed.strip().casefold() in map(str.casefold, spellings)


def _facts(avoidance: Avoidance) -> JsonObject:
    return {"provider": avoidance.provider, "model": avoidance.model, "until": avoidance.until}
