"""`status` and `alerts`: is production healthy, who serves, and what does it cost?"""

import time
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from understudy.gateway.cli.common import JsonOption, PolicyOption, open_store, print_json


def status(
    route: Annotated[str | None, Parameter(help="One route. By default, all.")] = None,
    /,
    *,
    last: Annotated[
        Literal["hour", "day", "month"], Parameter(help="The time that rates and spend cover.")
    ] = "day",
    policy: PolicyOption = None,
    json: JsonOption = False,
) -> None:
    from understudy.evaluation.live.rollups import Period
    from understudy.evaluation.reports.status import status_blocks
    from understudy.evaluation.status.routes import read_status
    from understudy.gateway.cli.terminal import print_blocks
    from understudy.gateway.settings import load_project

    project = load_project(policy)
    if route is not None:
        project.route(route)
    with open_store(project) as store:
        report = read_status(
            store, project.policy, time.time(), Period(last), [route] if route else ()
        )
    if json:
        print_json(report)
    else:
        print_blocks(status_blocks(report))


def alerts(
    route: Annotated[str | None, Parameter(help="One route. By default, all.")] = None,
    /,
    *,
    limit: Annotated[
        int, Parameter(help="How many past alerts to show.", validator=Number(gte=0, lte=10**9))
    ] = 20,
    policy: PolicyOption = None,
    json: JsonOption = False,
) -> None:
    from understudy.evaluation.live.alerts import read_alerts, read_past_alerts
    from understudy.evaluation.reports.status import alert_blocks
    from understudy.gateway.cli.terminal import print_blocks
    from understudy.gateway.settings import load_project

    project = load_project(policy)
    if route is not None:
        project.route(route)
    routes = [route] if route else list(project.policy.routes)
    with open_store(project) as store, store.read() as db:
        live, past = read_alerts(db, routes)[::-1], read_past_alerts(db, routes, limit)
    if json:
        print_json({"live": live, "past": past})
    else:
        print_blocks(alert_blocks(live, past))
