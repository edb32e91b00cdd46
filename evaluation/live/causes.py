"""Says where a fault is concentrated: in a provider, a model, a call site, a prompt or a size.

The faulty requests are compared with the sound ones of the same stretch of time. Only something
that is new is compared with the time before it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from understudy.evaluation.records import RequestKind
from understudy.evaluation.statistics.cusum import with_odds
from understudy.evaluation.statistics.summaries import chance_of_as_many

# An alert looks again with each request, so a proof takes a small chance.
_PROVEN, _LIKELY = 0.002, 0.1
# Something is new if this many requests came before it, and the fault began soon after it.
_REQUESTS_BEFORE, _SOON_AFTER = 20, 10
# A cause has most of the faults, or a good part of them at several times the others' rate.
_MOST, _LEAST, _STANDS_OUT = 0.7, 0.3, 3
_MOST_NAMED = 5
# Fewer faults than this can look even wherever they lie.
_FEWEST_EVEN = 8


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
    # It was silent until it timed out, its caller gave up or another variant answered. It `failed`.
    hung: bool = False
    # Its user or session also sent one of the last few.
    is_follow_up: bool = False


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
    # The provider that is proven, or the only one to have served.
    provider: str = ""
    # The nouns of the facets over which the faults are spread evenly.
    ruled_out: tuple[str, ...] = ()


class _Lead(Struct, frozen=True):
    chance: float
    facet: Facet
    values: list[str]
    sentence: str


class Stretch(Struct, frozen=True):
    """The requests that arrived since a fault began, whenever they were reported."""

    before: list[RequestSummary]
    during: list[RequestSummary]
    bad: list[RequestSummary]
    is_bad: IsBad

    @classmethod
    def since(cls, at: float, recent: Sequence[RequestSummary], is_bad: IsBad) -> "Stretch":
        judged = [it for it in recent if is_bad(it) is not None]
        during = [it for it in judged if it.at >= at]
        return cls([it for it in judged if it.at < at], during, [*filter(is_bad, during)], is_bad)


def explain(stretch: Stretch, faults: str) -> Explanation:
    """Says only what the requests show. `faults` names them in the plural."""
    if not (bad := stretch.bad):
        return Explanation("")
    leads = list(_leads(stretch, faults))
    best = min(leads, key=lambda lead: lead.chance, default=None)
    if best and best.chance * len(leads) <= _PROVEN:
        provider = best.values[0] if best.facet is PROVIDER and len(best.values) == 1 else ""
        cause = f"{best.facet.noun} {', '.join(best.values)}"
        return Explanation(f"{best.sentence}.", cause, provider)
    likely = [lead.facet for lead in leads if lead.chance <= _LIKELY]
    even = tuple(it.noun for it in _FACETS if it not in likely and _is_spread(stretch, it))
    sentence = "No cause is proven yet."
    # Faults with no provider named may all be one provider's.
    if even and _is_known(bad, PROVIDER):
        sentence = f"So far they are spread evenly over {', '.join(f'{it}s' for it in even)}."
    served, only = sorted({it.provider for it in stretch.during} - {""}), ""
    if not _is_known(bad, PROVIDER):
        sentence += " Their provider is not known"
        sentence += f"; the other requests went to {', '.join(served)}." if served else "."
    elif len(served) == 1:
        only = served[0]
        sentence += f" Only provider {only} has served since."
    return Explanation(sentence, provider=only, ruled_out=even)


def _is_known(bad: list[RequestSummary], facet: Facet) -> bool:
    return sum(bool(facet.of(it)) for it in bad) >= _MOST * len(bad)


def _is_spread(stretch: Stretch, facet: Facet) -> bool:
    bad = stretch.bad
    values = set(map(facet.of, bad)) - {""}
    if len(bad) < _FEWEST_EVEN or len(values) < 2 or not _is_known(bad, facet):
        return False
    chances = (_chance(stretch.during, facet, [it], stretch.is_bad) for it in values)
    return min(chances) * len(values) > _LIKELY


def _leads(stretch: Stretch, faults: str) -> Iterator[_Lead]:
    before, during, bad = stretch.before, stretch.during, stretch.bad
    for facet in _FACETS:
        in_bad, in_all = Counter(map(facet.of, bad)), Counter(map(facet.of, during))
        value, count = in_bad.most_common(1)[0]
        values, choices = [value], 1
        if count < _MOST * len(bad):
            # Several may share the fault. The chance pays for picking them after the fact.
            values = sorted(it for it in in_bad if in_bad[it] * len(during) > in_all[it] * len(bad))
            count, choices = sum(in_bad[it] for it in values), math.comb(len(in_all), len(values))
        share = sum(in_all[it] for it in values) / len(during)
        # On a route that is often empty, even a blank provider may not have most of the faults.
        least = min(_MOST, max(with_odds(share, _STANDS_OUT), _LEAST))
        if "" in values or count < least * len(bad) or len(values) > _MOST_NAMED:
            continue
        everything, named = before + during, ", ".join(values)
        first = next(n for n, it in enumerate(everything) if facet.of(it) in values)
        if facet.can_be_new and first >= max(_REQUESTS_BEFORE, len(before) - _SOON_AFTER):
            began = datetime.fromtimestamp(everything[first].at, UTC)
            sentence = f"It began with a new {facet.noun} ({named}) at {began:%H:%M} UTC"
            chance = _chance(everything, facet, values, stretch.is_bad)
        elif share < 1:
            origin = " and ".join(map(facet.origin.format, values))
            sentence = (
                f"{count} of {len(bad)} {faults} came from {origin}, with {share:.0%} of the "
                "requests"
            )
            chance = _chance(during, facet, values, stretch.is_bad)
        else:
            continue
        yield _Lead(chance * choices, facet, values, sentence)


def _chance(
    requests: list[RequestSummary], facet: Facet, values: list[str], is_bad: IsBad
) -> float:
    inside = [bool(is_bad(it)) for it in requests if facet.of(it) in values]
    outside = [bool(is_bad(it)) for it in requests if facet.of(it) not in (*values, "")]
    return chance_of_as_many([(sum(inside), len(inside), sum(outside), len(outside))])
