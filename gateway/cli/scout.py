"""`understudy scout`."""

import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from understudy.evaluation.units import printable, usd_text
from understudy.gateway.cli.common import Exit, JsonOption, PolicyOption, open_store, print_json
from understudy.gateway.cli.gate import RouteArgument
from understudy.gateway.cli.ledger import operator
from understudy.gateway.cli.spending import MaxCostOption, progress_line, with_models
from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from understudy.evaluation.gate.scout import ScoutPlan, ScoutReport
    from understudy.evaluation.gate.search import Contender
    from understudy.evaluation.store.database import Store
    from understudy.policies.config.policy import Policy


def scout(
    route: RouteArgument,
    /,
    *,
    max_cost: MaxCostOption,
    model: Annotated[
        tuple[str, ...],
        Parameter(
            help="Try this model or variant, not the catalog. Repeatable.", show_default=False
        ),
    ] = (),
    yes: Annotated[bool, Parameter(help="Agree to the list without being asked.")] = False,
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> Exit:
    from understudy.evaluation.gate.scout import plan_scout
    from understudy.evaluation.reports.scout import plan_blocks, scout_blocks, too_few_text
    from understudy.gateway.cli.terminal import print_blocks
    from understudy.gateway.settings import load_project

    project = load_project(policy)
    project.route(route)
    settings = project.policy
    with open_store(project) as store:
        plan = with_models(
            settings, lambda models: plan_scout(store, models, settings, route, model, time.time())
        )
        has_models = bool(plan.shortlist and plan.shortlist.models)
        is_short = plan.samples < plan.fewest_pairs and not plan.resumed
        if is_short and (has_models or not plan.shortlist):
            print(printable(too_few_text(plan)), file=sys.stderr)
            return Exit.NOT_ENOUGH_EVIDENCE
        assert plan.shortlist
        print_blocks(plan_blocks(plan, plan.shortlist, max_cost), to_stderr=True)
        if not has_models:
            return Exit.REGRESSED
        _check_keys(settings, plan)
        if not (yes or _agrees()):
            raise ConfigError("Nothing was sent. Answer y, or add --yes.")
        report = _search(store, settings, plan, max_cost)
    if json:
        print_json(report)
    else:
        print(file=sys.stderr)
        print_blocks(scout_blocks(report, _promote_command(report, policy)))
    if report.winner:
        return Exit.PASSED
    if report.needed_usd:
        return Exit.SPEND_CAP
    return Exit.NOT_ENOUGH_EVIDENCE if report.unfinished else Exit.REGRESSED


def _check_keys(policy: "Policy", plan: "ScoutPlan") -> None:
    from understudy.gateway.settings import upstream_key

    assert plan.shortlist
    for listed in (plan.shortlist.incumbent, *plan.shortlist.models):
        upstream_key(policy, policy.routes[plan.route].variant(listed.name).upstream)


def _agrees() -> bool:
    print("Send sanitized samples to these models? [y/N] ", end="", file=sys.stderr, flush=True)
    try:
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    except (OSError, KeyboardInterrupt):
        return False


def _search(store: "Store", policy: "Policy", plan: "ScoutPlan", cap_usd: float) -> "ScoutReport":
    from understudy.evaluation.gate.scout import Scout
    from understudy.evaluation.gate.search import cheapest_first

    with progress_line("The pairs so far are kept. Run it again to go on.") as show:

        def on_round(
            contenders: Sequence["Contender"], names: Sequence[str], calls: int, spent_usd: float
        ) -> None:
            doing, pairs = f"Trying {len(names)} models", ""
            if len(names) == 1:
                doing = f"Scoring {names[0]}"
                pairs = next(f"{it.pairs:,} pairs, " for it in contenders if it.name == names[0])
            left = f"{len(cheapest_first(contenders)):,} of {len(contenders):,} models left"
            spent = f"{usd_text(spent_usd)} of {usd_text(cap_usd)}"
            show(doing, f"{pairs}{left}, {calls:,} calls, {spent}")

        return with_models(
            policy,
            lambda models: Scout(store, models, policy, plan, cap_usd).run(operator(), on_round),
        )


def _promote_command(report: "ScoutReport", policy: Path | None) -> str:
    words = [
        "understudy",
        "promote",
        report.ranking.route,
        report.winner.name if report.winner else "",
    ]
    return shlex.join([*words, *(["--policy", str(policy)] if policy else [])])
