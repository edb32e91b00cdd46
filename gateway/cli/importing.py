"""`understudy samples import`."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.progress import Progress

from understudy.evaluation import retention
from understudy.evaluation.reports.blocks import Block, Bullets, Heading, Line
from understudy.evaluation.samples import importing
from understudy.evaluation.samples.importing import Imported, OnProgress
from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.units import logged_text
from understudy.gateway.cli.common import Exit, JsonOption, PolicyOption, open_store, print_json
from understudy.gateway.cli.terminal import print_blocks
from understudy.gateway.settings import load_project
from understudy.policies.config.route import Route

_PROBLEMS = {
    importing.ALREADY_IMPORTED: "is a sample already.",
    importing.DUPLICATE: "repeats an earlier row.",
    importing.OTHER_ROUTE: "would not go to this route. Check its `match`.",
    SkipReason.OVER_MAX_MB: (
        "did not fit. Those kept were drawn at random. For more, raise sample.max_mb."
    ),
    SkipReason.CUT_IN_LOG: "was cut short, or had its media taken out, by the logger.",
    SkipReason.MEDIA: "holds an image, audio or a file, and sample.media is `skip`.",
    SkipReason.MEDIA_OUTPUT: "asks for an image or audio.",
    SkipReason.TOO_LARGE: "is over 2 MiB with its answer.",
    SkipReason.SERVER_TOOLS: "runs a tool on the server, which a replay would run again.",
    SkipReason.SANITIZER_FAILED: "could not be sanitized.",
}
_MODELS_SHOWN = 5
_LINE_EVERY_S = 10


def import_samples(
    route: str,
    files: Annotated[list[Path], Parameter(help="JSON Lines, JSON or CSV, gzipped or not.")],
    /,
    *,
    as_json: JsonOption = False,
    policy: PolicyOption = None,
) -> Exit:
    """Read logged requests into a route's samples, through the sanitizer."""
    project, now = load_project(policy), time.time()
    settings = project.route(route)
    paths = list(dict.fromkeys(files))
    with open_store(project) as store, _progress() as on_progress:
        # With no evaluator running, expired samples would keep their requests from coming back.
        retention.expire(store, project.policy, now)
        result = importing.import_logs(store, project.policy, route, paths, now, on_progress)
    if as_json:
        print_json({"version": 1, **vars(result)} | _plain_counts(result))
    else:
        print_blocks(_blocks(result, settings, now))
    has_samples = result.kept or importing.ALREADY_IMPORTED in result.skipped
    return Exit.PASSED if has_samples else Exit.BAD_USAGE


def _plain_counts(result: Imported) -> dict[str, object]:
    return {"shapes": dict(result.shapes), "models": dict(result.models)}


@contextmanager
def _progress() -> Iterator[OnProgress]:
    """A bar on a terminal, and elsewhere a line now and then."""
    next_line_at = time.monotonic() + _LINE_EVERY_S

    def print_line(doing: str, share: float) -> None:
        nonlocal next_line_at
        if time.monotonic() >= next_line_at:
            next_line_at = time.monotonic() + _LINE_EVERY_S
            print(f"{doing}: {share:.0%}", file=sys.stderr)

    if not sys.stderr.isatty():
        yield print_line
        return
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=1)
        yield lambda doing, share: bar.update(task, description=doing, completed=min(share, 0.999))


def _blocks(result: Imported, route: Route, now: float) -> Iterator[Block]:
    read_as = f", read as {' and '.join(result.shapes)}" if result.shapes else ""
    yield Line(f"Imported {result.kept:,} of {result.rows:,} rows into {result.route}{read_as}.")
    if result.kept:
        age = logged_text(result.first_logged_at, result.last_logged_at, now)
        yield Line(f"They are requests {age}, and {result.with_answer:,} have their answer.")
        if result.conversations < result.kept:
            yield Line(
                f"They belong to {result.conversations:,} conversations, and a trial scores one "
                "turn of each."
            )
        if result.models:
            yield Line(f"Models in the log: {_commonest(result.models)}.")
        yield Line(f"They are sanitized, and are kept for {route.sample.keep_days:g} days.")
    if result.skipped:
        yield Heading("Skipped, with one row of each kind")
        yield Bullets(
            [
                f"{it.rows:,} {cause}. {it.place}: {it.problem or _PROBLEMS.get(cause, '')}"
                for cause, it in sorted(result.skipped.items(), key=lambda each: -each[1].rows)
            ]
        )


def _commonest(models: Counter[str]) -> str:
    shown = [f"{model} ({rows:,})" for model, rows in models.most_common(_MODELS_SHOWN)]
    return ", ".join(shown) + ", and others" * (len(models) > _MODELS_SHOWN)
