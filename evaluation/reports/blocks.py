"""The one model of a report. The terminal, Markdown and the console each lay these out."""

from dataclasses import dataclass

from understudy.evaluation.statistics.verdict import Verdict


@dataclass(frozen=True)
class Heading:
    text: str
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Line:
    text: str
    # Whether it reads as good, bad or open.
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]
    # Its cells hold requests and answers, whose line breaks matter.
    quotes: bool = False


@dataclass(frozen=True)
class Excerpt:
    title: str
    # The case, the answer and what each scorer said, as (label, text).
    parts: list[tuple[str, str]]


Block = Heading | Line | Bullets | Table | Excerpt
