"""Street addresses, with the flat and the postcode. The town stays: it often carries meaning.

A name with a house number is a street if it has a word for one, a cue before it or a postcode after
it. Countries lay out the rest in too many ways to list, so every number in the rest goes.
"""

import re
from collections.abc import Iterator

from understudy.evaluation.sanitizer.detectors.names import is_famous
from understudy.evaluation.sanitizer.text import WORDS, Cues, Detection, ValueKind, fold

_CAPITAL = r"[^\W\d_a-zа-яα-ω][\w'.-]{0,30}+"
_LINK = r"(?:d[aeiou][lmnrs]?|della|dei|l[aeo]s?|y) |[dl]'"
_NAME = rf"{_CAPITAL}(?: (?:{_LINK}){{0,2}}{_CAPITAL}){{0,4}}"
_NO = r"(?i:n[º°or.]{1,2}:? ?|# ?|д\. ?|kav\. )?"
_HOUSE = r"\d{1,5}(?:[A-Za-z]|[ -][A-D]\b)?(?:[/-]\d{1,4}[A-Za-z]?){0,2}(?![\w%]|[.,:]\d)"
_UNIT = (
    r"(?:(?i:ap|apt|apartment|suite|ste|unit|flat|floor|piso|apto|depto|dpto|daire|kat|bloco|casa"
    rf"|appt|wohnung|lok|room|кв|house|villa|plot|blk|block)\.?:? ?{_NO}|#)"
    r"(?:[A-Z]?-?\d{1,5}(?:[/-]\d{1,5})?[A-Za-z]?|[A-Z])\b"
)
# And Canadian. "M2 8GB" is neither.
_BRITISH = r"[A-Z]{1,2}\d[A-Z\d]? \d(?![GT]B)[ABD-HJLNP-UW-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d"

