"""Reads a person's name at a place where one may start, and judges whether it is one."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from understudy.evaluation.sanitizer.findings import Detection, ValueKind
from understudy.evaluation.sanitizer.plaintext import LETTER, UNSPACED, fold
from understudy.evaluation.sanitizer.vocabulary import (
    FAMILY_NAMES,
    FAMOUS,
    GIVEN_NAMES,
    NAMES_THAT_ARE_WORDS,
    ORDINARY,
    PARTICLES,
    PLACES,
    THINGS,
)


class Cue(Enum):
    """How much the words before a place say."""

    CLEAR = auto()  # "my name is": any word that is not an everyday one, in any case.
    LIKELY = auto()  # "I'm": capitalized words, or a common given name.
    WEAK = auto()  # "Customer:": a common name, or a full name that ends the clause.
    FAINT = auto()  # "Hi": a common given or family name.
    NONE = auto()  # The `name` of a product or an author.


_TITLES = (
    "mr mrs ms miss mx dr prof professor doctor sir dame rev sr sra srta herr frau mme mlle"
    " monsieur madame señor señora dott jr dra ing lic adv sgt capt lt col cpl fr rabbi pastor"
)
_TITLE_WORDS = frozenset(fold(_TITLES).split())
_TITLE = re.compile(rf"(?:(?:{_TITLES.replace(' ', '|')})(?:\. ?| )){{0,2}}", re.IGNORECASE)
_WORD = re.compile(rf"{LETTER}{{1,30}}+(?:['-]{LETTER}{{1,30}}+){{0,3}}(?![\d_@(]|\.[a-z])")
_PART = re.compile(rf"(?:{LETTER}'(?={LETTER}{{2}}))?{LETTER}++|[{UNSPACED}]++")
_UNSPACED_NAME = re.compile(
    r"[\uac00-\ud7af]{2,4}?(?=입니다|이에요|예요|이고|이라고|라고|[^\uac00-\ud7af]|\Z)"
    r"|[\u30a1-\u30fc]{2,16}"
    r"|[\u3400-\u9fff]{1,4}+(?: [\u3400-\u9fff]{1,3}+)?(?![\u3400-\u9fff:])"
    r"|[\u3400-\u9fff]{2,3}"
)
_CLAUSE_END = re.compile(
    r""" *+(?:[\n\r,;|<("'*]|\.(?!\w)|- |\Z|(?:and|y|und|et|e|from|aus|de) )"""
)
_MAX_WORDS = 6


def read_name(text: str, at: int, cue: Cue) -> Detection | None:
    if cue is Cue.CLEAR and (unspaced := _UNSPACED_NAME.match(text, at)):
        return Detection(*unspaced.span(), ValueKind.NAME)
    title = _TITLE.match(text, at)
    start = title.end() if title else at
    words, end = _read_words(text, start, cue)
    if not words:
        return None
    if start > at and cue is Cue.WEAK:
        cue = Cue.LIKELY
    return Detection(start, end, ValueKind.NAME) if _is_person(words, cue, text, end) else None


def words_of_name(text: str, start: int, end: int) -> list[Detection]:
    """The parts that get a stand-in each, so that "Ms Okafor" still is "Ada Okafor"."""
    parts = [part for part in _PART.finditer(text, start, end) if part[0] != "s"]
    personal = [
        part for part in parts if not (part[0] in PARTICLES or fold(part[0]) in _TITLE_WORDS)
    ]
    return [Detection(*part.span(), ValueKind.NAME) for part in personal or parts]


def other_spellings(word: str) -> Iterator[str]:
    """A Chinese or Korean given name is written without a space after the family name."""
    if len(word) == 3 and word[0] >= "\u3400":
        yield word[1:]
    elif len(word) == 4 and word[0] >= "\u3400":
        yield from (word[:2], word[2:])


def is_famous(name: str) -> bool:
    return fold(name) in FAMOUS


def _read_words(text: str, start: int, cue: Cue) -> tuple[list[str], int]:
    words: list[str] = []
    end = at = start
    for _ in range(_MAX_WORDS):
        match = _WORD.match(text, at)
        if not match:
            break
        word, at = match[0].removesuffix("'s"), match.end()
        is_initial = len(word) == 1 and word.isupper() and text[at : at + 1] == "."
        if not (words and word in PARTICLES):
            if not is_initial and not _continues(words, word, text[at : at + 1], cue):
                break
            words.append(word)
            end = match.start() + len(word)
        if is_initial:
            at += 2 if text[at + 1 : at + 2] == " " else 1
        elif text[at : at + 1] == " " and word == match[0]:
            at += 1
        else:
            break
    return words, end


def _continues(words: list[str], word: str, following: str, cue: Cue) -> bool:
    if words and following == ":":
        return False  # The next label on the line.
    if len(word) == 1 and word.isupper():
        return word not in "AIЯ"
    folded = fold(word)
    if folded in ORDINARY:
        if folded in NAMES_THAT_ARE_WORDS:
            return word.istitle() and (bool(words) or cue is Cue.CLEAR or folded in GIVEN_NAMES)
        if folded in GIVEN_NAMES:
            return word.istitle() or not words
        return bool(words) and words[0].istitle() and word in ("An", "Do", "He", "So", "To", "My")
    if not words or not words[0].islower():
        is_capital = not word[0].islower() or word.startswith(("al-", "el-", "d'"))
        return not words or (is_capital and (word[0].isupper() or len(words) < 3))
    return len(words) < 3 and not word.endswith(("ing", "ly"))


def _is_person(words: list[str], cue: Cue, text: str, end: int) -> bool:
    first = fold(words[0])
    if cue is Cue.NONE or all(len(word) == 1 for word in words):
        return False
    if cue is Cue.CLEAR:
        return first in GIVEN_NAMES or not (words[0].islower() and first.endswith(("ed", "ing")))
    if is_famous(" ".join(words)) or any(
        fold(word) in THINGS and fold(word) not in NAMES_THAT_ARE_WORDS for word in words
    ):
        return False
    if first.partition("-")[0] in GIVEN_NAMES:
        return cue is Cue.LIKELY or len(words) > 1 or first not in PLACES
    if len(words) > 1 and fold(words[-1]).rpartition("-")[2] in FAMILY_NAMES:
        return True
    if not words[0][0].isupper():
        return False
    if cue is Cue.LIKELY:
        is_shouted = words[0].isupper() and len(words) == 1 and text[end : end + 1] != ","
        return not (is_shouted or (len(first) > 4 and first.endswith(("ing", "ed", "-based"))))
    if cue is Cue.FAINT:
        return first in NAMES_THAT_ARE_WORDS and len(words) > 1
    is_enough = len(words) > 1 or first in NAMES_THAT_ARE_WORDS
    return is_enough and _CLAUSE_END.match(text, end) is not None
