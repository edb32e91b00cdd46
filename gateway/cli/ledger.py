"""`understudy promote`, `rollback`, `avoid` and `history`."""

import getpass
import os
import socket
import time
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from understudy.evaluation.units import printable
from understudy.gateway.cli.common import Exit, JsonOption, PolicyOption, open_store, print_json
from understudy.gateway.cli.gate import CandidateArgument, RouteArgument, exit_for, print_report

if TYPE_CHECKING:
    from understudy.policies.ledger.state import Change

ReasonOption = Annotated[str, Parameter(help="Why, for the record.", show_default=False)]


def promote(
    route: RouteArgument,
    candidate: CandidateArgument,
    /,
    *,
    hold: Annotated[bool, Parameter(help="Only admit it. `split` sets its share.")] = False,
    accept: Annotated[
        tuple[str, ...], Parameter(help="Waive this check. Needs --reason.", show_default=False)
    ] = (),
    force: Annotated[bool, Parameter(help="Waive the verdict and steps. Needs --reason.")] = False,
    reason: ReasonOption = "",
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> Exit:
    from understudy.evaluation.gate.promotion import PromotionResult
    from understudy.evaluation.gate.promotion import promote as make_promotion
    from understudy.gateway.settings import load_project
    from understudy.policies.ledger.commands import Terms

    terms = Terms(hold, accept, force, reason)
    project = load_project(policy)
    project.route(route)
    with open_store(project) as store:
        promotion = make_promotion(
            store, project.policy, route, candidate, terms, who=operator(), now=time.time()
        )
    refused = promotion.report if promotion.result is PromotionResult.REFUSED else None
    if json:
        print_json(promotion)
    elif refused:
        print_report(refused)
        print(f"\n{printable(promotion.message)}")
    else:
        _print_changes(promotion.changes)
        print(printable(promotion.message))
    return exit_for(refused) if refused else Exit.PASSED


def rollback(
    route: RouteArgument,
    variant: Annotated[
        str | None, Parameter(help="Its name or fingerprint. By default the latest to be let in.")
    ] = None,
    /,
    *,
    reason: ReasonOption = "",
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> None:
    from understudy.evaluation.ledger.moves import rollback as roll_back
    from understudy.gateway.settings import load_project

    project = load_project(policy)
    project.route(route)
    with open_store(project) as store:
        changes = roll_back(
            store, project.policy, route, variant, who=operator(), reason=reason, now=time.time()
        )
    if json:
        print_json(changes)
        return
    _print_changes(changes)
    gone, successor = changes[-1].variant, changes[-1].evidence["to"]
    print(f"{successor} takes back the traffic of {gone}, which needs a new trial to serve again.")


def avoid(
    route: RouteArgument,
    provider: Annotated[str, Parameter(help="Its name as `status` shows it, or its slug.")],
    /,
    *,
    duration: Annotated[str, Parameter(name="--for", help="Such as 30m, 1h or 2d.")] = "1h",
    clear: Annotated[bool, Parameter(help="Use the provider again now.")] = False,
    reason: ReasonOption = "",
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> None:
    from understudy.evaluation.ledger.moves import AvoidRequest, avoid_provider, restore_provider
    from understudy.gateway.proxy.catalog import read_providers
    from understudy.gateway.settings import load_project

    project, who, now = load_project(policy), operator(), time.time()
    project.route(route)
    with open_store(project) as store:
        if clear:
            changes = restore_provider(store, route, provider, who=who, reason=reason, now=now)
        else:
            asked = AvoidRequest(route, provider, duration, reason)
            changes = avoid_provider(store, project.policy, asked, read_providers, who=who, now=now)
    if json:
        print_json(changes)
    elif changes:
        _print_changes(changes)
    else:
        print(printable(f"{route} is not avoiding {provider}. Nothing was changed."))


def history(
    route: Annotated[str | None, Parameter(help="One route's name. By default all.")] = None,
    /,
    *,
    limit: Annotated[
        int | None,
        Parameter(help="Show only this many of the latest.", validator=Number(gte=1, lte=10**9)),
    ] = None,
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> None:
    from understudy.evaluation.ledger import storage
    from understudy.gateway.settings import load_project

    project = load_project(policy)
    with open_store(project) as store:
        changes = storage.history(store, route, limit=limit)
    if route and not changes:
        # A route that has left the policy still has its history, but a slip of the pen has none.
        project.route(route)
    if json:
        print_json(changes)
    elif changes:
        _print_changes(changes)
    else:
        print("Nothing is on the record yet. `understudy serve` adopts each route's primary.")


def _print_changes(changes: list["Change"]) -> None:
    from understudy.evaluation.reports.history import change_lines

    for change in changes:
        print("\n    ".join(" ".join(printable(line).split("\n")) for line in change_lines(change)))


def operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
