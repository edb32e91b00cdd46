"""Every route at a glance."""

from understudy.evaluation.live.rollups import Period
from understudy.evaluation.status.figures import read_series
from understudy.evaluation.status.routes import read_status
from understudy.gateway.console.answers import best_switch, overall_health
from understudy.gateway.console.summary import summarize
from understudy.gateway.console.visit import Page, Visit


def show(visit: Visit) -> Page:
    status = read_status(visit.store, visit.policy, visit.now)
    routes = [
        summarize(visit, status, it, read_series(visit.store, it.name, Period.HOUR, visit.now))
        for it in status.routes
    ]
    return Page(
        "overview",
        {
            "status": status,
            "summaries": routes,
            "health": overall_health([route.health for route in routes]),
            "switch": best_switch([route.switch for route in routes]),
        },
    )
