"""Email addresses, IP addresses, and phone numbers as people type them."""

import re
from collections.abc import Iterator
from ipaddress import ip_address

import phonenumbers
from stdnum import isbn

from understudy.evaluation.sanitizer.text import (
    UNSPACED,
    Cues,
    Detection,
    ValueKind,
    any_case,
    digits_of,
)

_ALNUM = rf"[^\W_{UNSPACED}]"
_DOMAIN = re.compile(rf"@(?:(?:{_ALNUM}|-){{1,63}}+\.){{1,8}}(?P<top>[^\W\d_{UNSPACED}]{{2,24}})")
# Matched against the reversed text before the @.
_MAILBOX = re.compile(rf"(?:[^\W{UNSPACED}]|[+-]|[.'%](?=\w))++|\w++")
_URL_PASSWORD = re.compile(r"""://[^\s:/@"']*+:[^\s/"']++\Z""")
_FILE_TYPES = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"})
# After these, a mailbox is recognized however loosely it was typed.
_PROVIDER = "(?:gmail|googlemail|hotmail|outlook|yahoo|icloud|protonmail|aol|gmx)"
_SPELLED_AT = any_case(rf"[\[({{](at|@)[\])}}]| dot | @|@ |(@| at ){_PROVIDER}")
_DOT = r"(?: ?[\[({](?:dot|\.)[\])}] ?| dot )"
_SPELLED = re.compile(
    rf"(?<![\w.+-])[\w.+-]{{1,64}}+(?:{_DOT}[\w-]{{1,30}}+){{0,3}}"
    rf"(?: ?[\[({{](?:at|@)[\])}}] ?(?:[\w-]{{1,40}}+(?:\.|{_DOT})){{1,4}}[a-z]{{2,10}}"
    rf"|(?: @ |@ )(?:[\w-]{{2,40}}+\.){{1,3}}(?:com|org|net|edu|uk|de|fr)"
    rf"|(?:@|(?<=[0-9]) ?(?:@|at ) ?| @(?={_PROVIDER}\.)){_PROVIDER}"
    r"(?:,com|(?:\.[a-z]{2,3}){1,2})?"
    rf"| at (?:[\w-]{{1,40}}+{_DOT}){{1,3}}(?:com|org|net|edu|gov|io|[a-z]{{2}}))\b",
    re.IGNORECASE,
)
_IPV4 = re.compile(r"[0-9](?<![0-9A-Za-z.][0-9])[0-9]{0,2}(?:\.[0-9]{1,3}){3}(?!\.?[0-9])")
_IPV6 = re.compile(
    r"(?<![0-9A-Za-z])(?<![0-9a-f]:)[0-9a-fA-F]{1,4}(?::[0-9a-fA-F]{0,4}){2,7}(?!\w)"
)
_TWO_COLONS = re.compile(r":[0-9a-fA-F]{0,4}:")
_VERSION = re.compile(
    r"(?:\b(?:[a-z]*versions?|ver|v|release|build|firmware|section|clause|chapter|oid|driver|patch"
    r"|(?:upgrad|updat|downgrad|bump)\w*(?: \w+)? (?:from|to)(?: [\d.]+ to)?)"
    r"\b(?: is)?\W{0,5}|==)\Z",
    re.IGNORECASE,
)
_PUBLIC_RESOLVERS = frozenset({"8.8.8.8", "8.8.4.4", "1.1.1.1", "1.0.0.1", "9.9.9.9"})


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


def find_network(text: str) -> Iterator[Detection]:
    yield from _emails(text)
    if _SPELLED_AT.search(text):
        yield from (Detection(*match.span(), ValueKind.EMAIL) for match in _SPELLED.finditer(text))
    for match in _IPV4.finditer(text):
        is_version = _VERSION.search(text, max(0, match.start() - 40), match.start())
        if not is_version and _is_host(match[0]):
            yield Detection(*match.span(), ValueKind.IP)
    if _TWO_COLONS.search(text):
        for match in _IPV6.finditer(text):
            address = match[0] if match[0].endswith("::") else match[0].rstrip(":")
            # `a::b` and `1::2` are code.
            if len(address) > 6 and any(map(str.isdigit, address)) and _is_host(address):
                yield Detection(match.start(), match.start() + len(address), ValueKind.IP)


def _emails(text: str) -> Iterator[Detection]:
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        mailbox = _MAILBOX.match(text[max(0, at - 128) : at][::-1])
        is_in_url = _URL_PASSWORD.search(text, max(0, at - 128), at)
        if mailbox and not is_in_url and domain["top"] not in _FILE_TYPES:
            start = at - mailbox.end()
            if text[start:at] != "git":
                yield Detection(start, domain.end(), ValueKind.EMAIL)


def _is_host(candidate: str) -> bool:
    """False for addresses that are the same everywhere, and so point to nobody."""
    try:
        address = ip_address(candidate)
    except ValueError:
        return False
    is_fixed = address.is_loopback or address.is_unspecified or candidate in _PUBLIC_RESOLVERS
    return not (is_fixed or candidate.startswith("255.") or candidate.endswith(".0.0"))


def find_phones(text: str) -> Iterator[Detection]:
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
