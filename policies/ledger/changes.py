"""What history is made of."""

from enum import StrEnum

from msgspec import Struct

from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger.state import Ledger
from understudy.policies.variant import Variant


class Kind(StrEnum):
    ADOPTED = "adopted"
    INHERITED = "inherited"
    HELD = "held"
    OVERRIDDEN = "overridden"
    ADMITTED = "admitted"
    PROMOTED = "promoted"
    FORCED = "forced"
    REFUSED = "refused"
    STEPPED = "stepped"
    WATCH_BEGAN = "watch_began"
    WATCH_ENDED = "watch_ended"
    ABANDONED = "abandoned"
    ROLLED_BACK = "rolled_back"
    FALLBACK_CHANGED = "fallback_changed"
    TIMERS_CHANGED = "timers_changed"
    GATE_CHANGED = "gate_changed"
    SETTINGS_CHANGED = "settings_changed"


class Event(Struct, frozen=True):
    kind: Kind
    variant: Variant | None
    why: str
    evidence: JsonObject = {}


class Change(Struct, frozen=True):
    """An event on the record."""

    # Rises in the order of commit. 0 in a plan.
    id: int
    at: float
    route: str
    kind: Kind
    variant: str | None
    fingerprint: str | None
    who: str
    why: str
    evidence: JsonObject


Transition = tuple[Ledger, list[Event]]
