"""Finds a route's call sites: requests that share their tools, their response schema and the fixed
text of their system prompt.

One prompt cannot show which of its text is fixed, so each request keeps only a signature, a hash of
each sentence, and sites are found among many. What tells sites apart divides the requests cleanly
into a few groups. What fills a slot, such as retrieved text, has many values or overlapping ones.
"""

import calendar
import re
import zlib
from array import array
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile

from understudy.evaluation.records import RequestKind
from understudy.evaluation.samples.traits import Aspect, Trait, shape
from understudy.policies.answers import Answer
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire.base import WireFormat

MOST_SITES = 50

# Instructions stand at the ends of a long prompt, around whatever was retrieved.
_END_CHARACTERS = 20_000
_END_SENTENCES = 128
# A worker reads less, since it does so for every request.
_CLUE_CHARACTERS, _CLUE_SENTENCES = 4000, 24
_TO_LINES = bytes.maketrans(b".!?:;", b"\n" * 5)
_SENTENCE_END = re.compile(r"[.!?:;](?:\s|$)|[\n。！？：]")
# As in `Notes: mild gout`. What is longer is more likely an instruction.
_LABELLED = re.compile(r": +((?:[^\s.!?:;]{1,40} ){0,4}[^\s.!?:;]{1,40}) *(?=[.!?;\r\n]|$)")
_HAS_DIGIT = re.compile(r"\b\w*[\d@]\w*", re.ASCII)
_WORD = re.compile(r"[^\W\d_]+")
# Groups must be this large on average, unless there are very few.
_USUAL_GROUP, _FEW_GROUPS = 4, 3
_USUAL_NAMED_GROUP = 15
_UNEXPLAINED_SHARE = 0.1
_TRIES = 4

_OPENING_CHARACTERS, _OPENING_WORDS = 300, 12
_SIZE_LIMITS = (4_000, 32_000, 256_000)
_SIZES = ("under 4 kB", "4 to 32 kB", "32 to 256 kB", "over 256 kB")

_CALENDAR = {*calendar.day_name, *calendar.day_abbr, *calendar.month_name, *calendar.month_abbr}


# Odd hashes are of what may fill a slot: a sentence with its capitalized words, or a label's value.
Features = frozenset[int]
# Each distinct set of features, with its number of requests.
_Requests = Mapping[Features, int]


def signature(wire: WireFormat, body: JsonObject) -> bytes:
    return array("I", described_features(wire, body)).tobytes()


def sample_signature(wire: WireFormat, body: JsonObject, answer: Answer | None) -> bytes:
    # Only a sanitized request's, since some traits are hashes of what the user wrote.
    traits = [*shape(wire, body), *described_traits(wire, body, answer)]
    return array("I", [trait.code for trait in traits]).tobytes() + signature(wire, body)


def site_clues(
    wire: WireFormat, body: JsonObject, ignored: Container[Hashable]
) -> Iterator[tuple[Hashable, int]]:
    """A quick guess at what may set a request's site apart: places, each with a hash of what is
    there. Fixed text stands as far from the start of its prompt, or from the end."""
    prompt = wire.system_prompt(body)
    places = {
        "traits": tuple(shape(wire, body)),
        "tools": frozenset(wire.tool_schemas(body)),
        "schema": _schema(wire, body),
        "prompt": prompt,
        # For a site whose own text stands where another has what it retrieved.
        "length": len(prompt).bit_length(),
    }
    yield from ((place, hash(value)) for place, value in places.items() if place not in ignored)
    if "prompt" not in ignored:
        # While whole prompts are few, their sentences can tell no more.
        return
    first = _lines(prompt[:_CLUE_CHARACTERS])[:_CLUE_SENTENCES]
    last = _lines(prompt[-_CLUE_CHARACTERS:])[-_CLUE_SENTENCES:]
    for at, line in (*enumerate(first), *enumerate(last, -len(last))):
        for with_names in (True, False):
            if (at, with_names) not in ignored:
                yield (at, with_names), _hash_of_words(line, with_names)


def _lines(text: str) -> list[bytes]:
    lines = text.replace("。", "\n").encode(errors="replace").translate(_TO_LINES).split(b"\n")
    return list(filter(None, lines))


@lru_cache(maxsize=2048)
def _hash_of_words(line: bytes, with_names: bool) -> int:
    return hash(tuple((_words if with_names else _plain_words)(line.decode())))


