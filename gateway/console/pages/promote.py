"""Confirms a promotion, and makes it as `understudy promote` does."""

from http import HTTPStatus

from understudy.evaluation.gate.promotion import PromotionResult, promote
from understudy.evaluation.gate.verdict import candidate_named
from understudy.evaluation.ledger.moves import plan
from understudy.gateway.console.pages.candidate import report_on
from understudy.gateway.console.visit import Page, Redirect, Visit, url
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.commands import Terms


def show(visit: Visit, refusal: str = "") -> Page:
    route, report = visit.policy.routes[visit.route], report_on(visit, 0)
    # A variant that the policy wants as an arm needs admitting, and not the primary's place.
    held = plan(visit.store, visit.policy, only=report.route).standings[report.route].held
    places = {it.asked_in for it in held if it.variant.fingerprint == report.candidate.fingerprint}
    is_arm = bool(places) and "primary" not in places
    return Page(
        "promote",
        {
            "report": report,
            "rollout": route.rollout,
            "refusal": refusal,
            "holds": visit.field("as") == "arm" if refusal else is_arm,
            "visit": visit,
        },
        HTTPStatus.CONFLICT if refusal else HTTPStatus.OK,
    )


def submit(visit: Visit) -> Page | Redirect:
    route, name = visit.route, visit.field("candidate")
    variant = candidate_named(route, visit.policy.routes[route], name)
    if variant.fingerprint != visit.field("fingerprint"):
        return show(visit, f"The policy has changed {name} since you looked. Look again.")
    try:
        terms = Terms(
            hold=visit.field("as") == "arm",
            accept=tuple(visit.fields.get("accept", ())),
            force=bool(visit.field("force")),
            reason=visit.field("reason"),
        )
        promotion = promote(
            visit.store, visit.policy, route, name, terms, who=visit.who, now=visit.now
        )
    except ConfigError as error:
        return show(visit, str(error))
    if promotion.result is PromotionResult.REFUSED:
        return show(visit, promotion.message)
    recorded = promotion.changes[-1].id if promotion.result is PromotionResult.DONE else None
    return Redirect(url("route", route=route, recorded=recorded))
