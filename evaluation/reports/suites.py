"""What the report of a suite's run or a judge's calibration says, and in which order."""

import shlex
from collections.abc import Iterator

from understudy.evaluation.reports.blocks import Block, Excerpt, Heading, Line, Table
from understudy.evaluation.scoring.judges.calibration import (
    Calibration,
    Graded,
    ModelCalibration,
)
from understudy.evaluation.scoring.scorers.base import ScoreStatus
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.suites.baseline import some_of
from understudy.evaluation.suites.checks import counted
from understudy.evaluation.suites.report import CapStop, ModelReport, RunReport
from understudy.evaluation.suites.results import (
    CaseResult,
    Rate,
    Scorecard,
    excerpt,
    unresolved_scorers,
)
from understudy.evaluation.units import usd_text

MISSES_SHOWN = 10
TAGS_SHOWN = 30
_SHOWN_CHARACTERS = 400


def run_blocks(report: RunReport) -> Iterator[Block]:
    """The misses come before the scores, so that a terminal ends on what matters most."""
    yield Heading(run_title(report))
    for model in report.models:
        yield from _misses(model, report.trials)
    yield from score_blocks(report)
    if report.run_file:
        use = "Go on with --resume" if report.stopped else "Rescore for nothing with --rescore"
        yield Line(f"{use} {shlex.quote(report.run_file)}")


def run_title(report: RunReport) -> str:
    trials = f", {report.trials} trials" if report.trials > 1 else ""
    chosen = " (a part of the suite)" if report.is_partial else ""
    return f"{report.suite}: {report.cases:,} cases{chosen}{trials}, {report.source}"


def score_blocks(report: RunReport) -> Iterator[Block]:
    if report.models:
        yield from _tables(report.models)
        yield from map(Line, _findings(report))
    if report.spent_usd or report.held_usd:
        held = f", and up to {usd_text(report.held_usd)} on failed calls" if report.held_usd else ""
        yield Line(f"Spent {usd_text(report.spent_usd)}{held}.")


def summary_blocks(report: RunReport) -> list[Block]:
    """For a reader who starts at the top: the conclusion and the scores before the misses."""
    title, *blocks = run_blocks(report)
    scores_at = blocks.index(Heading("Scores")) if report.models else 0
    return [title, conclusion(report), *blocks[scores_at:], *blocks[:scores_at]]


def conclusion(report: RunReport) -> Line:
    if report.stopped:
        return Line(_stopped(report.stopped, report.cases), Verdict.INCONCLUSIVE)
    if report.verdict is None:
        return Line("Report only: no verdict.")
    against = f" against the baseline of {report.baseline_model}" if report.baseline_model else ""
    if report.verdict is Verdict.PASS:
        return Line(f"PASS{against}.", report.verdict)
    if report.verdict is Verdict.INCONCLUSIVE:
        unclear = (c for m in report.models for c in m.checks if c.verdict is report.verdict)
        why = "; ".join(dict.fromkeys(f"{check.name}: {check.detail}" for check in unclear))
        return Line(f"INCONCLUSIVE{against} on {why}.", report.verdict)
    causes = [
        f"{model.name} on {', '.join(c.name for c in model.checks if c.verdict is report.verdict)}"
        for model in report.models
        if model.verdict is report.verdict
    ]
    return Line(f"FAIL{against}: {'; '.join(causes)}.", report.verdict)


def reasons(result: CaseResult) -> list[tuple[str, str]]:
    if result.problem:
        return [("problem", result.problem)]
    return [
        (name, f"could not score: {score.note}")
        if score.status is ScoreStatus.ERROR
        else (name, score.note or f"scored {score.value:g}")
        for name, score in result.scores.items()
        if score.status in (ScoreStatus.MISSED, ScoreStatus.ERROR)
    ]


def _stopped(stop: CapStop, cases: int) -> str:
    return (
        f"STOPPED at its limit of ${stop.cap_usd:g}: {stop.skipped_cases:,} of {cases:,} cases "
        f"were skipped, so there is no score. The next call could cost up to "
        f"{usd_text(stop.needed_usd)}."
    )


