"""Settings take effect without a verdict, so each change to them goes on the record."""

import re

from msgspec.structs import replace

from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger.state import ChangeKind, Event, Ledger, Transition

# The others are variants, which fingerprints cover, or do not bear on what users are served.
_UNRECORDED = {"primary", "variants", "override", "sample", "shadow", "alerts"}
OUTPUT_LIMIT = "shadow.max_output_tokens"
_FALLBACK_MODELS = "fallback_models"
_FINGERPRINT = re.compile("#[0-9a-f]{16}$")


def fallback_key(route: Route) -> str:
    return " ".join(route.variant(name).fingerprint for name in route.fallback)


def fallback_key_on_record(ledger: Ledger) -> str:
    return " ".join(each.rpartition("#")[2] for each in ledger.settings.get("fallback", ()))


def record_settings(ledger: Ledger, policy: Policy, route: Route) -> Transition:
    settings = _flat_settings(policy, route)
    changed: dict[ChangeKind, JsonObject] = {}
    for key, after in settings.items():
        # A key that is new to the record is a first sighting, not a change.
        if (before := ledger.settings.get(key, after)) != after:
            changed.setdefault(_kind_of(key), {})[key] = {"before": before, "after": after}
    events = [Event(kind, None, describe(keys), keys) for kind, keys in changed.items()]
    key = fallback_key(route)
    return replace(
        ledger,
        settings=ledger.settings | settings,
        fallback_keys=ledger.fallback_keys | {key},
        # A list seen before may be a stale replica's, which must not take the standby away.
        standby=ledger.standby if key in ledger.fallback_keys else None,
    ), events


def describe(changed: JsonObject) -> str:
    return "; ".join(
        _sentence(key.removesuffix("_models"), _shown(it["before"]), _shown(it["after"]))
        for key, it in changed.items()
        if not (key == "fallback" and _FALLBACK_MODELS in changed)
    )


def _sentence(key: str, before: str, after: str) -> str:
    return f"{key} from {before} to {after}" if before != after else f"{key} {after}, edited"


def _shown(value: object) -> str:
    match value:
        case None | [] | "":
            return "none"
        case bool():
            return "on" if value else "off"
        case float():
            return f"{value:g}"
        case dict():
            return ", ".join(f"{key}: {_shown(each)}" for key, each in value.items()) or "none"
        case list():
            return ", ".join(map(_shown, value))
    return _FINGERPRINT.sub("", str(value))


def _flat_settings(policy: Policy, route: Route) -> JsonObject:
    flat: JsonObject = {}
    for key, value in route.model_dump(mode="json", exclude=_UNRECORDED, warnings=False).items():
        if isinstance(value, dict) and key not in ("split", "assign"):
            flat |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            flat[key] = value
    flat["fallback"] = [f"{name}#{route.variant(name).fingerprint}" for name in route.fallback]
    flat[_FALLBACK_MODELS] = [route.variant(name).label for name in route.fallback]
    if route.shadow:
        flat[OUTPUT_LIMIT] = route.shadow.max_output_tokens
    # A fingerprint holds its upstream's name only. A URL's query may hold a key.
    for name, upstream in policy.upstreams.items():
        flat[f"upstreams.{name}.base_url"] = upstream.base_url.partition("?")[0]
    return flat


def _kind_of(key: str) -> ChangeKind:
    if key in ("fallback", _FALLBACK_MODELS):
        return ChangeKind.FALLBACK_CHANGED
    if key.startswith("gate."):
        return ChangeKind.GATE_CHANGED
    is_timer = key.endswith("_ms") or key.startswith(("hedge_", "breaker."))
    return ChangeKind.TIMERS_CHANGED if is_timer else ChangeKind.SETTINGS_CHANGED
