"""What the gate says about a candidate. The terminal, JSON, Markdown and the console show this."""

from typing import Literal

from msgspec import Struct

from understudy.evaluation.samples.lookup import FromLogs
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.trials.counts import SampleCounts
from understudy.evaluation.trials.trial import Stop
from understudy.policies.answers import Outcome
from understudy.policies.routing import labelled

# `points` is the candidate's rate less the incumbent's and `percent` is its own rate, both as
# fractions: 0.05 is 5. `ratio` is its figure over the incumbent's.
Unit = Literal["points", "percent", "ratio"]


class Interval(Struct, frozen=True):
    """Higher is worse. A pass has `high` within `margin`, and a fail has `low` beyond it."""

    unit: Unit
    margin: float
    estimate: float | None
    low: float | None = None
    high: float | None = None


class Check(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    # What it counts, as a phrase.
    about: str
    candidate: Count | None = None
    incumbent: Count | None = None
    interval: Interval | None = None
    # The pairs that it applies to, and those of them that our own output limit cut.
    pairs: int = 0
    unknown: int = 0
    # When the deciding pair was scored. None where a verdict has no age.
    decided_at: float | None = None
    pairs_needed: int | None = None


class Percentiles(Struct, frozen=True):
    p50_ms: float
    p95_ms: float


class VariantSummary(Struct, frozen=True):
    name: str
    model: str
    fingerprint: str
    # Over completed answers and timeouts.
    latency: Percentiles | None
    first_output: Percentiles | None
    cost_per_request_usd: float | None

    @property
    def label(self) -> str:
        return labelled(self.name, self.model)


class Needed(Struct, frozen=True):
    """An estimate, supposing that further pairs look like those so far."""

    pairs: int
    days: float | None
    usd: float | None
    leaning: Verdict


class ShownAnswer(Struct, frozen=True):
    outcome: Outcome
    latency_ms: float
    # None once the sample has expired or been purged.
    text: str | None
    # What is wrong with it beside its outcome, as sentences.
    faults: tuple[str, ...] = ()

    @property
    def is_flawed(self) -> bool:
        return self.outcome is Outcome.OK and bool(self.faults)


class Offender(Struct, frozen=True):
    """A pair, with the checks that it counts against. Its text is sanitized, and may be cut."""

    sample_id: int
    sampled_at: float
    checks: list[str]
    request: str | None
    incumbent: ShownAnswer
    candidate: ShownAnswer
    # What each judge said of it, by check name.
    reasoning: dict[str, str] = {}


class SiteReport(Struct, frozen=True):
    """One call site. The counts are of answers that were empty, failed, or judged the worse."""

    name: str
    verdict: Verdict
    pairs: int
    candidate: Count
    incumbent: Count
    # What sets it apart, from a sanitized sample. None with no offenders asked for, or no text.
    text: str | None = None


class JudgeReport(Struct, frozen=True):
    """How the built-in judge did on answers that were spoiled on purpose."""

    model: str
    # A pass is proof that it catches them.
    verdict: Verdict
    # By kind: how many it caught in both orders.
    controls: dict[str, Count]


class VoteAgreement(Struct, frozen=True):
    """How one judge's verdicts compare with the votes cast on its route."""

    check: str
    model: str
    agreed: Count
    # How the votes prove it wrong, as a phrase. Blank where they do not.
    disproof: str = ""


class Providers(Struct, frozen=True):
    """Of the candidate."""

    # Pairs by provider, the most first.
    measured: dict[str, int] = {}
    # Those that may serve it live, and answered no replay.
    unmeasured: tuple[str, ...] = ()


class GateReport(Struct, frozen=True, kw_only=True):
    version: int = 1
    route: str
    verdict: Verdict
    # One sentence that says why.
    summary: str
    pairs: int
    confidence: float
    candidate: VariantSummary
    incumbent: VariantSummary
    checks: list[Check]
    # Checks that the verdict leaves out, at `promote --accept`.
    accepted: tuple[str, ...]
    needed: Needed | None
    # Worst first, of `offending_pairs` in all.
    offenders: list[Offender]
    offending_pairs: int
    not_measured: list[str]
    notes: list[str]
    trial_id: int | None
    # All that the route has had. Each is one more chance of a false pass.
    trials: int
    buckets: SampleCounts | None
    # Of a pass or a fail. An expired one reads as inconclusive.
    expires_at: float | None
    stop: Stop | None
    # Whether the policy has the evaluator score this candidate, and whether the cap holds it up.
    is_shadowed: bool
    at_spend_cap: bool
    # Inconclusive checks that no further pair can decide. The notes say what to do about each.
    blocked: tuple[str, ...] = ()
    # False where no check that counts says whether answers are right. A pass is then "it answers".
    measures_quality: bool = False
    judge: JudgeReport | None = None
    # The largest first. Empty where there is only one.
    sites: list[SiteReport] = []
    providers: Providers = Providers()
    # The pairs whose requests came from a log.
    imported: FromLogs | None = None
    # Between the two variants, beside their models.
    differences: list[str] = []
    votes: list[VoteAgreement] = []

    @property
    def awaits_pairs(self) -> bool:
        """Whether a check is left that further pairs could decide."""
        left_out = {*self.accepted, *self.blocked}
        counted = [check for check in self.checks if check.name not in left_out]
        is_open = any(check.verdict is Verdict.INCONCLUSIVE for check in counted)
        return is_open or not self.blocked


class VerdictRecord(Struct, frozen=True):
    """What history keeps of a report. It outlives the samples, so it has none of their text."""

    verdict: Verdict
    pairs: int
    confidence: float
    incumbent: VariantSummary
    checks: list[Check]
    accepted: tuple[str, ...]
    notes: list[str]
    trial_id: int | None
    trials: int
    measures_quality: bool = False
