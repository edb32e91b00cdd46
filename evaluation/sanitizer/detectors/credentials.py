"""Keys, tokens and passwords: by their issuer's prefix, their place in a URL, or a cue."""

import re
from collections.abc import Iterator

import re2

from understudy.evaluation.sanitizer.text import ANSWERED, WORDS, Cues, Detection, ValueKind, fold

# In each, the secret is the group if there is one, else the whole match.
_SHAPES = (
    r"(?:\bsk-(?:or|ant|proj|svcacct)|sk-or-v1)-[\w-]{4,}",
    r"\b(?:sk|pk|rk|xai|pplx|key|csk|nvapi|tvly|pa)-[\w-]*[A-Za-z0-9]{16}[\w-]*",
    r"\b(?:[srp]k_(?:live|test)|whsec|gh[pousr]|github_pat|hf|gsk|r8|npm|ph[cxs]|shp(?:at|ss|ca)"
    r"|dop_v1|lin_api|ntn|sbp|pcsk|lsv2_\w\w)_\w*[A-Za-z0-9]{14}\w*",
    r"\b[A-Za-z]{2,12}[_-](?:live|test|prod|pat|sk|secret|key|api|token)[_-]([\w-]{16,})",
    r"\b((?:secret|dckr_pat|dapi|sntry[su]|glsa|figd|hvs|sq0(?:atp|csp)|PMAK|NRAK|ATATT|EAA|dp\.pt)"
    r"[\w.-]{0,12}[A-Za-z0-9]{24}[\w=-]*)|\bAGE-SECRET-KEY-\w+|\b1//0[\w-]{20,}",
    r"\b[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}|\$(?:argon2i?d?|apr1|[156y])\$[\w$=,+./]{20,}",
    r"\b(?:glpat|xox[abeprs]|xapp|GOCSPX)-[\w-]{16,}|\bpypi-Ag[\w-]{16,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{30,}|\bya29\.[\w.-]{20,}|\b(?:AC|SK)[0-9a-f]{32}\b",
    r"\bSG\.[\w-]{16,}\.[\w-]{16,}|\d{8,10}:AA[\w-]{30,}|\$2[aby]\$\d\d\$[\w./]{53}",
    r"\beyJ[\w-]{8,}(?:\.[\w-]+){1,4}",
    # A key that is cut short ends where its lines of base64 do.
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s+(?:Proc-Type|DEK-Info|Version|Comment):.*)*"
    r"(?:\s*[A-Za-z0-9+/=]{16,})*(?:(?:\s*[A-Za-z0-9+/=]{1,15}){0,2}\s*-----END [A-Z ]*-----)?",
    r"://([A-Za-z0-9]{20,})@",
    r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{16,})",
    r"/(?:reset|verify|confirm|invite|magic|activate|token|unsubscribe)[a-z_-]*/([\w-]{16,})",
    r"(?i:([^\s\x00\"']{6,40})[\"']? (?:as|is|was|for) (?:my|the|our) (?:\w+ )?password)",
    r"[?&](?:code|ticket|app_?id)=([\w.~+/-]{16,})",
    r"\b(?:[Bb]earer|Basic|Authorization: [Tt]oken) ([\w.~+/=-]{8,})",
    r" (?:-u|--user) ['\"]?[\w.@-]+:([^\s'\"\x00]+)",
    r"(?i:\b(?:creds|credentials|log ?in)(?: are| is|:)*) [\w.@-]+ ?[/:] ?([^\s\x00]+)",
)
# What stands in the group is a secret however plain it looks.
_PLACES = (
    r"://[^\s:/@\x00\"']*:([^\s/\x00\"']+)@",
    r"\b(?:mysql\w*|mariadb) (?:[^\n\x00]{0,60}? )?-p['\"]?([^\s'\"\x00]+)",
    r"\b(?:sshpass -p|redis-cli (?:[^\n\x00]{0,60}? )?-a|docker login (?:[^\n\x00]{0,60}? )?-p)"
    r" ['\"]?([^\s'\"\x00]+)",
    r"\b[A-Z_]*(?:PASSWORD|PASSWD|_PASS|MYSQL_PWD)=['\"]?([\w!@#%^*+-]{3,})(?:['\"]|\s|$)",
    r" --(?:password|passwd|pass) ['\"]?([^\s'\"\x00-][^\s'\"\x00]{4,})",
    r"(?i:\bidentified (?:with \w+ )?by|\b(?:with|login|encrypted) password) '([^'\n\x00]+)'",
    r"(?i:(?:\bauth ?= ?|basicauth|\.login|credentials?)\()[^,()\n\x00]{1,80}, ?"
    r"['\"]([^'\"\n\x00]+)['\"]\)",
    r"(?i:\b(?:user(?:name)?|login)(?: is|:)? [^\s\x00]+[\s,/|]+(?:and )?(?:pass|p)(?: is|:)) "
    r"([^\s\x00]+)",
)
_SHAPE = re2.compile("|".join(_SHAPES))
_PLACE = re2.compile("|".join(_PLACES))
_LOCKS = "door|gate|alarm|garage|lock ?box|key ?(safe|box|pad)|(pad)?lock|safe|buzzer"
_UNCLEAR_CUES = ("token", "secret", "pass")
_CUES = Cues(
    "(set|smtp|db|admin|user|new|old|root)?password|pass ?(word|code|phrase)|pas+wo?rd|passwd",
    f"(verification|access|2fa|mfa|one-time|login|auth|sms|backup|recovery|entry|{_LOCKS}) code",
    f"(code|combination|combo) (for|to|on) (the|my|our) ([a-z]+ )?({_LOCKS})",
    f"({_LOCKS}) (combination|combo)|pswd?|pwd?|p/w|pin( code| number)?|otp|client[ _-]secret",
    "(my|api|secret|access|license|product|wi-?fi|wpa2?|network|private)[ _-]?key",
    "contraseña|clave|senha|mot de passe|mdp|code wi-?fi|digicode|wachtwoord|hasło|heslo|passord",
    "lösenord(et)?|adgangskode|salasana|jelszó|parola|şifrem?|kata sandi|mật khẩu|пароль|密码",
    "验证码|パスワード|暗証番号|비밀번호[는가]?|passwort|kennwort|كلمة (المرور|السر)",
    *_UNCLEAR_CUES,
)
# After the group, any word is the value. After the other gaps, it must look like one.
_GAP = re.compile(
    r"((?: (?:for|to|on|of|d[aeou]|del|für) [^\s\0]{1,30}(?: [^\s\0]{1,20}){0,2}?)?"
    r"(?: they sent| i got)? (?:is|was|to|ist|lautet|es|(?:c')?est|é|è)(?: now| still)?"
    r"""(?::?\n{1,2}|:? )|'s |[是为は] ?|"?,?\s{1,12}"?value"?[:=] ?|(?<=password) (?="))"""
    rf"""|(?:["'], ?|["']?\]? ?(?:\(|===? ?))(?=["'])|{ANSWERED}| |:?\r?\n"""
)
_HANDLE_CUES = Cues(
    "user ?name|usuario|benutzername|handle|gamertag",
    "twitter|tiktok|insta(gram)?|discord|venmo|telegram",
)
_HANDLE = re.compile(r"(?ai)(?: is|:| es| ist)? (@[\w.-]{2,30}\w|[a-z][\w.-]{0,30}[\d_][\w#]*)")
_WORD_LIST_CUES = Cues("(seed|recovery|secret|mnemonic) (phrase|words)|mnemonic")
_WORD_LIST = re.compile(
    r"""(?: is| are)?[:= \n"']{1,5}((?:(?!the |and |for |are )[a-z]{3,8} ){11,23}[a-z]{3,8})\b"""
)
_COOKIE_HEADERS = Cues("cookie:")
_COOKIE = re.compile(r""";? ?[\w.-]{1,64}+=([^\s\0;:"']*+)""")

