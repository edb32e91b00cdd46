"""Phones, cards, accounts, ids and dates of birth.

Their layouts are too many to list, so a number or code with many digits is personal unless it is
known to be something else: an order's number, a date, an amount. A short one needs a cue.
"""

import re
from collections.abc import Iterator

from stdnum import iban, isbn, luhn

from understudy.evaluation.sanitizer import lexicon as lex
from understudy.evaluation.sanitizer.text import (
    ANSWERED,
    WORDS,
    Cues,
    Detection,
    ValueKind,
    digits_of,
)

_NUMBER = re.compile(
    r"[+(0-9](?<![0-9A-Za-z_][+(0-9])(?:(?<=\()\+?[0-9]{1,5}\)|(?<=\+) ?\(?[0-9]|(?<=[0-9]))"
    r"(?:(?:[ ./-]| [./-] |  |\) ?-? ?| ?\((?=\d{1,5}\)))?[0-9]){4,40}+"
)
ID = re.compile(
    r"\b[a-z]{2}[0-9]{2} [a-z]{3}\b|(?<![0-9A-Za-z])(?:(?:[A-Z]{1,3}-)?[A-ZА-Я]{1,9}[ -]?"
    r"|[a-z]{1,3}-|[a-z]{1,6})?[0-9][0-9A-Za-zА-Я]{0,33}+"
    r"(?:[./-][0-9A-Z]{1,12}+(?![a-z])|-[a-z]{0,2}(?:\d\w{0,9}|\b)|\([0-9A]\)"
    r"| [A-Z]{0,4}[0-9][0-9A-Z]{0,11}+"
    r"| (?!I\b)[A-Z]{1,3}\b(?<!AND)(?![:#]| \w*\d{5})){0,8}"
)
_MONTH = r"[^\W\d]{3,12}\.?"
_DATE = re.compile(
    r"(?:19|20)\d\d(?:[./-]\d\d?[./-]\d\d?|[年년] ?\d\d?[月월] ?\d\d?[日일]|[01]\d[0-3]\d)"
    r"|\d\d?[./ -]\d\d?[./ -](?:19|20)?\d\d\b"
    rf"|(?:\d\d?(?:st|nd|rd|th|er|\.)?[ -]?(?:of |de )?{_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?)"
    r"(?:,?[ -]?(?:de )?(?:19[2-9]|20[0-3])\d|(?<=[a-z]{3}) '?[4-9]\d\b)"
)
_PART = re.compile(r"\d{4}(?: \d{4}){3}|(?:\+\d+ )?(?:\(\d+\) ?)?[\d.-]{8,}|\+?\d[\d ]{7,}\d")
_IBAN = Cues(
    r"\b[a-z]{2}\d\d([ -]?[a-z]{4})?"
    r"([ -]?([a-z]{0,3}\d\w{0,3}|[a-z]{4} \d+|(?-i:[A-Z]{3,4}))){2,8}\b"
)
_CODES = Cues(
    r"\b(?-i:[A-Z\d-]*(\d-?[A-Z]|[A-Z]-?\d)[A-Z\d-]*|[A-Z]{1,3} \d{6,})\b",
    r"\b([a-z]{1,2}\d{7,}[a-z]?|\d{7,}([a-z]|[g-z][a-z]\d*)|[a-z]{3,6}\d{4,}[g-z][a-z\d]*)\b",
)
# A ticket's or a catalog's, a formula, a time, a range, or a piece of something longer.
_THINGS_CODE = re.compile(
    r"\d{2,3}-\d{2,3}[A-Z]{1,2}\b|[A-Z]{3,}-\d|(?:KB|PO|INC)\d|C\d+H\d|[\d-]{8,10}T\d|1Z|-"
    r"|(?<=[#/.-])|[\w-]++(?:[:.]\w|(?<=-))"
)
# "My X is", whatever X may be.
_OWN_CUES = Cues(
    r"(my|meine?|mi|mon|ma|meu|minha|mi[oa]|mijn)( [\pL-]+){1,3} (is|ist|lautet|est?|[éè])"
)
# A long number, or a code with a letter after a digit, which "RTX4090" lacks.
_OWN_ID = re.compile(
    r" (?=(?:\d[ -]?){6,20}[1-9]\d?\b|[A-Z]{1,3}\d{5}|(?![GR]TX)[A-Z]{3}\d{4}"
    rf"|[a-z]+(?:\d+[a-z]){{3}}|(?=\S{{7}})(?=(?:[A-Z-]*\d){{3}})\S*\d[A-Z])({ID.pattern})"
)
_ID_LAYOUTS = Cues(
    r"\b([A-CEGHJ-PR-TW-Z]{2}( ?\d\d){3} ?[A-D]|[A-Z]{3}P[A-Z]\d{4}[A-Z]|\d{3}-\d\d-\d{4})\b",
    r"(?-i:[A-Z]{2}\d\d [A-Z]{3}|[A-Z]{2}-\d{3}-[A-Z]{2}|[A-Z]{1,3}-[A-Z]{2} \d{3,4})|bc1\w{25,60}",
    r"([\dA-F]{2}[:-]){5}[\dA-F]{2}|0x[\dA-F]{40}|\d\d(\.\d+){2}-(K|\d+\.\d\d)|\d{4}([_\n]\d{4}){3}",
    r"\b(\d\d-\d\d-\d\d[ ,/]{1,3}\d{8}|\d{5,6}(-\d{5,6}){3,})\b",
)
_PHONE_CUES = Cues(
    r"\pL*phones?|tel|ph|mob|cell|fax|landline|call\pL*|ring|dial|te?xt\pL*|sms|whats ?app|wa\.me",
    r"reach\pL*|contact|(my|his|her|y?our|new|home|work|best|this) (number|no|num|line|#)|[tmp]:",
    r"t[eé]l[eé]?(fon|phon|foon)\pL*|tél|tlf|m[oó][bv]ile?|cel(ul+are?)?|handy\pL*|ll[aá]m\pL+",
    "n[uú]m[eé]ro?|nummer|тел(ефон)?|номер|电话|手机|電話|携帯|전화",
)
_CARD = re.compile("(?i)card|visa|amex|tarjeta|[ck]art[aeã]|卡号")
_BOOK = re.compile("(?i)isbn|book|print|edition")
_CARD_CODE_CUES = Cues(
    "cv[vc]2?|cid|security code|on the back|last (four|4)",
    "(ending|(card|visa|amex|ssn|social|account) ends)( in)?",
)
_CARD_CODE = re.compile(r"(?: digits| of \w+ \w+| is| are|\W){1,5}(?!20[0-3]\d|\d+00)(\d{3,4})\b")
_ID_CUES = Cues(
    "ssn|ss ?#|social( security| is)|(?-i:[IE]?TIN|SIN|PAN)|pas+[aei]?port[eo]?s?|licen[cs]e|nhs",
    r"(id|identity|resident|green|health|library) card|permit|insurance|medica(re|id)",
    r"\pL{2,}[ -]id|mrn|dl|rg|dni|nie|rfc:|(?-i:ID)|hkid|\pL*ausweis|reisepass|paspoort|permis",
    "patente|acct?|a/c ?[:#]|account|routing|sort( code)?|bsb|transit|konto|cuenta|compte|conta",
    "plates?|rego?|vin|registration|kennzeichen|matrícula|placas?|targa|immatriculation|kenteken",
    r"plaka\pL*|rejestracyjny|nummernschild|policy|loyalty|member(ship)?|flyer|patient|iban",
    # Whatever has a number, unless `_EXPLAINS` knows it.
    r"\pL+[ -](number|no[.:]|nr|num(éro)?)|\pL*nummer|\pL{3,}-?nr|n[uú]m[eé]ro d[eio']",
    r"\pL*номер( \pL+)?|paszport|паспорт|车牌号?|护照|여권|führerschein|c[eé]dula|my badge",
    r"identi[td]\pL+|fiscal\pL*|kimlik|nr?\.|n[°º]|[番号字][号码號]|번호[는가]?",
)
_BIRTH_CUES = Cues(
    r"d\.?o\.?b|birth ?(day|date)?|patient \(|born|geb(oren|urts\pL+|oortedatum)?|née? le",
    r"nac[ií]\pL*|nasc\pL+|nat[oa] il|urodz\pL+|doğum|lahir|född|рождения|родил\pL+",
    "naissance|出生|生日|生年月日|생년월일",
)
_GAP = rf"(?:[^\0\n\d$€£]{{0,40}}?\n?|{ANSWERED})"
_ID_AFTER, _DATE_AFTER = (re.compile(rf"{_GAP}({it.pattern})") for it in (ID, _DATE))
_NUMBERED = (
    "order|invoice|isbn(?:-1[03])?|issn|ean|upc|gtin|sku|asin|isin|cusip|awb|tracking|parcel|package"
    "|shipment|usps|ups|fedex|dhl|lottery|ticket|case|serial|part|item|product|po|doi"
    "|(?<!customer )(?<!client )(?<!tax )(?<!patient )(?<!office )ref(?:erence)?|draw|article"
    "|confirmation|transaction|receipt|version|build|patent|claim|rma|pmid|[gu]uid|meeting|barcode"
    "|usd|eur|gbp|inr|jpy|idr|gdp|salary|budget|income|balance|batch|lot|bestell\\w*|rechnung\\w*"
    "|(?-i:NDC|CAS|IMO)|metar|taf|container|waybill|pid|rss|offset|nonce|firmware|catalog(?:ue)?"
    "|pedido|commande|ordine|factura|lot[et]o?|artikel\\w*|条形?码|型号|订单号?|注文番号|заказа?"
    # These stand before phones too, so they explain no number that is laid out as one.
    "|(?P<weak>model|booking|reservation|run|job|issue|error|flight|room|line|page|port|where|score"
    "|info|warn|debug|commit|request|session|trace|process|project)"
)
_EXPLAINS = re.compile(
    rf"(?i)(?:(?:\b|_)(?:{_NUMBERED})[\W_]{{0,3}}(?:(?:numbers?|no|nr|num|numéro|id|code|is|was|n°)"
    r"\W{1,3}){0,3}|[$€£¥₹] ?|(?-i:[A-Z]{2}-))\Z"
)
_AS_A_PHONE = re.compile(r"(?:1[ .-])?\(?\d{3}\)?[ .-]?\d{3}[ .-]\d{4}|\(?0[1-9][\d ().-]{7,}\d")
# Near these, a bare run of digits is arithmetic or code. The "+" of a phone is no operator.
_CALCULATION = re.compile(
    r"(?i)(?:\b|_)(?:solve|gcd|lcm|function|prime|factor\w*|sum|digits|divi\w+|multipl\w+|root"
    r"|convert|round|binary|times\w*|epoch|seed|population|revenue|int(?:eger|\d+)?s?|calculate"
    r"|bytes|max)\b|[*^×÷{}]|\d\s?(?:[+>=]|<(?!/))|(?:[=\[]|\s[<>]|\+ )\s?\d|\w\("
    r"|\b(?-i:[a-z_]+): \d+,"
)
# These explain a number only from a few words before it, in the same clause.
_OF_A_THING = re.compile(
    rf"(?i)(?:(?:\b|_)(?:{_NUMBERED}|(?-i:id)|size|total|limit|max\w*|value|count|track|reading"
    r"|grew|rows|got|fee|price|cost|sold)s?\b|(?-i:[a-z]Id))[^\w,.?\n]*(?:\w+[^\w,.?\n]+){0,4}\Z"
)
_QUANTITY = re.compile(
    r"(?i)(?!ex)[a-z]{2}|[,:]\d\d(?!\d)|-(?![a-z]{3,9}\b)[a-z\d]| ?[%€$£]| (?:usd|eur|euros?"
    r"|[kmgt]i?b|[kmg]?hz|[a-z]+/s|dollars|kr|km|kg|met[er]+s|miles|bytes|people|users|times|units"
    r"|views|rows|[mn]s|seconds)\b|(?<=\d{5})\.\d\d?\b(?![.-]\d)"
)
_DATE_OR_AMOUNT = re.compile(
    r"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?:[ /-].*)?"
    r"|\d\d?([./-])\d\d?\2(?:19|20)?\d\d(?!-\d{5})(?:[ -].*)?"
    r"|(?:[01]?\d[./](?:19|20)\d\d(?: ?- ?| |$)){1,4}|\d{1,3}(?:[ .]?000){2,}"
    r"|\(?(?:1[5-9]|20)\d\d(?: ?[/ -] ?(?:19|20)\d\d)+|(?:\+?\d+\.\d+(?: [/-] | |-|$))+"
    r"|[012]\d[03]0 ?- ?[012]\d[03]0|(?:[012]\d[0-5][05] ){2,}\d{3}[05]"
    r"|[01 ]+|(?:\d\d?\d?0 ){3,}\d+0"
)
# These could be a phone's, but only if a word says so.
_SERIES = re.compile(
    r"(?!0)\d\d?(?:\W+\d\d?)+|\d{1,3}(?:\.\d{3})+|\d{1,3}(?:\.\d{1,3}){3}(?:/\d+)?|\d\d?( \d{3}){2}"
    r"|(?:[1-9]\d\d? ){3,}[1-9]\d\d|\d+ [/-] \d+|.*000|\d{5,6}00|1[4-9]\d{8}(?:\d{3})?|0?1234567\d*"
    r"|(?:19|20)\d\d[01]\d[0-3]\d(?:\D\d+|\d{6})?|(?:\d-\d+-\d+|\d+-\d\d)-\d|\d{3}-\d{7}-\d{7}"
    r"|[0-8]\d{4}-\d{4}|0[1-9](?: \d\d){5,}"
)
_VERSION = re.compile(r"\d+\.\d\.\d+(?:\.\d+)?")
_DIGIT = (
    "(zero|oh|one|two|three|four|five|six|seven|eight|nine|double|triple|hundred|cero|uno|dos|tres"
    "|cuatro|cinco|seis|siete|ocho|nueve|null|eins|zwei|drei|vier|fünf|sechs|sieben|acht|neun"
    "|(twen|thir|for|fif|six|seven|eigh|nine)ty|(trei|cuare|cincue|sese|sete|oche|nove)nta( y)?"
    "|zéro|deux|trois|quatre|cinq|sept|huit|neuf|vingt|trente|quarante|cinquante|soixante)"
)
_SPOKEN_DIGITS = Cues(f"{_DIGIT}([ ,-]+{_DIGIT}){{2,}}(([ ,-]+{_DIGIT}){{4}}|[0-9 -]{{3,11}}[0-9])")
_COUNTING = re.compile(r"(?i)(?:\w?ero )?\w+\W+(?:two|dos|zwei)\W+(?:th?r|drei)")
_EXTENSION = re.compile(r",? ?(?:ext\.?|extension|x) ?\d{2,5}\b")
_NEW_SUBJECT = re.compile(r"\0(?!\n\Z)|[a-z]{4}[.?!] [A-Z]")
_SOME_ID = re.compile(
    r"(?ai)(?<![\w.,:/#=-])(?=[A-Z-]{0,8}\d)(?:(?:\d{3}(?:,| ?\.\.\.)? ){2}\d{4}"
    r"|[A-Z\d]{1,20}+(?:-[A-Z\d]{1,12}+|[./]\d{1,12}+){0,5}+)(?![\w:])"
)
_PERSONAL_FILE = re.compile(r"(?i)\b(?:case|claim)(?: number| no\.?)?(?: is|:)? \Z")
_NO_ID = re.compile(
    r"""(?x) (?i: inv|ord|po|inc|kb|rma|sku|1z ) .* | \w+ - \d{1,5}   # An order or a ticket
    | .* \dT\d\d | 1[6-8]\d{8} (?:\d{3})? | 20\d\d [01]\d [0-3]\d     # A time
    | \d+ (?: x\d+ )+                                                 # A size
    | \d+00 | \d+-\d\d-\d | [\d.]{0,12} \.\d\. [\d.]*                 # A sum, a chemical, a version
    """
)
_OWNER = re.compile(r"(?i)\b(?:my|his|her|me|mine|i'm)\b|'s |\d{4}")
_COUNTED = re.compile(r" (?!thanks)[a-z]{3,}s\b")
_REACH = 45


