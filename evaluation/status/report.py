"""The status report. Each rate keeps both of its counts, and no data is None, never a zero."""

from enum import StrEnum

from msgspec import Struct

from understudy.evaluation.live.alerts import Alert
from understudy.evaluation.live.rollups import Period
from understudy.evaluation.samples.lookup import SampleTotals
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.trials.counts import SampleCounts
from understudy.evaluation.trials.trial import Stop
from understudy.policies.ledger.standing import AskedIn
from understudy.policies.routing import Avoidance, labelled

NOT_ANSWERING = "Users are not getting answers"


class Tone(StrEnum):
    """The worst first. Each has its own icon as well as its own colour."""

    BAD = "bad"
    WARN = "warn"
    GOOD = "good"
    BUSY = "busy"
    IDLE = "idle"


class Assessment(Struct, frozen=True):
    tone: Tone
    headline: str
    detail: str
    route: str | None = None
    candidate: str | None = None

    @property
    def rank(self) -> tuple[int, bool]:
        """The lowest is the worst. A fault that reaches users is worse than one that is rescued."""
        return list(Tone).index(self.tone), self.headline != NOT_ANSWERING


class Position(StrEnum):
    PRIMARY = "primary"
    ARM = "arm"
    # A rollout's variant, until it has taken over.
    CANARY = "canary"
    FALLBACK = "fallback"
    # It had traffic in the period, and has none now.
    FORMER = "former"


class FallbackEvidence(StrEnum):
    """What is known of a fallback, which no gate has to pass."""

    ADMITTED = "admitted"
    SHADOWED = "shadowed"
    ROLLED_BACK = "rolled_back"
    NONE = "none"


class Latency(Struct, frozen=True):
    p50_ms: float
    p95_ms: float
    of: int


class Spend(Struct, frozen=True):
    billed_usd: float
    estimated_usd: float

    @property
    def total_usd(self) -> float:
        return self.billed_usd + self.estimated_usd


class FeedbackRate(Struct, frozen=True):
    name: str
    yes: Count
    # Out of the requests served.
    responses: Count


class Figures(Struct, frozen=True):
    """A variant, or a whole route, over some time."""

    requests: int
    served: int
    # The assigned variant's own work, before any rescue. Refusals are empty.
    empty: Count
    failed: Count
    # Requests that went elsewhere because its breaker was open. They are part of `failed`.
    skipped: int
    lost: Count
    latency: Latency | None
    first_output: Latency | None
    # What the callers got. One who gave up counts as failed. One who left early, or whose request
    # was at fault, is not counted.
    users_empty: Count
    users_failed: Count
    gave_up: int
    mistaken: int
    # Of `users_failed`.
    causes: dict[str, int]
    users_latency: Latency | None
    rescued: Count
    hedged: Count
    hedges_won: Count
    input_tokens: int
    output_tokens: int
    serving: Spend
    hedging: Spend
    # Attempts of unknown cost, which neither amount includes.
    unpriced: int
    feedback: list[FeedbackRate]


class SliceStatus(Struct, frozen=True):
    """One provider's attempts for a variant, or what the callers at one call site got."""

    # Blank where it is not known.
    name: str
    variant: str | None
    empty: Count
    failed: Count
    latency: Latency | None


class Share(Struct, frozen=True):
    """Observed among the latest requests since the shares last changed."""

    # None while a PostHog flag has not been read.
    intended_percent: float | None
    by_requests: Count
    # Someone who met two variants is counted under both.
    by_people: Count


class VariantStatus(Struct, frozen=True):
    name: str
    fingerprint: str
    model: str | None
    part: Position
    figures: Figures
    # For those that are assigned requests.
    share: Share | None
    # For fallbacks.
    evidence: FallbackEvidence | None

    @property
    def label(self) -> str:
        return labelled(self.name, self.model)


class GuardStatus(Struct, frozen=True):
    variant: str
    against: str
    since: float
    requests: Count
    # Checks that cannot roll it back.
    waived: tuple[str, ...]
    # It looks worse than it may be, so it waits where it is.
    in_doubt: bool
    # It shares the requests with `against`, whatever its step or `split` says.
    is_compared: bool
    # With their models, and what else sets them apart.
    variant_label: str
    against_label: str


class RolloutStatus(Struct, frozen=True):
    guard: GuardStatus
    steps_percent: tuple[int, ...]
    percent: int
    is_watching: bool


class HeldStatus(Struct, frozen=True):
    name: str
    asked_in: AskedIn
    missing: str


class Projection(Struct, frozen=True):
    """The cost of 30 days of all the route's requests, at the mean cost of the trial's pairs."""

    requests: int
    # How much past traffic `requests` rests on.
    basis_s: float
    pairs: int
    candidate_usd: float
    incumbent_usd: float


class CandidateStatus(Struct, frozen=True):
    name: str
    # None until an evaluator has begun its trial.
    samples: SampleCounts | None
    stop: Stop | None
    monthly: Projection | None
    # False once its trial asks for no more pairs, so that its waiting samples are only spare.
    is_replaying: bool = True


class ShadowSpend(Struct, frozen=True):
    """For the UTC day. The estimate is the worst case of calls that are open or failed."""

    today: Spend
    cap_usd: float
    at_cap: bool


class RouteStatus(Struct, frozen=True):
    name: str
    health: Assessment
    # None for a route that no gateway has loaded.
    primary: str | None
    # What to do, where there is nothing to show yet.
    next_step: str | None
    alerts: list[Alert]
    rollout: RolloutStatus | None
    guarded_arms: list[GuardStatus]
    held: list[HeldStatus]
    # The policy's `primary`, where a promotion has since replaced it.
    replaced_primary: str | None
    total: Figures
    variants: list[VariantStatus]
    candidates: list[CandidateStatus]
    samples: SampleTotals
    shadow: ShadowSpend | None
    # Requests that no evaluator came for in time.
    unwatched: int
    sample_bytes: int = 0
    # Both with the busiest first.
    providers: list[SliceStatus] = []
    sites: list[SliceStatus] = []
    avoided: list[Avoidance] = []
    # When the ledger last moved its traffic.
    shares_changed_at: float | None = None


class Evaluator(Struct, frozen=True):
    last_seen_at: float | None
    is_running: bool


class StoreStatus(Struct, frozen=True):
    size_bytes: int
    # When any gateway last had nothing left to write.
    written_at: float | None
    is_written: bool
    # What the database said to a trial write. One is made only when something has stalled.
    problem: str | None
    # By address: when each gateway that has fallen silent, without stopping, last caught up.
    stalled: dict[str, float] = {}

    @property
    def is_current(self) -> bool:
        return not (self.problem or self.stalled or (self.written_at and not self.is_written))


class Status(Struct, frozen=True, kw_only=True):
    version: int = 1
    at: float
    period: Period
    evaluator: Evaluator
    store: StoreStatus
    routes: list[RouteStatus]