_KEY = re.compile(r"(?<![^\s\0\"'`=:(])[\w+/-]{10,100}+={0,2}(?![^\s\0\"'`,.;)&])")
_NAMES_A_THING = re.compile(r"(?i)(?:id|hash|sha\d*|commit|cursor|base64|data|signature|etag)\W+\Z")
_WORD = re.compile(r"(?<![^\s\0\"'])[\w!#$%&*@^]{8,40}+(?=[\s\"',)]|\.(?!\w)|\Z)")
_LIKE_A_PASSWORD = re.compile(
    r"(?=.*[a-z])(?=.*\d)(?=.*[A-Z!#$@*&%^])[\w!#$@*&%^]{6,40}"
    r"|(?=.*[^\W\d_]{4})(?=.*\d\d)[^\s/]{7,40}"
)
_STRONG = re.compile(r"(?=.*[A-Z])[^\W\d].*(?:[!#$&*]\w|\d[#$*])")
_SAYS_PASSWORD = re.compile(r"(?i)\b(?:passwor[dt]|contraseña|senha|mot de passe) ")

_QUOTED = re.compile(r"""(["'`])([^\n\0]{1,200}?)\1(?!\w)""")
_PHRASE = re.compile(r"[a-z]{3,12}(?: [a-z]{3,12}){2,7}(?=[\r\n]|\Z)")
# Only the start of a value is judged, so that a run of labels is not read over and over.
_BARE = re.compile(r"""\d{2,4}(?: \d{2,4}){1,3}\b|[^\s\0"'`<\u3000-\u9fff]{1,200}+""")
_URL_VALUE = re.compile(r"""[^\s\0"'`<>&#]{1,200}+""")
_REST = re.compile(r"[\w+/=.~-]*+")
_PLACEHOLDER = re.compile(
    r"PASSWORD|[<{\[].*[>}\]]|\$[{(].*|\$[A-Z_]+|%\w+%|%s|[*xX•.#_-]+|(?i:your)[_ -].*"
    r"|[A-Z]+(?:_[A-Z]+)+|(?:my|the)[_ -](?:api.key|password|secret|token)"
    r"|(?:string|optional|required)[ ,|].*|[\w-]*(?:\.\.\.|…|xxx|XXX|\*\*\*)"
    r"|(?i:string|str|null|none|true|false|required|optional|redacted)"
)
_CODE = re.compile(
    r"[A-Za-z_][\w.?]*[(\[].*|[a-z_$][A-Za-z_]*(?:(?:[?!]?\.|->|::)[A-Za-z_]+)+!?"
    r"|[a-z]+(?:_[a-z]+)+|[/=].*|(?i:[a-z_]*(?:password|pass|pwd|token|secret|key)s?)"
)
_DESCRIBES = re.compile(
    r"[a-z-]+(?:ed|ing|ly|ble|ive|ous|[ae]nt|ful|less|al|ion|ters?)|long|strong"
)
_SENTENCE_END = re.compile(
    r"[.,;)]|[ \t]*+(?:[\r\n]|\Z)| (?:and|but|if|so|or|btw|thanks|please|pls|why|in case)\b"
)