def find(text: str) -> Iterator[Detection]:
    """What a checksum or a cue shows comes first, since it gives the more fitting stand-in."""
    runs = [span for run in _NUMBER.finditer(text) for span in _readings(run)]
    numbers = [Detection(*span, kind) for span in runs if (kind := _kind_of_number(text, *span))]
    yield from _ibans(text)
    yield from (Detection(*it, ValueKind.CARD) for it in _CARD_CODE_CUES.values(text, _CARD_CODE))
    yield from (Detection(*it, ValueKind.BIRTHDAY) for it in _BIRTH_CUES.values(text, _DATE_AFTER))
    yield from (it for it in numbers if it.kind is ValueKind.CARD or _is_called(text, it.start))
    yield from (Detection(*it, ValueKind.ID) for it in _ids(text) if not _is_explained(text, *it))
    for number in numbers:
        extension = _EXTENSION.match(text, number.end)
        yield from (number, number._replace(end=extension.end())) if extension else [number]
    for start, end in _SPOKEN_DIGITS.find(text):
        if not _COUNTING.match(text, start):
            yield Detection(start, end, ValueKind.OTHER)


def find_beside(text: str, personal: list[Detection]) -> Iterator[Detection]:
    """Beside a person's details, only the words right next to a number can explain it."""
    for stretch in personal:
        for match in _SOME_ID.finditer(text, stretch.start, stretch.end + _REACH):
            value, (start, end) = match[0], match.span()
            is_code = len(value) > 6 and (value.isupper() or re.search(r"\d[a-z].*\d[a-z]", value))
            is_long = len(digits_of(value)) > (2 if is_code else 4) and start < stretch.end
            is_other = _NO_ID.fullmatch(value) and not re.fullmatch(r"\d{2,5}-\d{2,3}[1-9]", value)
            if is_long and not (is_other or _DATE_OR_AMOUNT.fullmatch(value)):
                is_file = _PERSONAL_FILE.search(text, max(0, start - _REACH), start)
                if is_file or not _is_explained(text, start, end):
                    yield Detection(start, end, ValueKind.ID)


