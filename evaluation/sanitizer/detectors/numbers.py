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
DATE = re.compile(
    r"(?:19|20)\d\d(?:[./-]\d\d?[./-]\d\d?|[年년] ?\d\d?[月월] ?\d\d?[日일]|[01]\d[0-3]\d)"
    r"|\d\d?([./ -])\d\d?\1(?:19|20)?\d\d\b"
    r"|(?:\d\d?(?:st|nd|rd|th|er|\.)?[ -]?(?:of |de )?[^\W\d]{3,12}\.?|[^\W\d]{3,9}\.? \d\d?(?:st"
    r"|nd|rd|th)?)"
    r",?[ -]?(?:de )?(?:19[2-9]|20[0-3])\d"
)
_PART = re.compile(r"(?:\+\d+ )?(?:\(\d+\) ?)?[\d.-]{8,}|\+?\d[\d ]{7,}\d")
_CARD = re.compile(
    r"[2-6](?<![0-9A-Za-z.][2-6])\d{3}([ ./_\n-]|  | - )(?:\d{4}\1\d{4}\1\d{4}"
    r"|\d{6}\1\d{4,5})(?!\d)"
)
_IBAN = re.compile(
    r"[A-Za-z]{2}[0-9]{2}(?:[ -]?(?:[A-Za-z]{4}(?=[ -]?\w*\d)"
    r"|[A-Za-z]{0,3}[0-9][A-Za-z0-9]{0,3})){3,8}"
)
_IBAN_START = Cues(r"\b[a-z]{2}[0-9]{2}[ -]?[a-z0-9]{4}[ -]?[a-z0-9]{0,4}[0-9]", suffixes=True)
_ID_LAYOUTS = Cues(
    r"\b(\d{3}-\d\d-\d{4}|[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]|(\d{8}"
    r"|[STFGXYZ]-?\d{7})-?[A-Z]"
    r"|[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d|[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]"
    r"|[A-Z]{3}P[A-Z]\d{4}[A-Z]"
    r"|[A-Z]{1,2}\d{7,10}[A-Z]?|[A-Z]{4}\d{6}[A-Z\d]{3}|\d\d\.\d\d\.\d\d-\d{3}\.\d\d"
    r"|(?-i:[A-Z]{2}\d\d [A-Z]{3}|[A-Z]{2}-\d{3}-[A-Z]{2})|\d{17}X|\d{6}[A-]\d{3}[A-Y]"
    r"|\d\d?\.\d{3}\.\d{3}-[\dKX]"
    r"|([0-9A-F]{2}:){5}[0-9A-F]{2}|0x[0-9A-F]{40}|bc1[0-9A-Z]{25,60})\b"
)
_PHONE_CUES = Cues(
    "(tele|cell)?phones?|tel|ph|mob|mobile|cell|fax|landline|call(s|ed|ing|back)?|ring|dial|txt",
    "text(s|ed|ing)?|voicemail|sms|whats ?(app)?|viber|wechat|signal|telegram|reach(ed|able)?",
    "contact|(my|his|her|our|new|home|work|best|direct|this|that|other) (number|no|num|line|#)"
    "|[tmp]:|wa\\.me|number (to|for)",
    "t[eé]l[eé]?(fon|phon|foon)\\pL*|tél|tlf|tfno|m[oó][bv]i[e]?l|cel(ul+are?)?|portable"
    "|handy\\pL*",
    "ll[aá]m\\pL+|lig(ue|ar|a)|r?appele[rz]|erreich\\pL+|anrufen|chiama\\pL*|bel|hp|puh|sđt",
    "n[uú]m[eé]ro?|nummer|numaram|тел(ефон)?|номер|电话|手机|電話|携帯|전화|연락처|هاتف|رقمي|फ़?ोन",
)
_CARD_CUES = Cues("card|visa|mastercard|amex|cc|tarjeta|carte|(kredit)?karte|cartão|carta|卡号")
_CARD_CODE = re.compile(
    r"[CcSsb](?i:(?<=c)v[vc]2?|(?<=s)ecurity code|(?<=on the b)ack)(?: is| are"
    r"|\W){1,4}([0-9]{3,4})\b"
)
_ID_CUES = Cues(
    "ssn|ss ?#|social( security| insurance| is)|[ie]?tin( is|:)|nino|sin( is|:)|passport"
    "|tax ?(payer )?id",
    "national (id|insurance)|licen[cs]e|(id|identity|resident|green|health|library|loyalty) card"
    "|permit",
    "(my|government|state|voter|emirates|citizen|personal|civil|member|patient|insurance|subscriber"
    "|student|employee|staff|badge|medical) id|nhs|medica(re|id)|mrn|medical record|pps|utr|tfn|dl"
    "|brp",
    "aadhaa?r|pan( card| is|:)|cpf|rg|cnh|dni|nie|nif|curp|rfc:|rut|cui[lt]|c[eé]dula|nric|hkid"
    "|ine|steuer-?id|(?-i:ID)|\\pL{3,} id|blz",
    "\\pL*ausweis|reisepass|pas+aport[eo]?|passeport|paspoort|paszport|identit[éà]|dowód|kimlik",
    "führerschein|permis|patente|rijbewijs|паспорт|身份证|护照|マイナンバー|여권",
    "iban|acct?|a/c ?[:#]|account|routing|sort( code)?|bsb|transit",
    "konto|cuenta|compte|conta|agência|rekening|plates?|rego?|registration|vin|kennzeichen"
    "|matrícula",
    "placas?|targa|immatriculation|kenteken|plaka\\pL*|rejestracyjny|госномер|车牌号?",
    "policy|nummernschild|[番号][号码]|번호[는가]?|номер( \\pL+)?",
    # Whatever has a number, unless `_NOT_PERSONAL` knows it.
    "\\pL+ (number|no[.:]|nr|num)|loyalty|member(ship)?|\\pL{3,}(nummer|-?nr)|n[uú]m[eé]ro d[eio']",
)
_AFTER_AN_ACRONYM = re.compile(
    rf"\b(?:[A-Z]{{3,6}}|[Mm]y [a-z ]{{2,20}}(?= is))(?: is|:)? ({ID.pattern})"
)
_BIRTH_CUES = Cues(
    "d\\.?o\\.?b|birth ?(day|date)?|patient \\(|born|geb(oren|urts\\pL+|oortedatum)?|née? le"
    "|naissance|nac[ií]\\pL*",
    "nasc\\pL+|nat[oa] il|urodz\\pL+|doğum|lahir|född|рождения|родил\\pL+|出生|生日|生年月日"
    "|생년월일",
)
_GAP = re.compile(rf"[^\0\n0-9$€£]{{0,32}}\n?|{ANSWERED}")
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
    rf"(?i)(?:\b|_)(?:{_THINGS}|(?-i:id|ids)|solve|gcd|lcm|function|grew|scores|prime|factor\w*"
    rf"|digits|sum|divi\w+"
    rf"|multipl\w+|root|convert|round|binary"
    r"|times\w*|epoch|seed|size|total|population|revenue|int\w*|max\w*|value|count|bytes"
    r"|calculate)\b"
    r"|[a-z]Id\b|\b(?:KB|PO)\Z|[=*^+×÷<>{}\[]|\w\(|\b(?-i:[a-z_]+): \d+,"
)
_QUANTITY = re.compile(
    r"[A-Za-z]{2}(?<!ex)|[,:][0-9]{2}(?![0-9])|-(?![a-z]{3,9}\b)[A-Za-z0-9]| ?(?:[%€$£]"
    r"|(?:usd|eur|euros?|dollars|kr|km|kg|m/s|bytes|people|users|times|units|views|rows|ms"
    r"|seconds)\b)",
    re.IGNORECASE,
)
_DATE_OR_AMOUNT = re.compile(
    r"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?:[ /-].*)?|\d\d?([./-])\d\d?\2(?:19|20)?\d\d(?:[ -].*)?"
    r"|[0-8]\d{4}-\d{4}|(?:[01]?\d[./](?:19|20)\d\d(?: ?- ?| |$)){1,4}"
    r"|\(?(?:1[5-9]|20)\d\d(?: ?[/ -] ?(?:19|20)\d\d)+|(?:\+?\d+\.\d+(?: [/-] | |-|$))+"
    r"|\d{1,3}(?:[ .]?000){2,}"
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
_EXTENSION = re.compile(r",? ?(?:ext\.?|extension|x) ?([0-9]{2,5})\b")
_ASKED = re.compile(rf"(?i)(?:phone|mobile|cell|(?:your|best|contact|callback) number){ANSWERED}\Z")
_NEW_SUBJECT = re.compile(r"\0(?!\n\Z)|[a-z]{4}[.?!] [A-Z]")
_REACH = 45


def find(text: str) -> Iterator[Detection]:
    """What a checksum or a cue shows comes first, since it gives the more fitting stand-in."""
    runs = [span for run in NUMBER.finditer(text) for span in _readings(run)]
    numbers = [Detection(*span, kind) for span in runs if (kind := _kind_of_number(text, *span))]
    cards = (card.span() for card in _CARD.finditer(text) if _kind_of_number(text, *card.span()))
    codes = (code.span(1) for code in _CARD_CODE.finditer(text))
    yield from _ibans(text)
    yield from (Detection(*span, ValueKind.CARD) for span in (*cards, *codes))
    yield from (each for each in numbers if each.kind is ValueKind.CARD)
    for _, end in _BIRTH_CUES.find(text):
        date = DATE.search(text, end, end + 80)
        if date and _GAP.fullmatch(text, end, date.start()):
            yield Detection(*date.span(), ValueKind.BIRTHDAY)
    yield from (it for it in numbers if it.kind is ValueKind.PHONE and _is_called(text, it.start))
    yield from (Detection(*span, ValueKind.ID) for span in _ids(text))
    yield from numbers
    extensions = filter(None, (_EXTENSION.match(text, each.end) for each in numbers))
    yield from (Detection(*each.span(1), ValueKind.OTHER) for each in extensions)
    for start, end in _SPOKEN_DIGITS.find(text + " "):
        if not re.match(r"(?i)(?:zero\W+)?one\W+two\W+three", spoken := text[start:end]):
            yield Detection(start, start + len(spoken.rstrip(" ,-")), ValueKind.OTHER)


def _ids(text: str) -> Iterator[tuple[int, int]]:
    spans = [
        (start, end)
        for start, end in _ID_LAYOUTS.find(text)
        if not (
            text[start + 2 : end].isdigit()
            and text[start].isalpha()
            and _IMPERSONAL.search(text, max(0, start - _REACH), start + 2)
        )
    ]
    for match in _AFTER_AN_ACRONYM.finditer(text):
        if (
            len(digits_of(match[1])) > 6
            and is_id_like(match[1])
            and not _SERIES.fullmatch(match[1])
        ):
            spans.append(match.span(1))
    for start, end in _ID_CUES.find(text):
        number = ID.search(text, end, end + 130)
        if number and is_id_like(number[0]) and _GAP.fullmatch(text, end, number.start()):
            is_near = number.start() - end < 6 or len(digits_of(number[0])) > 5
            spans += [number.span()] if is_near and text[start:end].lower() != "the number" else []
    return (span for span in spans if not _is_explained(text, *span))


def _is_explained(text: str, start: int, end: int) -> bool:
    thing = _NOT_A_PHONE if _AS_A_PHONE.fullmatch(text, start, end) else _NOT_PERSONAL
    return bool(thing.search(text, max(0, start - _REACH), start) or _QUANTITY.match(text, end))


def is_id_like(value: str) -> bool:
    is_long = len(value) >= 5 + value.islower() and len(digits_of(value)) >= (
        2 if value.isupper() or value[4:5] == " " else 4
    )
    return (is_long and not _DATE_OR_AMOUNT.fullmatch(value)) or bool(
        re.fullmatch(r"\d\d-\d\d-\d\d", value)
    )


def is_dialable(number: str) -> bool:
    return 7 <= len(digits_of(number)) <= 15 and not _DATE_OR_AMOUNT.fullmatch(number)


def other_spellings(phone: str) -> Iterator[str]:
    """With and without the trunk prefix, and a country code of any length."""
    digits = digits_of(phone.replace("(0)", "")).lstrip("0")
    for cut in range(4 if phone.lstrip("(").startswith(("+", "00")) else 1):
        if len(national := digits[cut:]) >= 7 + (cut > 1):
            yield from (national, f"0{national}")


def _readings(run: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The run of digits, or its parts where it is a number with something else beside it."""
    start, end = run.span()
    if run[0].count("(") > run[0].count(")"):
        start, end = (start + 1, end) if run[0][0] == "(" else (start, start + run[0].find("("))
    whole = run.string[start:end].rstrip()
    parts = [part for part in _PART.finditer(whole) if part[0] != whole]
    is_long = len(digits_of(whole)) > 15
    if not (is_long and any(len(digits_of(part[0])) > 8 for part in parts)):
        yield start, start + len(whole)
    if is_long or DATE.match(whole):
        yield from ((start + part.start(), start + part.end()) for part in parts)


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
    if (
        len(digits) < 9
        or len(digits) > 26
        or _SERIES.fullmatch(number)
        or before.endswith(("#", "/", ".", "-"))
    ):
        return None
    if (
        number.isdigit()
        and number[0] != "0"
        and _IMPERSONAL.search(text, start - len(before), end + 20)
    ):
        return None
    if (
        (number.isdigit() or len(digits) == 13)
        and digits.startswith(("0", "1", "97"))
        and isbn.is_valid(digits)
    ):
        return None
    return ValueKind.PHONE if re.match(r"[(+]|0[1-9]|[1-9](?:\D?\d){9}\Z", number) else ValueKind.ID


def _is_called(text: str, start: int) -> bool:
    before = text[max(0, start - _REACH) : start]
    ends = [end for _, end in _PHONE_CUES.find(before)]
    is_said = ends and not _NEW_SUBJECT.search(before, ends[-1])
    return bool(is_said or _ASKED.search(text, max(0, start - 100), start))


def _ibans(text: str) -> Iterator[Detection]:
    """By the checksum, or by the looks: a mistyped one is still most of an account."""
    for start, _ in _IBAN_START.find(text):
        if not (match := _IBAN.match(text, start)):
            continue
        ends = [
            end for end in range(match.end(), start + 14, -1) if not text[end : end + 1].isalnum()
        ]
        valid = [
            end
            for end in ends
            if text[end - 1].isalnum() and iban.is_valid(text[start:end], check_country=False)
        ]
        if valid or (ends and match[0].isupper() and len(digits_of(match[0])) > 11):
            yield Detection(start, (valid or ends)[0], ValueKind.IBAN)
