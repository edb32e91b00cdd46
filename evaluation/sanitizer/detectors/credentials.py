"""Keys, tokens and passwords: by their looks, their place in a URL or a command, or a cue."""

import re
from collections.abc import Iterator

import re2

from understudy.evaluation.sanitizer.lexicon import is_ordinary, traits
from understudy.evaluation.sanitizer.text import ANSWERED, Cues, Detection, ValueKind

# In each, the secret is the group if there is one, else the whole match.
_SHAPES = (
    r"\b(?:sk-(?:or|ant|proj)-[\w-]{4}|(?:[srp]k|gh.|hf|xox.|glpat)[_-][\w-]*[^\W_]{14})[\w-]*",
    r"\b([A-Za-z]{2,12}[_-](?:live|test|prod|pat|sk|secret|key|api|token)[_-][\w-]{16,}|\w\w_(?:live|test)_\w{8,})",
    r"(?:\bAIza|ya29\.|\bSG\.|1//0|\d{8,10}:AA|AGE-SECRET-KEY)[\w.-]{20,}|\bA[KS]IA[A-Z0-9]{16}\b",
    r"\b([\w-]{12,}\.[\w-]{5,8}\.[A-Za-z_-]*\d[\w-]{12,})",
    r"\beyJ[\w-]{8,}(?:\.[\w-]+){1,4}|\$(?:argon2i?d?|apr1|2[aby]|[156y])\$[\w$=,+./]{20,}",
    # A key that is cut short ends where its lines of base64 do.
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s+(?:Proc-Type|DEK-Info|Version|Comment):.*)*"
    r"(?:\s*[A-Za-z0-9+/=]{16,})*(?:(?:\s*[A-Za-z0-9+/=]{1,15}){0,2}\s*-----END [A-Z ]*-----)?",
    r"[/.](?:reset|verify|confirm|invite|magic|activate|token|unsub|webhooks|slack\.com/services)"
    r"[a-z_-]*/([\w/-]{16,})|://([A-Za-z0-9]{20,})@",
    r"(?:[?&](?:code|ticket|app_?id)|(?i:cookie:|;) [\w.-]+)=([\w.~+/%-]{12,})",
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
    r" --(?:password|passwd|pass) ['\"]?([^\s'\"\x00-][^\s'\"\x00]{4,})|Bearer ([\w.~+/=-]{16,})",
    r"(?i:\bidentified (?:with \w+ )?by|\b(?:with|login|encrypted) password) '([^'\n\x00]+)'",
    r"(?i:(?:\bauth ?= ?|basicauth|\.login|credentials?)\()[^,()\n\x00]{1,80}, ?"
    r"['\"]([^'\"\n\x00]+)['\"]\)",
    r"(?i:\b(?:user(?:name)?|login)(?: is|:)? [^\s\x00]+[\s,/|]+(?:and )?(?:pass|p)(?: is|:)) "
    r"([^\s\x00]+)",
    r"(?i:seed|recovery|secret) (?:phrase|words)(?: is| are)?\W+((?:[a-z]{3,8} ){11,23}\w+)",
)
_SHAPE, _PLACE = re2.compile("|".join(_SHAPES)), re2.compile("|".join(_PLACES))
_LOCKS = "door|gate|alarm|garage|lock ?box|key ?(safe|box|pad)|(pad)?lock|safe|buzzer"
_UNCLEAR_CUES = ("token", "secret", "pass")
_CUES = Cues(
    r"\pL*password|pass ?(word|code|phrase)|pas+wo?rd|passwd",
    f"(verification|access|2fa|mfa|one-time|login|auth|sms|backup|recovery|entry|{_LOCKS}) codes?",
    "lock ?box|pswd?|pwd?|p/w|pin( code| number)?|otp|client[ _-]secret",
    "(2fa|totp|mfa) (seed|secret|key)|memorable (word|answer)|security answer",
    "(my|api|secret|access|license|product|wi-?fi|wpa2?|network|private)[ _-]?key",
    "contraseña|clave|senha|mot de passe|mdp|code wi-?fi|digicode|wachtwoord|hasło|heslo|passord",
    "lösenord(et)?|adgangskode|salasana|jelszó|parola|şifrem?|kata sandi|mật khẩu|пароль|密码",
    "验证码|パスワード|暗証番号|비밀번호[는가]?|passwort|kennwort|كلمة (المرور|السر)",
    *_UNCLEAR_CUES,
)
_IS = "is|was|used to be|are|to|ist|lautet|es|(?:c')?est|é|è"
# After the group, any word is the value. After the other gaps, it must look like one.
_GAP = re.compile(
    r"((?: (?:for|to|on|of|at|d[aeou]|del|für) [^\s\0]{1,30}(?: [^\s\0]{1,20}){0,2}?)?"
    rf"(?: they sent| changed)? (?:{_IS})(?: now| still)?"
    r"""(?::?\n{1,2}|:? )|'s |[是为は] ?|"?,?\s{1,12}"?value"?[:=] ?|(?<=assword) (?="))"""
    rf"""|(?:["'], ?|["']?\]? ?(?:\(|===? ?))(?=["'])|{ANSWERED}"""
    r"|(?: [A-Za-z']{1,12}){1,5}: | |:?\r?\n"
)
# A code of a few digits opens something, unless a word beside it says what else it is.
_CODE_CUES = Cues(
    r"\pL*[ck]ode?|c[oó]digo|codice|combination|combo|код|kod[ue]n?",
    f"({_LOCKS}) is",
    "pin|lock ?box|key ?safe|padlock",
)
_DIGITS = re.compile(
    rf"(?:(?: [\w']{{1,12}}){{0,5}}?(?: (?:{_IS}|är|er|auf|naar|para)|'s|:))? (?!20[0-3]\d\b[^#])"
    r"([#*]?(?:\d{3}[ -]\d{3}|\d{4,8})[#*]?)(?![\w%]|[.,:-]\d)"
)
_OTHER_CODE = re.compile(
    r"(?i)\b(?:err|status|exit|return|fault|fehler|response|http|(?:hs|sic|line|tax)\b|naics|tariff"
    r"|product|item|post|zip|area|promo|discount|cpt|source|civil|penal|(?:bar|uni|en|de|op) ?code)"
)
_HANDLE_CUES = Cues("user ?name|usuario|benutzername|handle|twitter|insta(gram)?|discord|venmo")
_HANDLE = re.compile(r"(?ai)(?: is|:| es| ist)? (@[\w.-]{2,30}\w|[a-z][\w.-]{0,30}[\d_][\w#]*)")

