"""Keeps a preset's limits on every call that carries its request's text.

A request's `provider` replaces its preset's whole. So a replay that adds one limit would lift all
the others, and a judge, which is sent no preset, would have none.
"""

from typing import Any

from understudy.evaluation.calls.prices import UnknownPrice
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire.rendering import privacy_limits

# What a preset is taken to ask for where it cannot be read.
STRICTEST: JsonObject = {"zdr": True, "data_collection": "deny"}


class PresetRunsTools(UnknownPrice):
    def __init__(self, slug: str) -> None:
        super().__init__(
            f"Preset {slug} would run server-side tools, whose cost has no limit.",
            "Use a preset without them.",
        )


def within_preset(body: JsonObject, preset: JsonObject | None, *, is_sent: bool) -> JsonObject:
    """`is_sent` says that the body names the preset, whose preferences then hold as well."""
    theirs = STRICTEST if preset is None else mapping(preset.get("provider"))
    ours = mapping(body.get("provider"))
    if is_sent and preset and preset.get("models"):
        # Another model would answer for this one, and take its score.
        body = body | {"models": [body["model"].partition("@preset/")[0] or preset.get("model")]}
    if is_sent and not ours:
        return body
    provider = (theirs if is_sent else {}) | ours | privacy_limits({"provider": theirs})
    if ignored := _slugs(theirs.get("ignore")):
        provider["ignore"] = sorted({*ignored, *_slugs(ours.get("ignore"))})
    if allowed := _slugs(theirs.get("only")):
        # Where the two have none in common, the request's own has replaced it live too.
        own = _slugs(ours.get("only"))
        provider["only"] = [slug for slug in own if slug in allowed] or own or allowed
    return body | {"provider": provider} if provider else body


def _slugs(listed: Any) -> list[str]:
    return list(map(str, listed)) if isinstance(listed, list) else []