def described_traits(wire: WireFormat, body: JsonObject, answer: Answer | None) -> dict[Trait, str]:
    calls = answer.tool_calls if answer else ()
    texts = {Trait(Aspect.TOOL_CALL, _hash(it.name) >> 6): f"calls {it.name}" for it in calls}
    message = next(wire.user_messages(body), "")
    for aspect, end, at in (
        (Aspect.OPENING, message[:_CLUE_CHARACTERS], 0),
        (Aspect.CLOSING, message[-_CLUE_CHARACTERS:], -1),
    ):
        sentence = ([it.strip() for it in _SENTENCE_END.split(end) if it.strip()] or [""])[at]
        if _is_telling(words := _plain_words(sentence)):
            texts[Trait(aspect, _hash(" ".join(words)) >> 6)] = sentence
    return texts


def request_kind(wire: WireFormat, body: JsonObject, size_bytes: int) -> RequestKind:
    """Cheap enough for every request, and needs no others. So its site goes by the prompt's first
    sentence alone, and its hash of the prompt leaves out only the digits of dates and ids."""
    prompt, output = wire.system_prompt(body), wire.output_format(body)
    parts = [_opening(prompt[:_OPENING_CHARACTERS]), *sorted(wire.tool_schemas(body))]
    if output.get("type") not in (None, "text"):
        parts += [
            str(output.get("name")),
            *mapping(mapping(output.get("schema")).get("properties")),
        ]
    fixed = prompt[:_END_CHARACTERS].encode(errors="replace").translate(None, b"0123456789")
    site = zlib.crc32("\n".join(parts).encode(errors="replace"))
    size = _SIZES[bisect(_SIZE_LIMITS, size_bytes)]
    return RequestKind(f"{site:08x}", f"{zlib.crc32(fixed):08x}", size)


@lru_cache(maxsize=256)
def _opening(start: str) -> str:
    return " ".join(
        _plain_words(_SENTENCE_END.split(start.lstrip(), maxsplit=1)[0])[:_OPENING_WORDS]
    )


def traits_of(signature: bytes) -> list[Trait]:
    return [*map(Trait.of, _trait_codes(signature))]


def without_traits(signature: bytes) -> bytes:
    return signature[4 * len(_trait_codes(signature)) :]


def _trait_codes(signature: bytes) -> list[int]:
    return [*takewhile(lambda code: not code & 4, array("I", signature))]


def features_of(signature: bytes) -> "array[int]":
    return array("I", without_traits(signature))


def described_features(wire: WireFormat, body: JsonObject) -> dict[int, str]:
    """Each hash, with the text that it stands for."""
    texts = dict(sentence_hashes(wire.system_prompt(body)))
    texts |= {_hash(f"tool {name}"): f"tool {name}" for name in wire.tool_schemas(body)}
    if schema := _schema(wire, body):
        name, keys = schema
        texts[_hash(f"schema {name} {keys}")] = f"schema {keys if name == 'None' else name}"
    return texts


def _schema(wire: WireFormat, body: JsonObject) -> tuple[str, str] | None:
    """Its name and keys. Not its values: an enum often lists what was retrieved."""
    if (output := wire.output_format(body)).get("type") in (None, "text"):
        return None
    keys = sorted(mapping(mapping(output.get("schema")).get("properties")))
    return str(output.get("name")), str(keys)


def sentence_hashes(prompt: str) -> Mapping[int, str]:
    """Policies name these as `system_hash`, so a sentence's hash must never change."""
    return _prompt_features(ends_of(prompt))


def ends_of(prompt: str) -> str:
    if len(prompt) <= 2 * _END_CHARACTERS:
        return prompt
    return f"{prompt[:_END_CHARACTERS]}\n{prompt[-_END_CHARACTERS:]}"


@lru_cache(maxsize=256)
def _prompt_features(prompt: str) -> dict[int, str]:
    sentences = [each.strip() for each in _SENTENCE_END.split(prompt) if each.strip()]
    del sentences[_END_SENTENCES:-_END_SENTENCES]
    plain = [(_plain_words(each), each) for each in sentences]
    telling = [each for each in plain if _is_telling(each[0])] or plain[:1]
    values = set(labelled_values(prompt))
    if values.issuperset(sentence for _, sentence in telling):
        # Then they are its task.
        values.clear()
    texts = {}
    for words, sentence in telling:
        if sentence not in values:
            texts[_hash(" ".join(words))] = sentence
        if len(all_words := _words(sentence)) > len(words) or sentence in values:
            texts[_hash(" ".join(all_words)) + 1] = sentence
    return texts


def labelled_values(prompt: str) -> list[str]:
    return _LABELLED.findall(prompt)


def _is_telling(words: list[str]) -> bool:
    """A word on its own is mostly a label's value, as in `User: Ada`."""
    return len(words) > 1 or _has_no_case(words[0])


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace")) & ~1 | 4


def _words(sentence: str) -> list[str]:
    """Without numbers, ids and dates."""
    return [it for it in _WORD.findall(_HAS_DIGIT.sub(" ", sentence)) if it not in _CALENDAR]