_ODD_WORDS = Cues(
    r"[\w!#$%&*@^+/-]*([a-z][!#$@*-]?\d|[!#$&*][a-z]+_\d|\d[!#$@*-]?[a-z])"
    r"[\w!#$%&*@^+/-]*(==?)?"
)
# Longer runs of hex digits are hashes more often than keys.
_RANDOM = re.compile(r"(?=.*[A-Z])(?=.*[a-z]).*[A-Za-z\d+/]{20}|(?![\da-f]{33})[\w-]*[^\W_]{28}")
# Random too, but no secret.
_THINGS_ID = re.compile(
    r"(?:call|toolu|msg|req|resp|chatcmpl|gen|run|file|asst|thread|sha\d+|[a-z]{2}|cus|evt|sub|price"
    r"|prod|acct|user|org|txn|ord)[_-]|/|.*__"
)
_STANDARD = re.compile(r"(?i)\b(?:sha|aes|rsa|hs|rs|utf|base|argon|pbkdf|wpa|oauth)-?\d{1,4}\b")
_NAMES_A_THING = re.compile(
    r"(?i)(?:(?<![a-z])id|(?-i:Id)|uid|cursor|base64|decode|data|signature|etag|trace|nonce)"
    r"(?: is| this)?[^\w,]+\Z|[.\\]\Z"
    r"|(?:hash|sha\d*|md5\w*|checksum|digest|commit)(?: [a-z]+){0,4}[^\w,]+\Z"
)
_LIKE_A_PASSWORD = re.compile(
    r"(?=.*[a-z])(?=.*\d)(?=.*[A-Z!#$@*&%^])[\w!#$@*&%^-]{6,40}"
    r"|(?=.*[^\W\d_]{4})(?=.*(?:\d\d|[a-z]{2}[013][a-z]{2}))[^\s/]{7,40}"
)
_STRONG = re.compile(
    r"""(?x) (?=.*[A-Z]) (?=.*[a-z]) [^\W\d]
    (?: .* (?: [!#$&*]\w | \d[#$*] | \d\d! )   # Rain#cloud7
      | .* [a-z] \d [a-z] .* !                 # Rain7cloud!
      | [a-z]{0,3} @ [a-z]{2}                  # R@incloud7
      | \w+ - [A-Z][a-z]+ - \d\d+ $            # Rain-Cloud-71
      | [a-z]* [013] [a-z]{2,} - [A-Z][a-z]    # Ra1ny-Cloud
      | (?: [a-z-]* [013-7] (?=[a-z]) ){2}     # R4incl0ud
    )"""
)
_APP_PASSWORD = Cues(r"\b(?-i:[a-z]{4}([ -][a-z]{4}){3})\b")
_IN_GROUPS = Cues(r"\b(?-i:[A-Z\d]{4,5}([ -][A-Z\d]{4,5}){3,12})\b")
_SAYS_PASSWORD = re.compile(
    r"(?i)passw|contraseña|senha|mot de passe|wachtwoord|hasł|şifre|парол|wi-?fi|wlan|sudo|cred"
    r"|(?:log|sign|get)\w{0,4} ?[io]n\b|locked out|unlock|secure ?string"
    r"|(?:protect|encrypt|secur)ed with"
)

