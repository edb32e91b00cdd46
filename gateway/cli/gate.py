"""`understudy gate`."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from understudy.evaluation.units import printable
from understudy.gateway.cli.common import (
    EXITS,
    Exit,
    JsonOption,
    PolicyOption,
    open_store,
    print_json,
)
from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from understudy.evaluation.gate.ranking import RouteRanking
    from understudy.evaluation.gate.report import GateReport
    from understudy.evaluation.store.database import Store
    from understudy.policies.config.policy import Policy

RouteArgument = Annotated[str, Parameter(help="The route's name.")]
CandidateArgument = Annotated[str, Parameter(help="A variant's name, or a model id.")]

_POLL_S = 1.0


def gate(
    route: RouteArgument,
    candidate: Annotated[
        str | None, Parameter(help="A variant's name, or a model id. By default all, ranked.")
    ] = None,
    /,
    *,
    json: JsonOption = False,
    markdown: Annotated[bool, Parameter(help="Print Markdown, for a CI summary.")] = False,
    report_only: Annotated[bool, Parameter(help="Exit 0 whatever the verdict.")] = False,
    wait: Annotated[bool, Parameter(help="Wait for a pass or a fail.")] = False,
    timeout: Annotated[
        float | None, Parameter(help="Wait at most this many seconds.", validator=Number(gte=0))
    ] = None,
    offenders: Annotated[
        int, Parameter(help="How many offending pairs to show.", validator=Number(gte=0, lte=1000))
    ] = 5,
    policy: PolicyOption = None,
) -> Exit:
    from understudy.evaluation.gate.verdict import assess
    from understudy.gateway.settings import load_project

    if json and markdown:
        raise ConfigError("--json and --markdown cannot stand together. Remove one of the two.")
    project = load_project(policy)
    project.route(route)
    waits = wait or timeout is not None
    with open_store(project) as store:
        if candidate is None:
            ranking = _ranked(store, project.policy, route, timeout if waits else 0)
            print_ranking(ranking, json, markdown)
            is_held_up = waits and any(row.at_spend_cap for row in ranking.candidates)
            if report_only or ranking.verdict == "pass":
                return Exit.PASSED
            return Exit.SPEND_CAP if is_held_up else EXITS[ranking.verdict]

        def look() -> "GateReport":
            return assess(
                store, project.policy, route, candidate, now=time.time(), most_offenders=offenders
            )

        report = _awaited(look, timeout) if waits else look()
    print_report(report, json, markdown)
    if report_only:
        return Exit.PASSED
    return Exit.SPEND_CAP if waits and report.at_spend_cap else exit_for(report)


def exit_for(report: "GateReport") -> Exit:
    return Exit.BAD_USAGE if report.stop else EXITS[report.verdict]


def _awaited(look: Callable[[], "GateReport"], timeout_s: float | None) -> "GateReport":
    """Also returns when no verdict can come: the trial has stopped, nothing is scoring it, or all
    that is missing is a suite's run or a judge's calibration."""
    from understudy.evaluation.reports.gate import progress_lines

    deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    shown_pairs, shown_notes = None, set[str]()
    while True:
        report = look()
        is_open = exit_for(report) is Exit.NOT_ENOUGH_EVIDENCE and report.is_shadowed
        if not (is_open and report.awaits_pairs) or (left_s := deadline - time.monotonic()) <= 0:
            return report
        news = [note for note in report.notes if note not in shown_notes]
        if report.pairs != shown_pairs:
            news.append(" ".join(progress_lines(report)))
        for line in news:
            print(printable(line), file=sys.stderr)
        shown_pairs, shown_notes = report.pairs, set(report.notes)
        time.sleep(min(_POLL_S, left_s))


def _ranked(
    store: "Store", policy: "Policy", route: str, timeout_s: float | None
) -> "RouteRanking":
    """Waits until no candidate is left that an evaluator could decide."""
    from understudy.evaluation.gate.ranking import rank

    deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    shown = ""
    while True:
        ranking = rank(store, policy, route, time.time())
        awaited = [f"{it.name} ({it.pairs:,} pairs)" for it in ranking.candidates if it.is_awaited]
        if not awaited or (left_s := deadline - time.monotonic()) <= 0:
            return ranking
        if (line := f"Undecided: {', '.join(awaited)}.") != shown:
            print(printable(shown := line), file=sys.stderr)
        time.sleep(min(_POLL_S, left_s))


def print_ranking(ranking: "RouteRanking", json: bool, markdown: bool) -> None:
    from understudy.evaluation.reports.ranking import ranking_blocks
    from understudy.gateway.cli.markdown import as_markdown
    from understudy.gateway.cli.terminal import print_blocks

    if json:
        print_json(ranking)
    elif markdown:
        print(as_markdown(ranking_blocks(ranking)))
    else:
        print_blocks(ranking_blocks(ranking))


def print_report(report: "GateReport", json: bool = False, markdown: bool = False) -> None:
    from understudy.evaluation.reports.gate import gate_blocks

    if json:
        print_json(report)
    elif markdown:
        from understudy.gateway.cli.markdown import as_markdown

        print(as_markdown(gate_blocks(report, most_characters=600)))
    else:
        from understudy.gateway.cli.terminal import print_blocks

        print_blocks(gate_blocks(report, most_characters=300))
    if report.stop and (json or markdown):
        print(printable(report.summary), file=sys.stderr)
