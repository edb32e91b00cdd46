"""`understudy eval`: runs a suite, and turns its verdict into an exit code."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressBar

from understudy.evaluation.reports.suites import conclusion, run_blocks, summary_blocks
from understudy.evaluation.scoring.files import write_whole
from understudy.evaluation.scoring.scorers.registry import Judged
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.suites.baseline import Baseline, as_baseline, load_baseline
from understudy.evaluation.suites.baseline import save_baseline as write_baseline
from understudy.evaluation.suites.call_log import check_replaceable, write_recording
from understudy.evaluation.suites.checks import unfit_for_baseline
from understudy.evaluation.suites.plan import Choices, RunPlan, checked_requests, plan_run
from understudy.evaluation.suites.report import RunReport, Source
from understudy.evaluation.suites.runner import Progress, Run, report_on, run
from understudy.evaluation.suites.saved_runs import save_run
from understudy.evaluation.units import printable, usd_text
from understudy.gateway.cli.common import (
    EXITS,
    Exit,
    JsonOption,
    PolicyOption,
    open_store,
    optional_project,
    print_json,
)
from understudy.gateway.cli.junit import as_junit
from understudy.gateway.cli.markdown import as_markdown
from understudy.gateway.cli.terminal import print_blocks
from understudy.gateway.settings import Project, policy_path, upstream_key
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError


def run_suite(
    suite: Annotated[Path, Parameter(help="The suite's YAML file.")],
    /,
    *,
    model: Annotated[
        tuple[str, ...],
        Parameter(help="A model id or a variant. Repeat it to compare models.", show_default=False),
    ] = (),
    route: Annotated[
        str | None,
        Parameter(help="Run this route's primary and fallbacks, unless --model is given."),
    ] = None,
    max_cost: Annotated[float | None, Parameter(help="The most to spend, in US dollars.")] = None,
    trials: Annotated[int | None, Parameter(help="How often to run each case.")] = None,
    case: Annotated[
        tuple[str, ...], Parameter(help="Run only this case. Repeatable.", show_default=False)
    ] = (),
    tag: Annotated[
        tuple[str, ...], Parameter(help="Run only this tag. Repeatable.", show_default=False)
    ] = (),
    concurrency: Annotated[int, Parameter(help="Cases in progress at once.")] = 8,
    validate: Annotated[bool, Parameter(help="Check the suite, and call no model.")] = False,
    record: Annotated[Path | None, Parameter(help="Write the replies to this file.")] = None,
    replay: Annotated[Path | None, Parameter(help="Take the replies from a recording.")] = None,
    resume: Annotated[Path | None, Parameter(help="Finish a saved run.")] = None,
    rescore: Annotated[Path | None, Parameter(help="Score a saved run again.")] = None,
    save_baseline: Annotated[
        bool, Parameter(help="Make the first model's scores the baseline.")
    ] = False,
    report_only: Annotated[bool, Parameter(help="Give the scores with no verdict.")] = False,
    markdown: Annotated[Path | None, Parameter(help="Write a Markdown report here.")] = None,
    junit: Annotated[Path | None, Parameter(help="Write a JUnit report here.")] = None,
    json: JsonOption = False,
    policy: PolicyOption = None,
) -> Exit:
    project = optional_project(policy)
    settings = project.policy if project else Policy(routes={})
    choices = Choices(
        models=model,
        route=route,
        trials=trials,
        case_ids=case,
        tags=tag,
        max_cost_usd=max_cost,
        concurrency=concurrency,
        replay=replay,
        resume=resume,
        rescore=rescore,
    )
    plan = plan_run(suite, settings, choices, time.time())
    baseline = _baseline_for(plan, is_replaced=save_baseline, report_only=report_only)
    if validate:
        return _validate(plan, as_json=json)
    _check_runnable(plan, settings, record)
    _check_report_paths(plan, [markdown, junit], [record, policy_path(policy)])
    done = _run(plan, settings)
    report = report_on(plan, done, baseline, with_verdict=not report_only)
    if record and not done.stopped:
        write_recording(record, plan.header, done.calls)
    if save_baseline and (baseline := _saved_baseline(plan, report)):
        report = report_on(plan, done, baseline, with_verdict=not report_only)
    print_json(report) if json else print_blocks([*run_blocks(report), conclusion(report)])
    if project:
        _store(project, plan, report, done)
    if markdown:
        write_whole(markdown, f"{as_markdown(summary_blocks(report))}\n".encode())
    if junit:
        write_whole(junit, as_junit(report))
    if report.stopped:
        return Exit.SPEND_CAP
    verdict = report.verdict or Verdict.PASS
    if verdict is Verdict.PASS and save_baseline and not baseline:
        return Exit.NOT_ENOUGH_EVIDENCE
    return EXITS[verdict]


def _baseline_for(plan: RunPlan, *, is_replaced: bool, report_only: bool) -> Baseline | None:
    part = f"{len(plan.cases):,} of the suite's {len(plan.suite.cases):,} cases"
    if is_replaced and plan.is_partial:
        raise ConfigError(f"A baseline needs every case, and this run has {part}. Run them all.")
    baseline = None if is_replaced or report_only else load_baseline(plan.suite)
    if baseline and plan.is_partial:
        raise ConfigError(f"{part} cannot be compared with its baseline. Add --report-only.")
    return baseline


def _validate(plan: RunPlan, *, as_json: bool) -> Exit:
    suite = plan.suite
    anyio.run(checked_requests, suite, plan.cases, plan.variants, plan.upstreams)
    applies = {
        name: sum(map(scorer.applies, plan.cases))
        for name, scorer in suite.settings.scorers.items()
    }
    if as_json:
        print_json({"suite": suite.name, "cases": len(plan.cases), "scorers": applies})
    else:
        print(printable(f"{suite.path} is valid: {len(plan.cases):,} cases."))
        for name, count in applies.items():
            print(f"  {name} applies to {count:,}")
    for doubt in filter(None, (scorer.distrust() for scorer in suite.settings.scorers.values())):
        _note(doubt)
    return Exit.PASSED


def _check_runnable(plan: RunPlan, policy: Policy, record: Path | None) -> None:
    if not plan.variants:
        raise ConfigError("No model is named. Add --model or --route, or `models` to the suite.")
    if plan.source is Source.LIVE and plan.max_cost_usd is None:
        raise ConfigError("A live run needs a limit. Add --max-cost, such as --max-cost 1 for $1.")
    for scorer in plan.suite.settings.scorers.values():
        if isinstance(scorer, Judged) and plan.live_variants:
            scorer.file.check_upstream(policy.upstreams)
    for variant in plan.live_variants:
        upstream_key(policy, variant.upstream)
    if record:
        check_replaceable(record)


def _check_report_paths(
    plan: RunPlan, reports: list[Path | None], others: list[Path | None]
) -> None:
    """A slip such as `--markdown cases.csv` must not cost the cases."""
    suite, call_log = plan.suite, plan.call_log.path if plan.call_log else None
    kept = [suite.path, *suite.settings.cases, suite.baseline_path, call_log, *others]
    for path in filter(None, reports):
        if path.is_dir() or path.resolve() in {each.resolve() for each in kept if each}:
            raise ConfigError(f"{path}: is a folder, or a file that this run uses. Name another.")


def _run(plan: RunPlan, policy: Policy) -> Run:
    async def with_upstreams(progress: Progress) -> Run:
        if not plan.live_variants:
            return await run(plan, None, progress)
        # A replay has no use for the HTTP client, which is slow to import.
        from understudy.gateway.proxy.upstream import open_upstreams

        async with open_upstreams(policy) as upstreams:
            return await run(plan, upstreams, progress)

    try:
        with _progress_bar() as progress:
            return anyio.run(with_upstreams, progress)
    except (ConfigError, KeyboardInterrupt) as error:
        if plan.source is Source.LIVE and plan.run_file and plan.run_file.exists():
            _note(f"The replies so far are saved. Go on with --resume {plan.run_file}")
        if isinstance(error, KeyboardInterrupt):
            raise SystemExit(130) from None
        raise


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    with ProgressBar(
        *columns,
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, size, spent_usd: bar.update(
            task, completed=done, total=size, description=usd_text(spent_usd)
        )


def _saved_baseline(plan: RunPlan, report: RunReport) -> Baseline | None:
    if report.stopped:
        _note("No baseline was saved: the run was stopped.")
        return None
    first, suite = report.models[0], plan.suite
    if cause := unfit_for_baseline(first.scorecard, suite.settings.thresholds):
        _note(f"No baseline was saved, because it would set the bar too low: {cause}.")
        return None
    baseline = as_baseline(suite, first.name, first.scorecard, first.results)
    write_baseline(suite.baseline_path, baseline)
    _note(f"Saved {first.name} as the baseline in {suite.baseline_path}. Commit it.")
    return baseline


def _store(project: Project, plan: RunPlan, report: RunReport, done: Run) -> None:
    """CI often cannot reach the store, which changes no score."""
    try:
        with open_store(project) as store:
            save_run(store, report, plan.suite, done.conversations)
    except ConfigError as error:
        _note(f"The gate and the console will not see this run. {error}")


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)
