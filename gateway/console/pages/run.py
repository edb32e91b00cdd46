"""One saved run, in the words that `understudy eval` printed."""

from dataclasses import dataclass, field

from understudy.evaluation.reports.blocks import Block, Excerpt, Heading
from understudy.evaluation.reports.suites import conclusion, run_blocks
from understudy.evaluation.suites.checks import counted
from understudy.evaluation.suites.saved_runs import load_report
from understudy.gateway.console.visit import NotFound, Page, Visit


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)


def show(visit: Visit) -> Page:
    if (report := load_report(visit.store, visit.field("id"))) is None:
        raise NotFound("The store has no such run. Only each suite's latest runs are kept.")
    sections: list[Section] = []
    for block in run_blocks(report):
        if isinstance(block, Heading):
            sections.append(Section(block.text))
        else:
            sections[-1].blocks.append(block)
    opening, *rest = sections
    # A terminal ends on what matters most, and a page begins with it.
    rest = rest[-1:] + rest[:-1]
    rest.sort(key=lambda section: any(isinstance(block, Excerpt) for block in section.blocks))
    return Page(
        "run",
        {
            "report": report,
            "opening": opening,
            "conclusion": conclusion(report),
            "sections": rest,
            "counted": counted,
        },
    )