def misses_of(model: ModelReport) -> list[CaseResult]:
    """Critical ones first, and then those that the baseline passed."""
    missed = [
        each for each in model.results if each.status in (ScoreStatus.MISSED, ScoreStatus.ERROR)
    ]
    new = set(model.newly_missed)
    missed.sort(key=lambda each: (each.critical is not ScoreStatus.MISSED, each.case not in new))
    return missed


def _misses(model: ModelReport, trials: int) -> Iterator[Block]:
    new = set(model.newly_missed)
    by_case: dict[str, list[CaseResult]] = {}
    for result in misses_of(model):
        by_case.setdefault(result.case, []).append(result)
    if by_case:
        yield Heading(f"Misses of {model.name}")
    for first, *others in list(by_case.values())[:MISSES_SHOWN]:
        marks = ["critical"] * (first.critical is ScoreStatus.MISSED) + ["new"] * (
            first.case in new
        )
        marks += [f"{1 + len(others)} of {trials} trials"] * (trials > 1)
        parts = [("input", first.input), ("answer", first.answer), *reasons(first)]
        yield Excerpt(
            first.case + (f" ({', '.join(marks)})" if marks else ""),
            [(label, excerpt(text, _SHOWN_CHARACTERS)) for label, text in parts if text],
        )
    if rest := list(by_case)[MISSES_SHOWN:]:
        yield Line(f"Also {some_of(rest)}. --json and --junit list every miss.")


def _tables(models: list[ModelReport]) -> Iterator[Block]:
    yield Heading("Scores")
    yield Table(
        ["Scorer", "Model", "Score", "95% interval", "Not applicable", "Unscored"],
        [
            [name, model.name, *_score_cells(model.scorecard.scores[name])]
            for name in models[0].scorecard.scores
            for model in models
        ]
        + [
            [name, model.name, _mean(model.scorecard.measurements[name]), "", "", ""]
            for name in models[0].scorecard.measurements
            for model in models
        ],
    )
    if tags := list(models[0].by_tag)[:TAGS_SHOWN]:
        yield Heading("By tag" + (f" (the first {TAGS_SHOWN})" if len(tags) == TAGS_SHOWN else ""))
        yield Table(
            ["Tag", "Model", "Passed", "Geo. mean", "Empty"],
            [[tag, each.name, *_quality(each.by_tag[tag])] for tag in tags for each in models],
        )
    if checks := [[m.name, c.name, c.verdict, c.detail] for m in models for c in m.checks]:
        yield Heading("Checks")
        yield Table(["Model", "Check", "Verdict", "Evidence"], checks)
    yield Heading("Models")
    columns = ["Passed", "95% interval", "Geo. mean", "Empty", "Invalid", "Errors", "p50/p95 ms"]
    yield Table(["Model", *columns, "Cost"], [_model_row(model) for model in models])


def _model_row(model: ModelReport) -> list[str]:
    card = model.scorecard
    passed, mean, empty = _quality(card)
    return [
        *(model.name, passed, _interval(card.passed), mean, empty),
        *(f"{rate.count:g}" for rate in (card.invalid, card.failed_calls)),
        "n/a" if card.p50_ms is None else f"{card.p50_ms:,.0f}/{card.p95_ms:,.0f}",
        usd_text(card.cost_usd) + "+" * card.cost_is_partial,
    ]


def _findings(report: RunReport) -> Iterator[str]:
    if report.best:
        fallback = report.best_fallback or "none that holds up"
        yield f"Best: {report.best}. Best fallback from another lab: {fallback}."
        passed = {model.name: model.scorecard.passed for model in report.models}
        least = passed.pop(report.best).interval[0]
        if close := [name for name, rate in passed.items() if rate.interval[1] >= least]:
            yield f"These cases are too few to tell its pass rate from that of {some_of(close)}."
    if report.missed_by_all:
        yield f"Every model misses {some_of(report.missed_by_all)}: suspect the label."
    for model in report.models:
        yield from _model_findings(model)


