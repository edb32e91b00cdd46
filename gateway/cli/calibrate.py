"""`understudy calibrate`: scores judge models against labelled examples, and keeps the result."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter

from understudy.evaluation.scoring.judges.calibration import (
    Calibration,
    Graded,
    ModelCalibration,
    load_examples,
)
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.scoring.judges.trust import read_entries, record_path, save_calibration
from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.evaluation.suites.calibrator import run_calibration
from understudy.evaluation.suites.results import excerpt
from understudy.gateway.cli.common import (
    EXITS,
    Exit,
    JsonOption,
    PolicyOption,
    optional_project,
    print_json,
)
from understudy.gateway.cli.suite_reports.outline import Block, Heading, Line, Miss, Table, usd
from understudy.gateway.cli.suite_reports.text import print_blocks
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.gateway.settings import upstream_key
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError

_SHOWN_CHARACTERS = 400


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
        print_blocks([*_outline(result), *saved, *_conclusions(result, own.variant.model)])
    if result.skipped:
        return Exit.SPEND_CAP
    return EXITS[combine(each.verdict for each in result.models)]


def _outline(result: Calibration) -> Iterator[Block]:
    yield Heading(f"{result.judge}: {result.examples:,} examples")
    for grades in zip(*(each.examples for each in result.models), strict=True):
        if any(grade.disagrees or grade.judgement.error for grade in grades):
            yield _disagreement(result.models, grades)
    if result.models:
        yield Heading("Scores")
        best_first = sorted(result.models, key=lambda each: -each.score)
        headings = ["Model", "Score", "Disagreements", "No verdict", "Cost", "Verdict"]
        yield Table(headings, [_row(each) for each in best_first])
    if result.rejected_by_all:
        yield Line(f"Every judge rejects these labels: {', '.join(result.rejected_by_all)}.")
    if result.lacks_middle_cases:
        yield Line(
            "The set has no middle cases, so it cannot show how a judge grades a partly good "
            "answer. Add some with labels from 0.25 to 0.75."
        )
    yield Line(f"Spent {usd(result.spent_usd)}.")


def _disagreement(models: list[ModelCalibration], grades: tuple[Graded, ...]) -> Miss:
    first = grades[0]
    parts = [("input", first.input), ("answer", first.answer)]
    parts.append(("label", f"{first.label:g}. {first.why}"))
    for each, grade in zip(models, grades, strict=True):
        score, note = grade.judgement.score, grade.judgement.note
        parts.append((each.model, f"No verdict: {note}" if score is None else f"{score:g}. {note}"))
    return Miss(first.example, [(name, excerpt(text, _SHOWN_CHARACTERS)) for name, text in parts])


def _row(each: ModelCalibration) -> list[str]:
    counts = sum(grade.disagrees for grade in each.examples), each.errors
    return [each.model, f"{each.score:.3f}", *map(str, counts), usd(each.cost_usd), each.verdict]


def _conclusions(result: Calibration, own_model: str) -> Iterator[Line]:
    if result.skipped:
        skipped = f"{result.skipped:,} of {result.examples:,} examples were skipped"
        yield Line(f"STOPPED at --max-cost: {skipped}, so there is no score.", Verdict.INCONCLUSIVE)
    for each in result.models:
        if each.verdict is not Verdict.PASS:
            yield Line(f"{each.model} is not calibrated: {each.shortfall}.", each.verdict)
        else:
            use = "" if each.model == own_model else " To use it, make it the judge's `model`."
            yield Line(f"{each.model} is calibrated.{use}", each.verdict)
