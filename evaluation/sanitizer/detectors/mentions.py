"""Names in running text. What looks like a person's name is one, unless its surroundings show it
to be a thing, or what the task is about: without its author, "books by Ann Leckie" asks nothing."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise, product

from understudy.evaluation.sanitizer import lexicon as lex
from understudy.evaluation.sanitizer.detectors import names
from understudy.evaluation.sanitizer.detectors.names import ENOUGH, Cue, Mention, Name, looks
from understudy.evaluation.sanitizer.text import (
    ANSWERED,
    WORDS,
    Detection,
    ValueKind,
    fold,
    is_within,
)

_INTRODUCTIONS = {
    Cue.CLEAR: WORDS["introduces"],
    Cue.LIKELY: WORDS["may_introduce"],
    Cue.FAINT: WORDS["faintly_introduces"] | WORDS["relatives"],
}
_CUES = ("introduces", "titles", "may_introduce", "closes", "before_a_person", "relatives")
_CUE_ENDS = {phrase.rpartition(" ")[2] for key in _CUES for phrase in WORDS[key]}
_CLEAR_CUE_ENDS = {phrase.rpartition(" ")[2] for key in _CUES[:2] for phrase in WORDS[key]}
_FOLLOWERS = {phrase.partition(" ")[0] for phrase in WORDS["after_a_person"]}
# In the marks of a passage's words, with or without capitals.
_MAY_BE_A_NAME = re.compile(r"N|[Cc]a?[mn]|Ca?w|m[Cc]?[am]|^a?m.?$"), re.compile("[Nm]|[Cc]a?[nw]")
_AFTER_A_THING = WORDS["after_a_thing"] | WORDS["things"]
_FALSE_FRIENDS = {"im": "in", "a": "to", "an": "to", "met": "with"}

# A long line is read in parts, each in its own language and on its own topic.
_PASSAGE = re.compile(r"[^\n\0]{1,400}(?:\Z|(?=[\n\0])|[.?!] )|[^\n\0]{1,400}+\w{0,30}")
_TOKEN = re.compile(r"[^\s\0.,;:!?\"*_()\[\]@&]+")
_GAP = " \t\r\n\0.,;:!?\"'*_()[]@—•#>~-"
_ENDS_CLAUSE, _CLAUSE = re.compile(r"[.?!;\n]"), re.compile(r"[^.,;:!?\n]+")
_SET_OFF = re.compile(r"[,\n]\s*\n|[\n.!?] ?[—~-]")
_ENDS_LINE = re.compile(r"(?: [A-Z])? *+(?:[,|(<]|[.!]? *+(?:[\r\n]|\Z)|- |xx?\b|\+?\d)")
_ENDS_TEXT = re.compile(r"\s{0,4}(?:\0|\Z|Sent from)")
_SELF = re.compile(r' (?:here|speaking)\b|"? <[\w.+-]{1,64}+@')
_ACTS = re.compile(r"'s|'ll|[,:]| - | [a-z]{2,}(?:ed|s|n't)\b")
_QUESTION = re.compile(r"(?i)(?:wh(?:at|ich|ere|y)|how|is|does|explain)\b")
# "Has Ada Okafor paid?" is asked about anyone.
_ONLY_A_QUESTION = re.compile(
    r"(?i)(?!(?:has|did|can|will|is|when|where) |.*\b(?:i|me|you)\b)"
    r"(?:[^.?!:\d]+\?|(?:wh|how )[^.?!:]+)"
)
_ASKED = re.compile(rf"(?i)\b(?:name|nombre|nome?|namen|naam|speaking (?:to|with))\b{ANSWERED}\Z")
_JOINED = re.compile(r",? (?:and|&|or|und|et|y|e|en|i|и|och|dan|ve) |, ")
# A version, a model or a state.
_ENDS_A_THING = re.compile(
    r" v?\d+\.\d(?![\d.]{3})| [A-Z]{1,5}-?\d{1,4}[A-Z]?\b(?![ .-]\d)"
    r"|, [A-Z]{2}\b(?!:? \w?\d[\d.]{5})"
)
_BRAND = re.compile(r"(?:[a-z,\d] [A-Z]\w+|\b(?:a|my|the) \d{4}) \Z")
_MONTH = re.compile(r"(?i)(?<=\d )(?:april|may|june|august)|(?:april|may|june|august|jan) \d")
_CODE = re.compile(r"""[{};]\s*$|\w ?[=:]= ?\w|\w ?= ?["'\w]|=>|\w\(\S|</\w|^\s*(?:import|def) """)
_CAPITAL, _SMALL = r"[A-Z0-9][\w'-]{0,24}+", "of|the|and|in|a|an|to|for|on|at|with|from|is|&"
_TITLE = rf"(?=[A-Z]){_CAPITAL}(?:[:,]?(?: (?:{_SMALL})){{0,2}} {_CAPITAL}){{0,8}}+"
_MAY_BE_A_WORK = re.compile(" by | and the |The |My N|I Am|Dear ")
# A title is set off by marks, or capitalized where a sentence would not be.
_WORK = re.compile(
    rf"(?:[\"*_]{_TITLE}[\"*_]{{1,2}}|(?:(?<=[a-z.-] )|(?=The )|(?<![^\n])(?=\w+ [A-Z]))"
    rf"{_TITLE})(?<![a-z]ed|ent|aid|ten|een)"
    rf"(?: \(\d{{4}}\))?,? by (?!\w+day\b|[A-Z0-9]{{2}}|\d|\w+ \d\d?\b)(?:{_CAPITAL}\.? ?){{1,4}}"
    rf"|{_CAPITAL}(?: {_CAPITAL})? and the {_CAPITAL} (?:of )?{_CAPITAL}"
    r'|(?<=[a-z] |.["*])(?<!Hi |lo |ey )(?:My Name [Ii]s|I Am|Dear'
    rf"|The(?=(?: {_CAPITAL}){{1,4}} (?:{_SMALL}) )) {_TITLE}"
)
_FIELD = re.compile(
    r"(?i)\b(?:(?P<maker>authors?|title|director|artist|name)|city|town|state|country|location"
    r"|origin|destination|movie|film|book|product|brand|model|starring|narrator|translator|voice"
    r"|first_?name|line|station|stop|colou?r|font|theme|region)"
    r"[\"']?(?:[:=] ?[\"']?|\n\0\n)\Z"
)
_CATALOG = re.compile(
    r"(?i)\b(?:isbn|books?|novel|genre|publisher|films|movies|album|population)\b"
    r"|\btitle\W{1,6}(?-i:" + _TITLE + r')[\n"]'
)


