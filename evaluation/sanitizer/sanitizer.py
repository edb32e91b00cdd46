"""Finds the values in a whole sample, then replaces every mention of them."""

import hashlib
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, groupby, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

import re2

from understudy.evaluation.sanitizer.crowd import Crowd
from understudy.evaluation.sanitizer.detectors import (
    detect,
    mentions,
    names,
    numbers,
    unspaced_names,
)
from understudy.evaluation.sanitizer.detectors.fields import Fields, read_declared
from understudy.evaluation.sanitizer.detectors.names import words_of_name
from understudy.evaluation.sanitizer.pieces import Leaf
from understudy.evaluation.sanitizer.recurrences import Value, embedded, recurrences
from understudy.evaluation.sanitizer.standins import StandIns, identity
from understudy.evaluation.sanitizer.structure import STANDING_KEYS, Outline
from understudy.evaluation.sanitizer.text import Detection, Plaintext, ValueKind, without_overlaps
from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from understudy.evaluation.sanitizer.name_model import NameModel

# All strings are searched as one text, which is far quicker than one by one. No string holds
# a NUL by then, and no pattern crosses one.
_BETWEEN_LEAVES = "\n\0\n"
# A shorter one is searched more quickly with the rest.
_SHORTEST_PASSAGE = 1000
_REMEMBERED_PASSAGES, _MOST_REMEMBERED_FINDINGS = 1000, 200
_REQUEST_KEYS = STANDING_KEYS | {"request", "messages", "input"}
_WORD = re.compile(r"\w+")
_CAPITALIZED = re.compile(r"[A-Z][A-Za-z]++")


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
        self._crowds = defaultdict[str, Crowd](Crowd)
        self._model = _load_model(name_model) if name_model else None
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
        places = {
            finding: Value(finding.kind, page.text[finding.start : finding.end])
            for finding in self._find(page, kept, sender)
            if not is_seen(page.text[finding.start : finding.end])
        }
        declared = list(_declared(known_values))
        values = list(dict.fromkeys([*declared, *places.values()]))
        if not values:
            return outline.rebuild()
        again = chain(recurrences(page.text, _spellings(values)), embedded(page.text, declared))
        for start, end, value in again:
            if value.is_declared or not _is_within(kept, start, end):
                places.setdefault(Detection(start, end, value.kind), value)
        stand_ins = StandIns(
            {identity(value.kind, value.text) for value in values},
            frozenset(map(str.lower, _CAPITALIZED.findall(page.text))),
            is_seen,
        )
        page.replace(places, stand_ins)
        if issued is not None:
            issued.update(stand_ins.written)
        return outline.rebuild()

    def _find(
        self, page: "_Page", kept: list[Detection], sender: tuple[str, str] | None
    ) -> Iterator[Detection]:
        found = [
            finding.moved(offset)
            for part, offset, may_recur in page.parts()
            for finding in (self._recall(part) if may_recur else self._search(part))
        ]
        if sender:
            found = self._crowds[sender[0]].without_shared(sender[1], page.text, found)
        # A finding inside another still counts: its value may stand alone somewhere else.
        for finding in found:
            if _is_within(kept, finding.start, finding.end):
                continue
            if finding.kind is ValueKind.NAME:
                yield from words_of_name(page.text, finding.start, finding.end)
            else:
                yield finding

    def _search(self, page: "_Page") -> list[Detection]:
        found = [*page.fields(self._fields), *detect(page.text), *page.matches(self._redact)]
        for find in (mentions.find, unspaced_names.find):
            found += find(page.text, only_introduced=self._only_introduced)
        return found + list(page.predictions(self._model)) if self._model else found

    def _recall(self, page: "_Page") -> list[Detection]:
        """Only the search is saved. Values from elsewhere in the sample are still looked for."""
        digest = page.digest()
        if (found := self._remembered.pop(digest, None)) is None:
            found = self._search(page)
        if len(found) <= _MOST_REMEMBERED_FINDINGS:
            self._remembered[digest] = found
        if len(self._remembered) > _REMEMBERED_PASSAGES:
            del self._remembered[next(iter(self._remembered))]
        return found