def _model_findings(model: ModelReport) -> Iterator[str]:
    card = model.scorecard
    for name in unresolved_scorers(model.results):
        yield (
            f"Nothing that {model.name} named for {name} resolved to an id. Check that the "
            "scorer's field holds the items, and that resolver.match and the snapshot fit them."
        )
    if ids := some_of(model.unstable):
        yield f"{model.name} disagrees with itself on {ids}: suspect the prompt."
    if model.newly_missed:
        yield f"{model.name} misses {some_of(model.newly_missed)}, which the baseline passed."
    if model.newly_passed:
        yield f"{model.name} passes {some_of(model.newly_passed)}, which the baseline missed."
    if unlabelled := [r.case for r in model.results if r.status is ScoreStatus.NOT_APPLICABLE]:
        ids = some_of(list(dict.fromkeys(unlabelled)))
        yield f"No scorer applies to {ids}, so the pass rate of {model.name} leaves that out."
    if cut := sum(result.cut_by_our_limit for result in model.results):
        yield f"The suite's max_output_tokens cut {cut:,} of {model.name}'s answers. Raise it."
    if card.scoring_cost_usd:
        cost = usd_text(card.scoring_cost_usd)
        yield f"Scorers and simulated users cost {cost} for {model.name}."


def _score_cells(rate: Rate) -> list[str]:
    return [counted(rate), _interval(rate), str(rate.not_applicable or ""), str(rate.errors or "")]


def _quality(card: Scorecard) -> list[str]:
    mean = "n/a" if card.geometric_mean is None else f"{card.geometric_mean:.1f}%"
    return [counted(card.passed), mean, counted(card.empty)]


def _interval(rate: Rate) -> str:
    return "{:.0f}-{:.0f}%".format(*rate.interval) if rate.of else ""


def _mean(value: float | None) -> str:
    return "n/a" if value is None else f"mean {value:,.1f}"


def calibration_blocks(result: Calibration) -> Iterator[Block]:
    yield Heading(f"{result.judge}: {result.examples:,} examples")
    for grades in zip(*(each.examples for each in result.models), strict=True):
        if any(grade.disagrees or grade.judgement.error for grade in grades):
            yield _disagreement(result.models, grades)
    if result.models:
        yield Heading("Scores")
        best_first = sorted(result.models, key=lambda each: -each.score)
        headings = ["Model", "Score", "Disagreements", "No verdict", "Cost", "Verdict"]
        yield Table(headings, [_calibration_row(each) for each in best_first])
    if result.rejected_by_all:
        yield Line(f"Every judge rejects these labels: {', '.join(result.rejected_by_all)}.")
    if result.lacks_middle_cases:
        yield Line(
            "The set has no middle cases, so it cannot show how a judge grades a partly good "
            "answer. Add some with labels from 0.25 to 0.75."
        )
    yield Line(f"Spent {usd_text(result.spent_usd)}.")


def _disagreement(models: list[ModelCalibration], grades: tuple[Graded, ...]) -> Excerpt:
    first = grades[0]
    parts = [("input", first.input), ("answer", first.answer)]
    parts.append(("label", f"{first.label:g}. {first.why}"))
    for each, grade in zip(models, grades, strict=True):
        score, note = grade.judgement.score, grade.judgement.note
        parts.append((each.model, f"No verdict: {note}" if score is None else f"{score:g}. {note}"))
    return Excerpt(
        first.example, [(name, excerpt(text, _SHOWN_CHARACTERS)) for name, text in parts]
    )


def _calibration_row(each: ModelCalibration) -> list[str]:
    counts = sum(grade.disagrees for grade in each.examples), each.errors
    return [
        each.model,
        f"{each.score:.3f}",
        *map(str, counts),
        usd_text(each.cost_usd),
        each.verdict,
    ]


def calibration_conclusions(result: Calibration, own_model: str) -> Iterator[Line]:
    if result.skipped:
        skipped = f"{result.skipped:,} of {result.examples:,} examples were skipped"
        yield Line(f"STOPPED at --max-cost: {skipped}, so there is no score.", Verdict.INCONCLUSIVE)
    for each in result.models:
        if each.verdict is not Verdict.PASS:
            yield Line(f"{each.model} is not calibrated: {each.shortfall}.", each.verdict)
        else:
            use = "" if each.model == own_model else " To use it, make it the judge's `model`."
            yield Line(f"{each.model} is calibrated.{use}", each.verdict)
