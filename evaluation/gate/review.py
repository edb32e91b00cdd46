"""Tells the evaluator when a trial needs no more money, and ends those that no longer count."""

from understudy.evaluation.gate.checks import run_pair_checks
from understudy.evaluation.gate.evidence import Evidence, Finding
from understudy.evaluation.gate.verdict import Conclusion, conclude, predates_rollback
from understudy.evaluation.ledger.storage import history, read_standing
from understudy.evaluation.scoring.judges.judge import Judge
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.trial import Trial, end_trial, find_trial, load_pairs
from understudy.policies.config.route import Route
from understudy.policies.ledger.settings import OUTPUT_LIMIT
from understudy.policies.ledger.state import ChangeKind

# Replays wait for a judge that is further behind, or they would take all of the day's cap.
_MOST_UNJUDGED_PAIRS = 20


def is_settled(store: Store, route_name: str, route: Route, trial: Trial, now: float) -> bool:
    """Whether it needs no replays just now.

    Also true of a trial that this call has ended. The next look for one then begins anew.
    """
    standing = read_standing(store, route_name, route)
    if standing and predates_rollback(trial, standing):
        _end(store, trial, now)
        return True
    evidence = _evidence(store, route_name, route, trial)
    conclusions, open_findings = _review(evidence, trial)
    is_decided = all(each.verdict is not Verdict.INCONCLUSIVE for each in conclusions)
    has_expired = any(each.has_expired(now) for each in conclusions)
    if has_expired or (not is_decided and _outgrew_its_limit(evidence, trial)):
        _end(store, trial, now)
        return True
    backlogs = (each.judging.backlog for each in open_findings if each.judging)
    return is_decided or max(backlogs, default=0) > _MOST_UNJUDGED_PAIRS


def judges_needed(store: Store, route_name: str, route: Route, trial: Trial) -> dict[str, Judge]:
    """By check name: the calibrated judges on which the trial's verdict still hangs."""
    _, open_findings = _review(_evidence(store, route_name, route, trial), trial)
    return {each.check.name: each.judging.judge for each in open_findings if each.judging}


def _evidence(store: Store, route_name: str, route: Route, trial: Trial) -> Evidence:
    pairs = load_pairs(store, trial)
    return Evidence(store, route_name, route, trial.incumbent, trial.candidate, trial, pairs)


def _review(evidence: Evidence, trial: Trial) -> tuple[list[Conclusion], list[Finding]]:
    """The conclusions that someone awaits, and the checks that keep one of them open."""
    # More pairs can do nothing for a check that does not rest on pairs.
    findings = [finding for finding in run_pair_checks(evidence) if finding.comparison]
    checks, gate = [finding.check for finding in findings], evidence.route.gate
    whole = conclude(checks, (), gate)
    accepted = [] if whole.verdict is Verdict.PASS else _accepted(evidence.store, trial)
    rest = conclude(checks, accepted, gate)
    if Verdict.INCONCLUSIVE not in (whole.verdict, rest.verdict):
        return [whole, rest], []
    waived = accepted if rest.verdict is Verdict.INCONCLUSIVE else []
    undecided = (each for each in findings if each.check.verdict is Verdict.INCONCLUSIVE)
    return [whole, rest], [each for each in undecided if each.check.name not in waived]


def _outgrew_its_limit(evidence: Evidence, trial: Trial) -> bool:
    """Pairs that were cut stay in a trial, and would block its pass long after the remedy."""
    if not evidence.was_cut.any():
        return False
    changes = history(evidence.store, trial.route, kinds=[ChangeKind.SETTINGS_CHANGED], limit=100)
    limits = [each.evidence.get(OUTPUT_LIMIT) for each in changes if each.at > trial.started_at]
    return any(limit and limit["after"] > limit["before"] for limit in limits)


def _accepted(store: Store, trial: Trial) -> list[str]:
    """A fail stops the scoring, perhaps before the other checks are decided. Someone who then
    asks to accept that fail needs the rest, so their refused promotion resumes it."""
    for refusal in reversed(history(store, trial.route, kinds=[ChangeKind.REFUSED], limit=100)):
        if refusal.evidence["trial_id"] == trial.id and refusal.evidence["accepted"]:
            return list(refusal.evidence["accepted"])
    return []


def _end(store: Store, trial: Trial, now: float) -> None:
    # Another evaluator may have ended it and begun its successor, which must be left running.
    current = find_trial(store, trial.route, trial.incumbent, trial.candidate, trial.rule)
    if current and current.id == trial.id:
        end_trial(store, trial.route, trial.candidate.fingerprint, now)
