"""Phone numbers as people type them, told from prices, dates and order numbers."""

import re
from collections.abc import Iterator

import phonenumbers
from stdnum import isbn

from understudy.evaluation.sanitizer.detectors.cues import Cues
from understudy.evaluation.sanitizer.findings import Detection, ValueKind
from understudy.evaluation.sanitizer.plaintext import digits_of

NUMBER = re.compile(
    r"[+(0-9](?<![0-9A-Za-z_][+(0-9])(?:(?<=\()\+?[0-9]{1,5}\)|(?<=\+) ?\(?[0-9]|(?<=[0-9]))"
    r"(?:(?:[ ./-]| [/-] |\) ?-?| ?\()?[0-9]){4,40}+"
)
_BEFORE = Cues(
    "(tele|cell)?phones?|tel|ph|mob|mobile|cell|fax|landline|call(s|ed|ing|back)?|ring|dial",
    "text(s|ed|ing)?|txt|voicemail|message (me|us|him|her)|number (to|for)",
    "sms|whats ?app|viber|wechat|signal|telegram|reach(ed|able)?|contact|hotline|m-?pesa",
    "(my|his|her|our|new|home|work|best|direct) (number|no|num|line|#)|[tmp]:",
    "t[eé]l[eé]?(fono?|fone|foon|phone|fonnummer|fonu|fonum)?|tlf|tfno|m[oó]vil|telem[oó]vel",
    "cel(ular|lulare)?",
    "ll[aá]m(a|ar|ame|enme)|lig(ue|ar|a)|portable|joindre|joignable|appele[rz]|rappele[rz]|handy",
    "(handy|ruf)nummer|erreich(en|bar)|anrufen|chiama(mi|re)|bel|mobiel|mobil|zadzwoń|hubungi|hp",
    "(mi|meu|mon|mio) n[uú]m[eé]ro|m(eine|ijn|itt) nummer|numaram|тел(ефон)?|звоните",
    "wa\\.me|zalo|wa|whats|zap|sđt|điện thoại|puh(elin)?|ring mig|zelle|facetime",
    "(this|that|other|good) number|get (me|us) (on|at)",
    "мой номер|для связи",
    "电话|手机|電話|携帯|전화|연락처|휴대폰|هاتف|رقمي|جوال|फ़?ोन",
)
_AFTER = re.compile(
    r" ?\(?(?:mobile|cell|home|work|office|whatsapp)\)| is my (?:\w+ )?(?:n|ph|cell|mob)"
)
# What is said right before a number that is no phone's.
NOT_PERSONAL = re.compile(
    r"(?:\b(?:order|invoice|isbn(?:-1[03])?|issn|ean|upc|gtin|sku|asin|tracking|parcel|shipment"
    r"|ref|lottery|reference|ticket|case|serial|part|model|item|po|booking|confirmation|transaction|id"
    r"|receipt|version|build|timestamp|doi|patent|claim|policy|bestell\w*|pedido|commande|ordine)"
    r"[\W_]{0,3}(?:(?:numbers?|no|nr|num|id|code|is|was|n°)\W{1,3}){0,3}|[$€£¥₹] ?|[A-Z]{2}-)\Z",
    re.IGNORECASE,
)
_QUANTITY = re.compile(
    r"[A-Za-z]{2}(?<!ex)|[,:][0-9]{2}(?![0-9])|-[A-Za-z0-9]| ?(?:[%€$£]"
    r"|(?:usd|eur|euros?|dollars|kr|km|kg|bytes|people|users|times|units|views|ms)\b)",
    re.IGNORECASE,
)
_NOT_A_PHONE = re.compile(
    r"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?: \d.*)?|\d\d?([./-])\d\d?\2(?:19|20)?\d\d(?: .*)?"
    r"|[0-8]\d{4}-\d{4}"
    r"|\(?(?:1[5-9]|20)\d\d(?: ?[/ -] ?(?:19|20)\d\d)+|\+?\d+\.\d+|\d{1,3}(?:[ .]000){2,}"
    r"|\d\d?\.\d\d ?- ?\d\d?\.\d\d|[012]\d[03]0 ?- ?[012]\d[03]0|[01 ]+|\d+(?: \d){4,}"
)
_LAYOUTS = re.compile(
    r"(?:1[ .-]?)?(?:\([2-9]\d\d\)[ -]?\d{3}[ .-]?|[2-9]\d\d([ .-])\d{3}\1)\d{4}"  # North America
    r"|\(\d{2,5}\) ?9? ?\d{3,5}[ -]?\d{3,4}|\d\d 9\d{4}-\d{4}"  # An area code set apart
    r"|(?=(?:\D*\d){9,12}\Z)\(?0[1-9]\d{0,3}\)?(?:(?: ?[./-] ?| )\d{2,8}){1,4}"  # A trunk prefix
    r"|0[1-9]\d{8,9}"
    r"|1[3-9]\d([ -])\d{4}\2\d{4}|[6-9]\d{4}[ -]\d{5}"  # China, India
    r"|8[ -]?\(?9\d\d\)?[ -]?\d{3}[ -]\d\d[ -]\d\d|[67]\d\d \d\d \d\d \d\d"  # Russia, Spain
    r"|3\d\d \d{7}"  # Italy, Colombia
)
_CUE_REACH = 45
_NEW_SUBJECT = re.compile(r"\0|[a-z]{4}[.?!] [A-Z]")


