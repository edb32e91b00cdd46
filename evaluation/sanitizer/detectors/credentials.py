"""Keys, tokens and passwords: by their issuer's prefix, their place in a URL, or a cue."""

import re
from collections.abc import Iterator

import re2

from evaluation.sanitizer.detectors.cues import Cues
from evaluation.sanitizer.findings import Finding, Kind
from evaluation.sanitizer.plaintext import fold
from evaluation.sanitizer.vocabulary import ORDINARY

# In each, the secret is the group if there is one, else the whole match.
_SHAPES = (
    r"(?:\bsk-(?:or|ant|proj|svcacct)|sk-or-v1)-[\w-]{4,}",
    r"\b(?:sk|pk|rk|xai|pplx|key|csk|nvapi|tvly|pa)-[\w-]*[A-Za-z0-9]{16}[\w-]*",
    r"\b(?:[srp]k_(?:live|test)|whsec|gh[pousr]|github_pat|hf|gsk|r8|npm|ph[cxs]|shp(?:at|ss|ca)"
    r"|dop_v1|lin_api|ntn|sbp|pcsk|lsv2_\w\w)_\w*[A-Za-z0-9]{14}\w*",
    r"\b(?:glpat|xox[abeprs]|xapp|GOCSPX)-[\w-]{16,}|\bpypi-Ag[\w-]{16,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{30,}|\bya29\.[\w.-]{20,}|\b(?:AC|SK)[0-9a-f]{32}\b",
    r"\bSG\.[\w-]{16,}\.[\w-]{16,}|\b\d{8,10}:AA[\w-]{30,}|\$2[aby]\$\d\d\$[\w./]{53}",
    r"\beyJ[\w-]{8,}(?:\.[\w-]+){1,4}",
    # A key that is cut short ends where its lines of base64 do.
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s+(?:Proc-Type|DEK-Info|Version|Comment):.*)*"
    r"(?:\s*[A-Za-z0-9+/=]{16,})*(?:(?:\s*[A-Za-z0-9+/=]{1,15}){0,2}\s*-----END [A-Z ]*-----)?",
    r"://[^\s:/@\x00\"']*:([^\s/\x00\"']+)@",
    r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{16,})",
    r"/(?:reset|verify|confirm|invite|magic|activate|token|unsubscribe)[a-z_-]*/([\w-]{16,})",
    r"[?&](?:code|ticket)=([\w.~+/-]{16,})",
    r"\b(?:[Bb]earer|Basic|Authorization: [Tt]oken) ([\w.~+/=-]{8,})",
    r" (?:-u|--user) ['\"]?[\w.@-]+:([^\s'\"\x00]+)",
    r"\bmysql [^\n\x00]{0,60}? -p([^\s\x00]+)",
)
_SHAPE = re2.compile("|".join(_SHAPES))
_PASSWORD_CUES = Cues(
    "pass(word|code|phrase)|passwd|pwd?|pin( code| number)?|otp",
    "(verification|door|access|2fa|mfa|one-time|login|auth|sms|backup|recovery|gate|alarm) code",
    "(api|secret|access|license)[ _-]?key|token|passwort|kennwort|contraseña|senha|mot de passe",
    "wachtwoord|hasło|пароль|密码|パスワード",
)
_SPOKEN = re.compile(
    r"(?P<verb>(?: (?:for|to|on|of) [^\s\0]{1,30}(?: [^\s\0]{1,20}){0,2}?)?"
    r" (?:is|was|to|ist|lautet|es|est|é|è)(?: now| still)?:? |'s |[是为は] ?)| "
)
_QUOTED = re.compile(r"""(["'`])([^\n\0]{1,200}?)\1(?!\w)""")
_BARE = re.compile(r"""[^\s\0"'`<\u3000-\u9fff]{1,200}+""")
_URL_VALUE = re.compile(r"""[^\s\0"'`<>&#]{1,200}+""")
# Only the start of a value is judged, so that a run of labels is not read over and over.
_REST = re.compile(r"[\w+/=.~-]*+")
_PLACEHOLDER = re.compile(
    r"[<{\[].*[>}\]]|\$[{(].*|\$[A-Z_]+|%\w+%|%s|[*xX•.#_-]+|(?i:your)[_ -].*"
    r"|[A-Z]+(?:_[A-Z]+)+|(?:my|the)[_ -](?:api.key|password|secret|token)"
    r"|[\w-]*(?:\.\.\.|…|xxx|XXX|\*\*\*)"
)
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|[a-z_]+(?:\.[A-Za-z_]+)+|[a-z]+(?:_[a-z]+)+|/.*|=.*")
_NAMES_A_SECRET = re.compile(r"(?i)[a-z_]*(?:password|pass|pwd|token|secret|key)s?")
_DESCRIBES = re.compile(
    r"[a-z-]+(?:ed|ing|ly|ble|ive|ous|ent|ant|ful|less|al|ion|ters?)"
    r"|long|strong"
)
_LIKE_A_PASSWORD = re.compile(r"(?=\S{6,40}\Z)(?=.*[a-z])(?=.*[0-9])(?=.*[A-Z!#$@*])[\w!#$@*]+")
_IN_URL = re.compile(r"[?&][\w.-]+=\Z")
_NO_VALUE = frozenset(
    {"", "string", "str", "null", "none", "true", "false", "required", "optional", "redacted"}
)
_SENTENCE_END = re.compile(r"[.,;)]|[ \t]*+(?:[\r\n]|\Z)| and\b")


