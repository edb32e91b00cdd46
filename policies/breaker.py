"""Stops sending first attempts to a variant that keeps failing, so callers stop waiting on it."""

from understudy.policies.failure import Cause
from understudy.policies.outcome import COMPLETED, Outcome
from understudy.policies.schema.route import BreakerSettings


class Breaker:
    def __init__(self, settings: BreakerSettings) -> None:
        self.settings = settings
        self._failures_in_a_row = 0
        self._next_probe_at = 0.0
        self._probes = 0

    @property
    def is_open(self) -> bool:
        return self._failures_in_a_row >= self.settings.failures

    @property
    def probe_is_patient(self) -> bool:
        """True of probes 1, 2, 4, 8 and so on: few callers should wait longer in a real outage."""
        return self._probes.bit_count() == 1

    def admit(self, now: float) -> bool:
        """When open, it admits one probe per cooldown, so a probe that vanishes blocks nothing."""
        if not self.is_open:
            return True
        if now < self._next_probe_at:
            return False
        self._next_probe_at = now + self.settings.cooldown_ms / 1000
        self._probes += 1
        return True

    def record(self, outcome: Outcome, cause: Cause | None, now: float) -> None:
        """Pass `lost` only for an attempt that a later one overtook."""
        if outcome in COMPLETED:
            self._failures_in_a_row = self._probes = 0
        elif outcome is not Outcome.CANCELLED and cause is not Cause.REQUEST:
            self._failures_in_a_row += 1
            self._next_probe_at = now + self.settings.cooldown_ms / 1000
