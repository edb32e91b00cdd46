"""What a search will try and may cost, and what it found."""

from collections import Counter
from collections.abc import Iterator

from understudy.evaluation.gate.scout import ScoutPlan, ScoutReport
from understudy.evaluation.gate.search import Prospect
from understudy.evaluation.gate.shortlist import Listed, Shortlist
from understudy.evaluation.reports.blocks import Block, Bullets, Heading, Line, Table
from understudy.evaluation.reports.gate import needed_text
from understudy.evaluation.reports.ranking import ranking_notes, ranking_table
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.trials.enrolment import MAX_PAIRS_PER_USER
from understudy.evaluation.units import usd_text

_FATES = {
    Prospect.PASSED: "passed",
    Prospect.FAILED: "failed",
    Prospect.DROPPED: "dropped, as clearly worse or no cheaper",
    Prospect.STOPPED: "stopped",
    Prospect.OUT_OF_SAMPLES: "ran out of samples",
    Prospect.BLOCKED: "held up by what the notes ask for",
    Prospect.OPEN: "left undecided",
}


def too_few_text(plan: ScoutPlan) -> str:
    fix = (
        f"Add requests with `understudy samples import {plan.route} FILE`, or set "
        f"routes.{plan.route}.sample.percent and send traffic."
    )
    if (
        plan.over_user_limit > plan.samples
        or plan.samples + plan.over_user_limit >= plan.fewest_pairs
    ):
        fix = (
            f"{plan.over_user_limit:,} more are left out, since one user gives at most "
            f"{MAX_PAIRS_PER_USER}. Add other users' requests. If the user id is a service's, "
            "purge these samples, and import or send them with each person's id or with none."
        )
    return (
        f"A pass can take {plan.fewest_pairs:,} pairs or more, and the samples of {plan.route} can "
        f"give {plan.samples:,}. Nothing was sent. {fix}"
    )


def _cost_text(requests: int, *models: Listed) -> str:
    least, most = (usd_text(requests * sum(it.usd_at(end) for it in models)) for end in (0, 1))
    return least if least == most else f"{least} to {most}"


def plan_blocks(plan: ScoutPlan, listed: Shortlist, max_cost_usd: float) -> Iterator[Block]:
    own, models = listed.incumbent, listed.models
    yield Heading(f"Models to try against {own.name} on {plan.route}: {len(models):,}")
    if models:
        rows = [
            [it.name, _cost_text(1000, it), usd_text(plan.samples * it.worst_usd)]
            for it in (*models, own)
        ]
        rows[-1][0] += " (incumbent)"
        worst = f"At worst, on all {plan.samples:,} samples"
        yield Table(["Model", "Per 1,000 requests", worst], rows)
    if listed.left_out:
        reasons = ", ".join(f"{count:,} {why}" for why, count in listed.left_out.items())
        yield Line(f"Left out: {reasons}.")
    if not models:
        yield Line("No cheaper model can serve these samples. To try others, add --model.")
        return
    if plan.resumed:
        yield Line(f"An earlier run has begun {plan.resumed:,} of them, and this goes on from it.")
    if own.unknown_usd:
        yield Line("Most samples have no answer, so costs run from no output to the output limit.")
    least = _cost_text(plan.fewest_pairs, own, models[0])
    worst_usd = plan.samples * sum(it.worst_usd for it in (own, *models))
    yield Line(
        f"A pass can take {plan.fewest_pairs:,} pairs or more, at about {least}. "
        f"Replaying everything could cost {usd_text(worst_usd)}."
    )
    if plan.judges:
        yield Line(
            f"Where answers differ, they go to {' or '.join(plan.judges)} to be judged. That adds "
            "to both figures, and can be most of the bill."
        )
    yield Line(f"It will spend at most {usd_text(max_cost_usd)}, which is --max-cost.")


def scout_blocks(report: ScoutReport, promote_command: str) -> Iterator[Block]:
    ranking, winner = report.ranking, report.winner
    if ranking.candidates:
        yield Heading(f"Candidates against {ranking.incumbent} on {ranking.route}")
        dropped = {it.name for it in report.contenders if it.prospect is Prospect.DROPPED}
        yield from (ranking_table(ranking, dropped), Bullets(ranking_notes(ranking)))
    if winner:
        yield Heading(f"{winner.name} is the cheapest model that passed", Verdict.PASS)
        yield from (Line(it.summary) for it in ranking.candidates if it.name == winner.name)
    else:
        is_open = report.unfinished is not None
        yield Heading("No model has passed", Verdict.INCONCLUSIVE if is_open else Verdict.FAIL)
    yield Line(_tally_text(report))
    yield from _unfinished(report)
    if winner:
        yield Line(_fallback_text(report))
        yield from (Line("To switch:"), Line(f"  {promote_command}"))
    elif not report.unfinished and (near := _nearest(report)):
        command = f"understudy tune {ranking.route} {near} --max-cost 2"
        yield Line(f"A prompt of its own may mend the closest: `{command}`.")


def _tally_text(report: ScoutReport) -> str:
    fates = Counter(it.prospect for it in report.contenders)
    counted = "; ".join(f"{fates[it]:,} {words}" for it, words in _FATES.items() if fates[it])
    spent = usd_text(report.spent_usd)
    if report.held_usd:
        spent += f", and up to {usd_text(report.held_usd)} for calls that brought no bill"
    return f"Of the models, {counted}. This run made {report.calls:,} calls for {spent}."


def _unfinished(report: ScoutReport) -> Iterator[Block]:
    if report.needed_usd:
        yield Line(
            f"It stopped at --max-cost, since the next calls could cost "
            f"{usd_text(report.needed_usd)}. Run it again, with more than that, to go on."
        )
    if not (open_ := report.unfinished):
        return
    name = open_.candidate.name
    lines = [f"{name} is the cheapest that could still pass. {open_.summary}"]
    if open_.needed:
        lines.append(needed_text(open_.needed))
    if not report.needed_usd:
        more = "Add samples, and run it again. " if open_.awaits_pairs else ""
        lines.append(f"{more}`understudy gate {open_.route} {name}` says what it lacks.")
    yield Line(" ".join(lines))


def _fallback_text(report: ScoutReport) -> str:
    if not (spare := report.fallback):
        return "No model from another lab has done well enough to suggest as a fallback."
    evidence = f"It held up on {spare.pairs:,} pairs, which is no pass"
    if spare.prospect is Prospect.PASSED:
        evidence = "It has passed too"
    place = f"routes.{report.ranking.route}.fallback"
    # A new fallback can become the default judge, whose verdicts would then be missing.
    then = f"Add it to {place} after you promote."
    return f"The best fallback from another lab is {spare.name}. {evidence}. {then}"


def _nearest(report: ScoutReport) -> str | None:
    tried = {it.name for it in report.contenders}
    scored = [it for it in report.ranking.candidates if it.name in tried and it.score is not None]
    worse = [it for it in scored if (it.score or 0) < 1 and not it.stop]
    return max(worse, key=lambda it: it.score or 0).name if worse else None
