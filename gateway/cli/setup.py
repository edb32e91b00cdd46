"""`understudy init` and `check`."""

import time
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from understudy.evaluation.units import printable
from understudy.gateway.cli.common import Exit, JsonOption, PolicyOption, open_store, print_json
from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from understudy.evaluation.ledger.moves import LedgerPlan
    from understudy.evaluation.policy_problems import PolicyProblem
    from understudy.gateway.settings import Project


def init(*, policy: PolicyOption = None, simulated: bool = False) -> None:
    """Write a starter policy.

    Parameters
    ----------
    simulated
        Point it at `understudy simulate`, to try it with no key.
        Also write a made-up log to import, example-log.jsonl.
    """
    from understudy.gateway.settings import policy_path

    path = policy_path(policy)
    text = (
        files("understudy.policies").joinpath("examples/starter.yaml").read_text(encoding="utf-8")
    )
    if simulated:
        text = text.replace("https://openrouter.ai", "http://127.0.0.1:8081")
        text = text.replace("# shadow:", "shadow:")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigError(
            f"{path}: exists already. Edit it, or give --policy a new path."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}.") from None
    if simulated:
        print(f"Wrote {path}. Start `understudy simulate`, and set OPENROUTER_API_KEY to anything.")
        _write_example_log(path.with_name("example-log.jsonl"))
    else:
        print(f"Wrote {path}. Put your own models in it, and set OPENROUTER_API_KEY.")
    print("Then run `understudy serve`.")


def _write_example_log(path: Path) -> None:
    from understudy.gateway.simulator.demo.example_log import write_example_log

    try:
        write_example_log(path, "google/gemini-3.7-flash", time.time())
    except FileExistsError:
        return
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}.") from None
    print(f"Wrote {path}, a made-up log for `understudy samples import default {path}`.")


def check(
    *,
    policy: PolicyOption = None,
    plan: bool = False,
    online: bool = False,
    json: JsonOption = False,
) -> Exit:
    """Validate a policy, and say what `serve` would miss here.

    Parameters
    ----------
    plan
        Show what serving it would change, and which variants would be held.
    online
        Look its models up: ids, parameters, strict schemas and prices.
    """
    from understudy.evaluation.policy_problems import (
        PolicyProblem,
        gate_file_problems,
        same_lab_fallbacks,
        unstated_prices,
    )
    from understudy.gateway.processes.environment import environment_problems
    from understudy.gateway.settings import load_project

    project = load_project(policy)
    findings = same_lab_fallbacks(project.policy)
    findings += _look_up(project) if online else unstated_prices(project.policy)
    findings += gate_file_problems(project.policy)
    # Only warnings, since a policy is often checked on a machine that will not serve it.
    findings += [
        PolicyProblem("warning", "", "", f"`serve` would not start here. {problem}")
        for problem in environment_problems(project.policy)
    ]
    planned = _plan(project) if plan else None
    is_valid = all(finding.level != "error" for finding in findings)
    if json:
        routes = list(project.policy.routes)
        print_json({"valid": is_valid, "routes": routes, "findings": findings, "plan": planned})
    else:
        lines = [
            f"{f.level}: {f.route}: {f.variant} {f.text}" if f.route else f"{f.level}: {f.text}"
            for f in findings
        ]
        lines += _plan_lines(planned) if planned else []
        if is_valid:
            routes = list(project.policy.routes) or ["none"]
            lines.append(f"{project.policy_path} is valid. Routes: {', '.join(routes)}.")
        print(printable("\n".join(lines)))
    return Exit.PASSED if is_valid else Exit.BAD_USAGE


def _look_up(project: "Project") -> "list[PolicyProblem]":
    import anyio

    from understudy.evaluation.calls.models import CatalogError
    from understudy.evaluation.policy_problems import look_up
    from understudy.gateway.proxy.upstream import open_upstreams

    async def run() -> "list[PolicyProblem]":
        async with open_upstreams(project.policy) as upstreams:
            return await look_up(project.policy, upstreams)

    try:
        return anyio.run(run)
    except CatalogError as error:
        raise ConfigError(f"{error}. Check its base_url, or leave out --online.") from None


def _plan(project: "Project") -> "LedgerPlan":
    from understudy.evaluation.ledger.moves import plan

    with open_store(project) as store:
        return plan(store, project.policy)


def _plan_lines(planned: "LedgerPlan") -> list[str]:
    lines = []
    for route, standing in planned.standings.items():
        lineup = standing.lineup
        shares = ", ".join(f"{arm.variant.name} {arm.percent}%" for arm in lineup.shares())
        lines.append(f"{route} would be served by {shares}")
        if lineup.fallbacks:
            lines.append(f"  fallback: {', '.join(each.name for each in lineup.fallbacks)}")
        lines += [f"  held: {held.missing}" for held in standing.held]
        lines += [
            f"  {' '.join(filter(None, (change.kind, change.variant)))}: {change.why}"
            for change in planned.changes
            if change.route == route and change.kind != "held"
        ]
    return lines