def _ids(text: str) -> Iterator[tuple[int, int]]:
    yield from _ID_LAYOUTS.find(text)
    yield from (it for it in _OWN_CUES.values(text, _OWN_ID) if is_id_like(text[slice(*it)]))
    for start, end in _CODES.find(text):
        is_long = len(digits_of(text[start:end])) > 5
        at = max(start, text.rfind(" ", start, end) + 1)  # "EAN 4006381333931" explains itself.
        is_things = _THINGS_CODE.match(text, start) or _follows_a_noun(text, start)
        if is_long and not (is_things or _is_impersonal(text, at, at)):
            yield start, end
    for start, end in _ID_CUES.find(text):
        number = _ID_AFTER.match(text, end)
        if number and is_id_like(value := number[1]) and text[start:end].lower() != "the number":
            # Far from its cue, a short one is more often a year's or a model's.
            is_long = len(digits_of(value)) > 5 or len(re.findall(r"[A-Z]\d", value)) > 2
            if is_long or number.start(1) - end < 6:
                yield number.span(1)


def _follows_a_noun(text: str, start: int) -> bool:
    """As in "Container MSKU7301846", unless it is somebody's."""
    before = text[max(0, start - 2 * _REACH) : start]
    if not (word := re.search(r"([A-Za-z]{4,}) \Z", before)) or _OWNER.search(before):
        return False
    bits, is_role = lex.traits(word[1]), word[1].lower() in WORDS["roles"]
    return bool(bits & (lex.WORD | lex.PUBLIC)) and not (
        bits & (lex.EVERYDAY | lex.NAME) or is_role
    )