@lru_cache(maxsize=10_000)
def _marks(chunk: str) -> str:
    """Letters that show whether a passage is worth reading, which few are. `N`, `m`, `n` and `w`
    are ever less like a name. `C` may end a clear cue, `c` any other, and `a` may follow a name."""
    marks = ""
    for word in names.WORD.findall(chunk):
        points, key = looks(word), fold(word)
        points += points == 0 and word[0].istitle()
        marks += "a" * (key in _FOLLOWERS) + ("wwnmN"[min(points, 2) + 2] if points > -3 else ".")
        marks += "C" if key in _CLEAR_CUE_ENDS else "c" if key in _CUE_ENDS else ""
    # No word of a name holds these, but a cue may: "I'm", "c'est".
    return marks + "aC" * ("'" in chunk)


class _Passage:
    def __init__(self, text: str, start: int, end: int, language: str) -> None:
        self.text, self.start, self.end, self.line = text, start, end, text[start:end]
        self.words = list(names.WORD.finditer(text, start, end))
        written = [word[0] for word in self.words]
        self.keys = list(map(fold, written))
        plain = written[:1] + list(filter(str.islower, written[1:]))
        self.language = lex.language_of(plain) or language
        self.stems = {*self.keys, *[key.removesuffix("s") for key in self.keys]}
        self.works = []
        if _MAY_BE_A_WORK.search(self.line):
            self.works = [range(*it.span()) for it in _WORK.finditer(text, start, end)]
        self.is_code = bool(_CODE.search(self.line)) and _is_mostly_symbols(self.line)
        # Where others have a capital, "secret santa" and "bond" name nobody.
        proper = written if self.line.islower() else filter(str.istitle, written)
        famous = WORDS["famous"] & {*map(fold, proper), *map(" ".join, pairwise(self.keys))}
        own = len(self.stems & WORDS["own_life"]) + len(self.stems & WORDS["relatives"])
        # Above 0 if it is about the writer's own life, and below if about the world.
        self.topic = own - len(self.stems & WORDS["public_life"]) - len(famous)
        self.names_a_place = any(map(_is_only_a_place, self.keys))

    def candidates(self) -> Iterator["_Candidate"]:
        done, lead = 0, self.text[max(0, self.start - 20) : self.start]
        keys = ["".join(_TOKEN.findall(fold(lead))[-1:]), *self.keys]
        for word, (previous, key) in zip(self.words, pairwise(keys), strict=True):
            is_cued = previous in _CUE_ENDS
            least = -2 if is_cued else 0 if word[0].istitle() else 1
            is_prefix = key in WORDS["titles"] or (len(key) == 1 and word[0].isupper())
            if word.start() >= done and (is_prefix or looks(word[0], self.language) >= least):
                cue = Cue.LIKELY if is_cued else Cue.FAINT
                name = names.read(self.text, word.start(), self.language, cue)
                if name and name.points >= min(least, 0):
                    done = name.end if name.points > 1 else 0
                    yield _Candidate(self, word.start(), name)