# These say "street" even in lower case. The others are everyday words unless capitalized.
_PLAIN_TYPES = "street|st|avenue|ave|road|rd|boulevard|blvd|lane|ln|crescent|terrace|parkway|pkwy"
_OTHER_TYPES = (
    "park|fields|view|meadows?|ridge|crossing|landing|vale|croft|pde|cres|tce|ter|cl|gdns|esplanade"
    "|circuit|cct|trl|cove|wharf|drive|dr|court|ct|place|pl|way|close|circle|cir|square|sq|highway"
    "|hwy|trail|gardens|grove|mews|row|walk|parade|quay|loop|plaza|alley|hill|rise|green|heights"
    "|marg|nagar|broadway|pike"
)
_NUMBER_FIRST = re.compile(
    r"\d(?<![\w$€£.,:/-]\d)\d{0,4}[A-Za-z]?(?:[/-]\d{1,5}[A-Za-z]?)?,? "
    r"(?P<name>(?:(?:[^\W\d_][\w'.-]{0,24}+|\d{1,3}(?:st|nd|rd|th)) ){1,4}|(?=Broadway))"
    rf"(?i:(?P<plain>{_PLAIN_TYPES})|{_OTHER_TYPES})\b(?!-)"
)
_NOT_A_STREET = re.compile(
    r"(?i)^(?:the|a|on|in|at|i) |\b(?:hard|flash|usb|ssd|[gt]b|disk|wheel|test|google|supreme"
    r"|tennis|food|district|milky|lane|people|(?:minute|min|hour|mile|km|day|year|block|meter|metre"
    r"|car)s?)\b"
)
_TYPE_FIRST = Cues(
    "rue|avenue|av|avda|boulevard|bd|chemin|impasse|all[ée]e|quai|place|route|calle|c/|avenida",
    "carrera|cra|paseo|plaza|camino|carrer|via|viale|piazza|corso|vicolo|rua|travessa|praça|largo",
    r"alameda|estrada|đường|phố|ul|ulica|al\.|os\.|aleja|strada|str\.|jalan|jl|ул|улица|проспект|вул",
)
_NAME_AFTER = re.compile(
    rf"\.? ?(?:(?:{_LINK}){{0,2}}(?:\d\d? de )?{_NAME}|\d{{1,3}}[A-Z]?(?= ?(?:#|No))"
    rf"|(?P<lower>[^\W\d]{{2,20}}(?: [^\W\d]{{2,20}}){{0,3}}?(?= \d)"
    rf"|(?:{_LINK}){{0,2}}[\w'-]{{3,24}}))(?<!\.)(?P<house>,? {_NO}{_HOUSE})?"
)
_HOUSE_BEFORE = re.compile(r"(?<![\w.,])\d{1,4}(?: ?(?:bis|ter|[A-D]))?,? \Z")
_ALSO_ENGLISH = ("via", "place", "route")
_EVEN_IN_LOWER_CASE = re.compile("calle|avenida|rua|viale|piazza|jalan|jl|ul|rue|impasse|chemin")
_TYPE_LAST = Cues(
    "stra(ß|ss)e|str|weg|gasse|platz|allee|damm|ufer|straat|laan|gracht|plein|kade|singel|gatan",
    "vägen|vej|gade|veien|gata|katu|kuja|tie|utca|körút|út|caddesi|cad|sokak|sokağı|sok|проспект",
    "bulvarı|улица|шоссе|переулок|бульвар",
    suffixes=True,
)
_NAME_BEFORE = re.compile(
    rf"(?<![\w-])(?:{_CAPITAL} ){{0,2}}(?:{_CAPITAL} |[^\W\d][\w-]{{2,30}})\Z"
)
_HOUSE_AFTER = re.compile(rf"(?:\.|(?<=[а-я]),)? ?{_NO}{_HOUSE}")
_WHOLE = Cues(
    r"(house|p?lot|villa|building|h\.? ?no\.?) (no\.? ?|#)?\d[\w/-]{0,11},? "
    r"(street|road|lane|sector|block|blk|phase) (no\.? ?|#)?\d\w{0,4}",
    r"\pL+ mah(\.|allesi),? [\pL\pN. ]{1,30} no[:.]? ?[\d/]{1,6}",
    r"(p\.? ?o\.? box|(rural route|rr) \d+,? box|postfach|postbus|apartado|private bag) #?\d{1,6}",
    r"(\p{Han}{1,12}\d{0,2}丁目|\p{Han}{0,8}[区市町]\p{Han}{1,6}\d\d?-)[\d番地号-]{1,12}"
    r"( ?[\p{Katakana}ー]{2,12}\p{Han}{0,4} ?\d{2,4})?",
    r"\p{Han}{2,4}([路街巷]|大道)([\p{Han}\d]段)?(\d{1,4}[巷弄]){0,2}[\d之-]{1,7}[号號]",
    r"\p{Han}{2,4}道\d{1,4}號|\d{1,4} شارع \pL+|רחוב \pL+( \pL+)? \d{1,4}",
    r"(\p{Hangul}{1,6}[시도구군] ){0,3}\p{Hangul}{2,8}[로길] ?\d{1,4}(번?길 \d{1,4}|-\d{1,3})?\b",
    r"\d[\d/]{0,7} (ซอย|ถนน|หมู่)\p{Thai}{0,20}( \d{1,3})?",
)
_UNTYPED = rf"(?:[A-Z]-)?{_HOUSE},? {_NAME}(?<!\.)|{_NAME},? {_HOUSE}"
_AFTER_A_TOWN = rf",? [A-Z]{{2,3}},? \d{{4,5}}|,?\s(?:{_BRITISH}|[A-Y]\d\d [A-Y]\w\w\d|-? ?\d{{6}})"
_BY_WHAT_FOLLOWS = re.compile(
    rf"(?<![\w.,/-])(?:(?:[A-Z]-)?{_HOUSE},? {_NAME}(?:, (?:\d\d?[a-z]{{2}} )?{_NAME}){{0,3}}?"
    rf"(?=(?:,\s|\n){_NAME}(?:{_AFTER_A_TOWN})\b)"
    rf"|{_NAME},? {_HOUSE}"
    rf"(?=(?:,\s|\n)(?!19\d\d |20[0-3]\d )(?:\d{{4,5}}|\d{{2,4}}[ -]\d{{2,3}}) {_CAPITAL})"
    rf"|(?:(?<=\bat |\bis |\bto |\w: ){_HOUSE} (?![AP]M){_CAPITAL} "
    rf"|(?:Flat|Apt\.?|House|Plot) {_NO}{_HOUSE}, (?:{_NAME}, )?){_NAME}(?=, [A-Z][a-z])"
    rf"|(?:Am|Im|Zu[mr]|(?:An|Auf|In|Unter) de[rmn]) {_CAPITAL} {_HOUSE}(?=, [A-Z][a-z]))"
)
_CUES = Cues(
    "(lives?|living|resides?|residing|staying|located|property|house|flat) at|address( is|:)",
    "(ship|deliver|moved|send it)( it| this| them)? to|wohne( in der| am| im)?|lieferung an",
    "(adresse|anschrift)( ist| lautet| est|:)|woon (op|aan( de)?)|adres(im| is|:)|bor på",
    "vivo en( la)?|direcci[oó]n es|moro na|endereço é|abito in|indirizzo è",
)
_AFTER_A_CUE = re.compile(rf" ((?:{_UNIT},? )?(?:{_UNTYPED}))")
_LEADS_THERE = re.compile(r"\b(?:at|to|from|is|its|it's|in|(?:flat|apt|unit) \w+,?) \Z")
_PROSE = WORDS["ordinary"] - {"e", "old", "new", "main", "first", "second", "third", "via", "am"}

