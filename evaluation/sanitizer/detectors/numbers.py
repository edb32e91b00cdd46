"""Phones, cards, accounts, ids and dates of birth.

Their layouts are too many to list, so a long number is personal unless it is known to be something
else: an order's number, a date, an amount. A short one, or one with letters, needs a cue.
"""

import re
from collections.abc import Iterator

from stdnum import iban, isbn, luhn

from understudy.evaluation.sanitizer.text import ANSWERED, Cues, Detection, ValueKind, digits_of

NUMBER = re.compile(
    r"[+(0-9](?<![0-9A-Za-z_][+(0-9])(?:(?<=\()\+?[0-9]{1,5}\)|(?<=\+) ?\(?[0-9]|(?<=[0-9]))"
    r"(?:(?:[ ./-]| [/-] |\) ?-?| ?\()?[0-9]){4,40}+"
)
ID = re.compile(
    r"\b[a-z]{2}[0-9]{2} [a-z]{3}\b|(?<![0-9A-Za-z])(?:(?:[A-Z]{1,3}-)?[A-ZА-Я]{1,9}[ -]?"
    r"|[a-z]{1,5})?[0-9][0-9A-Za-zА-Я]{0,33}+"
    r"(?:[./-][0-9A-Z]{1,12}+|\([0-9A]\)| [A-Z]{0,4}[0-9][0-9A-Z]{0,11}+"
    r"| (?!I\b)[A-Z]{1,3}\b(?<!AND)(?![:#]| \w*\d{5})){0,8}"
)
_MONTH = r"[^\W\d]{3,12}\.?"
DATE = re.compile(
    r"(?:19|20)\d\d(?:[./-]\d\d?[./-]\d\d?|[年년] ?\d\d?[月월] ?\d\d?[日일]|[01]\d[0-3]\d)"
    r"|\d\d?[./ -]\d\d?[./ -](?:19|20)?\d\d\b"
    rf"|(?:\d\d?(?:st|nd|rd|th|er|\.)?[ -]?(?:of |de )?{_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?)"
    r",?[ -]?(?:de )?(?:19[2-9]|20[0-3])\d"
)
_PART = re.compile(r"\d{4}(?: \d{4}){3}|(?:\+\d+ )?(?:\(\d+\) ?)?[\d.-]{8,}|\+?\d[\d ]{7,}\d")
_SPREAD_CARD = re.compile(r"\b[2-6]\d{3}([_\n]|  )(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5})\b")
_IBAN = re.compile(
    r"(?ai)\b[a-z]{2}\d\d(?:[ -]?(?:[a-z]{4}(?=[ -]?\w{0,30}\d)|[a-z]{0,3}\d[a-z\d]{0,3})){3,8}"
)
# Ids with a check letter are many, and all have these looks.
_CODE = re.compile(r"(?a)\b(?<![#/.-])(?=\d*+[A-Z])(?=(?:[A-Z]*+\d){7})[A-Z\d]{8,18}\b(?![:.-]\w)")
_ID_LAYOUTS = Cues(
    r"\b(\d{3}-\d\d-\d{4}|[A-CEGHJ-PR-TW-Z]{2}( ?\d\d){3} ?[A-D]|[A-Z]{3}P[A-Z]\d{4}[A-Z])\b",
    r"\b(\d{8}-?[A-Z]|[XYZ]-?\d{7}-?[A-Z]|\d{6}[A-]\d{3}[A-Y]|\d\d?\.\d{3}\.\d{3}-[\dKX])\b",
    r"(?-i:[A-Z]{2}\d\d [A-Z]{3}|[A-Z]{2}-\d{3}-[A-Z]{2})|\d\d\.\d\d\.\d\d-\d{3}\.\d\d",
    r"([\dA-F]{2}:){5}[\dA-F]{2}|0x[\dA-F]{40}|bc1\w{25,60}",
)
_PHONE_CUES = Cues(
    "(tele|cell)?phones?|tel|ph|mob|mobile|cell|fax|landline|call(s|ed|ing|back)?|ring|dial|txt",
    "text(s|ed|ing)?|voicemail|sms|whats ?(app)?|viber|wechat|signal|telegram|reach(ed|able)?",
    "(my|his|her|y?our|new|home|work|best|direct|this|that|other) (number|no|num|line|#)|contact",
    r"[tmp]:|wa\.me|number (to|for)|t[eé]l[eé]?(fon|phon|foon)\pL*|tél|tlf|tfno|portable",
    r"m[oó][bv]i[e]?l|cel(ul+are?)?|handy\pL*|ll[aá]m\pL+|lig(ue|ar|a)|r?appele[rz]|erreich\pL+",
    r"anrufen|chiama\pL*|bel|hp|puh|sđt|n[uú]m[eé]ro?|nummer|numaram|тел(ефон)?|номер",
    "电话|手机|電話|携帯|전화|연락처|هاتف|رقمي|फ़?ोन",
)
_CARD_CUES = Cues("card|visa|mastercard|amex|cc|tarjeta|carte|(kredit)?karte|cartão|carta|卡号")
_CARD_CODE_CUES = Cues("cv[vc]2?|security code|on the back")
_CARD_CODE = re.compile(r"(?: is| are|\W){1,4}(\d{3,4})\b")
_ID_CUES = Cues(
    "ssn|ss ?#|social( security| insurance| is)|([ie]?tin|sin|pan)( is|:)|nino|passport|licen[cs]e",
    "(id|identity|resident|green|health|library|loyalty|pan) card|permit|national insurance|nhs",
    "medica(re|id)|mrn|medical record|pps|utr|tfn|dl|brp|aadhaa?r|cpf|rg|cnh|dni|nie|nif|curp|rfc:",
    r"rut|cui[lt]|c[eé]dula|nric|hkid|ine|(steuer|tax)-?id|(?-i:ID)|(my|\pL{3,}) id|blz",
    "reisepass|pas+aport[eo]?|passeport|paspoort|paszport|identit[éà]|dowód|kimlik|führerschein",
    "permis|patente|rijbewijs|паспорт|身份证|护照|マイナンバー|여권|iban|acct?|a/c ?[:#]|account",
    "routing|sort( code)?|bsb|transit|konto|cuenta|compte|conta|agência|rekening|plates?|rego?|vin",
    r"registration|kennzeichen|matrícula|placas?|targa|immatriculation|kenteken|plaka\pL*|policy",
    r"rejestracyjny|госномер|\pL*ausweis|车牌号?|nummernschild|[番号字][号码號]|번호[는가]?",
    # Whatever has a number, unless `_NOT_PERSONAL` knows it.
    r"\pL+ (number|no[.:]|nr|num)|loyalty|member(ship)?|\pL*nummer|\pL{3,}-?nr",
    r"n[uú]m[eé]ro d[eio']|номер( \pL+)?",
)
# Any acronym may be some country's id.
_ANY_LABEL = re.compile(rf"\b(?:[A-Z]{{3,6}}(?: is|:)?|[Mm]y [a-z ]{{2,20}} is) ({ID.pattern})")
_BIRTH_CUES = Cues(
    r"d\.?o\.?b|birth ?(day|date)?|patient \(|born|geb(oren|urts\pL+|oortedatum)?|née? le",
    r"nac[ií]\pL*|nasc\pL+|nat[oa] il|urodz\pL+|doğum|lahir|född|рождения|родил\pL+",
    "naissance|出生|生日|生年月日|생년월일",
)
_GAP = rf"(?:[^\0\n\d$€£]{{0,40}}?\n?|{ANSWERED})"
_ID_AFTER, _DATE_AFTER = (re.compile(rf"{_GAP}({it.pattern})") for it in (ID, DATE))
_NUMBERED_THINGS = (
    "order|invoice|isbn(?:-1[03])?|issn|ean|upc|gtin|sku|asin|tracking|parcel|package|shipment"
    "|usps|ups|fedex|dhl|ref|reference|lottery|ticket|case|serial|part|item|product|po|doi"
    "|confirmation|transaction|receipt|version|build|patent|claim|rma|pmid|[gu]uid|meeting|barcode"
    "|usd|eur|gbp|inr|jpy|idr|gdp|salary|budget|income|balance|batch|lot"
    "|bestell\\w*|rechnung\\w*|pedido|commande|ordine|factura|订单号?|注文番号|заказа?"
)
# The rest stand before phones too, so they explain no number that is laid out as one.
_THINGS = _NUMBERED_THINGS + (
    "|model|booking|reservation|run|job|issue|error|flight|room|line|page|port|where|score|info"
    "|warn|debug|commit|request|session|trace|process|project"
)
_NOT_PERSONAL, _NOT_A_PHONE = (
    re.compile(
        rf"(?:(?:\b|_)(?:{things})[\W_]{{0,3}}(?:(?:numbers?|no|nr|num|id|code|is|was|n°)"
        r"\W{1,3}){0,3}|[$€£¥₹] ?|(?-i:[A-Z]{2}-))\Z",
        re.IGNORECASE,
    )
    for things in (_THINGS, _NUMBERED_THINGS)
)
_AS_A_PHONE = re.compile(r"(?:1[ .-])?\(?\d{3}\)?[ .-]?\d{3}[ .-]\d{4}|\(?0[1-9][\d ().-]{7,}\d")
# Near these, a bare run of digits is arithmetic, code or a thing's id.
_IMPERSONAL = re.compile(
    rf"(?i)(?:\b|_)(?:{_THINGS}|(?-i:id|ids)|solve|gcd|lcm|function|grew|scores|prime|factor\w*|sum"
    r"|digits|divi\w+|multipl\w+|root|convert|round|binary|times\w*|epoch|seed|size|total"
    r"|population|revenue|int\w*|max\w*|value|count|bytes|calculate|track)\b"
    r"|[a-z]Id\b|\b(?:KB|PO)\Z|[=*^+×÷<>{}\[]|\w\(|\b(?-i:[a-z_]+): \d+,"
)
_QUANTITY = re.compile(
    r"(?i)(?!ex)[a-z]{2}|[,:]\d\d(?!\d)|-(?![a-z]{3,9}\b)[a-z\d]| ?[%€$£]| (?:usd|eur|euros?"
    r"|dollars|kr|km|kg|m/s|bytes|people|users|times|units|views|rows|ms|seconds)\b"
)
_DATE_OR_AMOUNT = re.compile(
    r"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?:[ /-].*)?|\d\d?([./-])\d\d?\2(?:19|20)?\d\d(?:[ -].*)?"
    r"|[0-8]\d{4}-\d{4}|(?:[01]?\d[./](?:19|20)\d\d(?: ?- ?| |$)){1,4}|\d{1,3}(?:[ .]?000){2,}"
    r"|\(?(?:1[5-9]|20)\d\d(?: ?[/ -] ?(?:19|20)\d\d)+|(?:\+?\d+\.\d+(?: [/-] | |-|$))+"
    r"|[012]\d[03]0 ?- ?[012]\d[03]0|[01 ]+|(?:\d\d?\d?0 ){3,}\d+0"
)
# These could be a phone's, but only if a word says so.
_SERIES = re.compile(
    r"(?!0\d\D)\d\d?(?:\W+\d\d?)+|\d{1,3}(?:\.\d{3})+|\d{1,3}(?:\.\d{1,3}){3}(?:/\d+)?"
    r"|(?:[1-9]\d\d? ){3,}[1-9]\d\d|\d+ [/-] \d+|.*000|1[4-9]\d{8}(?:\d{3})?"
    r"|(?:19|20)\d\d[01]\d[0-3]\d(?:\D\d+|\d{6})|0?123456789\d*|\d-\d+-\d+-\d|\d{3}-\d{7}-\d{7}"
)
_DIGIT = "(zero|oh|one|two|three|four|five|six|seven|eight|nine|double)[ ,-]{1,2}"
_SPOKEN_DIGITS = Cues(f"({_DIGIT}){{7,20}}|({_DIGIT}){{3,9}}[0-9 -]{{4,12}}")
_EXTENSION = re.compile(r",? ?(?:ext\.?|extension|x) ?\d{2,5}\b")
_NEW_SUBJECT = re.compile(r"\0(?!\n\Z)|[a-z]{4}[.?!] [A-Z]")
_REACH = 45


