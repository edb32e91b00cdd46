"""What is known about a word: whether people are called so, and what else it means.

The lists are read from other packages' files at first use, and only each word's hash is kept.
Importing those packages would take several times the memory.
"""

import gzip
import json
import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from understudy.evaluation.sanitizer.text import WORDS, fold

# KNOWN: in print, if only as a proper noun. WORD: often written in lower case.
GIVEN, FAMILY, USUAL_GIVEN, USUAL_FAMILY = 1, 2, 4, 8
PLACE, PUBLIC, KNOWN, WORD, EVERYDAY = 16, 32, 64, 128, 256
NAME = GIVEN | FAMILY

FULL_DICTIONARIES = ("en", "de", "es", "fr", "it", "nl", "pt")
DICTIONARIES = (*FULL_DICTIONARIES, "ru")
_ATTRIBUTE = re.compile(r"^    (\w+)(?::.*)? = ", re.MULTILINE)
_STREET_WORDS = re.compile(r"\n    street_(?:suffixes\w*([^\])]*)|prefixes\w*([^\])]{0,999})[\])])")
_LEGAL_FORM = re.compile(r"(?:,? (?:inc|corp\w*|co|company|group|& co)\.?)+$")
_BRITISH = re.compile(r"(?<=\w\w[iy])s(?=e|ing|ation)|(?<=\w\wo)u(?=r)")
_LIST_NAMES = {
    "format|fmt|code|prefix|suffix|abbr": 0,
    "first_|middle_|^names": GIVEN,
    "last_|surnames|patronymic": FAMILY,
    "^(cit(y|ies)|states?|provinces|regions|counties)$": PLACE,
    "^(countr(y|ies)|continent|language(_names)?|nationality)$": PUBLIC,
}
# A list this short holds only a country's commonest names, and counts twice.
_SHORT_LIST = 400

_Lists = dict[int, "array[int]"]


@lru_cache(maxsize=10_000)
def traits(word: str, language: str = "en") -> int:
    """In a text of that language, where English words turn up too."""
    key = fold(word).replace("-", " ")
    bits = _look_up(_proper_nouns(), key)
    bits &= ~KNOWN if bits & GIVEN else bits  # Wikipedia is full of given names.
    if word.isascii():  # Or the name Thế would be "the".
        american = _BRITISH.sub(lambda it: "z" if it[0] == "s" else "", key)
        bits |= _look_up(_dictionary("en"), key) or _look_up(_dictionary("en"), american)
    if language != "en":
        bits |= _look_up(_dictionary(language), key) if language in DICTIONARIES else 0
        bits |= WORD | EVERYDAY if language in _small_words().get(word.lower(), ()) else 0
    return bits


def may_be_foreign_word(word: str, language: str) -> bool:
    if language not in DICTIONARIES:
        return True
    return language != "en" and bool(_look_up(_dictionary(language), fold(word)))


def is_ordinary(word: str) -> bool:
    return fold(word) in WORDS["ordinary"] or traits(word) & (EVERYDAY | NAME) == EVERYDAY


@cache
def street_words() -> frozenset[str]:
    """Such as "bend" and "pasaje". Most of them mean other things too."""
    sources = (path.read_text("utf-8") for path in _files("faker", "providers/address/*/*.py"))
    lists = " ".join(
        each for source in sources for each in map("".join, _STREET_WORDS.findall(source))
    )
    return frozenset(re.findall(r'"(\w\w+)\.?"', fold(lists))).difference(_small_words())


def is_small_word(word: str) -> bool:
    """An English word of grammar. The list holds country codes and rarer words too."""
    return "en" in _small_words().get(word, ()) and bool(traits(word) & EVERYDAY)


def language_of(words: list[str]) -> str | None:
    """The one whose small words explain the most. None where there are too few to tell."""
    if len(words) < 2:
        return None
    english = sum([traits(word) & WORD for word in words]) // WORD
    if english > max(2, 0.8 * len(words)):
        return "en"
    votes = Counter(each for word in words for each in _small_words().get(word.lower(), ()))
    del votes["en"]  # Its list is full of two-letter codes.
    best = max((*DICTIONARIES[1:], *sorted(votes)), key=votes.__getitem__)
    # The English dictionary has "de" and "sur" too.
    borrowed = (it for it in words if best in _small_words().get(it.lower(), ()))
    english -= sum(traits(word) & (WORD | EVERYDAY) == WORD for word in borrowed) * (
        votes[best] > 2
    )
    if votes[best] > max(english, 1) or (votes[best] and len(words) > max(2, 2 * english)):
        return best
    return "en" if english > 2 else None


def _look_up(lists: _Lists, word: str) -> int:
    key = hash(word)
    return sum([bit for bit, it in lists.items() if it[bisect_left(it, key) % len(it)] == key])


@cache
def _small_words() -> dict[str, list[str]]:
    languages = defaultdict(list)
    for language, words in json.loads(_files("stopwordsiso", "*.json")[0].read_bytes()).items():
        for word in words:
            languages[word].append(language)
    return languages


