"""Finds the values in a whole sample, then replaces every mention of them."""

import hashlib
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby, product
from operator import attrgetter, itemgetter
from typing import Any, Literal

import re2

from understudy.evaluation.sanitizer.detectors import mentions, names, numbers
from understudy.evaluation.sanitizer.detectors.fields import Fields, detect, read_declared
from understudy.evaluation.sanitizer.pieces import Leaf
from understudy.evaluation.sanitizer.recurrences import Value, recurrences
from understudy.evaluation.sanitizer.standins import StandIns
from understudy.evaluation.sanitizer.structure import Outline
from understudy.evaluation.sanitizer.text import (
    Detection,
    Doubtful,
    Plaintext,
    ValueKind,
    is_within,
    surroundings,
    without_overlaps,
)
from understudy.policies.errors import ConfigError

# All strings are searched as one text, which is far quicker than one by one. No string holds
# a NUL by then, and no pattern crosses one.
_BETWEEN_LEAVES = "\n\0\n"
# A shorter one is searched more quickly with the rest.
_SHORTEST_PASSAGE = 1000
_REMEMBERED_PASSAGES, _MOST_REMEMBERED_FINDINGS = 1000, 200
_OTHER_SPELLINGS = {ValueKind.PHONE: numbers.other_spellings, ValueKind.NAME: names.other_spellings}
_USERS_REMEMBERED, _NAMES_PER_USER, _LEAST_USERS = 100, 100, 20
_WORD = re.compile(r"\w+")


class Sanitizer:
    def __init__(
        self,
        *,
        redact_keys: Sequence[str] = (),
        redact_patterns: Sequence[str] = (),
        keep_patterns: Sequence[str] = (),
        names: Literal["remove", "introduced"] = "remove",
        name_model: str | None = None,
    ) -> None:
        """Patterns are RE2. `name_model` is a hub id or a folder."""
        self._fields = Fields(redact_keys)
        self._redact = [_compile("redact_patterns", pattern) for pattern in redact_patterns]
        self._keep = [_compile("keep_patterns", pattern) for pattern in keep_patterns]
        self._only_introduced = names == "introduced"
        self._shared = defaultdict[str, _SharedNames](_SharedNames)
        self._ask_model = _load_model(name_model) if name_model else None
        # Where the values are in recent system prompts and tools, and nothing of their text.
        self._remembered: dict[bytes, list[Detection]] = {}

    def sanitize(
        self,
        document: Any,
        known_values: Sequence[str] = (),
        *,
        seen: str = "",
        sender: tuple[str, str] | None = None,
        issued: dict[str, str] | None = None,
    ) -> Any:
        """A copy of a JSON value, with a stand-in wherever it held something personal.

        `seen` is the sanitized text that it replies to. What it repeats from there stays as it is,
        and nothing else is given one of that text's stand-ins. `sender` is a route and its user.
        `issued` is filled with each stand-in and its kind.
        """
        outline = Outline(document)
        page = _Page(outline.leaves)
        kept = without_overlaps(page.matches(self._keep))
        is_seen = _occurs_in(seen)
        found = {it: page.text[it.start : it.end] for it in self._find(page, kept, sender)}
        places = {it: Value(it.kind, text) for it, text in found.items() if not is_seen(text)}
        if not (values := list(dict.fromkeys([*_declared(known_values), *places.values()]))):
            return outline.rebuild()
        for start, end, value in recurrences(page.text, _spellings(values)):
            if value.is_declared or not is_within(kept, start, end):
                places.setdefault(Detection(start, end, value.kind), value)
        stand_ins = StandIns(values, page.text, is_seen, {} if issued is None else issued)
        page.replace(places, stand_ins)
        return outline.rebuild()

    def _find(
        self, page: "_Page", kept: list[Detection], sender: tuple[str, str] | None
    ) -> Iterator[Detection]:
        found = list(page.fields(self._fields))
        for start, end, may_recur in page.parts():
            search = self._recall if may_recur else self._search
            found += [finding.moved(start) for finding in search(page.text[start:end])]
        found += page.matches(self._redact)
        if sender:
            found = self._shared[sender[0]].without(sender[1], page.text, found)
        # A finding inside another still counts: its value may stand alone somewhere else.
        for it in found:
            if not is_within(kept, it.start, it.end):
                yield from names.words_of_name(page.text, it)

    def _search(self, text: str) -> list[Detection]:
        detected = [*self._fields.find(text), *detect(text)]
        found = [it for it in detected if type(it) is not Doubtful]
        found += mentions.find(
            text, surroundings(text, found), only_introduced=self._only_introduced
        )
        found += () if self._only_introduced else [*names.in_mailboxes(text, found)]
        personal = surroundings(text, found)
        found += [it for it in detected if type(it) is Doubtful and is_within(personal, *it[:2])]
        found += numbers.find_beside(text, personal)
        return [*found, *self._ask_model(text)] if self._ask_model else found

    def _recall(self, text: str) -> list[Detection]:
        """Only the search is saved. Values from elsewhere in the sample are still looked for."""
        digest = hashlib.blake2b(text.encode()).digest()
        if (found := self._remembered.pop(digest, None)) is None:
            found = self._search(text)
        if len(found) <= _MOST_REMEMBERED_FINDINGS:
            self._remembered[digest] = found
        if len(self._remembered) > _REMEMBERED_PASSAGES:
            del self._remembered[next(iter(self._remembered))]
        return found