def find(text: str) -> Iterator[Finding]:
    for match in _SHAPE.finditer(text):
        start, end = match.span(match.lastindex or 0)
        secret = text[start:end].rstrip(".")
        is_certain = not match.lastindex or match[0].startswith((":", "mysql"))
        is_token = _looks_random(secret, 8) or (match[0][1:6] == "earer" and len(secret) > 15)
        if (is_certain or is_token) and not _PLACEHOLDER.fullmatch(secret):
            yield Finding(start, start + len(secret), Kind.SECRET)
    for start, end in _PASSWORD_CUES.find(text):
        if gap := _SPOKEN.match(text, end):
            cue = text[start:end].lower()
            found = read_secret(text, gap.end(), is_clear=cue != "token", is_spoken=True)
            if found and (gap["verb"] or _needs_no_verb(cue, text[found.start : found.end])):
                yield found


def is_secret(value: str, *, is_clear: bool) -> bool:
    """Judges all that stands under a label."""
    if len(value) <= 200 and (_PLACEHOLDER.fullmatch(value) or fold(value) in _NO_VALUE):
        return False
    if value.isdigit() and len(value) < 4:
        return False
    return is_clear or _looks_random(value, 12) or bool(_LIKE_A_PASSWORD.fullmatch(value))


def read_secret(text: str, at: int, *, is_clear: bool, is_spoken: bool = False) -> Finding | None:
    """The secret that starts at `at`, unless what stands there is prose or code."""
    if quoted := _QUOTED.match(text, at):
        is_found = is_secret(quoted[2], is_clear=is_clear) and not quoted[2].startswith((" ", ")"))
        return Finding(*quoted.span(2), Kind.SECRET) if is_found else None
    at += text[at : at + 1] in ("'", '"')
    is_in_url = _IN_URL.search(text, max(0, at - 40), at)
    bare = (_URL_VALUE if is_in_url else _BARE).match(text, at)
    value = bare[0].rstrip(".,;:)") if bare else ""
    if len(value) < 3 or not is_secret(value, is_clear=is_clear):
        return None
    end = at + len(value)
    if len(value) > 190 and (rest := _REST.match(text, end)):
        return Finding(at, rest.end(), Kind.SECRET)
    if not (is_spoken or _looks_random(value, 20)) and (
        _CODE.fullmatch(bare[0].rstrip(".,;)") if bare else "") or _NAMES_A_SECRET.fullmatch(value)
    ):
        return None
    word = value.rstrip("?!")
    if word.replace("-", "").isalpha() and (word.islower() or word.istitle()):
        is_prose = fold(word) in ORDINARY or (is_spoken and _DESCRIBES.fullmatch(word))
        if is_prose or not (is_in_url or _SENTENCE_END.match(text, end)):
            return None
    return Finding(at, end, Kind.SECRET)


def _needs_no_verb(cue: str, value: str) -> bool:
    """For "password hunter2" and "PIN 4821", with only a space after the cue."""
    is_code = value.isdigit() and (cue.startswith(("pin", "otp")) or cue.endswith("code"))
    return is_code or _looks_random(value, 6)


def _looks_random(value: str, min_length: int) -> bool:
    if len(value) < min_length or re.search(r"[ (\[]", value.removeprefix("Bearer ")):
        return False
    has_digits = re.search(r"[0-9][A-Za-z]|[A-Za-z][0-9]", value)
    return bool(has_digits) or len(re.findall("[a-z][A-Z]", value[:200])) > 3