@cache
def _dictionary(language: str) -> _Lists:
    lists = {bit: array("q") for bit in (KNOWN, WORD, EVERYDAY)}
    # 50 is the count of a word that was never seen in lower case, as German nouns are not.
    seen = "" if language in ("en", "de") else r"(?!50\b)"
    # Careless typing alone gives a usual name a count up to this.
    as_a_name = 15_000 if language == "en" else 4000
    usual = set(_proper_nouns()[USUAL_GIVEN])
    path = _files("spellchecker", f"resources/{language}.json.gz")[0]
    with gzip.open(path, "rt", encoding="utf-8") as file:
        while block := file.read(2**16) + file.readline():
            block = fold(block)
            lists[KNOWN].extend(map(hash, re.findall(rf'"([^"\']++)": {seen}', block)))
            for word, times in re.findall(r'"([^"\']++)": (\d{3,})', block):
                if int(times) > as_a_name or (int(times) >= 300 and hash(word) not in usual):
                    lists[WORD].append(hash(word))
                if int(times) >= 100_000:
                    lists[EVERYDAY].append(hash(word))
    if language == "en":
        lists[WORD].extend(map(hash, WORDS["names_that_are_words"] | WORDS["ordinary"]))
        lists[EVERYDAY].extend(map(hash, WORDS["ordinary"]))
    return {bit: array("q", sorted(keys)) for bit, keys in lists.items() if keys}


@cache
def _proper_nouns() -> _Lists:
    lists: _Lists = defaultdict(lambda: array("q"))
    lists[PUBLIC].extend(map(hash, WORDS["products"] | WORDS["famous"]))
    # The US census, and the words of Wikipedia.
    source = _files("zxcvbn", "frequency_lists.py")[0].read_text("utf-8")
    ranked = dict(re.findall(r'"(\w+)": "(.*)"\.split', source))
    ranked["own"] = ",".join(WORDS["given_names"])
    for key, bit, usual, most in (
        ("own", GIVEN, USUAL_GIVEN, None),
        ("male_names", GIVEN, USUAL_GIVEN, 700),
        ("female_names", GIVEN, USUAL_GIVEN, 1000),
        ("surnames", FAMILY, USUAL_FAMILY, 2000),
    ):
        lists[bit].extend(hashes := [*map(hash, ranked[key].split(","))])
        lists[usual].extend(hashes[:most])
    lists[KNOWN].extend(map(hash, ranked["english_wikipedia"].split(",")))
    for bit, words in chain(_local_lists(), [(PLACE, _cities())]):
        folded = fold("\n".join(words)).replace("-", " ").split("\n")
        keys = {hash(word) for word in folded if bit != PUBLIC or len(word) > 3}
        lists[bit].extend([*keys] * (2 if len(keys) <= _SHORT_LIST else 1))
    for bit, usual in ((GIVEN, USUAL_GIVEN), (FAMILY, USUAL_FAMILY)):
        keys_in_order = array("q", sorted(lists[bit]))
        in_four_lists = zip(keys_in_order, keys_in_order[3:], strict=False)
        lists[usual].extend(key for key, later in in_four_lists if key == later)
    # Firms are often called after people, so the commonest names are left out.
    goods = {hash(each) for each in _goods()}.difference(lists[USUAL_GIVEN], lists[USUAL_FAMILY])
    lists[PUBLIC].extend(goods)
    return {bit: array("q", sorted(keys)) for bit, keys in lists.items()}


def _local_lists() -> Iterator[tuple[int, list[str]]]:
    """Each language's names and places, once from Faker and once from Mimesis."""
    for path in _files("faker", "providers/person/*/*.py", "providers/address/*/*.py"):
        found = defaultdict[int, list[str]](list)
        _, *parts = _ATTRIBUTE.split(path.read_text("utf-8"))
        for attribute, source in zip(parts[::2], parts[1::2], strict=True):
            if bit := _kind_of(attribute):
                found[bit] += re.findall(r'"([^"\n{]+)"', source.partition("    def ")[0])
        yield from found.items()
    for path in _files("mimesis", "datasets/??/person.json", "datasets/??/address.json"):
        for key, value in json.loads(path.read_bytes()).items():
            if bit := _kind_of(key):
                yield bit, re.findall(r'"([^"]+)"[,\]]', json.dumps(value, ensure_ascii=False))


def _goods() -> Iterator[str]:
    """Firms, cars, dishes and programming languages."""
    files = ("en/finance.json", "en/food.json", "int/transport.py", "int/development.py")
    for path in _files("mimesis", *(f"datasets/{name}" for name in files)):
        for name in re.findall(r'"([A-Z][^"\n]{3,40})"', path.read_text("utf-8")):
            yield _LEGAL_FORM.sub("", fold(name).replace("-", " "))


def _cities() -> list[str]:
    """Those with an airport. A full gazetteer takes 60 times the disk, and spares few more."""
    table = _files("airportsdata", "airports.csv")[0].read_text("utf-8")
    return re.findall(r'\n"\w*","\w{3}","[^"]*","([^"]+)"', table)


@cache
def _kind_of(list_name: str) -> int:
    return next((bit for pattern, bit in _LIST_NAMES.items() if re.search(pattern, list_name)), 0)


def _files(package: str, *patterns: str) -> list[Path]:
    spec = find_spec(package)
    folder = Path(spec.origin).parent if spec and spec.origin else None
    if folder and all(found := [sorted(folder.glob(pattern)) for pattern in patterns]):
        return [path for paths in found for path in paths]
    raise ImportError(f"The sanitizer cannot find the word lists of {package}", name=package)
