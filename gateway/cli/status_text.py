"""The status report for a terminal."""

from collections.abc import Iterable

from rich.console import Console

from understudy.evaluation.reports.status import (
    change_lines,
    duration_text,
    evaluator_line,
    sample_lines,
    spend_lines,
    variant_table,
)
from understudy.evaluation.status.report import RouteStatus, Status
from understudy.gateway.cli.common import printable
from understudy.gateway.cli.gate_terminal import text_table


def print_status(console: Console, status: Status) -> None:
    if not status.routes:
        _say(console, ["The policy has no routes. Add one under `routes`, with its `primary`."])
        return
    for route in status.routes:
        _print_route(console, route, status)
        console.print()
    style = "dim" if status.evaluator.is_running else "yellow"
    _say(console, [evaluator_line(status)], style)


def _print_route(console: Console, route: RouteStatus, status: Status) -> None:
    heading = f"{route.name}  Requests in the last {status.period}: {route.total.requests:,}"
    _say(console, [heading if route.primary else route.name], "bold")
    for alert in route.alerts:
        age = duration_text(status.at - alert.since)
        _say(console, [f"ALERT {alert.kind}, {age} ago: {alert.message}"], "bold red")
    _say(console, change_lines(route), "yellow")
    if route.variants:
        console.print()
        console.print(text_table(variant_table(route)))
        console.print()
    _say(console, [*spend_lines(route), *sample_lines(route)])
    _say(console, filter(None, [route.next_step]))


def _say(console: Console, lines: Iterable[str], style: str = "") -> None:
    for line in lines:
        console.print(printable(line), style=style, soft_wrap=True)
