"""Saved eval runs and bake-offs, newest first."""

from understudy.evaluation.suites.saved_runs import RUNS_KEPT_PER_SUITE, list_runs
from understudy.gateway.console.visit import Page, Visit


def show(visit: Visit) -> Page:
    suite = visit.field("suite") or None
    runs = list_runs(visit.store, suite, RUNS_KEPT_PER_SUITE)
    return Page("runs", {"suite": suite, "runs": runs})