def find(text: str) -> Iterator[Detection]:
    """What a checksum or a cue shows comes first, since it gives the more fitting stand-in."""
    runs = [span for run in NUMBER.finditer(text) for span in _readings(run)]
    runs += [card.span() for card in _SPREAD_CARD.finditer(text)]
    numbers = [Detection(*span, kind) for span in runs if (kind := _kind_of_number(text, *span))]
    yield from _ibans(text)
    yield from (Detection(*it, ValueKind.CARD) for it in _CARD_CODE_CUES.values(text, _CARD_CODE))
    yield from (Detection(*it, ValueKind.BIRTHDAY) for it in _BIRTH_CUES.values(text, _DATE_AFTER))
    yield from (it for it in numbers if it.kind is ValueKind.CARD or _is_called(text, it.start))
    yield from (Detection(*it, ValueKind.ID) for it in _ids(text) if not _is_explained(text, *it))
    for number in numbers:
        yield number
        if extension := _EXTENSION.match(text, number.end):
            yield number._replace(end=extension.end())
    for start, end in _SPOKEN_DIGITS.find(text + " "):
        if not re.match(r"(?i)(?:zero\W+)?one\W+two\W+three", spoken := text[start:end]):
            yield Detection(start, start + len(spoken.rstrip(" ,-")), ValueKind.OTHER)


