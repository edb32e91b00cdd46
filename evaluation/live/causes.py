"""Says where a fault is concentrated: in a provider, a model, a call site, a prompt or a size.

The faulty requests are compared with the sound ones of the same stretch of time. Only something
that is new is compared with the time before it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from understudy.evaluation.records import RequestKind
from understudy.evaluation.statistics.summaries import chance_of_as_many

# An alert looks again with each request, so a proof takes a small chance.
_PROVEN, _LIKELY = 0.002, 0.1
# Something is new if this many requests came before it, and the fault began soon after it.
_REQUESTS_BEFORE, _SOON_AFTER = 20, 10
_MOST = 0.7


class RequestSummary(Struct, array_like=True, gc=False):
    """One recent request, and how its assigned variant did. A repeat is None on its signal."""

    at: float
    kind: RequestKind
    streamed: bool
    provider: str
    answering_model: str
    is_pinned: bool
    generation_id: str
    finish_reason: str
    empty: bool | None
    failed: bool | None
    # What its caller got, as in `Observation`.
    failure: str | None
    is_answered: bool


IsBad = Callable[[RequestSummary], bool | None]


class Facet(Struct, frozen=True):
    noun: str
    # Says where faults came from, given the value.
    origin: str
    of: Callable[[RequestSummary], str]
    can_be_new: bool = False


PROVIDER = Facet("provider", "provider {}", lambda it: it.provider, can_be_new=True)
# Of two that divide the requests alike, the first is named.
_FACETS = (
    PROVIDER,
    Facet("answering model", "the model {}", lambda it: it.answering_model, can_be_new=True),
    Facet("call site", "call site {}", lambda it: it.kind.site),
    Facet("system prompt", "system prompt {}", lambda it: it.kind.prompt, can_be_new=True),
    Facet("size", "requests of {}", lambda it: it.kind.size),
)


class Explanation(Struct, frozen=True):
    sentence: str
    # What is proven, such as `provider DeepInfra`. Blank if nothing is.
    cause: str = ""
    # The provider that most of the faults came from, unless they are proven to lie elsewhere.
    provider: str = ""


class _Lead(Struct, frozen=True):
    chance: float
    facet: Facet
    value: str
    sentence: str


def explain(
    recent: Sequence[RequestSummary], is_bad: IsBad, latest: int, faults: str
) -> Explanation:
    """The fault is in the `latest` of the `recent` requests. `faults` names them in the plural."""
    judged = [it for it in recent if is_bad(it) is not None]
    before, during = judged[:-latest], judged[-latest:]
    if not (bad := [it for it in during if is_bad(it)]):
        return Explanation("")
    leads = list(_leads(before, during, bad, is_bad, faults))
    best = min(leads, key=lambda lead: lead.chance, default=None)
    if best and (chance := best.chance * len(leads)) <= _LIKELY:
        provider = best.value if best.facet is PROVIDER else ""
        if chance <= _PROVEN:
            return Explanation(f"{best.sentence}.", f"{best.facet.noun} {best.value}", provider)
        return Explanation(f"{best.sentence}, though that may yet be chance.", provider=provider)
    if len(served := {it.provider for it in during}) == 1 and (only := served.pop()):
        spread = "So far they are spread evenly over call sites, system prompts and request sizes"
        return Explanation(f"{spread}. Only provider {only} has served since.", provider=only)
    return Explanation(
        "So far they are spread evenly over providers, call sites, system prompts and request "
        "sizes."
    )


def _leads(
    before: list[RequestSummary],
    during: list[RequestSummary],
    bad: list[RequestSummary],
    is_bad: IsBad,
    faults: str,
) -> Iterator[_Lead]:
    for facet in _FACETS:
        value, count = Counter(map(facet.of, bad)).most_common(1)[0]
        if not value or count < _MOST * len(bad):
            continue
        everything = before + during
        first = next(n for n, it in enumerate(everything) if facet.of(it) == value)
        if facet.can_be_new and first >= max(_REQUESTS_BEFORE, len(before) - _SOON_AFTER):
            began = datetime.fromtimestamp(everything[first].at, UTC)
            sentence = f"It began with a new {facet.noun} ({value}) at {began:%H:%M} UTC"
            yield _Lead(_chance(everything, facet, value, is_bad), facet, value, sentence)
        elif (share := sum(facet.of(it) == value for it in during) / len(during)) < 1:
            sentence = (
                f"{count} of {len(bad)} {faults} came from {facet.origin.format(value)}, with "
                f"{share:.0%} of the requests"
            )
            yield _Lead(_chance(during, facet, value, is_bad), facet, value, sentence)


def _chance(requests: list[RequestSummary], facet: Facet, value: str, is_bad: IsBad) -> float:
    inside = [bool(is_bad(it)) for it in requests if facet.of(it) == value]
    outside = [bool(is_bad(it)) for it in requests if facet.of(it) not in (value, "")]
    return chance_of_as_many([(sum(inside), len(inside), sum(outside), len(outside))])