def _is_explained(text: str, start: int, end: int) -> bool:
    thing = _EXPLAINS.search(text, max(0, start - _REACH), start)
    is_named = thing and not (thing["weak"] and _AS_A_PHONE.fullmatch(text, start, end))
    return bool(is_named or _QUANTITY.match(text, end))


def is_id_like(value: str) -> bool:
    if len(value) < 5 + value.islower() or _DATE_OR_AMOUNT.fullmatch(value):
        return bool(re.fullmatch(r"\d\d-\d\d-\d\d", value))  # A sort code.
    return len(digits_of(value)) >= (2 if value.isupper() or value[4] == " " else 4)


def other_spellings(phone: str) -> Iterator[str]:
    """With and without the trunk prefix, and a country code of any length."""
    digits = digits_of(phone.replace("(0)", "")).lstrip("0")
    for cut in range(4 if phone.lstrip("(").startswith(("+", "00")) else 1):
        if len(national := digits[cut:]) >= 7 + (cut > 1):
            yield from (national, f"0{national}")


def _readings(run: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The run of digits, and its parts where it may be a number with something else beside it."""
    yield run.start() + (run[0][0] == "(" and ")" not in run[0]), run.end()
    if len(digits_of(run[0])) > 15 or _DATE.match(run[0]):
        yield from (part.span() for part in _PART.finditer(run.string, *run.span()))


def _kind_of_number(text: str, start: int, end: int) -> ValueKind | None:
    number, before = text[start:end], text[max(0, start - _REACH) : start]
    digits = digits_of(number)
    if not 6 < len(digits) < 27 or _DATE_OR_AMOUNT.fullmatch(number):
        return None
    if number.startswith(("+", "(+")) and 8 < len(digits) < 18 and not number.endswith("00000"):
        return ValueKind.PHONE
    if _is_explained(text, start, end):
        return None
    is_card = 12 < len(digits) < 20 and digits[0] in "23456" and luhn.is_valid(digits)
    if is_card or (11 < len(digits) < 20 and _CARD.search(before)):
        return ValueKind.CARD
    if len(digits) < 16 and _is_called(text, start) and not before.endswith("="):
        return ValueKind.PHONE
    # Tables and logs are full of shorter ones.
    is_long = len(digits) > 8 or ("." not in number and re.search(r"[^\W\d][,:]? \Z", before[-3:]))
    is_measured = before.endswith((" is ", " was ", " of ")) or _COUNTED.match(text, end)
    if len(number) < 9 and is_measured and not _OWNER.search(before):
        return None
    is_bare = len(digits) < 9 or re.fullmatch(r"""[^'"]?[1-9]\d+""", before[-1:] + number)
    if (
        not is_long
        or _VERSION.fullmatch(number)
        or _SERIES.fullmatch(number)
        or before.endswith(tuple("#/.-"))
    ):
        return None
    # One number in eleven passes for an ISBN-10.
    is_book = len(digits) == 13 or _BOOK.search(text, max(0, start - 200), end + 50)
    if (is_bare and _is_impersonal(text, start, end + 20)) or (is_book and isbn.is_valid(digits)):
        return None
    return ValueKind.PHONE if re.match(r"[(+]|0[1-9]|[1-9](?:\D?\d){9}\Z", number) else ValueKind.ID


def _is_impersonal(text: str, start: int, end: int) -> bool:
    before = re.split(r"(?i)\b(?=my |his |her )", text[max(0, start - _REACH) : start])[-1]
    before = re.sub(r"(?i)[.?] the number|\d+,(?= [a-z])", "", before)  # The same thing goes on.
    return bool(_OF_A_THING.search(before) or _CALCULATION.search(before + text[start:end]))


def _is_called(text: str, start: int) -> bool:
    before = text[max(0, start - _REACH) : start]
    return any(not _NEW_SUBJECT.search(before, end) for _, end in _PHONE_CUES.find(before))


def _ibans(text: str) -> Iterator[Detection]:
    """By the checksum, or by the looks: a mistyped one is still most of an account."""
    for start, end in _IBAN.find(text):
        whole = text[start:end]
        heads = [whole[: it.end()] for it in re.finditer(r"\w+", whole) if it.end() > 14]
        valid = [head for head in heads if iban.is_valid(head, check_country=False)]
        is_alike = heads and (whole[:2].isupper() or whole[4] == " ") and len(digits_of(whole)) > 11
        if valid or (is_alike and not _is_explained(text, start, end)):
            yield Detection(start, start + len((valid or heads)[-1]), ValueKind.IBAN)
