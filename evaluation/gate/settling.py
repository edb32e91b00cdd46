"""Tells the evaluator when a trial needs no more money, and ends those that no longer count."""

from evaluation.gate.checks import run_checks
from evaluation.gate.conclusion import conclude, predates_rollback
from evaluation.gate.evidence import Evidence
from evaluation.ledger.reading import history, read_standing
from evaluation.shadow.trials import Trial, end_trial, find_trial, load_pairs
from evaluation.statistics.verdict import Verdict
from evaluation.store.database import Store
from policies.ledger.changes import Kind
from policies.ledger.settings import OUTPUT_LIMIT
from policies.schema.route import Route


def is_settled(store: Store, route_name: str, route: Route, trial: Trial, now: float) -> bool:
    """Also true of a trial that this call has ended. The next look for one then begins anew."""
    standing = read_standing(store, route_name, route)
    if standing and predates_rollback(trial, standing):
        _end(store, trial, now)
        return True
    pairs = load_pairs(store, trial)
    evidence = Evidence(store, route_name, route, trial.incumbent, trial.candidate, trial, pairs)
    # More pairs can do nothing for a check that does not rest on pairs.
    checks = [finding.check for finding in run_checks(evidence) if finding.comparison]
    conclusions = [conclude(checks, (), route.gate)]
    if conclusions[0].verdict is not Verdict.PASS:
        conclusions.append(conclude(checks, _accepted(store, trial), route.gate))
    is_decided = all(each.verdict is not Verdict.INCONCLUSIVE for each in conclusions)
    has_expired = any(each.has_expired(now) for each in conclusions)
    if has_expired or (not is_decided and _outgrew_its_limit(evidence, trial)):
        _end(store, trial, now)
        return True
    return is_decided


def _outgrew_its_limit(evidence: Evidence, trial: Trial) -> bool:
    """Pairs that were cut stay in a trial, and would block its pass long after the remedy."""
    if not evidence.was_cut.any():
        return False
    changes = history(evidence.store, trial.route, kinds=[Kind.SETTINGS_CHANGED], limit=100)
    limits = [each.evidence.get(OUTPUT_LIMIT) for each in changes if each.at > trial.started_at]
    return any(limit and limit["after"] > limit["before"] for limit in limits)


def _accepted(store: Store, trial: Trial) -> list[str]:
    """A fail stops the scoring, perhaps before the other checks are decided. Someone who then
    asks to accept that fail needs the rest, so their refused promotion resumes it."""
    for refusal in reversed(history(store, trial.route, kinds=[Kind.REFUSED], limit=100)):
        if refusal.evidence["trial_id"] == trial.id and refusal.evidence["accepted"]:
            return list(refusal.evidence["accepted"])
    return []


def _end(store: Store, trial: Trial, now: float) -> None:
    # Another evaluator may have ended it and begun its successor, which must be left running.
    current = find_trial(store, trial.route, trial.incumbent, trial.candidate, trial.rule)
    if current and current.id == trial.id:
        end_trial(store, trial.route, trial.candidate.fingerprint, now)
