"""Street addresses, with the flat and the postcode. The town stays: it often carries meaning."""

import re
from collections.abc import Iterator

import re2

from understudy.evaluation.sanitizer.detectors.names import is_famous
from understudy.evaluation.sanitizer.text import WORDS, Cues, Detection, ValueKind, fold

_WORD = r"[^\W\d_][\w'.-]{0,24}+"
_CAPITAL = r"[^\W\d_a-z][\w'.-]{0,30}+"
_CAPITALS = rf"{_CAPITAL}(?: {_CAPITAL}){{0,3}}"
_HOUSE = r"[0-9]{1,5}(?:[A-Za-z]| [A-D]\b)?(?:[/-][0-9]{1,4}[A-Za-z]?){0,2}(?![\w%]|[.,:][0-9])"
_UNIT = (
    r"(?:(?i:apt|apartment|suite|ste|unit|flat|floor|piso|apto|depto|dpto|daire|kat|bloco|casa"
    r"|appt|wohnung|lok|room|кв|house|plot|blk|block)\.? ?"
    r"(?i:no\.? ?)?:? ?#?|#)(?:[A-Z]?-?[0-9]{1,5}(?:[/-][0-9]{1,5})?[A-Za-z]?|[A-Z])\b"
)
_UNIT_BEFORE = re.compile(
    rf"\b(?:(?:{_UNIT}, |(?=The )){_CAPITALS},|{_UNIT},?|Unit|Flat|Blk|No\.) \Z"
)
# "Unit 3" and "Block 2" head lessons too.
_UNIT_LINE = re.compile(
    rf"\n[ >]{{0,8}}((?=(?i:apt|apartment|suite|ste|flat)\b){_UNIT}),? ?(?=\r?\n|\Z)"
)
_UNIT_AFTER = re.compile(
    rf"(?: (?:[NS][EW]|[NSEW]|North|South|East|West|Lower|Upper|Extension)\b| [0-9]{{1,2}}(?= #))?"
    rf"(?: bis\b)?(?:\.?(?:,| -)? {_UNIT}){{0,2}}"
    r"(?:,? [0-9]{1,2}\.?[º°ª] ?(?:[A-D]|(?i:esq|dto|dcha|izq|izda|andar))?\b"
    r"|(?:[0-9]{1,4}(?:号楼|单元|[栋幢楼室]))++(?:[0-9]{3,4}室?)?)?"
)
_POSTCODE = re.compile(
    rf"\.?(?:[,\n -]{{1,3}}(?:{_CAPITAL}|in|de)){{0,6}}?[,\n -]{{1,3}}"
    r"((?i:[A-Z]{1,2}[0-9][A-Z0-9]? ?[0-9][A-Z]{2})|[A-Z][0-9][A-Z] ?[0-9][A-Z][0-9]"
    r"|[0-9]{4} ?[A-Z]{2}"
    r"|[0-9]{4,5}-[0-9]{3,4}|[0-9]{2}-[0-9]{3}|[0-9]{3} [0-9]{2}|(?<=[A-Z]{2} )[0-9]{4}"
    r"|(?!19|20[0-3])[0-9]{4}"
    r"|[0-9]{5,6})(?![\w-])"
)  # What is left of an address: parts of a few words each, up to a sentence's next word or a label.
_REST = re.compile(
    r"(?:(?:\.?,\s{0,2}| - |\n| )(?:[^\W_a-z][\w'/ºª°-]{0,30}+\.?(?=,| \d)|[^\W_a-z][\w'/-]{0,30}+"
    r"|(?:[a-z]{2,20}\.? ){1,3}\d[\w-]{0,9}+)(?![:%]|[.,:]\d)){1,14}"
)
_NUMBER_IN_REST = re.compile(r"(?<![A-Za-z\d])[A-Za-z]{0,2}\d[\dA-Za-z/-]*")