_QUOTED = re.compile(r"""(["'`])([^\n\0]{1,200}?)\1(?!\w)""")
_PHRASE = re.compile(r"[a-z]{3,12}((?: [a-z]{3,12}){2,7}| [a-z]+ \d+)(?=[\r\n.]|\Z)")
# Only the start of a value is judged, so that a run of labels is not read over and over.
_BARE = re.compile(
    r"""["']?(\d{2,4}(?: \d{2,4}){1,3}\b|(?:[^\s\0"'`<&\u3000-\u9fff]|&(?!\w{1,40}=)){1,200}+)"""
)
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
_DESCRIBES = re.compile(r"(?:[a-z-]+(?:ed|ing|ly|ble|ive|ous|[ae]nt|ful|al|ion)|long|strong)\b")
_SENTENCE_END = re.compile(
    r"[.,;)&]|[ \t]*+(?:[\r\n]|\Z)| (?:and|but|if|so|or|btw|thanks|please|pls|why|in case)\b"
)


def find(text: str) -> Iterator[Detection]:
    for span in (
        *_by_their_place(text),
        *_announced(text),
        *_by_their_looks(text),
        *_in_groups(text),
    ):
        yield Detection(*span, ValueKind.SECRET)
    yield from (Detection(*span, ValueKind.OTHER) for span in _HANDLE_CUES.values(text, _HANDLE))


def _by_their_place(text: str) -> Iterator[tuple[int, int]]:
    for pattern in (_SHAPE, _PLACE):
        for match in pattern.finditer(text):
            start, end = match.span(match.lastindex or 0)
            secret = text[start:end].rstrip(".")
            is_sure = pattern is _PLACE or not match.lastindex
            if (is_sure or _looks_random(secret, 8)) and not _PLACEHOLDER.fullmatch(secret[:200]):
                yield start, start + len(secret)


def _announced(text: str) -> Iterator[tuple[int, int]]:
    for start, end in _CODE_CUES.find(text):
        digits = _DIGITS.match(text, end)
        is_bare = digits and text[start:end].lower() == "code" and len(digits[0]) < 7  # "code 4625"
        if (
            digits
            and not is_bare
            and not _OTHER_CODE.search(text, max(0, start - 16), digits.start(1))
        ):
            yield digits.span(1)
    for start, end in _CUES.find(text):
        if not (gap := _GAP.match(text, end)):
            continue
        is_clear = text[start:end].lower() not in _UNCLEAR_CUES
        for first, last, _ in read(text, gap.end(), is_clear=is_clear, is_spoken=True):
            is_pin = re.fullmatch(r"[#*]?[\d -]+[#*]?", value := text[first:last])
            if gap[1] or is_pin or _LIKE_A_PASSWORD.fullmatch(value) or _looks_random(value, 6):
                yield first, last


