"""What is kept of a request to show its call site: its tools, its response schema and the fixed
text of its system prompt.

One prompt cannot show which of its text is fixed, so each request keeps only a signature, a hash of
each sentence, and `clustering` finds the sites among many.
"""

import calendar
import re
import zlib
from array import array
from bisect import bisect
from collections.abc import Container, Hashable, Iterator, Mapping
from enum import IntEnum
from functools import lru_cache
from itertools import takewhile
from random import Random
from typing import NamedTuple

from understudy.evaluation.records import RequestKind, SiteRecord
from understudy.policies.answers import Answer
from understudy.policies.jsonio import JsonObject, encode, mapping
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

_OPENING_CHARACTERS, _OPENING_WORDS = 300, 12
_SIZE_LIMITS = (4_000, 32_000, 256_000)
_SIZES = ("under 4 kB", "4 to 32 kB", "32 to 256 kB", "over 256 kB")

_FIRST_OF_DAY, _FIRST_OF_HOUR = 300, 30
# What a programmer calls a tool or a schema. Anything else could be any text.
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)
_MOST_TOOLS, _MOST_SIGNATURE_BYTES = 32, 4096

_CALENDAR = {*calendar.day_name, *calendar.day_abbr, *calendar.month_name, *calendar.month_abbr}


# Odd hashes are of what may fill a slot: a sentence with its capitalized words, or a label's value.
Features = frozenset[int]

# Close enough that a model which breaks at any depth is broken on much of the next step down.
DEPTHS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_SIZES_KB = (32, 64, 128, 256, 512, 1024)


class Aspect(IntEnum):
    # It has at least so many replies.
    DEPTH = 0
    MEDIA = 1
    TOOL_RESULT = 2
    # The live answer called this tool.
    TOOL_CALL = 3
    # The first and last sentences of the user's first message, where a template's fixed text is.
    OPENING = 4
    CLOSING = 5
    # It has at least so many kilobytes.
    SIZE = 6
    # Its format, whether it is streamed, its tools and its schema.
    INTERFACE = 7


class Trait(NamedTuple):
    """What some requests of any call site have, and some models are broken on. It is known before
    any replay, so grouping pairs by it favours neither side."""

    aspect: Aspect
    # A depth, a size, or a hash of 26 bits.
    value: int = 0

    @property
    def code(self) -> int:
        """Its lowest three bits are clear, as those of a call site's feature never are."""
        return self.value << 6 | self.aspect << 3

    @classmethod
    def of(cls, code: int) -> "Trait":
        return cls(Aspect(code >> 3 & 7), code >> 6)


def _shape(wire: WireFormat, body: JsonObject) -> Iterator[Trait]:
    """Those that take no reading of text."""
    replies = sum(
        turn.get("role") == "assistant" or "arguments" in turn for turn in wire.turns(body)
    )
    yield from (Trait(Aspect.DEPTH, depth) for depth in DEPTHS if replies >= depth)
    if wire.has_media(body):
        yield Trait(Aspect.MEDIA)
    if wire.follows_tool_result(body):
        yield Trait(Aspect.TOOL_RESULT)


def signature(wire: WireFormat, body: JsonObject) -> bytes:
    return array("I", described_features(wire, body)).tobytes()


def sample_signature(wire: WireFormat, body: JsonObject, answer: Answer | None) -> bytes:
    # Only a sanitized request's, since some traits are hashes of what the user wrote.
    traits = [*_shape(wire, body), *described_traits(wire, body, answer)]
    return array("I", [trait.code for trait in traits]).tobytes() + signature(wire, body)


def site_clues(
    wire: WireFormat, body: JsonObject, ignored: Container[Hashable]
) -> Iterator[tuple[Hashable, int]]:
    """A quick guess at what may set a request's site apart: places, each with a hash of what is
    there. Fixed text stands as far from the start of its prompt, or from the end."""
    prompt = wire.system_prompt(body)
    places = {
        "traits": tuple(_shape(wire, body)),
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
    size_kb = len(encode(body)) / 1000
    texts |= {Trait(Aspect.SIZE, it): "" for it in _SIZES_KB if size_kb >= it}
    how = f"{wire.name}, {'streamed' if body.get('stream') else 'plain'}"
    interface = ", ".join([how, *sorted(_interface_features(wire, body).values())])
    texts[Trait(Aspect.INTERFACE, _hash(interface) >> 6)] = interface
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
    return {**sentence_hashes(wire.system_prompt(body)), **_interface_features(wire, body)}


def _interface_features(wire: WireFormat, body: JsonObject) -> dict[int, str]:
    texts = {_hash(f"tool {name}"): f"tool {name}" for name in wire.tool_schemas(body)}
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


class SiteRecordPicker:
    """Hashing a prompt's sentences is too slow for every request. So the nth of a route's day has a
    chance of 300 in n, and the nth of its hour at least 30 in n."""

    def __init__(self, random: Random) -> None:
        self._random = random
        # By route: the hour, and the requests so far of that hour and of its day.
        self._counts: dict[str, tuple[int, int, int]] = {}

    def draw(self, route: str, now: float) -> float:
        """How many requests this one stands for. 0 where it is passed by."""
        hour = int(now // 3600)
        last_hour, of_hour, of_day = self._counts.get(route, (hour, 0, 0))
        of_hour = of_hour + 1 if hour == last_hour else 1
        of_day = of_day + 1 if hour // 24 == last_hour // 24 else 1
        self._counts[route] = hour, of_hour, of_day
        one_in = max(1, min(of_day / _FIRST_OF_DAY, of_hour / _FIRST_OF_HOUR))
        return one_in if self._random.random() * one_in < 1 else 0


def site_record_of(
    wire: WireFormat, body: JsonObject, at: float, route: str, model: str, stands_for: float
) -> SiteRecord:
    tools = sorted(filter(_NAME.fullmatch, wire.tool_schemas(body)))[:_MOST_TOOLS]
    schema = name if _NAME.fullmatch(name := wire.schema_name(body)) else ""
    hashes = signature(wire, body)[:_MOST_SIGNATURE_BYTES]
    sentences = len(sentence_hashes(wire.system_prompt(body)))
    live_name = request_kind(wire, body, 0).site
    return SiteRecord(
        at, route, model, stands_for, hashes, sentences, tools, schema, None, live_name
    )
