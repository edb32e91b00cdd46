"""Reads the words at a place as a person's name, and counts the points in favor of that.

Words earn points by their looks, and what stands around them adds or takes some. With `ENOUGH`
they are a name: "Maria" needs no help, "Zorvath" a little, and "Stone" much.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from understudy.evaluation.sanitizer import lexicon as lex
from understudy.evaluation.sanitizer.text import LETTER, UNSPACED, WORDS, Detection, ValueKind, fold

ENOUGH = 4
# Not a part of an identifier, a path, a host or a contraction.
WORD = re.compile(
    rf"(?<![^\W{UNSPACED}])(?<![$#<\\])(?<!\w\w')(?<![a-z]\.)(?:(?<!/)|(?<=/home/)|(?=[A-Z]))"
    r"(?<!America/)(?<!Europe/)(?<!Australia/)"
    rf"(?:[ODNod]'(?={LETTER}{{3}}))?{LETTER}{{1,30}}+(?:-{LETTER}{{1,30}}+){{0,3}}+(?:'h)?"
    rf"(?![^\W{UNSPACED}]|[@(=]|\.[a-z]|'t\b)"
)
_PARTICLES = rf"(?:(?:{'|'.join(WORDS['particles'])}|Van|De) ){{0,2}}"
_TITLE = re.compile(rf"(?i:(?:{'|'.join(map(re.escape, WORDS['titles']))})(?:\. ?| )){{1,2}}")
_INITIAL = r"(?:[A-Z]\. ?|[B-HJ-ZÓ] (?=[A-Z]))"
_INITIALS = re.compile(rf"(?:{_INITIAL}{{1,3}}{_PARTICLES})?")
_LINK = re.compile(rf" {_INITIAL}{{0,3}}{_PARTICLES}")
_PART = re.compile(rf"{_PARTICLES}(?:{LETTER}'(?={LETTER}{{2}}))?{LETTER}++|[{UNSPACED}]++")
_UNSPACED_NAME = re.compile(
    r"[\uac00-\ud7af]{2,4}?(?=입니다|이에요|예요|이고|이?라고|[^\uac00-\ud7af]|\Z)"
    r"|[\u30a1-\u30fc]{2,16}"
    r"|[\u3400-\u9fff]{1,4}+(?: [\u3400-\u9fff]{1,3}+)?(?![\u3400-\u9fff:])|[\u3400-\u9fff]{2,3}"
)
_CAMEL_CASE = re.compile(r"(?!Ma?c|D[aeiu]|L[ae]|Van|Fitz)\w*[a-z][A-Z]|[A-Z]{2,}[a-z]")
_SURNAME = re.compile(r"(?:sk[iya]|wicz|czyk|enko|escu|oğlu|sson|qvist|ić|ova|[оеё]в.?|вич|вна)$")
_ENDS_A_NAME = WORDS["things"] | WORDS["roles"] | WORDS["titles"] | {"jr"}
_MAX_WORDS = 5
# A word's points: the row is what else it is, and the column which kind of name, or none.
_KINDS = (lex.USUAL_GIVEN, lex.USUAL_FAMILY, lex.GIVEN, lex.FAMILY)
_POINTS = {
    lex.EVERYDAY: (1, -2, -2, -2, -4),
    lex.WORD | lex.PUBLIC: (3, 2, 1, 1, -2),
    lex.PLACE: (5, 3, 3, 2, -1),
    lex.KNOWN: (5, 4, 3, 2, 1),
}
_POINTS_OTHERWISE = (5, 4, 4, 3, 2)


class Cue(IntEnum):
    """The points that the words before a name give it."""

    CLEAR = 6  # "my name is"
    LIKELY = 3  # "I'm"
    WEAK = 2  # "Customer:"
    FAINT = 0  # "Hi"
    NONE = -99  # The `name` of a product or an author.


class Mention(Detection):
    """A name that nothing introduces."""


class Name(NamedTuple):
    start: int
    end: int
    words: list[str]
    points: int


@lru_cache(maxsize=10_000)
def looks(word: str, language: str = "en") -> int:
    """The points of one word. Only a capital sets an unknown one apart from a slip or jargon."""
    bits = _traits(word, language)
    if len(word) < 2 or _CAMEL_CASE.match(word):
        return -4
    row = next((row for trait, row in _POINTS.items() if bits & trait), _POINTS_OTHERWISE)
    points = next((each for kind, each in zip(_KINDS, row, strict=False) if bits & kind), row[-1])
    points -= bool(bits & lex.PUBLIC and points > 0) or (bits == lex.KNOWN and _is_derived(word))
    if word.islower() or word.isupper() or not word[0].istitle():
        points -= (1 if points > 3 else 2) + 2 * (bits == lex.KNOWN)
        points -= len(word) < 4 and (word.isupper() or not bits & lex.USUAL_GIVEN)
        points -= not bits and _is_derived(word)
    return points


def _is_derived(word: str) -> bool:
    return bool(
        re.search(r"(?:[eic]an|is[ht]|ese|e[dnr]|[iu]ng|ic|ion|al|ly|ive|ble|[^s]s)$", word)
    )


def _traits(word: str, language: str) -> int:
    if bits := lex.traits(word, language):
        return bits & ~lex.KNOWN if bits & lex.GIVEN and language != "en" else bits
    if "-" in word:
        # Ji-woo is a name, and follow-up is a word.
        parts = [lex.traits(part, language) for part in word.split("-")]
        unlike = [each for each in parts if not each & (lex.WORD | lex.PUBLIC | lex.PLACE)]
        return max(unlike) if unlike and word[:2].istitle() else lex.WORD
    if language not in lex.FULL_DICTIONARIES and word[3:] and (word.istitle() or language == "ru"):
        # In another grammatical case.
        stems = (word[:-cut] + ending for cut in (1, 2) for ending in ("", "a", "а", "я", "й"))
        bits = next(filter(None, (lex.traits(stem, language) for stem in stems)), 0)
        bits &= lex.NAME | lex.PLACE | lex.PUBLIC | lex.WORD
    return bits or (lex.FAMILY if _SURNAME.search(word.lower(), 3) else 0)


def read(text: str, at: int, language: str = "en", cue: Cue = Cue.FAINT) -> Name | None:
    """The words from `at` on that could be one name, without its title."""
    title = _TITLE.match(fold(text[at : at + 30]))
    start = at = at + title.end() if title else at
    words: list[str] = []
    points: list[int] = []
    end, bonus = 0, 4 if title else 0
    while len(words) < _MAX_WORDS:
        link = (_LINK if words else _INITIALS).match(text, at)
        if not (link and (match := WORD.match(text, link.end()))):
            break
        is_joined = words and link[0] != " " and match[0].istitle()
        so_far = max(points, default=0) + cue + bonus
        if words and not (is_joined or _continues(words[0], so_far, match[0], language)):
            break
        bonus = max(bonus, "." in link[0])
        words.append(match[0])
        points.append(looks(match[0], language))
        end = at = match.end()
    if not words:
        return None
    total = max(points)
    if points[0] <= 0:
        # A rare word before a name is more often a brand or a verb than a part of it.
        total = 1 if total > 1 and points[0] > -3 else points[0]
    elif len(points) > 1:
        total += max(-1, min(*points, 2))
    return Name(start, end, words, total + bonus)


def _continues(first: str, points_so_far: int, word: str, language: str) -> bool:
    points, bits = looks(word, language), lex.traits(word, language)
    if fold(word) in _ENDS_A_NAME and not bits & lex.USUAL_FAMILY:
        return False
    if first.islower() or not first[0].istitle():
        is_surname = bits & lex.FAMILY and not bits & lex.EVERYDAY and points_so_far > 6
        return word == word.lower() and (points >= 0 or bool(is_surname))
    is_acronym = word.isupper() and len(word) < 4 and not first.isupper()
    if is_acronym or re.sub("^[ae]l-", "", word)[0].islower():
        return False
    if bits & lex.EVERYDAY:
        return bool(bits & lex.NAME) and points_so_far >= 3
    return points >= 0 or points_so_far > (8 if language == "de" else 3)


def read_name(text: str, at: int, cue: Cue) -> Detection | None:
    """The name that a label announces."""
    if cue is Cue.CLEAR and (unspaced := _UNSPACED_NAME.match(text, at)):
        return Detection(*unspaced.span(), ValueKind.NAME)
    if not (name := read(text, at, cue=cue)) or name.points + cue < ENOUGH:
        return None
    is_public = is_famous(text[name.start : name.end], by_surname=cue is Cue.FAINT)
    return None if is_public and cue < Cue.CLEAR else Detection(*name[:2], ValueKind.NAME)


def is_famous(name: str, *, by_surname: bool = True) -> bool:
    words = re.findall(r"[^\s.-]+", fold(name))
    return not WORDS["famous"].isdisjoint([" ".join(words), *words[-1:] * by_surname])


def words_of_name(text: str, start: int, end: int) -> list[Detection]:
    """The parts that get a stand-in each, so that "Ms Okafor" still is "Ada Okafor"."""
    parts = [part for part in _PART.finditer(text, start, end) if part[0] != "s"]
    personal = [part for part in parts if fold(part[0]) not in WORDS["titles"]]
    return [Detection(*part.span(), ValueKind.NAME) for part in personal or parts]


def other_spellings(word: str) -> Iterator[str]:
    """A surname goes without its "van", and a Chinese or Korean name has two parts but no space."""
    if " " in word:
        yield word.rpartition(" ")[2]
    elif len(word) == 3 and word[0] >= "\u3400":
        yield word[1:]
    elif len(word) == 4 and word[0] >= "\u3400":
        yield from (word[:2], word[2:])