def _by_their_looks(text: str) -> Iterator[tuple[int, int]]:
    """What can be no word, name or id needs no cue, and a word with digits only one nearby."""
    for start, end in _ODD_WORDS.find(text):
        word, before = text[start:end], text[max(0, start - 60) : start]
        is_code = re.search(r"!\$|&\w+=", word) or re.match(
            r"\(|\.[a-z]{2,}\b", text[end : end + 40]
        )
        is_code = is_code or _STANDARD.search(word)
        if not 7 <= len(word) <= 200 or is_code or _NAMES_A_THING.search(before):
            continue
        is_random = len(re.findall("[0-9][A-Za-z]", word)) > 2 and not _THINGS_ID.match(word)
        is_key = len(word) > 9 and re.search(r"(?i)\b(?:key|token|secret)\b", before)
        is_password = _STRONG.match(word) or _SAYS_PASSWORD.search(before + text[end : end + 60])
        is_password = is_password or (re.search(r"\w[!#$&*]\w", word) if is_key else None)
        if (is_random and (is_key or _RANDOM.match(word))) or (
            is_password and _LIKE_A_PASSWORD.fullmatch(word)
        ):
            yield start, end


def _in_groups(text: str) -> Iterator[tuple[int, int]]:
    """Keys that are made to be typed: a licence, a recovery key, an app's password."""
    for start, end in _IN_GROUPS.find(text):
        groups = re.split("[ -]", text[start:end])
        if sum(not (it.isalpha() or it.isdigit()) for it in groups) >= max(3, len(groups) / 3):
            yield start, end
    for start, end in _APP_PASSWORD.find(text):
        is_nonsense = sum(bool(traits(word)) for word in re.split("[ -]", text[start:end])) < 2
        if is_nonsense and re.search("(?i)pass|login|smtp", text[max(0, start - 80) : end + 80]):
            yield start, end


def is_secret(value: str, *, is_clear: bool) -> bool:
    """Judges all that stands under a label."""
    if len(value) <= 200 and (_PLACEHOLDER.fullmatch(value) or re.fullmatch(r"\d{0,3}", value)):
        return False
    return is_clear or _looks_random(value, 12) or bool(_LIKE_A_PASSWORD.fullmatch(value))


def read(text: str, at: int, *, is_clear: bool, is_spoken: bool = False) -> Iterator[Detection]:
    """The secret that starts at `at`, unless what stands there is prose or code."""
    phrase = is_clear and _PHRASE.match(text, at)
    if quoted := _QUOTED.match(text, at):
        if is_secret(quoted[2], is_clear=is_clear) and not quoted[2].startswith((" ", ")")):
            yield Detection(*quoted.span(2), ValueKind.SECRET)
    elif phrase and not (any(map(is_ordinary, phrase[1].split())) or _DESCRIBES.match(phrase[0])):
        yield Detection(*phrase.span(), ValueKind.SECRET)
    elif bare := _BARE.match(text, at):
        value = bare[1].rstrip(".,;:)")
        end, word = bare.start(1) + len(value), value.rstrip("?!")
        is_prose = is_ordinary(word) or (traits(word) and not _SENTENCE_END.match(text, end))
        is_other = _DESCRIBES.fullmatch(word) if is_spoken else _CODE.fullmatch(value)
        if len(value) > 2 and is_secret(value, is_clear=is_clear) and not (is_prose or is_other):
            rest = _REST.match(text, end) if len(value) > 190 else None
            yield Detection(bare.start(1), rest.end() if rest else end, ValueKind.SECRET)


def _looks_random(value: str, min_length: int) -> bool:
    if len(value) < min_length or re.search(r"[ (\[]", value.removeprefix("Bearer ")):
        return False
    return bool(re.search(r"(?i)\d[a-z]|[a-z]\d", value) or re.findall("[a-z][A-Z]", value)[3:])
