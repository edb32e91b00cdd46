"""`understudy calibrate`: scores judge models against labelled examples, and keeps the result."""

import math
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter

from understudy.evaluation.reports.blocks import Line
from understudy.evaluation.reports.suites import (
    calibration_blocks,
    calibration_conclusions,
)
from understudy.evaluation.scoring.judges.calibration import (
    Calibration,
    load_examples,
    read_entries,
    record_path,
    save_calibration,
)
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.statistics.verdict import combine
from understudy.evaluation.suites.calibrator import run_calibration
from understudy.gateway.cli.common import (
    EXITS,
    Exit,
    JsonOption,
    PolicyOption,
    optional_project,
    print_json,
)
from understudy.gateway.cli.terminal import print_blocks
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.gateway.settings import upstream_key
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError


def calibrate(
    judge: Annotated[Path, Parameter(help="The judge's YAML file.")],
    /,
    *,
    model: Annotated[
        tuple[str, ...],
        Parameter(help="A model id to try in place of its own. Repeatable.", show_default=False),
    ] = (),
    max_cost: Annotated[float | None, Parameter(help="The most to spend, in US dollars.")] = None,
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> Exit:
    project = optional_project(policy)
    settings = project.policy if project else Policy(routes={})
    own = load_judge(judge)
    examples = load_examples(own)
    # Whatever could keep the result from being saved is found before it is paid for.
    read_entries(own)
    own.check_upstream(settings.upstreams)
    if max_cost is None or not 0 <= max_cost < math.inf:
        raise ConfigError("Calibrating needs a limit. Add --max-cost, such as --max-cost 1 for $1.")
    upstream_key(settings, own.variant.upstream)
    judges = [own.on_model(name) for name in dict.fromkeys(model)] or [own]

    async def run() -> Calibration:
        async with open_upstreams(settings) as models:
            return await run_calibration(judges, examples, models, settings.upstreams, max_cost)

    result = anyio.run(run)
    is_saved = save_calibration(own, examples, result.models)
    if json:
        print_json(result)
    else:
        saved = [Line(f"Saved in {record_path(own)}. Commit it.")] if is_saved else []
        print_blocks(
            [
                *calibration_blocks(result),
                *saved,
                *calibration_conclusions(result, own.variant.model),
            ]
        )
    if result.skipped:
        return Exit.SPEND_CAP
    return EXITS[combine(each.verdict for each in result.models)]
