"""How far each candidate's trial has come, and what the candidate would cost."""

from understudy.evaluation.shadow.trials import Trial, count_samples, current_trials, mean_cost
from understudy.evaluation.spend.daily import spend_today
from understudy.evaluation.status.report import CandidateStatus, Projection, ShadowSpend, Spend
from understudy.evaluation.store.database import Store
from understudy.evaluation.traffic.rollups import Period, usual_rate
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing


def list_candidates(
    store: Store, name: str, route: Route, standing: Standing, now: float
) -> list[CandidateStatus]:
    return [
        CandidateStatus(
            variant.name, count_samples(store, trial), trial.stop, project_month(store, trial, now)
        )
        if trial
        else CandidateStatus(variant.name, None, None, None)
        for variant, trial in current_trials(store, name, route, standing)
    ]


def project_month(store: Store, trial: Trial, now: float) -> Projection | None:
    cost = mean_cost(store, trial)
    with store.read() as db:
        per_s, basis_s = usual_rate(db, trial.route, now)
    if not (cost and per_s):
        return None
    requests = round(per_s * Period.MONTH.length_s)
    return Projection(
        requests, basis_s, cost.pairs, requests * cost.candidate_usd, requests * cost.incumbent_usd
    )


def shadow_spend(store: Store, name: str, route: Route, now: float) -> ShadowSpend | None:
    if not route.shadow:
        return None
    today = spend_today(store, name, now)
    spend = Spend(today.settled_usd, today.reserved_usd)
    return ShadowSpend(spend, route.shadow.max_usd_per_day, today.at_cap)
