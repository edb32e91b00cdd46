"""A route's ledger, and the changes that make its history. It holds each variant whole, so that
no edit to a file changes who serves."""

from enum import StrEnum

from msgspec import Struct

from understudy.policies.config.rollouts import RolloutSettings
from understudy.policies.jsonio import JsonObject
from understudy.policies.routing import Avoidance, Variant


class Phase(StrEnum):
    STEPPING = "stepping"
    WATCHING = "watching"


class Guard(Struct, frozen=True):
    """A variant that is rolled back if its live attempts prove worse than those of `against`."""

    variant: Variant
    against: Variant
    since: float
    # Checks waived with `--accept`. They must not roll it back either.
    waived: tuple[str, ...] = ()
    # It looks worse than `against` has been, so it gets no more traffic than that one does.
    is_compared: bool = False


class Rollout(Struct, frozen=True):
    variant: Variant
    # The primary that it replaces.
    against: Variant
    began_at: float
    # As they were when it began.
    steps_percent: tuple[int, ...]
    # An index into `steps_percent`.
    step: int
    # When this step, or the watch, began.
    step_began_at: float
    phase: Phase = Phase.STEPPING
    waived: tuple[str, ...] = ()
    is_compared: bool = False

    @property
    def percent(self) -> int:
        return self.steps_percent[self.step]

    @property
    def has_taken_over(self) -> bool:
        return self.percent == 100

    @property
    def guard(self) -> Guard:
        return Guard(self.variant, self.against, self.began_at, self.waived, self.is_compared)

    def requests_needed(self, settings: RolloutSettings) -> int:
        """Of the new variant, since `step_began_at`, before the rollout moves on."""
        return settings.min_requests if self.phase is Phase.STEPPING else settings.watch_requests


class Admission(Struct, frozen=True):
    variant: Variant
    at: float
    is_guarded: bool = False
    waived: tuple[str, ...] = ()
    is_compared: bool = False


class Standby(Struct, frozen=True):
    """A replaced primary, which is the first fallback while `fallback` stays as it was."""

    variant: Variant
    fallback_key: str


class UsedOverride(Struct, frozen=True):
    name: str
    reason: str
    fingerprint: str
    made_primary: bool


class Ledger(Struct, frozen=True):
    primary: Variant
    primary_since: float
    # Who may have first-choice traffic, by fingerprint. Past and present primaries are in it.
    admitted: dict[str, Admission]
    # Earlier primaries, oldest first: the only targets of a rollback.
    former: tuple[Variant, ...] = ()
    rollout: Rollout | None = None
    standby: Standby | None = None
    # When each fingerprint was last rolled back.
    rolled_back_at: dict[str, float] = {}

    # What policy files have said so far. A stale replica says nothing new, so it changes nothing.
    named_primaries: tuple[str, ...] = ()
    proposals: frozenset[str] = frozenset()
    overrides: tuple[UsedOverride, ...] = ()
    fallback_keys: frozenset[str] = frozenset()
    selectors: frozenset[str] = frozenset()
    # Other routes' entries that may take requests which fit one of its own.
    outranked_by: frozenset[str] = frozenset()
    settings: JsonObject = {}
    # When each alias, by fingerprint, was last seen to move to another model.
    alias_moved_at: dict[str, float] = {}
    avoided: tuple[Avoidance, ...] = ()

    def is_primary(self, variant: Variant) -> bool:
        return variant.fingerprint == self.primary.fingerprint

    def is_rolling_out(self, variant: Variant) -> bool:
        return self.rollout is not None and self.rollout.variant.fingerprint == variant.fingerprint

    def guards(self) -> list[Guard]:
        arms = [
            Guard(
                arm.variant,
                self.primary,
                max(arm.at, self.primary_since),
                arm.waived,
                arm.is_compared,
            )
            for arm in self.admitted.values()
            if arm.is_guarded
            and not (self.is_primary(arm.variant) or self.is_rolling_out(arm.variant))
        ]
        return [self.rollout.guard, *arms] if self.rollout else arms


class ChangeKind(StrEnum):
    ADOPTED = "adopted"
    INHERITED = "inherited"
    HELD = "held"
    OVERRIDDEN = "overridden"
    ADMITTED = "admitted"
    PROMOTED = "promoted"
    FORCED = "forced"
    REFUSED = "refused"
    STEPPED = "stepped"
    COMPARISON_BEGAN = "comparison_began"
    COMPARISON_ENDED = "comparison_ended"
    WATCH_BEGAN = "watch_began"
    WATCH_ENDED = "watch_ended"
    ABANDONED = "abandoned"
    ROLLED_BACK = "rolled_back"
    ALIAS_MOVED = "alias_moved"
    PROVIDER_AVOIDED = "provider_avoided"
    PROVIDER_RESTORED = "provider_restored"
    FALLBACK_CHANGED = "fallback_changed"
    TIMERS_CHANGED = "timers_changed"
    GATE_CHANGED = "gate_changed"
    SETTINGS_CHANGED = "settings_changed"


class Event(Struct, frozen=True):
    kind: ChangeKind
    variant: Variant | None
    why: str
    evidence: JsonObject = {}
    # The one that it takes traffic from, or gives it back to.
    other: Variant | None = None


class Change(Struct, frozen=True):
    """An event on the record."""

    # Rises in the order of commit. 0 in a plan.
    id: int
    at: float
    route: str
    kind: ChangeKind
    variant: str | None
    fingerprint: str | None
    who: str
    why: str
    evidence: JsonObject


Transition = tuple[Ledger, list[Event]]