def _ids(text: str) -> Iterator[tuple[int, int]]:
    yield from _ID_LAYOUTS.find(text)
    for start, end in (code.span() for code in _CODE.finditer(text)):
        if not _IMPERSONAL.search(text, max(0, start - _REACH), start + 2):
            yield start, end
    for it in _ANY_LABEL.finditer(text):
        if len(digits_of(it[1])) > 6 and is_id_like(it[1]) and not _SERIES.fullmatch(it[1]):
            yield it.span(1)
    for start, end in _ID_CUES.find(text):
        number = _ID_AFTER.match(text, end)
        if number and is_id_like(value := number[1]) and text[start:end].lower() != "the number":
            # Far from its cue, a short one is more often a year's or a model's.
            is_long = len(digits_of(value)) > 5 or len(re.findall(r"[A-Z]\d", value)) > 2
            if is_long or number.start(1) - end < 6:
                yield number.span(1)


def _is_explained(text: str, start: int, end: int) -> bool:
    thing = _NOT_A_PHONE if _AS_A_PHONE.fullmatch(text, start, end) else _NOT_PERSONAL
    return bool(thing.search(text, max(0, start - _REACH), start) or _QUANTITY.match(text, end))


def is_id_like(value: str) -> bool:
    if len(value) < 5 + value.islower() or _DATE_OR_AMOUNT.fullmatch(value):
        return bool(re.fullmatch(r"\d\d-\d\d-\d\d", value))  # A sort code.
    return len(digits_of(value)) >= (2 if value.isupper() or value[4] == " " else 4)