def _plain_words(sentence: str) -> list[str]:
    """Without names too."""
    first, *rest = _words(sentence) or [""]
    return [first.lower(), *(word for word in rest if word == word.lower())]


def _has_no_case(word: str) -> bool:
    """Such scripts mostly have no spaces either, so their one word is a whole sentence."""
    return bool(word) and word == word.upper()


@dataclass(eq=False)
class Site:
    """A site has the requests that none of the sites inside it has."""

    # What all of its requests have, and those of the site around it do not.
    own: Features = frozenset()
    inside: dict[int, "Site"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{min(self.own):08x}" if self.own else "other"

    def of(self, features: Features) -> "Site":
        return next((it.of(features) for key, it in self.inside.items() if key in features), self)


def find_sites(
    signatures: Iterable[bytes], others: Iterable[bytes] = (), *, most_named: int = _FEW_GROUPS
) -> dict[bytes, Site]:
    """The site of each signature, and of `others`, which have no say in what sites there are.
    Up to `most_named` prompts that differ only in a name or a label's value are a site each."""
    counts = Counter(signatures)
    features = {each: frozenset(features_of(each)) for each in counts}
    by_features: Counter[Features] = Counter()
    for each, count in counts.items():
        by_features[features[each]] += count
    root, steady = Site(), _steady(counts)
    # Breadth first, so that the limit leaves out the finest distinctions.
    waiting = [(root, dict(by_features), Features())]
    for site, requests, outer in waiting:
        common = frozenset.intersection(*requests) if requests else Features()
        site.own = common - outer
        for key, group in _divide(requests, common, steady, most_named)[
            : MOST_SITES - len(waiting)
        ]:
            site.inside[key] = Site()
            waiting.append((site.inside[key], group, common))
    features |= {each: frozenset(features_of(each)) for each in others}
    return {each: root.of(its) for each, its in features.items()}


def _steady(signatures: Iterable[bytes]) -> Features:
    """Those that nearly always stand as far from the start, or from the end, as fixed text does."""
    seen, at = Counter[int](), Counter[tuple[int, int]]()
    for each in map(features_of, signatures):
        seen.update(each)
        at.update(zip(each, range(len(each)), strict=True))
        at.update(zip(each, range(-len(each), 0), strict=True))
    return frozenset(feature for (feature, _), count in at.items() if count > 0.9 * seen[feature])


def _divide(
    requests: _Requests, common: Features, steady: Features, most_named: int
) -> list[tuple[int, dict[Features, int]]]:
    """Nothing where what varies among these requests only fills slots."""
    holders: defaultdict[int, list[Features]] = defaultdict(list)
    for features in requests:
        for feature in features - common:
            holders[feature].append(features)
    counts = {key: sum(map(requests.__getitem__, each)) for key, each in holders.items()}
    # Beside common text, two requests may well have retrieved one passage.
    least = 3 if common else 2
    recurring = [key for key in counts if counts[key] >= least]
    recurring.sort(key=lambda key: (key not in steady, -counts[key], key))
    recurring, named = ([key for key in recurring if key % 2 == odd] for odd in (0, 1))
    left = recurring
    for _ in range(_TRIES):
        groups = dict(_exclusive(left, holders))
        if groups and (not common or _is_clean(groups, requests, frozenset(recurring), steady)):
            break
        # The commonest may be a passage that runs across the sites.
        left = [key for key in left if holders[key] != holders[left[0]]]
    else:
        # "Into French" beside "into German" is two sites. Many such values are people's names.
        groups = dict(_exclusive(named, holders))
        are_few = len(groups) <= min(most_named, sum(requests.values()) / _USUAL_NAMED_GROUP)
        if not are_few or not _is_clean(groups, requests, Features(), Features()):
            return []
    return [(key, {it: requests[it] for it in group}) for key, group in groups.items()]


def _exclusive(
    features: list[int], holders: Mapping[int, list[Features]]
) -> Iterator[tuple[int, list[Features]]]:
    taken: set[Features] = set()
    for feature in features:
        if taken.isdisjoint(holders[feature]):
            taken.update(holders[feature])
            yield feature, holders[feature]


def _is_clean(
    groups: dict[int, list[Features]], requests: _Requests, recurring: Features, steady: Features
) -> bool:
    grouped = {features for group in groups.values() for features in group}
    covered = sum(map(requests.__getitem__, grouped))
    # Steady text may be an extra paragraph that the others lack. Other text must account for all.
    is_extra = bool(groups) and steady.issuperset(groups)
    left = (
        n for it, n in requests.items() if it not in grouped and (it & recurring or not is_extra)
    )
    unexplained = sum(left)
    are_few = len(groups) <= min(max(_FEW_GROUPS, covered / _USUAL_GROUP), MOST_SITES)
    return are_few and unexplained <= _UNEXPLAINED_SHARE * sum(requests.values())
