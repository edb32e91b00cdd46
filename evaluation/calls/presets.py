"""Keeps a preset's limits on every call that carries its request's text.

A request's `provider` replaces its preset's whole. So a replay that adds one limit would lift all
the others, and a judge, which is sent no preset, would have none.
"""

from understudy.evaluation.calls.prices import UnknownPrice
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire.limits import STRICTEST, with_limits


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
    asked = {"provider": (theirs if is_sent else {}) | ours}
    provider = with_limits(asked, {"provider": theirs})["provider"]
    return body | {"provider": provider} if provider else body
