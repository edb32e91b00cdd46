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
_INITIAL = r"(?:[A-Z]\. ?|(?:[B-HJ-ZÓ]|(?<=[MDrs][rs] )A) (?=[A-Z]))"
_INITIALS = re.compile(rf"(?:{_INITIAL}{{1,3}}{_PARTICLES})?")
_LINK = re.compile(rf" {_INITIAL}{{0,3}}{_PARTICLES}")
_PART = re.compile(rf"{_PARTICLES}(?:{LETTER}'(?={LETTER}{{2}}))?{LETTER}++|[{UNSPACED}]++")
_UNSPACED_NAME = re.compile(
    r"[가-힯]{2,4}?(?=입니다|이에요|예요|이고|이?라고|[^가-힯]|\Z)|[ァ-ー]{2,16}"
    r"|[㐀-鿿]{1,4}+(?: [㐀-鿿]{1,3}+)?(?![㐀-鿿:])|[㐀-鿿]{2,3}"
)
_INTRODUCED = re.compile(
    r"我叫|我的名字[是叫]|姓名(?=[㐀-鿿]{2,3}[,。、\s])|名前は|이름은 ?"
    "|(?<![㐀-鿿ァ-ー])([㐀-鿿ァ-ー]{1,8}+)と(?:申し|いい)ます"
)
_RUN = re.compile("[㐀-鿿]{2,}+|(?<![가-힯])[가-힯]{3,}+|[㐀-鿿]さ")
_ADDRESSED = re.compile("[给和跟找叫诉系是知请让复说醒问人事户友天:、]")
_AFTER = re.compile(r"[写发说改代订请的打在是要和已今明昨下,.:、。\s]|\Z")
_HONORIFIC = re.compile(
    r" ?(?:先生|女士|小姐|经理|老师|医生|师傅|总|さん|様|さま|くん|ちゃん|[部課]長|님|씨|고객|대리"
    r"|です|선생|[과부팀]장)"
)
_NOT_A_NAME = re.compile("[一是皆客奥神仕同模多者的了们個个]")
_CAMEL_CASE = re.compile(r"(?!Ma?c|D[aeiu]|L[ae]|Van|Fitz)\w*[a-z][A-Z]|[A-Z]{2,}[a-z]")
_DERIVED = re.compile(r"(?:[eic]an|is[ht]|ese|e[dnr]|[iu]ng|ic|ion|al|ly|ive|ble|[^s]s)$")
_ENDS_A_NAME = WORDS["things"] | WORDS["roles"] | WORDS["titles"] | {"jr"}
_NO_NAMES = WORDS["closes"] | WORDS["relatives"] | WORDS["roles"] | WORDS["before_a_person"]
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
    is_usual = word.isascii() and bits & (lex.USUAL_GIVEN | lex.USUAL_FAMILY)  # Ola, but not Olá.
    is_a_cue = fold(word) in _NO_NAMES and not is_usual
    if len(word) < 2 or is_a_cue or _CAMEL_CASE.match(word):
        return -4
    row = next((row for trait, row in _POINTS.items() if bits & trait), _POINTS_OTHERWISE)
    points = next((each for kind, each in zip(_KINDS, row, strict=False) if bits & kind), row[-1])
    is_derived = bool(_DERIVED.search(word))
    points -= bool(bits & lex.PUBLIC and points > 0) or (bits == lex.KNOWN and is_derived)
    if is_surname_in_capitals(word, language):
        return points - 1
    if word.islower() or word.isupper() or not word[0].istitle():
        points -= 1 + (points < 4) + 2 * (bits == lex.KNOWN) + (is_derived and not bits)
        points -= len(word) < 4 and (word.isupper() or not bits & lex.USUAL_GIVEN)
    return points


def is_surname_in_capitals(word: str, language: str) -> bool:
    """As forms print them. An acronym is shorter."""
    return len(word) > 5 and word.isupper() and not _traits(word, language) & ~lex.FAMILY


def _traits(word: str, language: str) -> int:
    if bits := lex.traits(word, language):
        return bits & ~lex.KNOWN if bits & lex.GIVEN and language != "en" else bits
    if "-" in word:
        # Ji-woo is a name, and follow-up is a word.
        parts = [lex.traits(part, language) for part in word.split("-")]
        unlike = [each for each in parts if not each & (lex.WORD | lex.PUBLIC | lex.PLACE)]
        are_syllables = all(each & lex.NAME and not each & lex.EVERYDAY for each in parts)
        if are_syllables and len(word) < 11 and word == word.capitalize():
            return lex.GIVEN
        return max(unlike) if unlike and word[:2].istitle() else lex.WORD
    if language not in lex.FULL_DICTIONARIES and word[3:] and (word.istitle() or language == "ru"):
        # In another grammatical case.
        stems = (word[:-cut] + ending for cut in (1, 2) for ending in ("", "a", "а", "я", "й"))
        bits = next(filter(None, (lex.traits(stem, language) for stem in stems)), 0)
        bits &= lex.NAME | lex.PLACE | lex.PUBLIC | lex.WORD
    return bits


def read(text: str, at: int, language: str = "en", cue: Cue = Cue.FAINT) -> Name | None:
    """The words from `at` on that could be one name, without its title."""
    title = _TITLE.match(fold(text[at : at + 30]))
    start = at = at + title.end() if title else at
    words: list[str] = []
    points: list[int] = []
    bonus = 4 if title else 0
    for _ in range(5):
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
        at = match.end()
    if not words:
        return None
    total = max(points)
    if points[0] <= 0:
        # A rare word before a name is more often a brand or a verb than a part of it.
        total = 1 if total > 1 and points[0] > -3 else points[0]
    elif len(points) > 1:
        total += max(-1, min(*points, 2))
    return Name(start, at, words, total + bonus)