# These say "street" even in lower case. The others are everyday words unless capitalized.
_PLAIN_TYPES = "street|st|avenue|ave|road|rd|boulevard|blvd|lane|ln|crescent|terrace|parkway|pkwy"
_OTHER_TYPES = (
    "park|fields|view|meadows?|ridge|crossing|landing|vale|croft|pde|cres|tce|ter|cl|gdns"
    "|esplanade|circuit|cct|trl|cove|wharf|"
    "drive|dr|court|ct|place|pl|way|close|circle|cir|square|sq|highway|hwy|trail|gardens|grove"
    "|mews|row|walk|parade|quay|loop|plaza|alley|hill|rise|green|heights|marg|nagar|broadway|pike"
)
_TYPE_FIRST = (
    r"rue|avenue|av|avda|boulevard|bd|chemin|impasse|all[ée]e|quai|place|route|calle|avenida"
    r"|carrera|cra|paseo|plaza|camino|carrer|via|viale|piazza|corso|vicolo|rua|travessa|praça"
    r"|alameda|estrada|đường|phố|ul|ulica|al\.|os\.|aleja|strada|jalan|jl|ул|улица|проспект|вул"
)
_TYPE_LAST = (
    r"stra(?:ß|ss)e|str|weg|gasse|platz|allee|damm|ufer|straat|laan|gracht|plein|kade|singel"
    r"|gatan|vägen|vej|gade|veien|gata|katu|tie|utca|út|caddesi|cad|sokak|sokağı|sok"
    r"|проспект|улица|шоссе|переулок|бульвар"
)
_NUMBER_FIRST = re.compile(
    rf"[0-9](?<![\w$€£.,:/-][0-9])[0-9]{{0,4}}[A-Za-z]?(?:[/-][0-9]{{1,5}}[A-Za-z]?)?,? "
    rf"(?P<name>(?:(?:{_WORD}|[0-9]{{1,3}}(?:st|nd|rd|th)) ){{0,4}})"
    rf"(?i:(?P<plain>{_PLAIN_TYPES})|{_OTHER_TYPES})\b(?!-)"
)
_NOT_A_STREET = re.compile(
    r"\b(?:hard|flash|usb|ssd|[gt]b|disk|wheel|test|google|supreme|tennis|food|district|wall"
    r"|sesame|milky|minutes?|mins?|hours?|miles?|km|days?|years?|blocks?|meters?|metres?|lane"
    r"|cars?|people)\b",
    re.IGNORECASE,
)
_IS_THERE = re.compile(r"\b(?:at|to|from|is|its|it's|(?:flat|apt|unit) \w+,?) \Z")
_STREET_WORDS = ("e", "old", "new", "main", "first", "second", "third")
_TYPE_FIRST_CUES = Cues(_TYPE_FIRST, "c/")
_NEVER_ENGLISH = ("calle", "avenida", "rua", "viale", "piazza", "jalan", "jl", "ul")
_ONLY_FRENCH = ("rue", "impasse", "allée", "chemin", "quai")
_LINK = r"(?:de|del|della|dei|di|da|do|dos|das|du|des|la|le|les|los|las) |[dl]'"
_NAME_AFTER = re.compile(
    rf"\.? ?(?:(?:{_LINK}){{0,2}}(?:{_CAPITAL}|[0-9]{{1,2}}(?= de ))(?: (?=\D))?){{1,5}}(?<![ .])"
    rf"(?P<house>,? (?i:n[º°o.]{{1,2}} ?|#|д\. ?)?{_HOUSE})?"
    rf"|\.? [0-9]{{1,3}}[A-Z]? ?(?:#|No\.?) ?(?P<grid>{_HOUSE})"
)
_FRENCH_LOWER_CASE = re.compile(rf" (?:{_LINK}){{0,2}}[^\W\d_][\w'-]{{2,24}}")
_HOUSE_BEFORE = re.compile(r"(?<![\w.,])[0-9]{1,4}(?: ?(?:bis|ter|[A-D]))?,? \Z")
_TYPE_LAST_CUES = Cues(_TYPE_LAST, suffixes=True)
_NAME_BEFORE = re.compile(
    rf"(?<![\w-])(?:(?:Van|Alte|Neue|Oude|Nieuwe|Grote|Große|Kleine|Sankt) )?"
    rf"(?:{_CAPITAL} |[^\W\d_][\w-]{{2,30}})\Z"
)
_HOUSE_AFTER = re.compile(rf"(?:\.|(?<=[а-я]),)? ?(?i:no[:.]? ?|д\. ?)?{_HOUSE}")
_WHOLE_CUES = Cues(
    r"(house|plot|villa|building|h\.? ?no\.?) (no\.? ?|#)?[0-9][0-9a-z/-]{0,6},? "
    r"(street|road|lane|sector|block|phase) (no\.? ?|#)?[0-9][0-9a-z]{0,4}",
    r"\pL+ mah(\.|allesi),? [\pL\pN. ]{1,30} no[:.]? ?[0-9/]{1,6}",
    r"(p\.? ?o\.? box|(rural route|rr) [0-9]+,? box|postfach|postbus|apartado"
    r"|private bag) #?[0-9]{1,6}",
    r"\p{Han}{1,12}[0-9一二三四五六七八九]{1,2}丁目[0-9番地号-]{1,12}",
    r"\p{Han}{0,8}[区市町]\p{Han}{1,6}[0-9]{1,2}-[0-9]{1,3}(-[0-9]{1,3})?",
    r"\p{Han}{2,4}(路|街|大道|巷)(\p{Han}段)?[0-9]{1,5}[号號]",
    r"(\p{Hangul}{1,6}[시도구군] ){0,3}\p{Hangul}{2,8}[로길] ?[0-9]{1,4}(길 [0-9]{1,4}"
    r"|-[0-9]{1,3})?\b",
)
# And Canadian. "M2 8GB" is neither.
_BRITISH = (
    r"[A-Z]{1,2}[0-9][A-Z0-9]? [0-9](?:[ABD-FHJLNP-SUW-Z][ABD-HJLNP-UW-Z]|[GT][AD-HJLNP-UW-Z])"
    r"|[A-Z][0-9][A-Z] [0-9][A-Z][0-9]"
)
# With no word for a street, the postcode that follows shows that it is one.
_BY_ITS_POSTCODE = re.compile(
    rf"(?<![\w.,/-])(?:((?:[A-Z]-)?{_HOUSE},? {_CAPITALS}"
    rf"(?:, (?:\d\d?[a-z]{{2}} )?{_CAPITALS}){{0,3}}?)(?:,\s|\n){_CAPITALS}"
    rf"(?:,? [A-Z]{{2,3}},? [0-9]{{4,5}}|[,\s]{{1,2}}(?:{_BRITISH})|(?: -)? [0-9]{{6}})\b"
    rf"|({_CAPITAL}(?: (?:de[nrml]?|d[aio]|la|{_CAPITAL})){{0,3}},? {_HOUSE})(?:,\s|\n)"
    rf"(?:(?!19|20[0-3])[0-9]{{4}}|[0-9]{{5}}|[0-9]{{2,4}}[ -][0-9]{{2,3}}"
    rf"|[0-9]{{4}} ?[A-Z]{{2}}) {_CAPITAL})"
)
# Or the town that follows.
_BY_ITS_TOWN = re.compile(
    rf"\b(?:(?<=\bat |\bis |\bto |\w: ){_HOUSE} {_CAPITAL} {_CAPITALS}"
    rf"|(?:Flat|Apt\.?|House|Plot) (?:No\.? )?{_HOUSE}, {_CAPITALS}(?:, {_CAPITALS})?"
    rf"|(?:Am|Im|Zu[mr]|(?:An|Auf|In|Unter) de[rmn]) {_CAPITAL} {_HOUSE})(?=, [A-Z][a-z])"
)
_POSTCODE_ALONE = re2.compile(
    rf"\b({_BRITISH})\b|(?i:\b(?:zip|zip ?code|post ?code|postal code|plz|cep|código postal"
    rf"|code postal)"
    r"[^0-9\x00]{0,20}?\b([0-9]{4,6}(?:-[0-9]{3,4}| [a-z]{2}$)?|[a-z]{1,2}[0-9]\w? ?[0-9]\w\w))\b"
    r"|〒 ?([0-9-]{7,8})"
)
_SPOKEN_CUES = Cues(
    "(live|lives|living|reside|resides|residing|staying|located|property|house|flat) at",
    "(my|our|home|new|delivery|shipping) address is",
    "(ship|deliver|moved|send it)( it| this| them)? to|ich wohne (in der|am|im)",
    "lieferung an|(adresse|anschrift)( ist| lautet| est|:)|woon (op|aan( de)?)|adres(im| is|:)",
    "vivo en( la)?|direcci[oó]n es|moro na|endereço é|abito in|indirizzo è|address( is|:)",
)
_IN_LOWER_CASE = re.compile(
    rf"{_HOUSE} (?:[a-z]{{1,20}} ){{1,3}}(?:{_OTHER_TYPES})\b"
    rf"|(?:{_TYPE_FIRST})\.? (?:[^\W\d_A-Z]{{1,20}} ){{1,4}}{_HOUSE}"
)
_DESCRIBED = re.compile(
    rf"(?:{_UNIT},? )?(?:{_HOUSE},?(?: {_CAPITAL}){{1,5}}(?<!\.)|(?:{_CAPITAL} ){{1,4}}{_HOUSE})"
)


