"""`understudy tune`."""

import shlex
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from understudy.evaluation.units import printable, usd_text
from understudy.gateway.cli.common import (
    Exit,
    JsonOption,
    PolicyOption,
    open_store,
    optional_project,
    print_json,
)
from understudy.gateway.cli.spending import MaxCostOption, progress_line, with_models
from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from understudy.evaluation.calls.models import Models
    from understudy.evaluation.store.database import Store
    from understudy.evaluation.suites.plan import RunPlan
    from understudy.evaluation.tuning.files import Written
    from understudy.evaluation.tuning.tuner import Tuned
    from understudy.policies.config.policy import Policy
    from understudy.policies.routing import Variant


@dataclass(frozen=True)
class _Tuning:
    policy: "Policy"
    store: "Store | None"
    route: str | None
    # None where the examples are the route's samples.
    suite: "RunPlan | None"
    incumbent: "Variant"
    variant: "Variant"
    proposer: "Variant"


def tune(
    source: Annotated[str, Parameter(help="A route's name, or a suite's YAML file.")],
    model: Annotated[str, Parameter(help="The model id or variant that needs a prompt.")],
    /,
    *,
    max_cost: MaxCostOption,
    route: Annotated[str | None, Parameter(help="The route that a suite is for.")] = None,
    proposer: Annotated[
        str | None, Parameter(help="Who writes and reviews prompts. By default the incumbent.")
    ] = None,
    proposals: Annotated[
        int, Parameter(help="The most prompts to try.", validator=Number(gte=1, lte=1000))
    ] = 8,
    out: Annotated[
        Path | None, Parameter(help="The folder to write in. By default prompts/, by the policy.")
    ] = None,
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> Exit:
    from understudy.evaluation.reports.tuning import tuning_blocks
    from understudy.evaluation.tuning.files import write_tuned
    from understudy.gateway.cli.terminal import print_blocks
    from understudy.gateway.settings import load_project
    from understudy.policies.config.policy import Policy

    is_suite = source.endswith((".yaml", ".yml"))
    if route and not is_suite:
        raise ConfigError(f"--route is for a suite, and {source} is no YAML file. Remove it.")
    route = route if is_suite else source
    project = load_project(policy) if route else optional_project(policy)
    if project and route:
        project.route(route)
    settings = project.policy if project else Policy(routes={})
    home = (project.policy_path if project else Path(source)).parent
    if (out := out or home / "prompts").exists() and not out.is_dir():
        raise ConfigError(f"{out}: is not a folder. Name one with --out.")
    with ExitStack() as stack:
        store = stack.enter_context(open_store(project)) if project else None
        suite = Path(source) if is_suite else None
        job = _plan(settings, store, route, suite, (model, proposer), max_cost)
        if not (tuned := _run(job, max_cost, proposals)):
            return Exit.NOT_ENOUGH_EVIDENCE
    routes = [settings.routes[route]] if route else list(settings.routes.values())
    written = write_tuned(tuned, job.variant, routes, out, home) if tuned.prompt else None
    if json:
        print_json({"tuned": tuned, "written": written})
    else:
        print_blocks(tuning_blocks(tuned))
        print(printable(_next_steps(written, route, policy)) if written else "Nothing was written.")
    return Exit.PASSED if written else Exit.SPEND_CAP if tuned.is_at_cap else Exit.REGRESSED


def _plan(
    policy: "Policy",
    store: "Store | None",
    route_name: str | None,
    suite: Path | None,
    names: tuple[str, str | None],
    max_cost_usd: float,
) -> _Tuning:
    from understudy.evaluation.gate.verdict import candidate_named
    from understudy.evaluation.ledger.moves import plan
    from understudy.evaluation.suites.plan import Choices, plan_run
    from understudy.gateway.settings import upstream_key

    suite_plan, asked = None, [name for name in names if name]
    if suite:
        choices = Choices(models=asked, route=route_name, max_cost_usd=max_cost_usd)
        suite_plan = plan_run(suite, policy, choices, time.time())
        incumbent, variant, proposer = (suite_plan.variants[at] for at in (0, 0, -1))
    if store and route_name:
        route = policy.routes[route_name]
        incumbent = plan(store, policy, only=route_name).standings[route_name].incumbent
        variant, *given = (candidate_named(route_name, route, name) for name in asked)
        variant, proposer = route.in_place_of(incumbent, variant), [incumbent, *given][-1]
    for each in (incumbent, variant, proposer):
        upstream_key(policy, each.upstream)
    return _Tuning(policy, store, route_name, suite_plan, incumbent, variant, proposer)


def _run(job: _Tuning, max_cost_usd: float, proposals: int) -> "Tuned | None":
    """None with too few examples."""
    from understudy.evaluation.calls.budgets import MemoryBudget
    from understudy.evaluation.trials.enrolment import set_aside
    from understudy.evaluation.tuning.examples import FEWEST_EXAMPLES, Examples
    from understudy.evaluation.tuning.route_examples import RouteExamples
    from understudy.evaluation.tuning.suite_examples import SuiteExamples
    from understudy.evaluation.tuning.tuner import Tuner

    budget = MemoryBudget(max_cost_usd)

    async def work(models: "Models") -> "Tuned | None":
        examples: Examples
        if job.suite:
            examples = cases = SuiteExamples(job.suite, models, budget)
            await cases.load()
            lack = f"{job.suite.suite.path} has {len(examples.all)}. Add cases."
        else:
            assert job.store and job.route
            variants = job.incumbent, job.variant
            examples = RouteExamples(job.store, models, job.policy, job.route, variants, budget)
            lack = f"a third of the samples of {job.route} is {len(examples.all)}. Add samples."
        if len(examples.all) < FEWEST_EXAMPLES:
            print(
                printable(f"Tuning takes {FEWEST_EXAMPLES} examples, and {lack}"), file=sys.stderr
            )
            return None
        if job.store:
            # A case that was exported from a sample has its id.
            set_aside(job.store, [it.id for it in examples.all], time.time())
        tuner = Tuner(examples, job.variant, job.proposer, models, job.policy.upstreams, budget)
        return await tuner.run(
            proposals,
            lambda doing, usd: show(doing, f"{usd_text(usd)} of {usd_text(max_cost_usd)}"),
        )

    with progress_line("Nothing was written.") as show:
        return with_models(job.policy, work)


def _next_steps(written: "Written", route: str | None, policy: Path | None) -> str:
    from understudy.gateway.cli.terminal import quoted

    words = ["understudy", "scout", route or "ROUTE", "--model", written.name, "--max-cost", "2"]
    command = shlex.join([*words, *(["--policy", str(policy)] if policy else [])])
    return (
        f"\n{quoted(written.diff)}\n\n"
        f"Wrote {', '.join(written.paths)}. Read the prompt, and put this under "
        f"routes.{route or 'ROUTE'}:\n\n{written.variant}\n\n"
        f"It still needs a pass, on samples that tuning did not use:\n  {command}"
    )