class _Candidate:
    """A possible name, with the phrases of up to four words that stand before and after it."""

    def __init__(self, passage: _Passage, at: int, name: Name) -> None:
        self.passage, self.text, self.name = passage, passage.text, name
        self.is_alone = len(name.words) == 1
        self.first_bits = lex.traits(name.words[0], passage.language)
        self.bits = lex.traits(name.words[-1], passage.language)
        self.lead = self.text[max(0, at - 48) : at]
        self.gap = self.lead[len(self.lead.rstrip(_GAP)) :]
        is_first = self.gap == self.lead or self.gap.strip(" ,@(") != ""
        self.opens = is_first and self.text.startswith(name.words[0], at)
        is_apart = _ENDS_CLAUSE.search(self.gap) and not self.lead.endswith("St. ")
        earlier = _TOKEN.findall(fold(self.lead.rstrip(_GAP)))[:-5:-1]
        self.owners = set(earlier[1:3])
        self.any_before = set(accumulate(earlier, "{1} {0}".format))
        if passage.language != "en":
            self.any_before = {_FALSE_FRIENDS.get(each, each) for each in self.any_before}
        self.before = set() if is_apart else self.any_before
        trail = _CLAUSE.match(self.text, name.end, name.end + 40)
        self.later = _TOKEN.findall(fold(trail[0]).removeprefix("'"))[:4] if trail else []
        self.after = set(accumulate(self.later, "{} {}".format))
        self.is_given = self.bits & (lex.USUAL_GIVEN | lex.PLACE | lex.PUBLIC) == lex.USUAL_GIVEN
        self.is_titled = at < name.start
        self.is_kin = bool(self.before & WORDS["relatives"] and self.owners & WORDS["possessives"])
        is_said = self.before & WORDS["before_a_person"] or self.after & WORDS["after_a_person"]
        self.is_personal = bool(self.is_titled or self.is_kin or is_said)
        self.cue = self._cue()

    def _cue(self) -> Cue:
        """How clearly the text introduces it."""
        ends_line = _ENDS_LINE.match(self.text, end := self.name.end)
        if ends_line and self.any_before & WORDS["closes"] and "\0" not in self.gap:
            if "\n" in self.gap and len(self.name.words) > 1:
                return Cue.CLEAR
            return Cue.LIKELY if re.search("[,\n—-]", self.gap) else Cue.FAINT
        if self.is_kin or "\n--\n" in self.gap or (self.gap != " " and _SELF.match(self.text, end)):
            return Cue.WEAK
        is_of_a_thing = "name is" in self.before and self.owners & WORDS["things"]
        for cue, phrases in _INTRODUCTIONS.items() if self.before else ():
            if self.before & phrases and not is_of_a_thing:
                return Cue.LIKELY if cue is Cue.FAINT and self.after & {"from", "with"} else cue
        is_signed = _ENDS_TEXT.match(self.text, end) and _SET_OFF.search(self.gap)
        return Cue.FAINT if is_signed else Cue.NONE

    def is_subject(self, *, is_beside_details: bool) -> bool:
        """Whether the task is about it, as about an author or a book's title."""
        start, end, words, _ = self.name
        if (self.is_alone and _MONTH.match(self.text, start)) or self._is_in_a_known_phrase():
            return True
        is_own = self.passage.topic > 0
        is_recipient = is_own and self.before & {"to", "for", "with"}
        for title in self.passage.works:
            # A title brings its own, unlike "the Sales Report by".
            has_article = self.text.endswith((" the ", " a ", " my ", " our "), 0, title.start)
            if start in title[bool(is_recipient) :] and not has_article:
                return True
        if self.cue >= Cue.WEAK:
            return False
        if self.gap not in " \n" and (field := _FIELD.search(self.lead[-20:])):
            around = self.text[max(0, start - 300) : end + 200]
            return not field["maker"] or bool(_CATALOG.search(around))
        is_namesake = self.is_personal or (len(words) == 2 and (is_own or is_beside_details))
        is_famous = fold(words[-1]).rpartition("-")[2] in WORDS["famous"] and not is_namesake
        return is_famous or bool(self.before & WORDS["before_a_subject"])

    def _is_in_a_known_phrase(self) -> bool:
        """With the words beside it: "Mr Darcy", "Anne of Green Gables", "Santa Clara"."""
        start, end, _, _ = self.name
        earlier = _TOKEN.findall(self.text, max(self.passage.start, start - 30), start)[-2:]
        own = _TOKEN.findall(self.text, start, end)
        if len(words := earlier + own + self.later) < 2:
            return False
        kinds = lex.PUBLIC | (0 if self.is_personal or self.cue > Cue.NONE else lex.PLACE)
        spans = product(range(len(earlier) + 1), range(len(earlier + own), len(words) + 1))
        return any(j - i > 1 and lex.traits(" ".join(words[i:j])) & kinds for i, j in spans)

    def points(self, *, is_beside_details: bool) -> int:
        passage, bits, (start, end, _, points) = self.passage, self.bits, self.name
        points += self._points_of_case() + (is_beside_details and self._points_beside_details())
        is_answer = "?" in self.lead and _ASKED.search(self.text, max(0, start - 80), start)
        is_asked_for = is_answer and _ENDS_LINE.match(self.text, end)
        # As in "[09:14] Keoni: done" and "@keoni".
        speaks = passage.words[0].start() == start and self.text.startswith(": ", end)
        is_handle = _is_only_given(bits | self.first_bits) and (speaks or "@" in self.gap)
        if self.is_personal or is_asked_for or is_handle:
            points += 3 * (not self.is_titled) + (not bits) - 2 * (passage.topic < 0)
            return points - 3 * self._is_thing()
        is_near = self.before & WORDS["near_a_person"] or self.after & WORDS["verbs"]
        points += bool(is_near or _ACTS.match(self.text, end) or self.cue is Cue.FAINT)
        points += not self.is_alone and self.text[start:end] == passage.line.strip()
        return points + self._points_of_place() + self._points_of_topic() - 4 * self._is_thing()

    def _points_of_case(self) -> int:
        passage, word = self.passage, self.name.words[0]
        if word.islower():
            is_doubtful = self.is_alone and not (self.is_given or passage.topic > 0)
            is_word = is_doubtful and lex.may_be_foreign_word(word, passage.language)
            # Any other writer would have given a name a capital. A short line may be code.
            is_likely = _is_only_given(self.bits) and len(passage.words) > 5
            doubt = 1 if self.is_personal or (not self.is_alone and passage.language == "en") else 3
            return (is_likely if passage.line.islower() else -doubt) - 2 * is_word
        if self.is_alone and word.isupper():
            return 0 if passage.line.isupper() else -2
        if not (self.is_alone and (self.opens or passage.language == "de")):
            return 0
        # This capital says nothing. With no dictionary to tell, it may only resemble a name.
        is_unsure = passage.line.endswith("?") or not self.bits & lex.GIVEN
        is_unsure &= passage.language not in lex.DICTIONARIES
        doubt = 2 * (is_unsure and self.text.startswith(" ", self.name.end)) + (len(word) < 3)
        return -doubt - (not _is_only_given(self.bits))

    def _points_of_place(self) -> int:
        """One town makes another likelier: "from Dover to Calais"."""
        passage = self.passage
        is_about_things = self.is_alone and bool(passage.stems & WORDS["about_things"])
        if self.is_alone and self.bits & lex.PLACE and (is_about_things or passage.names_a_place):
            return -4 if passage.names_a_place and self.before & WORDS["before_a_place"] else -3
        if self.before & {"at", "near"} and not self.first_bits & lex.USUAL_GIVEN:
            return -4 if passage.names_a_place else -1
        if self.first_bits & lex.GIVEN:
            return -2 * ("the" in self.before and passage.topic <= 0)
        return -2 if passage.names_a_place and passage.topic <= 0 else -is_about_things

    def _points_of_topic(self) -> int:
        passage, bits = self.passage, self.bits
        if passage.topic < 0:
            return -3 - 2 * passage.line.endswith("?")
        is_listed = bits & lex.NAME or not self.is_alone
        if passage.stems & WORDS["pronouns"] or (passage.topic and is_listed):
            return 1
        if passage.topic or not ("?" in passage.line or _QUESTION.match(passage.line)):
            return 0
        # It asks about the world. A dictionary has only famous surnames.
        is_famous = bits & (lex.KNOWN | lex.USUAL_GIVEN | lex.USUAL_FAMILY) == lex.KNOWN
        if is_famous or (not self.is_alone and _ONLY_A_QUESTION.fullmatch(passage.line)):
            return -4
        return 0 if self.is_given else -1 if (bits | self.first_bits) & lex.GIVEN else -3

    def _points_beside_details(self) -> int:
        """Beside a phone or an address stands its owner, or else the town."""
        start, end, words, _ = self.name
        if lex.traits(" ".join(words)) & lex.PLACE:
            is_town = re.search(r"[\d,\n] ?\Z", self.lead)
            return -2 if is_town and not (self.is_personal or self.is_given) else 0
        if any(names.is_surname_in_capitals(word, self.passage.language) for word in words):
            return 0 if self.passage.words[0].start() == start else 4  # Not a heading.
        is_full = not self.is_alone and min(map(looks, words)) > 1 and self.passage.language != "de"
        is_name = is_full or _is_only_given(self.first_bits) or "." in self.text[start:end]
        return 2 * (is_name and words[0].istitle())

    def _is_thing(self) -> bool:
        """Used as no person's name is: "the Henderson", "in Austin", "IKEA Billy", "Nova 2.1"."""
        if self.is_alone and self.passage.is_code:
            return not self.any_before & WORDS["roles"]
        leads = self.before if self.gap in (" ", ". ") else set()
        is_branded = leads and _BRAND.search(self.lead) and not leads & WORDS["roles"]
        partner = self.lead.endswith("& ") and re.search(r"([A-Z]\w+) & \Z", self.lead)
        return not self.is_personal and bool(
            self.after & _AFTER_A_THING
            or leads & WORDS["before_a_thing"]
            or is_branded
            or (self.is_alone and _ENDS_A_THING.match(self.text, self.name.end))
            or (partner and lex.traits(partner[1]) & (lex.WORD | lex.GIVEN) == lex.WORD)
        )


