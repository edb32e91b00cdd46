"""What the overview and a route's own page both show of a route."""

from dataclasses import dataclass

from understudy.evaluation.ledger.storage import history
from understudy.evaluation.status.figures import Series
from understudy.evaluation.status.report import RouteStatus, Status
from understudy.gateway.console import answers
from understudy.gateway.console.answers import Answer, Candidate
from understudy.gateway.console.colours import LETS_IN, assign_colours
from understudy.gateway.console.visit import Visit
from understudy.policies.errors import ConfigError


@dataclass(frozen=True)
class Summary:
    route: RouteStatus
    health: Answer
    switch: Answer
    candidates: list[Candidate]
    # By fingerprint.
    colours: dict[str, int]


def summarize(visit: Visit, status: Status, route: RouteStatus, last_hour: Series) -> Summary:
    names = [it.name for it in route.candidates] + [it.name for it in route.held]
    candidates = [_candidate(visit, route, name) for name in dict.fromkeys(names)]
    let_in = [change.fingerprint for change in history(visit.store, route.name, kinds=LETS_IN)]
    return Summary(
        route,
        answers.health(status, route, last_hour),
        answers.switch(route, candidates),
        candidates,
        assign_colours([variant.fingerprint for variant in route.variants], let_in),
    )


def _candidate(visit: Visit, route: RouteStatus, name: str) -> Candidate:
    # The gate brings NumPy, which a gateway with no candidates never needs.
    from understudy.evaluation.gate.verdict import assess

    monthly = next((each.monthly for each in route.candidates if each.name == name), None)
    is_rolling_out = route.rollout is not None and route.rollout.guard.variant == name
    try:
        report = assess(
            visit.store, visit.policy, route.name, name, now=visit.now, most_offenders=0
        )
    except ConfigError as error:
        return Candidate(name, None, str(error), monthly, is_rolling_out)
    return Candidate(name, report, "", monthly, is_rolling_out)
