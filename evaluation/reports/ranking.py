"""A route's candidates as one table, the same in the terminal, in Markdown and in the console."""

from collections.abc import Collection, Iterator

from understudy.evaluation.gate.ranking import Ranked, RouteRanking
from understudy.evaluation.reports.blocks import Block, Bullets, Heading, Line, Table
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.units import NO_FIGURE, logged_text, ms_text, rate_text, usd_text


def ranking_blocks(ranking: RouteRanking) -> Iterator[Block]:
    yield Heading(f"Candidates against {ranking.incumbent} on {ranking.route}", ranking.verdict)
    yield Line(ranking_summary(ranking))
    if ranking.candidates:
        yield ranking_table(ranking)
        yield Bullets(ranking_notes(ranking))


def ranking_summary(ranking: RouteRanking) -> str:
    route = ranking.route
    if not ranking.candidates:
        return (
            f"It has none. Find some with `understudy scout {route} --max-cost 5`, or name them in "
            f"routes.{route}.shadow.candidates."
        )
    best = ranking.candidates[0]
    if best.verdict is Verdict.PASS:
        return f"{best.name} is the cheapest that has passed. {best.summary}"
    return "None has passed yet." if best.verdict is Verdict.INCONCLUSIVE else "All have failed."


def ranking_table(ranking: RouteRanking, dropped: Collection[str] = ()) -> Table:
    """The last row is the incumbent's."""
    rows = [
        [
            row.name,
            "stopped" if row.stop else "dropped" if row.name in dropped else row.verdict,
            f"{row.pairs:,}",
            score_text(row) if shows_quality(row) else NO_FIGURE,
            *_figures(row.empty, row.p95_ms, row.cost_per_request_usd),
            _saving_text(row),
        ]
        for row in ranking.candidates
    ]
    own = ranking.incumbent_empty, ranking.incumbent_p95_ms, ranking.incumbent_cost_per_request_usd
    rows.append([ranking.incumbent, "primary", "", "", *_figures(*own), ""])
    saving = "Saving a month" if ranking.requests_per_month else "Saving"
    columns = ["Candidate", "Verdict", "Pairs", "Quality", "Empty", "p95", "Per 1,000", saving]
    return Table(columns, rows)


def ranking_notes(ranking: RouteRanking) -> list[str]:
    notes = [
        "Quality is 100% at the primary's level. It falls by the share of requests on which the "
        "candidate was empty, failed or was judged worse."
        if any(row.is_judged for row in ranking.candidates)
        else "No judge has measured the quality of these answers."
    ]
    if requests := ranking.requests_per_month:
        notes.append(f"A month is {requests:,} requests, at this route's rate so far.")
    if logs := ranking.imported:
        age = logged_text(logs.first_logged_at, logs.last_logged_at, ranking.at)
        notes.append(f"The evidence has {logs.count:,} imported requests, {age}.")
    return notes + [
        f"{row.name} has stopped. {row.stop.cause} {row.stop.fix}"
        for row in ranking.candidates
        if row.stop
    ]


def shows_quality(row: Ranked) -> bool:
    """One that fails early is never judged, and its bad answers alone put a ceiling on it."""
    return row.is_judged or (row.score is not None and row.score < 1)


def score_text(row: Ranked) -> str:
    return NO_FIGURE if row.score is None else f"{'' if row.is_judged else '≤'}{row.score:.0%}"


def _figures(empty: Count | None, p95_ms: float | None, cost_usd: float | None) -> list[str]:
    return [
        rate_text(empty) if empty else NO_FIGURE,
        NO_FIGURE if p95_ms is None else ms_text(p95_ms),
        NO_FIGURE if cost_usd is None else usd_text(cost_usd * 1000),
    ]


def _saving_text(row: Ranked) -> str:
    if row.cost_ratio is None:
        return NO_FIGURE
    share, usd = f"{round(100 * (1 - row.cost_ratio))}%", row.saving_per_month_usd
    return share if usd is None else f"{'-' * (usd < 0)}{usd_text(abs(usd))} ({share})"
