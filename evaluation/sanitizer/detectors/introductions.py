"""Names of people who introduce themselves, sign a message or are greeted."""

import re
from collections.abc import Iterator

from understudy.evaluation.sanitizer.detectors.cues import Cues
from understudy.evaluation.sanitizer.detectors.names import Cue, is_famous, read_name
from understudy.evaluation.sanitizer.findings import Detection, ValueKind
from understudy.evaluation.sanitizer.plaintext import LETTER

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


def find(text: str) -> Iterator[Detection]:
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
