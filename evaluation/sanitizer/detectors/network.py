"""Email addresses as people type them, and IP addresses."""

import re
from collections.abc import Iterator
from ipaddress import ip_address

from understudy.evaluation.sanitizer.text import UNSPACED, Detection, ValueKind, any_case

_ALNUM = rf"[^\W_{UNSPACED}]"
_DOMAIN = re.compile(rf"@(?:(?:{_ALNUM}|-){{1,63}}+\.){{1,8}}(?P<top>[^\W\d_{UNSPACED}]{{2,24}})")
# Matched against the reversed text before the @.
_MAILBOX = re.compile(rf"(?:[^\W{UNSPACED}]|[+-]|[.'%](?=\w))++|\w++")
_URL_PASSWORD = re.compile(r"""://[^\s:/@"']*+:[^\s/"']++\Z""")
_FILE_TYPES = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"})
# After these, a mailbox is recognized however loosely it was typed.
_PROVIDER = "(?:gmail|googlemail|hotmail|outlook|yahoo|icloud|protonmail|aol|gmx)"
_SPELLED_AT = any_case(rf"[\[({{](at|@)[\])}}]| dot | @|@ |(@| at ){_PROVIDER}")
_DOT = r"(?: ?[\[({](?:dot|\.)[\])}] ?| dot | \. )"
_SPELLED = re.compile(
    rf"(?<![\w.+-])[\w.+-]{{1,64}}+(?:{_DOT}[\w-]{{1,30}}+){{0,3}}"
    rf"(?: ?[\[({{](?:at|@)[\])}}] ?(?:[\w-]{{1,40}}+(?:\.|{_DOT})){{1,4}}[a-z]{{2,10}}"
    rf"|(?: @ |@ )(?:[\w-]{{2,40}}+ ?\. ?){{1,3}}(?:com|org|net|edu|uk|de|fr)"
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


def find(text: str) -> Iterator[Detection]:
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
