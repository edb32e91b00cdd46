"""People's names: where one may start, as in an introduction, a signature or a greeting, and
whether what stands there is one."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from understudy.evaluation.sanitizer.text import (
    FAMILY_NAMES,
    FAMOUS,
    GIVEN_NAMES,
    LETTER,
    NAMES_THAT_ARE_WORDS,
    ORDINARY,
    PARTICLES,
    PLACES,
    THINGS,
    UNSPACED,
    Cues,
    Detection,
    ValueKind,
    fold,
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


_RELATIVES = (
    "wife|husband|partner|son|daughter|mother|father|mom|mum|dad|sister|brother|child|friend"
    "|colleague|coworker|boss|manager|landlord|landlady|tenant|neighbou?r|roommate|fianc[eé]e?"
    "|girlfriend|boyfriend|client|patient|doctor"
)
_GREETINGS = "hi|hello|hey|hiya|good (morning|afternoon|evening)|hola|hallo|bonjour|ciao|olá|oi"
_OPENINGS = {
    Cue.CLEAR: Cues(
        rf"(my|his|her|({_RELATIVES}|customer|guest|applicant)'?s?) "
        "((full|first|last|legal|real|maiden) )?"
        r"(sur)?name( is|'s|s| was)|my name|(the )?name's|i am called|i'm called",
        "name on (the|my) (account|card|booking|lease|order|reservation|policy) is",
        "me llamo|mi nombre es|je m'appelle|mon nom est|mein name ist|ich hei(ß|ss)e|mi chiamo",
        "il mio nome è|(o )?meu nome [ée]|me chamo|chamo-me|mijn naam is|ik heet|jag heter",
        "jeg heter|jeg hedder|mitt namn är|nimeni on|nazywam się|mam na imię|jmenuji se",
        "mă numesc|benim adım|ismim|nama saya|tên tôi là|tôi tên là|jina langu ni|mera naam",
        "ang pangalan ko ay|меня зовут|мене звати|με λένε|ονομάζομαι|اسمي|שמי|मेरा नाम",
        "我叫|我的名字[是叫]|私の名前は|[제내] 이름은",
    ),
    Cue.LIKELY: Cues(
        "(first|last|family|given|middle|full) name|surname",
        "(account|lease|order|policy|tenancy|table)( is|'s| should be| was)? under",
        "i'm|i am|call me|i go by|you can call me|myself|under the name( of)?|in the name of",
        rf"({_GREETINGS})( there| all| team| everyone)?[,!. -]* "
        "(this is|it'?s|im|soy|sou [oa]|sono|je suis|c'est|ich bin|hier ist)",
        "signed( by)?|the undersigned|(people|friends|they) call me|sou [oa]|hier spricht",
        "moi,? c'est",
        "mi presento|aqui é [oa]|le habla|te escribe|sunt|jestem|jag är|nama aku|ako si",
        "you're speaking (to|with)|ik ben|mitt navn er",
    ),
    Cue.WEAK: Cues(
        "this is|je suis|ich bin|hier ist|soy|sono|on behalf of|dear|i,",
        "(booking|reservation|booked|registered) (is )?(under|for)",
    ),
    Cue.FAINT: Cues(
        rf"it'?s|im|{_GREETINGS}|(my|our|the) ({_RELATIVES})( is)?|named|ask for|name is",
        "tenant|resident|patient|customer|client|guest|applicant|caller|passenger|employee",
    ),
}
_CLOSINGS = Cues(
    "regards|sincerely( yours)?|thanks( (again|a lot|so much|in advance))?|thank you|thx|cheers",
    "best( wishes)?|warmly|yours( truly| faithfully)?|respectfully|take care|love|cordially|br",
    "stay safe|kindly|with (love|gratitude|appreciation)|much appreciated|see you( soon)?|hugs|ta",
    "speak soon|have a (good|great|nice|lovely) (day|one|weekend)|blessings|in solidarity|xoxo",
    "gratefully|talk soon|rgds|tia|saludos( cordiales)?|un saludo|atentamente|gracias|merci",
    "cordialement|bien à vous|gr(ü|ue)(ß|ss)en?|gru(ß|ss)|mfg|lg|danke|saluti|grazie|obrigad[oa]",
    "atenciosamente|cumprimentos|abraços?|groet(en|jes)?|hälsningar|hilsen|mvh|pozdrawiam",
    "saygılarımla|с уважением",
)
_AFTER_OPENING = re.compile(r"[ ,:]{0,3}[\"'*]{0,2}")
_AFTER_CLOSING = re.compile(
    r"(?P<mark>[,!.]{0,3}) {0,2}(?P<line>[\r\n]{1,6} {0,8})?(?:[-—~]{1,3} ?)?"
)
_SIGNATURE_END = re.compile(r" *+(?:[\r\n,|(<]|[.!]? *+(?:[\r\n]|\Z)|- |xx?\b|\+?\d)")
_DASH_SIGNATURE = re.compile(
    r"[-—~](?<=[\n.!?] .|.\n.)(?<!\"..)-? ?(?=[^\n]{2,40}(?:\n\0|\Z|\n+Sent from))"
    r"|-(?<=\n-)- ?\n",
    re.S,
)
_SPEAKER_CUES = Cues(" here| speaking|と申します|といいます")
_SPEAKER = re.compile(
    rf"(?:(?<=[\n,.!] )|(?<=\n)|\A|(?<=[Hh]i )|(?<=[Hh]ey ))(?:{LETTER}{{2,20}}+ ?){{1,3}}\Z"
    r"|(?P<japanese>[\u3400-\u9fff\u30a1-\u30fc]{1,8})\Z"
)
_SALUTATION_END = re.compile(r"[,:!\r\n]| and | - ")
# Any short line that ends in a comma, or an empty one, may stand before a signature.
_LAST_LINES = re.compile(r"\n(?:(?<=,\n)|(?<=,\r\n)|\r?\n)(?=[^\n\0]{2,40}\s{0,4}(?:\0|\Z))")
_BEFORE_A_TITLE = re.compile(r"""(?:["'*_]|[a-z](?<!Hi|lo|ey) )\Z""")
_MAILBOX = re.compile(r"<(?<=[^\W\d] <|\" <)[\w.+-]{1,64}+@")
_DISPLAY_NAME = re.compile(rf"(?<![\w'-])(?:(?![a-z]){LETTER}[\w'.-]{{0,24}}+\"? ){{1,4}}\Z")
_FROM_A_PLACE = re.compile(r",? (?:from|with|calling|speaking|here|again)\b")


def find_introduced(text: str) -> Iterator[Detection]:
    for found in (*_introduced(text), *_signed(text), *_speaking(text), *_mailing(text)):
        if found and not is_famous(text[found.start : found.end]):
            yield found


def _introduced(text: str) -> Iterator[Detection | None]:
    for cue, openings in _OPENINGS.items():
        for start, end in openings.find(text):
            opening = text[start:end]
            gap = _AFTER_OPENING.match(text, end)
            if not gap:
                continue
            if opening.istitle() and " " in opening and opening.isascii():
                yield _unless_a_title(text, start, gap.end())
            elif opening.lower() == "dear":
                found = read_name(text, gap.end(), Cue.LIKELY)
                yield found if found and _SALUTATION_END.match(text, found.end) else None
            elif opening.lower() in ("this is", "it's"):
                yield _caller(text, gap.end())
            elif opening.lower() != "my name" or ":" in gap[0]:
                yield read_name(text, gap.end(), cue)


def _unless_a_title(text: str, start: int, at: int) -> Detection | None:
    """Tells "My Name Is Lucy Barton", the book, from someone who capitalizes every word."""
    if _BEFORE_A_TITLE.search(text, max(0, start - 3), start):
        return None
    found = read_name(text, at, Cue.FAINT)
    return None if found and text.startswith(" by ", found.end) else found


def _caller(text: str, at: int) -> Detection | None:
    """After "this is" or "it's", which introduce things far more often than people."""
    found = read_name(text, at, Cue.LIKELY)
    if found and _FROM_A_PLACE.match(text, found.end):
        return found
    return read_name(text, at, Cue.FAINT)


def _signed(text: str) -> Iterator[Detection]:
    for start, end in _CLOSINGS.find(text):
        gap = _AFTER_CLOSING.match(text, end)
        if gap and gap[0]:
            is_set_off = gap["mark"] == "," or gap["line"] or gap[0].startswith((" -", " —"))
            if not is_set_off and text[start:end].lower() in ("love", "best"):
                continue
            found = read_name(text, gap.end(), Cue.LIKELY if is_set_off else Cue.FAINT)
            if found and _SIGNATURE_END.match(text, found.end):
                yield found
    for line in _LAST_LINES.finditer(text):
        found = read_name(text, line.end(), Cue.FAINT)
        if found and _SIGNATURE_END.match(text, found.end):
            yield found
    for dash in _DASH_SIGNATURE.finditer(text):
        is_list = "\n-" in text[max(0, dash.start() - 80) : max(0, dash.start() - 1)]
        cue = Cue.WEAK if dash[0].endswith("\n") else Cue.FAINT
        found = None if is_list else read_name(text, dash.end(), cue)
        if found and _SIGNATURE_END.match(text, found.end):
            yield found


def _mailing(text: str) -> Iterator[Detection | None]:
    """The name that stands before an address in angle brackets."""
    for mailbox in _MAILBOX.finditer(text):
        if shown := _DISPLAY_NAME.search(text, max(0, mailbox.start() - 80), mailbox.start()):
            yield read_name(text, shown.start(), Cue.WEAK)


def _speaking(text: str) -> Iterator[Detection | None]:
    """Where the cue comes after the name: "Priya here"."""
    for start, _ in _SPEAKER_CUES.find(text):
        speaker = _SPEAKER.search(text, max(0, start - 50), start)
        if speaker and speaker["japanese"]:
            yield Detection(*speaker.span(), ValueKind.NAME)
        elif speaker:
            cue = Cue.LIKELY if speaker[0].istitle() and " " in speaker[0] else Cue.FAINT
            found = read_name(text, speaker.start(), cue)
            yield found if found and found.end == start else None
