"""The one door to first-choice traffic, for the command and the console alike."""

from enum import StrEnum

import msgspec
from msgspec import Struct

from understudy.evaluation.gate.report import GateReport, VerdictRecord
from understudy.evaluation.gate.verdict import assess, candidate_named
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.ledger.storage import (
    LastSeen,
    amend,
    history,
    load_ledgers,
    refuse_if_stale,
)
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.store.database import Store
from understudy.policies.config.policy import Policy
from understudy.policies.config.rollouts import RolloutSettings
from understudy.policies.errors import ConfigError
from understudy.policies.ledger import commands
from understudy.policies.ledger.commands import Terms
from understudy.policies.ledger.state import Change, ChangeKind, Event, Ledger, Transition


class PromotionResult(StrEnum):
    DONE = "done"
    ALREADY_DONE = "already_done"
    REFUSED = "refused"


class Promotion(Struct, frozen=True):
    result: PromotionResult
    # What happened, in whole sentences.
    message: str
    # Everything that was recorded, beginning with whatever in the policy was new to the ledger.
    changes: list[Change]
    report: GateReport | None = None


def promote(
    store: Store,
    policy: Policy,
    route_name: str,
    candidate_name: str,
    terms: Terms,
    *,
    who: str,
    now: float,
    seen: LastSeen | None = None,
) -> Promotion:
    """A refusal for want of a pass is returned and recorded. Bad usage raises ConfigError."""
    route = policy.routes[route_name]
    variant = candidate_named(route_name, route, candidate_name)
    # The margins that it is judged by go on the record first.
    changes = reconcile(store, policy, who=who, now=now, only=route_name)
    with store.read() as db:
        refuse_if_stale(db, route_name, seen)
        judged = load_ledgers(db, [route_name])[route_name]
    if message := commands.already_done(judged, variant, terms):
        return Promotion(PromotionResult.ALREADY_DONE, message, changes)

    report = assess(store, policy, route_name, candidate_name, now=now, accept=terms.accept)
    evidence = msgspec.to_builtins(msgspec.convert(report, VerdictRecord, from_attributes=True))
    is_refused = report.verdict is not Verdict.PASS and not terms.force

    def move(ledger: Ledger) -> Transition:
        if is_refused:
            return ledger, [
                Event(ChangeKind.REFUSED, variant, report.summary, evidence, ledger.primary)
            ]
        if (
            ledger.primary.fingerprint != report.incumbent.fingerprint
            or ledger.rolled_back_at != judged.rolled_back_at
            or ledger.alias_moved_at != judged.alias_moved_at
            or commands.already_done(ledger, variant, terms)
        ):
            raise ConfigError(f"Who serves {route_name} changed just now. Look, then try again.")
        return commands.promote(ledger, route_name, route, variant, terms, evidence, now)

    if not (is_refused and seen and _is_refused_since(store, report, seen)):
        changes += amend(store, route_name, move, who=who, now=now, seen=seen)
    if is_refused:
        return Promotion(PromotionResult.REFUSED, _refusal(report), changes, report)
    message = _success(report, terms, route.rollout)
    if report.verdict is Verdict.PASS and not report.measures_quality:
        message += f" {report.summary}"
    return Promotion(PromotionResult.DONE, message, changes, report)


def _is_refused_since(store: Store, report: GateReport, seen: LastSeen) -> bool:
    """As it is when one form is sent twice."""
    asked = report.candidate.fingerprint, list(report.accepted)
    refusals = history(store, report.route, after_id=seen.change_id, kinds=[ChangeKind.REFUSED])
    return any((it.fingerprint, it.evidence["accepted"]) == asked for it in refusals)


def _refusal(report: GateReport) -> str:
    message = f"{report.candidate.name} was not promoted. {report.summary}"
    if report.accepted and report.needed and report.is_shadowed:
        message += " Scoring goes on until the other checks are decided: try again then."
    return message


def _success(report: GateReport, terms: Terms, rollout: RolloutSettings) -> str:
    name, route = report.candidate.name, report.route
    if terms.hold:
        return f"{name} is admitted on {route}. `split` or the flag sets its share."
    undo = f"`understudy rollback {route}` returns to {report.incumbent.name}."
    if terms.force or rollout.steps_percent == (100,):
        return f"{name} is now the primary of {route}. {undo}"
    steps = ", ".join(f"{percent}%" for percent in rollout.steps_percent)
    each = f"{rollout.min_requests:,} of its requests at each"
    return f"{name} is rolling out on {route}: {steps}, with {each}. {undo}"
