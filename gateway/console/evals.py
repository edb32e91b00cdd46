"""The pages of saved runs: their list, a run's scores, its cases, and one case whole."""

from typing import TYPE_CHECKING

from litestar import Controller, Response, get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery

from understudy.evaluation.reports.blocks import Block, Heading
from understudy.gateway.console.answers import lay_out
from understudy.gateway.console.context import Context, PageContext, queued, sliced
from understudy.gateway.console.rendering import render
from understudy.policies.wire.conversation import Message

if TYPE_CHECKING:
    from understudy.evaluation.suites.report import RunReport

_CASES_PER_PAGE = 50
_BAD = ("missed", "error")


class EvalPages(Controller):
    @get("/runs")
    @queued
    def runs(self, context: Context, suite: FromQuery[str] = "") -> Response[bytes]:
        from understudy.evaluation.suites.saved_runs import RUNS_KEPT_PER_SUITE, list_runs

        runs = list_runs(context.store, suite or None, RUNS_KEPT_PER_SUITE)
        return render(context.request, "runs", suite=suite, runs=runs)

    @get("/run")
    @queued
    def run(self, context: Context, id: FromQuery[str] = "") -> Response[bytes]:
        from understudy.evaluation.reports import suites as words
        from understudy.evaluation.suites.checks import counted

        report = _known_run(context, id)
        sections: list[tuple[str, list[Block]]] = [("Spend", [])]
        for block in words.score_blocks(report):
            if isinstance(block, Heading):
                sections.append((block.text, []))
            else:
                sections[-1][1].append(block)
        return render(
            context.request,
            "run",
            report=report,
            words=words,
            # A terminal ends on what matters most, and a page begins with it.
            sections=sections[-1:] + sections[:-1],
            counted=counted,
        )

    @get("/run-cases")
    @queued
    def cases(
        self,
        context: Context,
        id: FromQuery[str] = "",
        model: FromQuery[str] = "",
        result: FromQuery[str] = "",
        scorer: FromQuery[str] = "",
        outcome: FromQuery[str] = "",
        page: FromQuery[str] = "",
    ) -> Response[bytes]:
        from understudy.evaluation.reports import suites as words

        report = _known_run(context, id)
        every = [(each.name, it) for each in report.models for it in each.results]
        chosen = [
            (name, it)
            for name, it in every
            if model in ("", name) and result in ("", it.status) and outcome in ("", it.outcome)
            if not scorer or (scorer in it.scores and it.scores[scorer].status in _BAD)
        ]
        return render(
            context.request,
            "run_cases",
            report=report,
            words=words,
            shown=sliced(chosen, page, _CASES_PER_PAGE),
            wanted={"model": model, "result": result, "scorer": scorer, "outcome": outcome},
            results=sorted({it.status for _, it in every}),
            outcomes=sorted({it.outcome for _, it in every}),
        )

    @get("/case")
    @queued
    def case(
        self, context: Context, id: FromQuery[str] = "", case: FromQuery[str] = ""
    ) -> Response[bytes]:
        from understudy.evaluation.suites.saved_runs import load_conversations

        report = _known_run(context, id)
        results = [(each, it) for each in report.models for it in each.results if it.case == case]
        if not results:
            raise NotFoundException("This run has no such case.")
        kept = {(it.model, it.trial): it for it in load_conversations(context.store, id, case)}
        said = [kept.get((model.name, it.trial)) for model, it in results]
        turns = [
            whole.turns if whole else [Message("assistant", it.answer)]
            for whole, (_, it) in zip(said, results, strict=True)
        ]
        # The first is compared with the second, and each of the others with the first.
        against = [turns[1] if len(turns) > 1 else None, *[turns[0]] * (len(turns) - 1)]
        question = [Message("user", it.input) for _, it in results if it.input][:1]
        return render(
            context.request,
            "case",
            report=report,
            case=case,
            is_whole=bool(kept),
            conversation=said[0].opening if said[0] else question,
            answers=list(zip(results, said, map(lay_out, turns, against), strict=True)),
        )


def _known_run(context: PageContext, run_id: str) -> "RunReport":
    from understudy.evaluation.suites.saved_runs import load_report

    if (report := load_report(context.store, run_id)) is None:
        raise NotFoundException(
            "The store has no such run. Only each suite's latest runs are kept."
        )
    return report