def find(text: str) -> Iterator[Detection]:
    for span in (*_by_their_place(text), *_announced(text), *_by_their_looks(text)):
        yield Detection(*span, ValueKind.SECRET)
    yield from (Detection(*span, ValueKind.OTHER) for span in _HANDLE_CUES.values(text, _HANDLE))


def _by_their_place(text: str) -> Iterator[tuple[int, int]]:
    for match in _SHAPE.finditer(text):
        start, end = match.span(match.lastindex or 0)
        secret = text[start:end].rstrip(".")
        is_token = _looks_random(secret, 8) or (match[0][1:6] == "earer" and len(secret) > 15)
        if (is_token or not match.lastindex) and not _PLACEHOLDER.fullmatch(secret):
            yield start, start + len(secret)
    for match in _PLACE.finditer(text):
        if not _PLACEHOLDER.fullmatch(match[match.lastindex][:200]):
            yield match.span(match.lastindex)
    for _, at in _COOKIE_HEADERS.find(text):
        while cookie := _COOKIE.match(text, at):
            at = cookie.end()
            if _looks_random(cookie[1], 12):
                yield cookie.span(1)


def _announced(text: str) -> Iterator[tuple[int, int]]:
    yield from _WORD_LIST_CUES.values(text, _WORD_LIST)
    for start, end in _CUES.find(text):
        is_clear = text[start:end].lower() not in _UNCLEAR_CUES
        gap = _GAP.match(text, end)
        if gap and (found := read_secret(text, gap.end(), is_clear=is_clear, is_spoken=True)):
            value = text[found.start : found.end]
            is_pin = re.fullmatch(r"[#*]?[\d -]+[#*]?", value)
            if gap[1] or is_pin or _LIKE_A_PASSWORD.fullmatch(value) or _looks_random(value, 6):
                yield found.start, found.end