def find(text: str) -> Iterator[Detection]:
    yield from (Detection(*unit.span(1), ValueKind.ADDRESS) for unit in _UNIT_LINE.finditer(text))
    for code in _POSTCODE_ALONE.finditer(text):
        start, end = code.span(code.lastindex)
        yield Detection(start, end, ValueKind.POSTCODE)
    for start, end in _streets(text):
        if is_famous(text[start:end], by_surname=False):
            continue
        before = _UNIT_BEFORE.search(text, max(0, start - 50), start)
        after = _UNIT_AFTER.match(text, end)
        end = after.end() if after else end
        yield Detection(before.start() if before else start, end, ValueKind.ADDRESS)
        if postcode := _POSTCODE.match(text, end):
            yield Detection(*postcode.span(1), ValueKind.POSTCODE)
        yield from _numbers_in_rest(text, end)


def _numbers_in_rest(text: str, start: int) -> Iterator[Detection]:
    """Countries lay out flats and postcodes in too many ways to list."""
    rest = _REST.match(text, start)
    end = rest.end() if rest else start
    for word in re.finditer(r"[^\W\d]{2,}", text[start:end]):
        if not word[0].isupper() and fold(word[0]) in WORDS["ordinary"] - {"new", "west", "east"}:
            end = start + word.start()
            break
    for number in _NUMBER_IN_REST.finditer(text, start, end):
        yield Detection(*number.span(), ValueKind.POSTCODE)


