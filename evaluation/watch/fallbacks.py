"""Notices when fallbacks serve over a quarter of a route. They are not gated, so a broken primary
would otherwise hand its users to a model with no evidence, and nobody would know."""

import math

from msgspec import Struct

from understudy.evaluation.statistics.cusum import weigh

_LIMIT = 0.25
_STEEP_ODDS = 9.0
_SLIGHT_ODDS = 1.3
_FIRE_EVIDENCE = 10_000.0
# Clears under about a fifth, so that a route near the limit does not flap.
_RECOVERY_ODDS = 1.8
_CLEAR_EVIDENCE = 1_000.0
_LOAD_RECENT_S = 30


class FallbackLoad(Struct):
    # The fingerprint of the primary that they stand in for. A new one starts afresh.
    primary: str = ""
    firing: bool = False
    steep: float = 1.0
    slight: float = 1.0
    recovery: float = 1.0
    # Counts that fade with time. A run of ten is an outage on a quiet route, and a blink on a busy
    # one, so the share must also hold for the last half minute or so.
    recent_by_fallback: float = 0.0
    recent_served: float = 0.0
    last_at: float = 0.0

    def observe(self, by_fallback: bool, at: float) -> None:
        """Takes one request that was served."""
        fade = math.exp(min(self.last_at - at, 0) / _LOAD_RECENT_S)
        self.last_at = max(self.last_at, at)
        self.recent_by_fallback = self.recent_by_fallback * fade + by_fallback
        self.recent_served = self.recent_served * fade + 1
        if self.firing:
            self.recovery = weigh(self.recovery, not by_fallback, 1 - _LIMIT, _RECOVERY_ODDS)
            self.firing = self.recovery < _CLEAR_EVIDENCE
            return
        self.steep = min(weigh(self.steep, by_fallback, _LIMIT, _STEEP_ODDS), _FIRE_EVIDENCE)
        self.slight = min(weigh(self.slight, by_fallback, _LIMIT, _SLIGHT_ODDS), _FIRE_EVIDENCE)
        is_proven = max(self.steep, self.slight) >= _FIRE_EVIDENCE
        if is_proven and self.recent_by_fallback > _LIMIT * self.recent_served:
            self.firing = True
            self.steep = self.slight = self.recovery = 1.0