class _SharedNames:
    """A name that most of a route's users send belongs to the application, as its assistant's does.
    It points to none of them, and the task may need it. Only hashes are held, in memory."""

    def __init__(self) -> None:
        self._latest: dict[int, set[int]] = {}

    def without(self, user: str, text: str, found: list[Detection]) -> list[Detection]:
        """Notes what this user sent. A name that is introduced or labelled goes in any case."""
        hashes = {it: hash(text[it.start : it.end]) for it in found if type(it) is names.Mention}
        self._latest.pop(hash(user), None)
        self._latest[hash(user)] = own = set([*dict.fromkeys(hashes.values())][:_NAMES_PER_USER])
        if len(self._latest) > _USERS_REMEMBERED:
            del self._latest[next(iter(self._latest))]
        least = max(_LEAST_USERS, len(self._latest) // 2 + 1)
        shared = {it for it in own if sum(it in sent for sent in self._latest.values()) >= least}
        return [it for it in found if not (type(it) is names.Mention and hashes[it] in shared)]


class _Page:
    """A sample's leaves, laid end to end as one plain text."""

    def __init__(self, leaves: list[Leaf]) -> None:
        self._leaves = leaves
        self._plain = [Plaintext(leaf.text) for leaf in leaves]
        lengths = (len(plain.text) + len(_BETWEEN_LEAVES) for plain in self._plain)
        self._starts = list(accumulate(lengths, initial=0))
        self.text = _BETWEEN_LEAVES.join([plain.text for plain in self._plain])

    def parts(self) -> Iterator[tuple[int, int, bool]]:
        """Stretches of the text, and whether each is a system prompt or a list of tools."""
        done = count = 0
        for passage, leaves in groupby(self._leaves, attrgetter("passage")):
            start, count = self._starts[count], count + len(list(leaves))
            if passage and self._starts[count] - start >= _SHORTEST_PASSAGE:
                yield from ((done, start, False), (start, done := self._starts[count], True))
        yield done, len(self.text), False

    def fields(self, fields: Fields) -> Iterator[Detection]:
        for leaf, plain, offset in zip(self._leaves, self._plain, self._starts, strict=False):
            if leaf.place and (found := fields.read(leaf.place, plain.text)):
                yield found.moved(offset)

    def matches(self, patterns: list[Any]) -> Iterator[Detection]:
        for pattern, (plain, at) in product(patterns, zip(self._plain, self._starts, strict=False)):
            for match in filter(itemgetter(0), pattern.finditer(plain.text)):
                yield Detection(at + match.start(), at + match.end(), ValueKind.OTHER)

    def replace(self, places: dict[Detection, Value], stand_ins: StandIns) -> None:
        by_leaf = groupby(without_overlaps(places), lambda it: bisect(self._starts, it.start) - 1)
        for index, findings in by_leaf:
            leaf, plain, offset = self._leaves[index], self._plain[index], self._starts[index]
            parts, done = [], 0
            for finding in findings:
                written = self.text[finding.start : finding.end]
                kind, value, _ = places.get(finding) or Value(finding.kind, written)
                if leaf.is_number:
                    parts, done = [stand_ins.replace_number(kind, value)], len(leaf.text)
                    break
                parts.append(leaf.text[done : plain.raw_offset(finding.start - offset)])
                parts.append(stand_ins.replace(kind, value, written))
                done = plain.raw_offset(finding.end - offset)
            leaf.text = "".join(parts) + leaf.text[done:]


def _declared(known_values: Sequence[str]) -> Iterator[Value]:
    for known in known_values:
        text = Plaintext(known).text
        if found := read_declared(text, any_case=True):
            for start, end, kind in names.words_of_name(text, found) or [found]:
                yield Value(kind, text[start:end], is_declared=True)


def _spellings(values: list[Value]) -> Iterator[tuple[str, Value]]:
    for value in values:
        # A stray "1" or "no" elsewhere in the sample is not a mention of anything.
        if value.is_declared or len(value.text) >= (2 if value.kind is ValueKind.NAME else 3):
            yield value.text, value
        if respell := _OTHER_SPELLINGS.get(value.kind):
            yield from ((spelling, value) for spelling in respell(value.text))


def _occurs_in(text: str) -> Callable[[str], bool]:
    """As whole words, in any case."""
    words_of = cache(lambda each: f" {' '.join(_WORD.findall(each.lower()))} ")
    return lambda value: bool(text) and words_of(value) in words_of(text)


def _compile(setting: str, pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise ConfigError(
            f"sample.{setting}: {pattern!r} is not an RE2 pattern. Check its brackets, and "
            "rewrite it without lookaround or backreferences."
        ) from None


def _load_model(name: str) -> Callable[[str], Iterator[Detection]]:
    try:
        from understudy.evaluation.sanitizer.name_model import NameModel
    except ImportError as error:
        raise ConfigError(
            f"sample.name_model is {name!r}, but {error.name} is not installed. "
            "In a clone, run: pip install '.[names]'"
        ) from None
    return NameModel(name).find