def is_dialable(number: str) -> bool:
    return 7 <= len(digits_of(number)) <= 15 and not _DATE_OR_AMOUNT.fullmatch(number)


def other_spellings(phone: str) -> Iterator[str]:
    """With and without the trunk prefix, and a country code of any length."""
    digits = digits_of(phone.replace("(0)", "")).lstrip("0")
    for cut in range(4 if phone.lstrip("(").startswith(("+", "00")) else 1):
        if len(national := digits[cut:]) >= 7 + (cut > 1):
            yield from (national, f"0{national}")


def _readings(run: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The run of digits, and its parts where it may be a number with something else beside it."""
    start, end = run.span()
    if run[0].count("(") > run[0].count(")"):
        start, end = (start + 1, end) if run[0][0] == "(" else (start, start + run[0].find("("))
    whole = run.string[start:end].rstrip()
    yield start, start + len(whole)
    if len(digits_of(whole)) > 15 or DATE.match(whole):
        yield from (part.span() for part in _PART.finditer(run.string, start, end))


def _kind_of_number(text: str, start: int, end: int) -> ValueKind | None:
    number, before = text[start:end], text[max(0, start - _REACH) : start]
    digits = digits_of(number)
    if len(digits) < 7 or _DATE_OR_AMOUNT.fullmatch(number):
        return None
    if number.startswith(("+", "(+")) and 8 < len(digits) < 18 and not number.endswith("00000"):
        return ValueKind.PHONE
    if _is_explained(text, start, end):
        return None
    is_card = 12 < len(digits) < 20 and digits[0] in "23456" and luhn.is_valid(digits)
    if is_card or (11 < len(digits) < 20 and any(_CARD_CUES.find(before))):
        return ValueKind.CARD
    is_called = _is_called(text, start) or (not number.isdigit() and _is_called(text, end + 35))
    if len(digits) < 16 and is_called and not (before.endswith("=") and len(digits) < 9):
        return ValueKind.PHONE
    is_bare = number.isdigit() and number[0] != "0"
    is_book = (number.isdigit() or len(digits) == 13) and digits.startswith(("0", "1", "97"))
    if (
        not 8 < len(digits) < 27
        or _SERIES.fullmatch(number)
        or before.endswith(("#", "/", ".", "-"))
        or (is_bare and _IMPERSONAL.search(text, start - len(before), end + 20))
        or (is_book and isbn.is_valid(digits))
    ):
        return None
    return ValueKind.PHONE if re.match(r"[(+]|0[1-9]|[1-9](?:\D?\d){9}\Z", number) else ValueKind.ID


def _is_called(text: str, start: int) -> bool:
    before = text[max(0, start - _REACH) : start]
    return any(not _NEW_SUBJECT.search(before, end) for _, end in _PHONE_CUES.find(before))


def _ibans(text: str) -> Iterator[Detection]:
    """By the checksum, or by the looks: a mistyped one is still most of an account."""
    for match in _IBAN.finditer(text):
        heads = [match[0][: it.end()] for it in re.finditer(r"\w+", match[0]) if it.end() > 14]
        valid = [head for head in heads if iban.is_valid(head, check_country=False)]
        is_whole = not text[match.end() : match.end() + 1].encode().isalnum()
        if valid or (heads and is_whole and match[0].isupper() and len(digits_of(match[0])) > 11):
            yield Detection(
                match.start(), match.start() + len((valid or heads)[-1]), ValueKind.IBAN
            )
