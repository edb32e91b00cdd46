"""How checks add up to a verdict, and how long that verdict stands."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from understudy.evaluation.gate.report import Check
from understudy.evaluation.shadow.trials import Trial
from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.policies.config.trials import GateSettings
from understudy.policies.ledger.standing import Standing

DAY_S = 86_400


class Conclusion(Struct, frozen=True):
    # As the checks have it, whatever its age.
    verdict: Verdict
    expires_at: float | None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at


def conclude(checks: Iterable[Check], accepted: Collection[str], gate: GateSettings) -> Conclusion:
    """A verdict's age runs from the pair that decided it, so later pairs do not renew it."""
    counted = [check for check in checks if check.name not in accepted]
    verdict = combine(check.verdict for check in counted)
    times = [
        check.decided_at
        for check in counted
        if check.verdict is verdict and check.decided_at is not None
    ]
    if not times:
        # A suite alone says nothing of live requests, and its pass would outlast a rollback.
        return Conclusion(Verdict.INCONCLUSIVE if verdict is Verdict.PASS else verdict, None)
    decided_at = min(times) if verdict is Verdict.FAIL else max(times)
    return Conclusion(verdict, decided_at + gate.verdict_days * DAY_S)


def predates_rollback(trial: Trial, standing: Standing) -> bool:
    """Live traffic has since contradicted whatever such a trial found."""
    rolled_back_at = standing.rolled_back_at.get(trial.candidate.fingerprint)
    return rolled_back_at is not None and trial.started_at <= rolled_back_at
