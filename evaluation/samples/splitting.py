"""Finds, for each call site, conditions of `match` that take its requests and leave the others'."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from understudy.evaluation.records import SiteRecord
from understudy.evaluation.samples.sites import features_of
from understudy.policies.config.matches import (
    MOST_VALUES,
    SCHEMA,
    SYSTEM_CONTAINS,
    SYSTEM_HASH,
    TOOL,
    Condition,
    Selector,
    plain_phrase,
)

T = TypeVar("T")

# A condition is a site's if this much of the site fits it.
_NEARLY_ALL = 0.98
# What is easiest to read, and least likely to be reworded, comes first.
_PREFERRED = (SCHEMA, TOOL, SYSTEM_CONTAINS, SYSTEM_HASH)
_MOST_CANDIDATES = 40
_PHRASE_WORDS, _PHRASE_CHARACTERS = 8, 80
_WORDS = re.compile(r"(?<![\w@.-])[^\W\d_]+(?:(?:,? |')[^\W\d_]+)*(?![\w@-]|\.\w)")


@dataclass(eq=False)
class Seen:
    """A request, with its sanitized system prompt if it is a sample."""

    record: SiteRecord
    prompt: str | None = None
    # Those in the prompt. No live request has them.
    stand_ins: Sequence[str] = ()

    @cached_property
    def sentences(self) -> Sequence[int]:
        return features_of(self.record.signature)[: self.record.sentences]

    @cached_property
    def plain_prompt(self) -> str | None:
        return None if self.prompt is None else plain_phrase(self.prompt)


class Splitter:
    def __init__(self, sites: Sequence[Sequence[Seen]], sentences: Mapping[int, str]) -> None:
        """`sentences` has the text of the hashes that samples show."""
        self._sites, self._sentences = sites, sentences
        self._all = [each for site in sites for each in site]
        self._requests_with = Counter(it for seen in self._all for it in seen.sentences)
        # For a request whose prompt is not kept, a phrase stands or falls with its sentence.
        self._sentence_of: dict[str, int] = {}
        self._fitting: dict[Condition, frozenset[Seen]] = {}

    def conditions(self) -> list[frozenset[Condition]]:
        """For each site. None for one that has nothing that the others lack."""
        shared = [list(self._shared(site)) for site in self._sites]
        chosen = [self._fewest(*each) for each in zip(self._sites, shared, strict=True)]
        # A site that is another with something added fits that one's conditions too. It gets them
        # as well, and so outranks it.
        widest_first = sorted(range(len(chosen)), key=lambda at: -len(self._taken(chosen[at])))
        for position, outer in enumerate(widest_first):
            taken = self._taken(chosen[outer])
            for inner in widest_first[position + 1 :]:
                if chosen[inner] and _is_nearly_all(self._sites[inner], taken):
                    chosen[inner] |= chosen[outer]
        # Of two that cannot be told apart, the first takes both.
        return [
            each if each not in chosen[:at] and _is_writable(each) else frozenset()
            for at, each in enumerate(chosen)
        ]

    def destinations(self, chosen: Sequence[frozenset[Condition]]) -> dict[Seen, int]:
        """The site whose route each request would get. The rest stay where they are."""
        by_rank = sorted(range(len(chosen)), key=lambda at: Selector("", chosen[at]).rank)
        return {seen: at for at in by_rank if chosen[at] for seen in self._taken(chosen[at])}

    def _shared(self, site: Sequence[Seen]) -> Iterator[Condition]:
        def common(values: Iterable[T]) -> list[T]:
            return [it for it, count in Counter(values).items() if count >= _NEARLY_ALL * len(site)]

        yield from ((SCHEMA, it) for it in common(s.record.schema for s in site) if it)
        yield from ((TOOL, it) for it in common(t for s in site for t in s.record.tools))
        hashes = common(it for seen in site for it in seen.sentences)
        stand_ins = sorted({it for seen in site for it in seen.stand_ins}, key=len, reverse=True)
        is_live = any(seen.prompt is None for seen in site)
        for feature in sorted(hashes, key=self._requests_with.__getitem__)[:_MOST_CANDIDATES]:
            sentence = own_words = self._sentences.get(feature, "")
            for stand_in in stand_ins:
                own_words = own_words.replace(stand_in, "|")
            if phrase := _phrase(own_words, with_names=feature % 2 == 1):
                self._sentence_of.setdefault(phrase, feature)
                if _is_nearly_all(site, self._fits((SYSTEM_CONTAINS, phrase))):
                    yield SYSTEM_CONTAINS, phrase
            if is_live or own_words == sentence:
                yield SYSTEM_HASH, f"{feature:08x}"

    def _fewest(self, site: Sequence[Seen], shared: list[Condition]) -> frozenset[Condition]:
        others, chosen = set(self._all).difference(site), set[Condition]()
        shared.sort(key=lambda each: _PREFERRED.index(each[0]))
        while others and shared:
            best = min(shared, key=lambda each: len(others & self._fits(each)))
            left = others & self._fits(best)
            if all(_is_nearly_all(it, self._fits(best)) for it in self._sites if others >= set(it)):
                break
            others = left
            chosen.add(best)
        return frozenset(chosen)

    def _taken(self, conditions: Iterable[Condition]) -> frozenset[Seen]:
        return frozenset(self._all).intersection(*map(self._fits, conditions))

    def _fits(self, condition: Condition) -> frozenset[Seen]:
        if condition not in self._fitting:
            self._fitting[condition] = frozenset(s for s in self._all if self._holds(s, *condition))
        return self._fitting[condition]

    def _holds(self, seen: Seen, kind: str, value: str) -> bool:
        if kind == TOOL:
            return value in seen.record.tools
        if kind == SCHEMA:
            return value == seen.record.schema
        if kind == SYSTEM_HASH:
            return int(value, 16) in seen.sentences
        if seen.plain_prompt is None:
            return self._sentence_of[value] in seen.sentences
        return value in seen.plain_prompt


def _is_nearly_all(site: Sequence[Seen], fitting: frozenset[Seen]) -> bool:
    return len(fitting.intersection(site)) >= _NEARLY_ALL * len(site)


def _is_writable(conditions: frozenset[Condition]) -> bool:
    return max(Counter(kind for kind, _ in conditions).values(), default=0) <= MOST_VALUES


def _phrase(sentence: str, *, with_names: bool) -> str:
    """Its longest run of plain words. Numbers and names differ from one request to the next."""
    if not with_names:
        sentence = re.sub(
            r"(?<=\S )[^\W\d_]+", lambda it: it[0] if it[0].islower() else "|", sentence
        )
    words = max(_WORDS.findall(sentence), key=len, default="").split()
    # A name mostly comes after the words that it belongs to.
    words = words[-_PHRASE_WORDS:] if with_names else words[:_PHRASE_WORDS]
    phrase = plain_phrase(" ".join(words))[:_PHRASE_CHARACTERS].rstrip(", ")
    return phrase if len(words) > 1 or len(phrase) > 8 else ""
