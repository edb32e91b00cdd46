"""The segments of request that `sites` weighs one by one: call sites, traits, and prompts that are
much repeated. A request is of several."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.samples.clustering import Site, find_sites
from understudy.evaluation.samples.sites import (
    DEPTHS,
    MOST_SITES,
    Aspect,
    Trait,
    traits_of,
    without_traits,
)
from understudy.evaluation.store.tables import SCORED, WAITING
from understudy.evaluation.trials.placed import Placed
from understudy.evaluation.trials.trial import SPARE

# A segment gets this many pairs before a pass, as far as it has samples.
LEAST_PAIRS = 5
# Stands in `Segment.own` for the user's last message.
WHOLE_PROMPT = 1
# One that is rarer cannot by itself put a rate beyond its usual margin.
_MUCH_REPEATED = 0.05
# Sentences that are rarer, or more various, are what users write or what was retrieved.
_TEMPLATE_SHARE, _MOST_TEMPLATES = 0.01, 12

_READINESS: dict[str | None, int] = {SCORED: 0, WAITING: 1, **dict.fromkeys(SPARE, 2)}
_NAMES = {
    Trait(Aspect.DEPTH, DEPTHS[0]): "late turns",
    Trait(Aspect.MEDIA): "with media",
    Trait(Aspect.TOOL_RESULT): "after a tool result",
}
# Each of these has many values, so it takes a few requests to make one a segment.
_NAMES_BY_ASPECT = {
    Aspect.DEPTH: "after {} replies",
    Aspect.TOOL_CALL: "tool call {:07x}",
    Aspect.OPENING: "template {:07x}",
    Aspect.CLOSING: "template {:07x}",
}


class Segment(Struct, frozen=True):
    name: str
    placed: list[Placed]
    # The features or the trait that set it apart.
    own: frozenset[int] = frozenset()


def find_segments(placed: list[Placed]) -> list[Segment]:
    """The largest first. None holds every request, since the other checks are about those."""
    by_members: dict[frozenset[int], Segment] = {}
    for segment in (*_sites(placed), *_traits(placed)):
        if len(segment.placed) < len(placed):
            members = frozenset(each.sample_id for each in segment.placed)
            by_members.setdefault(members, segment)
    segments = [
        replace(segment, placed=_independent(segment.placed)) for segment in by_members.values()
    ]
    segments += _repeated(placed)
    return sorted(segments, key=lambda segment: -len(segment.placed))


def _sites(placed: list[Placed]) -> Iterator[Segment]:
    bare = [without_traits(each.signature) for each in placed]
    site_of = find_sites(bare, most_named=_MOST_TEMPLATES)
    members: defaultdict[Site, list[Placed]] = defaultdict(list)
    for each, signature in zip(placed, bare, strict=True):
        members[site_of[signature]].append(each)
    return (Segment(site.name, its, site.own) for site, its in members.items())


def _traits(placed: list[Placed]) -> Iterator[Segment]:
    traits = {signature: traits_of(signature) for signature in {it.signature for it in placed}}
    members: defaultdict[Trait, list[Placed]] = defaultdict(list)
    for each in placed:
        for trait in traits[each.signature]:
            members[trait].append(each)
    yield from (Segment(name, members.pop(it)) for it, name in _NAMES.items() if it in members)
    for aspect, name in _NAMES_BY_ASPECT.items():
        is_text = aspect in (Aspect.OPENING, Aspect.CLOSING)
        least = max(LEAST_PAIRS, is_text * _TEMPLATE_SHARE * len(placed))
        usual = [
            Segment(name.format(trait.value), its, frozenset({trait.code}))
            for trait, its in sorted(members.items(), key=lambda it: (-len(it[1]), it[0]))
            if trait.aspect is aspect and len(its) >= least
            if len(_independent(its)) >= LEAST_PAIRS
        ]
        yield from usual[:MOST_SITES] if not is_text or len(usual) <= _MOST_TEMPLATES else ()


def _repeated(placed: list[Placed]) -> Iterator[Segment]:
    counts = Counter(each.request_hash for each in placed)
    # Its pairs outlive the samples that showed how common it was.
    scored = Counter(each.request_hash for each in placed if each.pair)
    least = max(LEAST_PAIRS, _MUCH_REPEATED * len(placed))
    for key, count in counts.items():
        if key and count < len(placed) and (count >= least or scored[key] >= LEAST_PAIRS):
            its = [each for each in placed if each.request_hash == key]
            yield Segment(f"repeated prompt {key[:8]}", its, frozenset({WHOLE_PROMPT}))


def _independent(placed: list[Placed]) -> list[Placed]:
    """One for each conversation and each distinct request, in the order given."""

    def precedence(it: Placed) -> tuple[int, float]:
        # Of a conversation's spare turns, the last asks most of a model.
        return _READINESS.get(it.state, 3), it.pair.scored_at if it.pair else -it.sample_id

    taken: set[str] = set()
    chosen = set()
    for each in sorted(placed, key=precedence):
        if taken.isdisjoint(keys := [*filter(None, (each.request_hash, each.conversation_hash))]):
            taken.update(keys)
            chosen.add(each.sample_id)
    return [each for each in placed if each.sample_id in chosen]