def find(text: str) -> Iterator[Detection]:
    for match in NUMBER.finditer(text):
        for start, end in _candidates(match):
            if _is_phone(text, start, end):
                yield Detection(start, end, ValueKind.PHONE)


def is_dialable(number: str) -> bool:
    return 7 <= len(digits_of(number)) <= 15 and not _NOT_A_PHONE.fullmatch(number)


def other_spellings(number: str) -> Iterator[str]:
    """With and without the country code and the trunk prefix."""
    parsed = _international(number)
    national = str(parsed.national_number) if parsed else digits_of(number).lstrip("0")
    if len(national) >= 7:
        yield from (national, f"0{national}")


def _candidates(match: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The run of digits, or its parts where it is a number with something else beside it."""
    start, end = match.span()
    if match[0].count("(") > match[0].count(")"):
        start, end = (start + 1, end) if match[0][0] == "(" else (start, start + match[0].find("("))
    run = match.string[start:end].rstrip()
    yield start, start + len(run)
    if len(run) > 12 and ("-" in run or "/" in run or len(digits_of(run)) > 15):
        for part in re.finditer(r"(?:\+\d+ )?(?:\(\d+\) ?)?[\d.-]{8,}|\+?\d[\d ]{7,}\d", run):
            if part[0] != run:
                yield start + part.start(), start + part.end()


def _is_phone(text: str, start: int, end: int) -> bool:
    number = text[start:end]
    if not is_dialable(number) or _QUANTITY.match(text, end):
        return False
    if number.startswith(("+", "(+")) and (_international(number) or number.count(" ") > 3):
        return True
    before = text[max(0, start - _CUE_REACH) : start]
    if NOT_PERSONAL.search(before) or (before.endswith("=") and len(number) < 9):
        return False
    cue_ends = [cue_end for _, cue_end in _BEFORE.find(before)]
    if (cue_ends and not _NEW_SUBJECT.search(before, cue_ends[-1])) or _AFTER.match(text, end):
        return True
    if before.endswith(("#", "/", ".", "-")) or (len(number) >= 10 and isbn.is_valid(number) and (
        number.isdigit()
    )):  # fmt: skip
        return False
    parsed = _international(number)
    return bool(_LAYOUTS.fullmatch(number) or (parsed and phonenumbers.is_valid_number(parsed)))


def _international(number: str) -> phonenumbers.PhoneNumber | None:
    written = number.lstrip("(")
    if not written.startswith(("+", "00")):
        return None
    try:
        parsed = phonenumbers.parse("+" + written.removeprefix("00").lstrip("+"))
    except phonenumbers.NumberParseException:
        return None
    return parsed if phonenumbers.is_possible_number(parsed) else None