_UNIT_BEFORE = re.compile(rf"\b(?:(?:{_UNIT}, |(?=The )){_NAME},|{_UNIT},?|Unit|Flat|Blk|No\.) \Z")
_UNIT_AFTER = re.compile(
    r"(?: (?:[NS][EW]|[NSEW]|North|South|East|West|Lower|Upper|Extension|bis)\b| \d\d?(?=,? #))?"
    rf"(?:\.?(?:,| -)? {_UNIT}|,? \d\d?\.?[º°ª] ?(?:[A-D]|(?i:esq|dto|dcha|izq|izda|andar))?\b"
    r"|,? ?\d{1,4}(?:号楼|单元|[栋幢楼樓室동호층])(?:\d{3,4}\b)?){0,3}"
)
# Capitalized words and numbers, and a few other words if a number follows them.
_REST = re.compile(
    r"(?:(?:\.?,\s{0,2}| - |\n| )(?:(?<=, )[A-Z][a-z]{1,3}\.|[^\W_a-z][\w'/°-]{0,30}+(?:\.(?= \d))?"
    r"|(?:[a-z]{2,20}[.,]? ){0,3}[a-z]{0,2}\d[\w-]{0,9}+)(?![:%]|[.,:]\d)){0,14}"
)
_PART = re.compile(rf"{_BRITISH}|\d{{4}} [A-Z]{{2}}\b|[A-Za-z]{{0,2}}\d[\dA-Za-z/-]*|([^\W\d]+)")

_POSTCODE_CUES = Cues("zip( ?code)?|post(al)? ?code|plz|cep|código postal|code postal|〒")
_POSTCODE = re.compile(r"(?i)[^\d\0]{0,20}?\b(\d{3,6}-\d{3,4}|\d{4,6}|[a-z]{1,2}\d\w? ?\d\w\w)\b")
_POSTCODE_ALONE = re.compile(rf"\b(?:{_BRITISH})\b")
# "Unit 3" and "Block 2" head lessons too.
_UNIT_LINE = re.compile(
    rf"\n[ >]{{0,8}}((?=(?i:apt|apartment|suite|flat)\b){_UNIT}),? ?(?![^\r\n])"
)


def find(text: str) -> Iterator[Detection]:
    yield from (Detection(*unit.span(1), ValueKind.ADDRESS) for unit in _UNIT_LINE.finditer(text))
    postcodes = [code.span() for code in _POSTCODE_ALONE.finditer(text)]
    for span in (*postcodes, *_POSTCODE_CUES.values(text, _POSTCODE)):
        yield Detection(*span, ValueKind.POSTCODE)
    for start, end in _streets(text):
        if is_famous(text[start:end], by_surname=False):
            continue
        before = _UNIT_BEFORE.search(text, max(0, start - 50), start)
        end = after.end() if (after := _UNIT_AFTER.match(text, end)) else end
        yield Detection(before.start() if before else start, end, ValueKind.ADDRESS)
        rest = _REST.match(text, end)
        for part in _PART.finditer(text, end, rest.end() if rest else end):
            if not part[1]:
                yield Detection(*part.span(), ValueKind.POSTCODE)
            elif len(part[1]) > 1 and not part[1].isupper() and fold(part[1]) in _PROSE:
                break


def _streets(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in _NUMBER_FIRST.finditer(text) if _is_street(match))
    yield from (match.span() for match in _BY_WHAT_FOLLOWS.finditer(text))
    yield from _WHOLE.find(text)
    for start, end in _TYPE_FIRST.find(text):
        name = _NAME_AFTER.match(text, end)
        house = _HOUSE_BEFORE.search(text, max(0, start - 12), start)
        if name and (house or name["house"]) and _is_type_first(text, start, name, bool(house)):
            yield house.start() if house else start, name.end()
    for start, end in _TYPE_LAST.find(text):
        house = _HOUSE_AFTER.match(text, end)
        name = house and _NAME_BEFORE.search(text, max(0, start - 40), start)
        # "tie" and "str" end many English words and identifiers.
        if house and name and (name[0][0].isupper() or end - start > 4):
            yield name.start(), house.end()
    for start, end in _CUES.values(text, _AFTER_A_CUE):
        if _PROSE.isdisjoint(fold(text[start:end]).replace(" the ", " ").split()[:2]):
            yield start, end


def _is_street(match: re.Match[str]) -> bool:
    name, is_capitalized = match["name"], not re.search(" [a-z]", match[0])
    if _NOT_A_STREET.search(name) or is_famous(match[0].partition(" ")[2], by_surname=False):
        return False
    is_led_to = _LEADS_THERE.search(match.string, max(0, match.start() - 20), match.start())
    is_likely = match["plain"] or is_led_to or name.istitle()
    return is_capitalized or bool(is_likely and _PROSE.isdisjoint(name.lower().split()))


def _is_type_first(text: str, start: int, name: re.Match[str], follows_house: bool) -> bool:
    """Unlike "via Python 3" and "place order 12"."""
    word = text[start : name.start()]
    if name["lower"]:
        is_set_off = name["house"] and text.startswith(", ", name.end())
        is_street = _EVEN_IN_LOWER_CASE.fullmatch(word) or (word == "via" and is_set_off)
        return bool(is_street) and _PROSE.isdisjoint(name["lower"].split())
    is_english = word in _ALSO_ENGLISH and not (follows_house and word != "via")
    return not is_english or "," in name[0] or text.endswith(" in ", 0, start)
