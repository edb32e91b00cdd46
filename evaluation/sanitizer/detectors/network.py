"""Email addresses as people type them, and IP addresses."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from understudy.evaluation.sanitizer.text import UNSPACED, Cues, Detection, ValueKind

_ALNUM = rf"[^\W_{UNSPACED}]"
_DOMAIN = re.compile(rf"@(?:(?:{_ALNUM}|-){{1,63}}+\.){{1,8}}(?P<top>[^\W\d_{UNSPACED}]{{2,24}})")
# Matched against the reversed text before the @.
_MAILBOX = re.compile(rf"(?:[^\W{UNSPACED}]|[+-]|[.'%](?=\w))++|\w++")
_URL_PASSWORD = re.compile(r"""://[^\s:/@"']*+:[^\s/"']++\Z""")
_FILE_TYPES = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"})
# After these, a mailbox is recognized however loosely it was typed.
_PROVIDER = "(gmail|googlemail|hotmail|outlook|yahoo|icloud|protonmail|aol|gmx|ok[a-z]+|paytm|ybl)"
_DOT = r"( ?[\[({](dot|\.)[\])}] ?| (dot|punto|punkt|ponto|\.) )"
_BOX = rf"[\w.+-]+(({_DOT}| (underscore|dash|hyphen) )[\w-]+)*"
_TOP = "(com|org|net|edu|gov|io|[a-z]{2})"
_SPELLED = Cues(
    rf"{_BOX} ?[\[({{](at|@)[\])}}] ?([\w-]+(\.|{_DOT}))+[a-z]+",
    rf"{_BOX}( ?@ ([\w-]+ ?\. ?)+(com|org|net|edu|uk|de|fr)| (at|arroba) ([\w-]+{_DOT})+{_TOP})",
    rf"{_BOX}(@|\d ?(@|at ) ?){_PROVIDER}(,com|(\.[a-z]{{2,3}})*)|{_BOX} @{_PROVIDER}(\.[a-z]+)+",
    r"[a-z]+[._]\w+ at ([\w-]+\.)+(com|org|net|edu|uk|de|fr)",
)
_IPV4 = re.compile(
    r"\d(?<![\dA-Za-z.]\d)\d{0,2}(?:(?:\.|\[\.\]| dot )\d{1,3}){3}(?!\.?\d)", re.ASCII
)
# `a::b` and `1::2` are code.
_GROUP = r"[\da-f]{1,4}"
_IPV6 = Cues(rf"\b{_GROUP}((:{_GROUP}){{7}}|(:{_GROUP}){{0,6}}:(:|(:{_GROUP}){{1,6}}))")
_VERSION = re.compile(
    r"(?i)(?:\b(?:[a-z]*versions?|ver|v|release|build|firmware|section|clause|chapter|oid|driver"
    r"|patch|(?:upgrad|updat|downgrad|bump)\w*(?: \w+)? (?:from|to)(?: [\d.]+ to)?)"
    r"\b(?: is)?\W{0,5}|[=<>~]="
    r"|\b(?:firmware|version)s?(?:,? (?!at|on|from|to|ip|host|addr)[a-z]+){1,3},? )\Z"
)
# Loopback, networks, masks and public resolvers point to nobody.
_SAME_EVERYWHERE = re.compile(r"(?:127|255)\..*|.*\.0\.0|(\d)\.\1\.\1\.\1|8\.8\.4\.4|1\.0\.0\.1")


def find(text: str) -> Iterator[Detection]:
    yield from _emails(text)
    yield from (Detection(*span, ValueKind.EMAIL) for span in _SPELLED.find(text))
    for match in _IPV4.finditer(text):
        is_version = _VERSION.search(text, max(0, match.start() - 40), match.start())
        if not is_version and _is_host(re.sub(r"\D+", ".", match[0])):
            yield Detection(*match.span(), ValueKind.IP)
    for start, end in _IPV6.find(text):
        if end - start > 6 and re.search(r"\d", text[start:end]) and _is_host(text[start:end]):
            yield Detection(start, end, ValueKind.IP)


def _emails(text: str) -> Iterator[Detection]:
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        mailbox = _MAILBOX.match(text[max(0, at - 128) : at][::-1])
        is_other = domain["top"] in _FILE_TYPES or _URL_PASSWORD.search(text, max(0, at - 128), at)
        if mailbox and mailbox[0][::-1] != "git" and not is_other:
            yield Detection(at - mailbox.end(), domain.end(), ValueKind.EMAIL)


def _is_host(candidate: str) -> bool:
    with suppress(ValueError):
        return not _SAME_EVERYWHERE.fullmatch(str(ip_address(candidate)))
    return False