def _by_their_looks(text: str) -> Iterator[tuple[int, int]]:
    """What can be no word, name or id needs no cue, and a word with digits only one nearby."""
    for key in _KEY.finditer(text):
        if len(re.findall("[0-9][A-Za-z]", key[0])) > 2 and "__" not in key[0]:
            before = text[max(0, key.start() - 50) : key.start()]
            is_mixed = len(key[0]) > 23 and not (key[0].islower() or key[0].isupper())
            is_id = re.match("[a-z0-9]{2,9}[_/-]|/", key[0]) or _NAMES_A_THING.search(before)
            if not is_id and (is_mixed or re.search(r"(?i)\b(?:key|token|secret)\b", before)):
                yield key.span()
    for word in _WORD.finditer(text):
        if not word[0].isalpha() and _LIKE_A_PASSWORD.fullmatch(word[0]):
            around = text[max(0, word.start() - 60) : word.end() + 60]
            if _STRONG.match(word[0]) or _SAYS_PASSWORD.search(around):
                yield word.span()


def is_secret(value: str, *, is_clear: bool) -> bool:
    """Judges all that stands under a label."""
    if len(value) <= 200 and (_PLACEHOLDER.fullmatch(value) or re.fullmatch(r"\d{0,3}", value)):
        return False
    return is_clear or _looks_random(value, 12) or bool(_LIKE_A_PASSWORD.fullmatch(value))


def read_secret(text: str, at: int, *, is_clear: bool, is_spoken: bool = False) -> Detection | None:
    """The secret that starts at `at`, unless what stands there is prose or code."""
    if quoted := _QUOTED.match(text, at):
        is_found = is_secret(quoted[2], is_clear=is_clear) and not quoted[2].startswith((" ", ")"))
        return Detection(*quoted.span(2), ValueKind.SECRET) if is_found else None
    phrase = _PHRASE.match(text, at) if is_clear and not is_spoken else None
    words = phrase[0].split() if phrase else []
    if phrase and WORDS["ordinary"].isdisjoint(words) and not _DESCRIBES.fullmatch(words[0]):
        return Detection(*phrase.span(), ValueKind.SECRET)
    at += text[at : at + 1] in ("'", '"')
    is_in_url = re.search(r"[?&][\w.-]+=\Z", text[max(0, at - 40) : at])
    bare = (_URL_VALUE if is_in_url else _BARE).match(text, at)
    value = bare[0].rstrip(".,;:)") if bare else ""
    if len(value) < 3 or not is_secret(value, is_clear=is_clear):
        return None
    end, word = at + len(value), value.rstrip("?!")
    if len(value) > 190 and (rest := _REST.match(text, end)):
        return Detection(at, rest.end(), ValueKind.SECRET)
    if _CODE.fullmatch(value) and not (is_spoken or _looks_random(value, 20)):
        return None
    if word.replace("-", "").isalpha() and (word.islower() or word.istitle()):
        is_prose = fold(word) in WORDS["ordinary"] or (is_spoken and _DESCRIBES.fullmatch(word))
        if is_prose or not (is_in_url or _SENTENCE_END.match(text, end)):
            return None
    return Detection(at, end, ValueKind.SECRET)


def _looks_random(value: str, min_length: int) -> bool:
    if len(value) < min_length or re.search(r"[ (\[]", value.removeprefix("Bearer ")):
        return False
    has_digits = re.search(r"[0-9][A-Za-z]|[A-Za-z][0-9]", value)
    return bool(has_digits) or len(re.findall("[a-z][A-Z]", value[:200])) > 3
