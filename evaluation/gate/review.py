"""Tells the evaluator what a trial still needs money for, and ends those that no longer count."""

import threading

from understudy.evaluation.gate.checks import run_pair_checks
from understudy.evaluation.gate.coverage import unscored_shares
from understudy.evaluation.gate.damage import was_remedied
from understudy.evaluation.gate.evidence import Evidence, Finding
from understudy.evaluation.gate.verdict import Conclusion, conclude, is_outdated
from understudy.evaluation.ledger.storage import history, read_standing
from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.enrolment import call_on_spares, withdraw_outdrawn
from understudy.evaluation.trials.marks import JudgeTask, Needs
from understudy.evaluation.trials.trial import Trial, end_trial, find_trial, load_pairs, progress
from understudy.policies.config.policy import Policy
from understudy.policies.ledger.settings import OUTPUT_LIMIT
from understudy.policies.ledger.state import ChangeKind
from understudy.policies.routing import is_same_model

# Replays wait for a judge that is further behind, or they would take all of the day's cap.
_MOST_UNJUDGED_PAIRS = 20
# For what no progress shows: the clock, and new samples of a new call site.
_FRESH_S = 10


class Reviews:
    """Runs `review` again only once a trial has moved. Most have not: they are decided, or wait
    for traffic, and both of a route's loops ask about each of them every second."""

    def __init__(self) -> None:
        self._latest: dict[int, tuple[object, float, Needs]] = {}
        # More threads would only take turns at the interpreter from those that hold the store.
        self._one_at_a_time = threading.Lock()

    def __call__(self, store: Store, policy: Policy, trial: Trial, now: float) -> Needs:
        with self._one_at_a_time:
            state = policy.routes[trial.route], policy.upstreams, progress(store, trial)
            seen, until, needs = self._latest.get(trial.id, (None, 0, Needs()))
            if seen != state or now >= until:
                needs = review(store, policy, trial, now)
                self._latest = {key: it for key, it in self._latest.items() if it[1] > now}
                self._latest[trial.id] = state, now + _FRESH_S, needs
            return needs


def review(store: Store, policy: Policy, trial: Trial, now: float) -> Needs:
    """A trial that this call has ended needs nothing. The next look for one begins anew."""
    standing = read_standing(store, trial.route, policy.routes[trial.route])
    if standing and is_outdated(trial, standing):
        _end(store, trial, now)
        return Needs()
    variants, pairs = (trial.incumbent, trial.candidate), load_pairs(store, trial)
    evidence = Evidence(store, trial.route, policy, *variants, trial, pairs)
    findings = run_pair_checks(evidence)
    conclusions, open_findings = _open(evidence, trial, findings)
    has_expired = any(each.has_expired(now) for each in conclusions)
    if (
        has_expired
        or (open_findings and _outgrew_its_limit(evidence, trial))
        or _spans_two_models(evidence)
        or _now_keeps_media(evidence)
        or was_remedied(evidence)
    ):
        _end(store, trial, now)
        return Needs()
    if conclusions[0].verdict is not Verdict.FAIL:
        withdraw_outdrawn(store, trial.id)
    # The built-in judge also reads for the call sites, so it works as long as anything is open.
    judged = [
        (each.check.name, judging)
        for each in findings
        if (judging := each.judging) and not judging.is_dismissed
        if each in open_findings or (open_findings and judging.judge.needs_controls)
    ]
    tasks = tuple(JudgeTask(name, it.judge, it.controls) for name, it in judged)
    is_undecided = combine(each.check.verdict for each in findings) is Verdict.INCONCLUSIVE
    if any(it.backlog > _MOST_UNJUDGED_PAIRS for _, it in judged):
        return Needs(judges=tasks, is_undecided=is_undecided)
    wanted = next(
        (it.wanted_samples for it in open_findings if it.wanted_samples is not None), None
    )
    if wanted:
        call_on_spares(store, trial.id, wanted)
    takes_any = any(each.wanted_samples is None for each in open_findings)
    return Needs(takes_any, wanted, tasks, is_undecided)


def _open(
    evidence: Evidence, trial: Trial, findings: list[Finding]
) -> tuple[list[Conclusion], list[Finding]]:
    """The conclusions that someone awaits, and the checks that keep one of them open."""
    # More pairs can do nothing for a check that waits for a person.
    findings = [finding for finding in findings if not finding.is_blocked]
    checks, gate = [finding.check for finding in findings], evidence.route.gate
    whole = conclude(checks, (), gate)
    accepted = [] if whole.verdict is Verdict.PASS else _accepted(evidence.store, trial)
    rest = conclude(checks, accepted, gate)
    if Verdict.INCONCLUSIVE not in (whole.verdict, rest.verdict):
        return [whole, rest], []
    waived = accepted if rest.verdict is Verdict.INCONCLUSIVE else []
    undecided = (each for each in findings if each.check.verdict is Verdict.INCONCLUSIVE)
    return [whole, rest], [each for each in undecided if each.check.name not in waived]


def _now_keeps_media(evidence: Evidence) -> bool:
    """Its pairs so far have none, so only a new trial can stand for the traffic."""
    keeps = evidence.route.sample.media == "keep"
    return keeps and SkipReason.MEDIA in unscored_shares(evidence)


def _outgrew_its_limit(evidence: Evidence, trial: Trial) -> bool:
    """Pairs that were cut stay in a trial, and would block its pass long after the remedy."""
    if not evidence.was_cut.any():
        return False
    changes = history(evidence.store, trial.route, kinds=[ChangeKind.SETTINGS_CHANGED], limit=100)
    limits = [each.evidence.get(OUTPUT_LIMIT) for each in changes if each.at > trial.started_at]
    return any(limit and limit["after"] > limit["before"] for limit in limits)


def _spans_two_models(evidence: Evidence) -> bool:
    """An alias has moved, and what its old model did is no evidence of the new one."""
    for side in ("incumbent", "candidate"):
        if getattr(evidence, f"{side}_variant").is_alias:
            targets = {getattr(pair, side).alias_target for pair in evidence.pairs} - {""}
            if not all(is_same_model(target, min(targets)) for target in targets):
                return True
    return False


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