class _Page:
    """A sample's leaves, laid end to end as one plain text."""

    def __init__(self, leaves: list[Leaf], plain: list[Plaintext] | None = None) -> None:
        self._leaves = leaves
        self._plain = plain or [Plaintext(leaf.text) for leaf in leaves]
        lengths = (len(plain.text) + len(_BETWEEN_LEAVES) for plain in self._plain)
        self._starts = list(accumulate(lengths, initial=0))
        self.text = _BETWEEN_LEAVES.join([plain.text for plain in self._plain])

    def parts(self) -> Iterator[tuple["_Page", int, bool]]:
        """Each with its offset, and whether it is a system prompt or a list of tools."""
        runs, start = [], 0
        for passage, leaves in groupby(self._leaves, attrgetter("passage")):
            end = start + len(list(leaves))
            if passage and self._starts[end] - self._starts[start] >= _SHORTEST_PASSAGE:
                runs.append((start, end))
            start = end
        if not runs:
            yield self, 0, False
            return
        for start, end in pairwise([0, *chain.from_iterable(runs), len(self._leaves)]):
            if start < end:
                part = _Page(self._leaves[start:end], self._plain[start:end])
                yield part, self._starts[start], (start, end) in runs

    def digest(self) -> bytes:
        """Of all that a search reads: the text, and the keys around each leaf."""
        around: list[object] = []
        records: set[int] = set()
        for leaf in self._leaves:
            place = leaf.place
            while place:
                around.append(place.key)
                if id(place.record) in records:
                    break
                records.add(id(place.record))
                # The request's own fields differ each time, and label nothing.
                if place.key not in _REQUEST_KEYS:
                    around.append(place.record.members)
                place = place.record.place
            around.append(None)
        return hashlib.blake2b(f"{self.text}\0{around}".encode(errors="replace")).digest()

    def _each(self) -> Iterator[tuple[Leaf, Plaintext, int]]:
        return zip(self._leaves, self._plain, self._starts, strict=False)

    def fields(self, fields: Fields) -> Iterator[Detection]:
        for leaf, plain, offset in self._each():
            if leaf.place and (found := fields.read(leaf.place, plain.text)):
                yield found.moved(offset)
        yield from fields.find(self.text)

    def matches(self, patterns: list[Any]) -> Iterator[Detection]:
        for pattern in patterns:
            for _, plain, offset in self._each():
                for match in pattern.finditer(plain.text):
                    if match[0]:
                        yield Detection(
                            offset + match.start(), offset + match.end(), ValueKind.OTHER
                        )

    def predictions(self, model: "NameModel") -> Iterator[Detection]:
        for leaf, plain, offset in self._each():
            if not leaf.is_key and any(map(str.isalpha, plain.text)):
                for start, end in model.names(plain.text):
                    if not names.is_famous(plain.text[start:end]):
                        yield Detection(offset + start, offset + end, ValueKind.NAME)

    def replace(self, places: dict[Detection, Value], stand_ins: StandIns) -> None:
        by_leaf = groupby(
            without_overlaps(places), lambda each: bisect_right(self._starts, each.start) - 1
        )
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
        found = read_declared(text, any_case=True)
        if found:
            is_name = found.kind is ValueKind.NAME
            for start, end, kind in (is_name and words_of_name(text, *found[:2])) or [found]:
                yield Value(kind, text[start:end], is_declared=True)


def _spellings(values: list[Value]) -> Iterator[tuple[str, Value]]:
    for value in values:
        # A stray "1" or "no" elsewhere in the sample is not a mention of anything.
        if value.is_declared or len(value.text) >= (2 if value.kind is ValueKind.NAME else 3):
            yield value.text, value
        if value.kind is ValueKind.PHONE:
            yield from ((spelling, value) for spelling in numbers.other_spellings(value.text))
        elif value.kind is ValueKind.NAME:
            yield from ((spelling, value) for spelling in names.other_spellings(value.text))


def _occurs_in(text: str) -> Callable[[str], bool]:
    """As whole words, in any case."""

    @cache
    def words_of(each: str) -> str:
        return f" {' '.join(_WORD.findall(each.lower()))} "

    return lambda value: bool(text) and words_of(value) in words_of(text)


def _is_within(stretches: list[Detection], start: int, end: int) -> bool:
    index = bisect_right(stretches, start, key=lambda stretch: stretch.start)
    return index > 0 and end <= stretches[index - 1].end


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


def _load_model(name: str) -> "NameModel":
    try:
        from understudy.evaluation.sanitizer.name_model import NameModel
    except ImportError as error:
        raise ConfigError(
            f"sample.name_model is {name!r}, but {error.name} is not installed. "
            "In a clone, run: pip install '.[names]'"
        ) from None
    return NameModel(name)