def _streets(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in _NUMBER_FIRST.finditer(text) if _is_street(match))
    for start, end in _TYPE_FIRST_CUES.find(text):
        yield from _type_first(text, start, end)
    for start, end in _TYPE_LAST_CUES.find(text):
        house = _HOUSE_AFTER.match(text, end)
        name = house and _NAME_BEFORE.search(text, max(0, start - 40), start)
        # "tie" and "str" end many English words and identifiers.
        if house and name and (name[0][0].isupper() or end - start > 4):
            yield name.start(), house.end()
    yield from (match.span(match.lastindex or 0) for match in _BY_ITS_POSTCODE.finditer(text))
    yield from (it.span() for it in _BY_ITS_TOWN.finditer(text) if not re.search("[AP]M", it[0]))
    yield from _WHOLE_CUES.find(text)
    for _, end in _SPOKEN_CUES.find(text):
        if typed := _IN_LOWER_CASE.match(text, end + 1):
            yield typed.span()
        described = _DESCRIBED.match(text, end + 1)
        words = described[0].replace(" The ", " ").split()[:2] if described else []
        if described and not any(
            fold(word) in WORDS["ordinary"] - {"via", "im", "am", "an", "der"} for word in words
        ):
            yield described.span()


def _is_street(match: re.Match[str]) -> bool:
    words = match["name"].split()
    if not words:
        return match[0].endswith("Broadway")
    if _NOT_A_STREET.search(match["name"]) or is_famous(
        match[0].partition(" ")[2], by_surname=False
    ):
        return False
    is_capitalized = not any(word[0].islower() for word in words)
    if is_capitalized and match[0][match.end("name") - match.start()].isupper():
        return words[0].lower() not in ("the", "a", "on", "in", "at", "i")
    is_prose = any(
        word.lower() in WORDS["ordinary"] and word not in _STREET_WORDS for word in words
    )
    return (
        len(words) <= 3
        and not is_prose
        and bool(
            is_capitalized
            or match["plain"]
            or _IS_THERE.search(match.string, max(0, match.start() - 20), match.start())
        )
    )


def _type_first(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    word = text[start:end]
    name = _NAME_AFTER.match(text, end)
    house = _HOUSE_BEFORE.search(text, max(0, start - 12), start)
    if name and (name["house"] or name["grid"]):
        # "via Python 3" and "place Order 12" are English.
        if (
            word not in ("via", "place", "route")
            or "," in name[0]
            or text[start - 3 : start] == "in "
        ):
            yield house.start() if house else start, name.end()
    elif (typed := _IN_LOWER_CASE.match(text, start)) and (
        word in _NEVER_ENGLISH or (word == "via" and text.startswith(", ", typed.end()))
    ):
        yield typed.span()
    elif house and word.lower() != "via":
        name = name or (_FRENCH_LOWER_CASE.match(text, end) if word in _ONLY_FRENCH else None)
        if name:
            yield house.start(), name.end()
