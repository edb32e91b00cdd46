"""The segments of a route's traffic that `sites` weighs one by one: call sites, requests with one
trait, and prompts that are much repeated. A request is in several."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.samples.clustering import Site, find_sites, steady_features
from understudy.evaluation.samples.sites import (
    DEPTHS,
    MOST_SITES,
    Aspect,
    Features,
    Trait,
    features_of,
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
# Text with more values than this is what users write or what was retrieved.
_MOST_WORDINGS = 12
# Among more, a few that each open or close this share of the requests are still templates. So are
# many that make up nearly all, if each has the requests to settle a doubt.
_TEMPLATE_SHARE, _NEARLY_ALL, _ENOUGH_TO_SETTLE = 0.01, 0.9, 25
_TEMPLATES = (Aspect.OPENING, Aspect.CLOSING)

_READINESS: dict[str | None, int] = {SCORED: 0, WAITING: 1, **dict.fromkeys(SPARE, 2)}
_NAMES = {
    Trait(Aspect.DEPTH, DEPTHS[0]): "late turns",
    Trait(Aspect.MEDIA): "with media",
    Trait(Aspect.TOOL_RESULT): "after a tool result",
}
_NAMES_BY_ASPECT = {
    Aspect.DEPTH: "after {} replies",
    Aspect.SIZE: "over {} kB",
    Aspect.INTERFACE: "interface {:07x}",
    Aspect.TOOL_CALL: "tool call {:07x}",
    Aspect.OPENING: "template {:07x}",
    Aspect.CLOSING: "template {:07x}",
}


class Segment(Struct, frozen=True):
    name: str
    placed: list[Placed]
    # The features or the trait that set it apart.
    own: frozenset[int] = frozenset()
    # A template may be no more than a phrase that several users wrote.
    is_guess: bool = False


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
    bare = {each: without_traits(each) for each in {it.signature for it in placed}}
    site_of = find_sites([bare[it.signature] for it in placed], most_named=_MOST_WORDINGS)
    members: defaultdict[Site, list[Placed]] = defaultdict(list)
    for each in placed:
        members[site_of[bare[each.signature]]].append(each)
    for site, its in members.items():
        yield Segment(site.name, its, site.own)
        yield from _wordings(site, its, bare)


def _wordings(site: Site, placed: list[Placed], bare: dict[bytes, bytes]) -> Iterator[Segment]:
    """The call sites that `find_sites` leaves together, as it needs a clean division: prompts put
    together from shared paragraphs, and one more sentence beside retrieved text."""
    signatures = {bare[it.signature] for it in placed}
    # Without names, which only fill slots.
    texts = {it: frozenset(key for key in features_of(it) if key % 2 == 0) for it in signatures}
    distinct, most = set(texts.values()), min(_MOST_WORDINGS, len(placed) / 4)
    if len(distinct) > most:
        # Fixed text keeps its place while the text around it varies.
        counts = Counter(key for text in distinct for key in text)
        fixed = {key for key in steady_features(signatures) if counts[key] >= LEAST_PAIRS}
        texts = {it: text & fixed for it, text in texts.items()}
    members: defaultdict[Features, list[Placed]] = defaultdict(list)
    for each in placed:
        members[texts[bare[each.signature]]].append(each)
    if len(members) <= most:
        common = frozenset.intersection(*members)
        # The site itself stands for its usual wording.
        for text in sorted(members, key=lambda it: -len(members[it]))[1:]:
            name = zlib.crc32(f"{site.name} {sorted(text)}".encode())
            yield Segment(f"wording {name:08x}", members[text], text - common or site.own)


def _traits(placed: list[Placed]) -> Iterator[Segment]:
    traits = {signature: traits_of(signature) for signature in {it.signature for it in placed}}
    members: defaultdict[Trait, list[Placed]] = defaultdict(list)
    for each in placed:
        for trait in traits[each.signature]:
            members[trait].append(each)
    yield from (Segment(name, members.pop(it)) for it, name in _NAMES.items() if it in members)
    largest_first = sorted(members.items(), key=lambda it: (-len(it[1]), it[0]))
    for aspect, name in _NAMES_BY_ASPECT.items():
        found = [
            Segment(name.format(trait.value), its, frozenset({trait.code}), aspect in _TEMPLATES)
            for trait, its in largest_first
            if trait.aspect is aspect
        ]
        yield from _worth_weighing(aspect, found, len(placed))[:MOST_SITES]


def _worth_weighing(aspect: Aspect, found: list[Segment], requests: int) -> list[Segment]:
    if aspect is Aspect.INTERFACE and len(found) <= _MOST_WORDINGS:
        return found
    # Where there are many values, it takes a few requests to make one a segment.
    found = [
        it
        for it in found
        if len(it.placed) >= LEAST_PAIRS and len(_independent(it.placed)) >= LEAST_PAIRS
    ]
    if aspect not in _TEMPLATES or len(found) <= _MOST_WORDINGS:
        return found
    found = [it for it in found if len(it.placed) >= _TEMPLATE_SHARE * requests]
    if len(found) <= _MOST_WORDINGS:
        return found
    found = [it for it in found if len(it.placed) >= _ENOUGH_TO_SETTLE]
    return found if sum(len(it.placed) for it in found) >= _NEARLY_ALL * requests else []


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