def _continues(first: str, points_so_far: int, word: str, language: str) -> bool:
    points, bits = looks(word, language), lex.traits(word, language)
    if fold(word) in _ENDS_A_NAME and not bits & lex.USUAL_FAMILY:
        return False
    if first.islower() or not first[0].istitle():
        is_surname = not bits & (lex.EVERYDAY if bits & lex.FAMILY else lex.WORD | lex.PLACE)
        is_surname &= points_so_far > 6 and (len(word) > 4 or bool(bits & lex.FAMILY))
        return word == word.lower() and (points >= 0 or is_surname)
    is_acronym = word.isupper() and len(word) < 4 and not first.isupper()
    if is_acronym or re.sub("^[ae]l-", "", word)[0].islower():
        return False
    if bits & lex.EVERYDAY:
        return bool(bits & lex.NAME) and points_so_far >= 3
    is_a_town = bits & (lex.PLACE | lex.WORD) == lex.PLACE and points_so_far > 3
    return points >= 0 or is_a_town or points_so_far > (8 if language == "de" else 3)


def read_name(text: str, at: int, cue: Cue) -> Detection | None:
    """The name that a label announces."""
    if cue is Cue.CLEAR and (unspaced := _UNSPACED_NAME.match(text, at)):
        return Detection(*unspaced.span(), ValueKind.NAME)
    if not (name := read(text, at, cue=cue)) or name.points + cue < ENOUGH:
        return None
    is_public = is_famous(text[name.start : name.end], by_surname=cue is Cue.FAINT)
    return None if is_public and cue < Cue.CLEAR else Detection(*name[:2], ValueKind.NAME)


def find_unspaced(text: str, *, only_introduced: bool) -> Iterator[Detection]:
    """Chinese, Japanese and Korean names, which no capital and often no space sets apart."""
    if text.isascii() or not re.search(f"[{UNSPACED}]", text):
        return
    for cue in _INTRODUCED.finditer(text):
        if cue[1]:
            yield Detection(*cue.span(1), ValueKind.NAME)
        elif found := read_name(text, cue.end(), Cue.CLEAR):
            yield found
    for run in () if only_introduced else _RUN.finditer(text):
        # Korean puts a space before each word.
        for at in range(run.start(), run.start() + 1 if run[0] >= "\uac00" else run.end()):
            if end := _end_of_name(text, at, run):
                yield Mention(at, end, ValueKind.NAME)


def _end_of_name(text: str, at: int, run: re.Match[str]) -> int | None:
    """A family name, and then a given name or an honorific."""
    if at == run.start() and 1 < len(run[0]) < 5 and text.startswith(("さん", "様"), run.end()):
        return None if _NOT_A_NAME.search(run[0]) else run.end()
    for middle in range(min(at + 3, run.end()), at, -1):
        if not (family := lex.traits(text[at:middle])) & lex.FAMILY:
            continue
        if _HONORIFIC.match(text, middle) and (family & lex.USUAL_FAMILY or middle > at + 1):
            return middle
        is_addressed = at == run.start() or _ADDRESSED.match(text, at - 1)
        for end in range(min(middle + 2, run.end()), middle, -1):
            is_set_off = is_addressed and _AFTER.match(text, end) and text[at] < "\uac00"
            is_given = lex.traits(text[middle:end]) & lex.GIVEN
            is_inside = end - at == 3 and at > run.start()
            is_name = (is_given and (end - at > 2 or is_set_off)) or (is_inside and is_set_off)
            if is_name and not _NOT_A_NAME.search(text, at, end):
                return end
    return None


def is_famous(name: str, *, by_surname: bool = True) -> bool:
    words = re.findall(r"[^\s.-]+", fold(name))
    return not WORDS["famous"].isdisjoint([" ".join(words), *words[-1:] * by_surname])


def in_mailboxes(text: str, found: list[Detection]) -> Iterator[Detection]:
    """ada.okafor@ tells what "okafor" is, wherever else it stands."""
    for start, end, kind in found:
        if kind is ValueKind.EMAIL and (at := text.find("@", start, end)) > 0:
            for word in re.compile("[A-Za-z]{4,}").finditer(text, start, at):
                bits = lex.traits(word[0])
                if bits & lex.NAME and not bits & (lex.WORD | lex.PUBLIC | lex.PLACE):
                    yield Mention(*word.span(), ValueKind.NAME)


def words_of_name(text: str, found: Detection) -> list[Detection]:
    """The parts that get a stand-in each, so that "Ms Okafor" still is "Ada Okafor"."""
    written = text[found.start : found.end]
    if found.kind is not ValueKind.NAME or (written.isascii() and written.isalpha()):
        return [Detection(*found)]
    parts = [part for part in _PART.finditer(text, found.start, found.end) if part[0] != "s"]
    personal = [part for part in parts if fold(part[0]) not in WORDS["titles"]]
    return [Detection(*part.span(), ValueKind.NAME) for part in personal or parts]


def other_spellings(word: str) -> Iterator[str]:
    """A surname goes without its "van", and a Chinese or Korean name has two parts but no space."""
    if " " in word:
        yield word.rpartition(" ")[2]
    elif len(word) in (3, 4) and word[0] >= "\u3400":
        yield from (word[-2:], word[:-2])