def _is_only_a_place(key: str) -> bool:
    return len(key) > 3 and lex.traits(key) & (lex.PLACE | lex.NAME | lex.WORD) == lex.PLACE


def _is_mostly_symbols(line: str) -> bool:
    parts = line.split()
    return sum(not it.isalpha() for it in parts) > len(parts) / 3


def _is_only_given(bits: int) -> bool:
    return bits & (lex.GIVEN | lex.WORD) == lex.GIVEN


def find(text: str, personal: list[Detection], *, only_introduced: bool) -> Iterator[Detection]:
    """A name that is the task's subject or a town in one place stays in the others.

    `personal` are the stretches beside other details of a person.
    """
    private: list[tuple[int, int, bool]] = []
    public = set(WORDS["examples"] if "Alice" in text and "Bob" in text else ())
    language, marks = "en", ""
    yield from names.find_unspaced(text, only_introduced=only_introduced)
    for part in _PASSAGE.finditer(text):
        marks = marks[-1:].strip("Nmnw.").upper() + "".join(map(_marks, part[0].split()))
        if not _MAY_BE_A_NAME[part[0].islower()].search(marks):
            language = "en" if len(marks) > 3 else language
            continue
        passage, weighed = _Passage(text, *part.span(), language), []
        language = passage.language
        for it in passage.candidates():
            start, end, words, points = it.name
            if points + max(it.cue, ENOUGH) < ENOUGH or (only_introduced and it.cue is Cue.NONE):
                continue
            is_beside = is_within(personal, start, start)
            if it.is_subject(is_beside_details=is_beside):
                public |= {fold(words[-1]), fold(text[start:end])}
                weighed.append((it, int(Cue.NONE)))
            elif points + it.cue >= ENOUGH:
                yield Detection(start, end, ValueKind.NAME)
                weighed.append((it, 2 * ENOUGH))
            elif not only_introduced:
                weighed.append((it, points := it.points(is_beside_details=is_beside)))
                if points < 0 and it.is_alone and it.bits & lex.PLACE:
                    public.add(fold(words[0]))
        for it in () if only_introduced else _in_company(text, weighed):
            private.append((it.name.start, it.name.end, it.is_personal and passage.topic > 0))
    for start, end, is_own in private:
        if is_own or fold(text[start:end]) not in public:
            yield Mention(start, end, ValueKind.NAME)


def _in_company(text: str, weighed: list[tuple[_Candidate, int]]) -> list[_Candidate]:
    """One person's name makes another likelier, and what is listed together is of one kind."""
    if len(weighed) < 2:
        return [it for it, points in weighed if points >= ENOUGH]
    more = [int(any(points > ENOUGH for _, points in weighed))] * len(weighed)
    for at, ((one, first), (other, second)) in enumerate(pairwise(weighed)):
        if _JOINED.fullmatch(text, one.name.end, other.name.start):
            for index, beside in ((at, second), (at + 1, first + more[at])):
                is_person = beside > ENOUGH or (beside > 0 and one.is_given and other.is_given)
                more[index] = 3 if is_person else -4 if beside < -9 else more[index]
    return [it for (it, own), added in zip(weighed, more, strict=True) if own + added >= ENOUGH]
