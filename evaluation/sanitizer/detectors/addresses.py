"""Street addresses, with the flat and the postcode. The town stays: it often carries meaning.

Countries lay these out in too many ways to list. So any number may be a house's, and the words
beside it earn points: for a word such as "road", for capitals, and for what comes before and after.
Once they are a street, every number in the rest of the address goes.
"""

import re
from collections.abc import Iterable, Iterator

import re2

from understudy.evaluation.sanitizer import lexicon as lex
from understudy.evaluation.sanitizer.detectors.names import is_famous
from understudy.evaluation.sanitizer.text import WORDS, Cues, Detection, Doubtful, ValueKind, fold

_ENOUGH = 3
_CAPITAL = r"[^\W\d_a-zа-яα-ω][\w'.-]{0,30}+"
_NAME = rf"{_CAPITAL}(?: (?:de )?{_CAPITAL}){{0,4}}"
_NO = r"(?i:n[º°or.]{1,2}:? ?|# ?|д\. ?|kav\. )?"
_UNITS = rf"\b(?i:{'|'.join(WORDS['units'])}|bât|bâtiment|étage)"
_SPELLED = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
_UNIT = rf"(?:{_UNITS}\.?:? ?{_NO}|# ?)(?-i:[A-Z]?-?\d[\d/-]{{0,9}}\w?|\b[A-Zb-h]|{_SPELLED})\b"
_BUILDINGS = "House|Cottage|Lodge|Farm|Court|Building|Towers?|Apartments?|Residency|Mansions"
# Also Canadian and Irish. "M2 8GB" is none.
_BRITISH = r"[A-Z]{1,2}\d[A-Z\d]? \d(?:[ABD-HJLNP-UW-Z][AD-HJLNP-UW-Z]|[A-FHJLN-SU-Z]B)"
_BRITISH += r"|[A-Z]\d[A-Z] \d[A-Z]\d"
_POSTCODE = rf"{_BRITISH}|[A-Y]\d\d [A-Y](?:\w\w\d|\d[A-Z]\w)"

_HOUSE = re.compile(
    r"\d(?:(?<![\w$€£.,:/-]\d)|(?<=\b[A-Z]\d)|(?<=\b[A-Z]-\d)|(?<=\D[,.:]\d))\d{0,4}+"
    r"(?: ?bis| ter(?= )|[A-Za-z]|[ -][A-D]\b)?(?:[/-]\d{1,5}[A-Za-z]?){0,3}"
    r"(?![\w%]|[.,:]\d| (?:k[mg]|[cm]m|ml|miles|mins?|[GMT]B)\b)"
)
_UNEVEN = re.compile(r"(?!19\d\d|20[0-3]\d)\d\d+[1-9] [a-z]")
_WORD = r"(?:[^\W\d_]{1,4}\.|[^\W\d_](?:['/-]?\w){0,30}+|\d{1,3}(?:st|nd|rd|th|(?= de )))"
_WORDS_AFTER = re.compile(rf",? ({_WORD}(?: {_WORD}){{0,4}})")
# Matched against the reversed text.
_WORDS_BEFORE = re.compile(
    r"(?i:[ :.]{0,2}(?:[º°or.]{1,2}n|#|д|vak)\b)?(?: ,?|(?=\.))"
    r"((?:\.?[\w'/-]{0,30}[^\W\d_])(?: (?:\.\w{1,4}\b|[\w'/-]{0,30}[^\W\d_])){0,4})"
)
_ENDING = re.compile(rf"(?:{'|'.join(WORDS['street_endings'])})\Z")
_OPENINGS, _CLOSINGS = WORDS["street_openings"], WORDS["street_closings"]
_LISTED = _OPENINGS | _CLOSINGS | WORDS["street_endings"]
_NO_PROSE = WORDS["in_streets"] | WORDS["street_links"] | _OPENINGS | _CLOSINGS
_NOT_A_STREET = re.compile(
    r"\b(?:building$|hard|flash|usb|ssd|[gt]b|disk|wheel|test|google|supreme|tennis|food|milky"
    r"|(?:lane|place) .*|people"
    r"|^[ap]m$|(?:minute|min|hour|mile|km|day|year|block|meter|metre|car)s? .*"
    r"|(?:jan|febr)uary$|march$|april$|may$|ju(?:ne|ly)$|august$|\w+[mo]ber$)\b"
)
# After these, unknown words and a number are a street, whatever they look like.
_HOME = Cues(
    r"(?:liv|resid)\w* (?:at|on)|bor på|vivo en|moro n[ao]|(?:abito|resid\w+) [ei][nm]|живу на",
    r"(?:wo[ho]ne?|mieszkam)(?: jetzt| nu| teraz)? (?:in|op|aan|na|przy)(?: der?)?",
    r"(?:ad+res|anschrift|direcci|endere|indirizzo|адрес)\w*(?::| is| ist| est?| [éè])",
)
_SAYS_ADDRESS = (
    r"(?:stay|locat|propert|house|flat|apartment|showing|liv|resid)\w* (?:is )?(?:at|on)|\bhome",
    r"(?:'re|'m|'s| am| are) at|(?:ship|deliver|move|send it)\w*(?: \w+)? to|\bplot",
    r"wo[ho]ne? \D{2,12}|bor på|vivo en\D{0,3}|moro n[ao]|(?:abito|resid\w+) [ei][nm]|mieszkam \D+",
    r"(?:ad+res|\badr|anschrift|direcci|endere|morada|indirizzo|адрес|διεύθ|địa ch)\D{0,16}",
    rf"{_UNIT},?|(?:at|from)\W+(?:\w+, )?number",
)
_UP_TO_A_NUMBER = re.compile(
    r" ((?:[^\W\d_][\w'.-]{1,30} ){1,4}\d{1,3}[a-z]?(?:[/-]\d{1,3})?\b(?![.:]\d)"
    r"|(?:\w-)?\d{1,5}\w? [^\W\d_]{3,30}(?: [^\W\d_]{3,30})?(?=[,\n]))"
)
_BEFORE_A_STREET = r"[\s;]{1,3}(?:[A-Z]-?)?$"
_CLEAR_LEAD = re2.compile(rf"(?i)(?:{'|'.join(_SAYS_ADDRESS)}){_BEFORE_A_STREET}")
_LEAD = re.compile(rf"(?i)(?:\b(?:at|to|from|is|its|it's|in|on)|\w:){_BEFORE_A_STREET}")
_TOWN = re.compile(
    rf"(?P<postcode>\.?,? {_UNIT}"
    rf"|(?:,? [a-z]{{3,20}})?,? (?i:{_BRITISH})\b|(?:,\s|\n)\d{{5}}(?<!00) [a-z]{{4}}"
    rf"|(?:(?:,\s|\n)(?:\d\d?[a-z]{{2}} )?{_NAME}){{1,4}}"
    rf"(?:(?<=[A-Z]{{2}}),? \d{{5}}|(?<=NSW|VIC|QLD|TAS|ACT| [WS]A| NT),? \d{{4}}"
    rf"|,?\s(?:{_POSTCODE}|-? ?\d{{5,6}}))\b"
    rf"|(?:,\s|\n)(?!19\d\d |20[0-3]\d )(?:\d{{4,5}}|\d{{2,4}}[ -]\d{{2,3}}) {_CAPITAL})"
    r"|(?:, |;| (?:in|[aàw]|e[nm]) )[^\W\d_a-z][^\W\dA-Z]"
    r"|, (?:[a-z, ]{3,30}\d{5}|\d{4,5} [a-z]|[a-z]+\Z)"
)
_START = re.compile(
    rf"\b(?:{_UNIT}(?:, {_NAME}, |,? )|(?:(?=The )|\d{{4,6}},? ){_NAME}, |{_UNITS}\.? "
    rf"|(?:\d{{1,4}} )?(?:{_CAPITAL} ){{1,2}}(?:{_BUILDINGS}), "
    r"|No\. |Office |Shop |[A-Z]-?|\d{1,5} [NSEW] )\Z"
)
_SIDES = (
    r" (?:[NS][EW]|[NSEW]|North|South|East|West|Extension)\b| (?:[ns][ew]|[b-dnsew])(?=,)",
    r",? (?:Lower|Upper|Rear|(?:lower|upper|rear)(?=,))\b(?! [A-Z])| \d\d?(?=,? #)|-[IVX]{1,3}\b",
)
_FLATS = (
    rf"\.?(?:,| -)? {_UNIT}",
    rf",? (?:\d\d?(?:[a-zè]{{1,3}}|[.º°])|(?i:ground|first|second|third|top)) {_UNITS}\b",
    r",? \d\d?\.?[º°ª] ?(?:[A-D]|(?i:esq|dto|dcha|izq|izda|andar))?\b",  # 3º B
    r", (?!at|on|in|by|to|for|and|or)[a-z]{1,5}\.? \d{1,4}\b(?![:.]?\d)",  # m. 17
    r", \w{2,6} [A-Hb-h](?=,)",  # bajo A
    r", [^,\n\0]{0,10}\b\d\d?(?!\d)[^,\n\0]{0,12}(?=,\s\d{4,5}\b)",  # 2. OG, before a postcode
    rf", (?:\d\d?[a-z]{{2}} |{_CAPITAL} ){{1,3}}(?:Road|Street|Lane|Cross|Main|{_BUILDINGS})\b",
    r",? ?\d{1,4}(?:号[楼室]|单元|[栋幢楼樓室동호층])(?:\d{3,4}\b)?",
)
_FLAT = re.compile(rf"(?:{'|'.join(_SIDES)})?(?:{'|'.join(_FLATS)}){{0,3}}")
_QUARTER = re.compile(rf", ({_CAPITAL}(?: {_CAPITAL}){{1,3}})(?=, [A-Z][a-z])")
_REST = re.compile(
    r"(?:(?:\.(?=,))?[ ,;/()-]{1,3}|,? ?\r?\n[ >]{0,8}|', '|(?<!\w{5})[.:] ?(?=[\d,a-z])"
    r"|(?:(?<=, \w{3})|(?<=, \w{4}))\. )"
    rf"(?:(?P<number>(?i:{_POSTCODE})|\d{{4}} [A-Z]{{2}}\b|[A-Za-z]{{0,2}}\d[\dA-Za-z/-]{{0,11}}+)"
    r"(?![%\w]|[.,:]\d)|(?P<word>[^\W\d][\w']{0,30}+)(?!: ))"
)
_WHOLE = Cues(
    rf"(((twen|thir|for|fif|six|seven|eigh|nine)ty|\w+teen|hundred|{_SPELLED})[ -]"
    r"|[NSEW]\d+[NSEW]?\d+ )+(?-i:([A-Z]\w+ ){1,2}"
    r"(Street|Road|Rd|Avenue|Lane|Grove|Close|Drive|Square|Crescent|Terrace|Court|Way|Gardens))\b",
    r"\b\d{2,4}[1-9] (?-i:([NSEW]\.?|North|South|East|West) [A-Z][a-z]+)",
    r"(p\.? ?o\.? box|(rural route|rr|unit|psc) \d+,? box|postfach|postbus|apartado|private bag)"
    r" #?\d+|(apt\.?|apartment|flat) #?\d+[a-z]|(?m:^(apt\.?|apartment|suite|flat) #?\d+[a-z]?,?$)",
)
_IN_OTHER_SCRIPTS = re.compile(
    r"(?:[一-鿿]{1,12}\d{0,2}丁目|[一-鿿]{0,8}[区市町][一-鿿]{1,6}\d\d?-)[\d番地号-]{1,12}"
    r"(?: ?[ァ-ー]{2,12}[一-鿿]{0,4} ?\d{2,4})?"
    r"|\d[\d/]{0,7} (?:ซอย|ถนน|หมู่)[ก-๛]{0,20}(?: \d{1,3})?"
    r"|[一-鿿]{2,4}[路街巷道](?:[一-鿿\d]段)?(?:\d{1,4}[巷弄]){0,2}[\d之-]{1,7}[号號]"
    r"|(?:[가-힣]{1,6}[시도구군] ){0,3}[가-힣]{2,8}[로길] ?\d{1,4}(?:번?길 \d{1,4}|-\d{1,3})?\b"
)
_POSTCODE_CUES = Cues("zip( ?code)?|post(al)? ?code|plz|cep|código postal|code postal|eircode|〒")
_AFTER_A_CUE = re.compile(r"(?i)[^\d\0]{0,20}?\b(\d{3,6}-?\d{1,4}|[a-z]{1,2}\d\w? ?\w{3,4})\b")
_POSTCODES = Cues(rf"\b({_BRITISH}|(?-i:{_POSTCODE}))|(?-i:, [A-Z]{{2}} )\d{{5}}(-\d{{4}})?")
_BEFORE_A_TOWN = re.compile(r"(\d(?<![\w$€£.,#-]\d)(?:\d{4}|\d-\d{3}))(?<!000) (\w{4,30})")
_BEFORE_A_POSTCODE = re.compile(
    rf"(?<=[\s\"])(\d{{1,4}} {_CAPITAL}[^,\n\0]{{0,30}}|(?:{_NAME}, ){{1,2}}{_NAME}), {_NAME},? \Z"
)


def find(text: str) -> Iterator[Detection]:
    for span in _POSTCODE_CUES.values(text, _AFTER_A_CUE):
        yield Detection(*span, ValueKind.POSTCODE)
    for match in _BEFORE_A_TOWN.finditer(text):
        if lex.traits(match[2]) & (lex.PLACE | lex.WORD) == lex.PLACE:
            yield Detection(*match.span(1), ValueKind.POSTCODE)
    weighed = {(a, b): points for at in _HOUSE.finditer(text) for a, b, points in _streets(at)}
    streets = [*_WHOLE.find(text), *(it for it, points in weighed.items() if points >= _ENOUGH)]
    streets += [it for it in _HOME.values(text, _UP_TO_A_NUMBER) if _is_a_name(text[slice(*it)])]
    if not text.isascii() and re.search("[ก-๛一-힣]", text):
        streets += [match.span() for match in _IN_OTHER_SCRIPTS.finditer(text)]
    for start, end in _POSTCODES.find(text):
        yield Detection(start + 5 * (text[start] == ","), end, ValueKind.POSTCODE)
        if house := _BEFORE_A_POSTCODE.search(text, max(0, start - 80), start):
            streets.append(house.span(1))
    yield from _whole(text, streets, Detection)
    yield from _whole(text, weighed.keys() - streets, Doubtful)


def _whole(
    text: str, streets: Iterable[tuple[int, int]], finding: type[Detection]
) -> Iterator[Detection]:
    spans = sorted((start, _end_of_address(text, end)) for start, end in streets)
    ends, previous = {end for _, end in spans}, 0
    for start, end in spans:
        before, previous = _START.search(text, max(previous, start - 50), start), start
        yield finding(before.start() if before else start, end, ValueKind.ADDRESS)
        yield from (finding(*it, ValueKind.POSTCODE) for it in _later_numbers(text, end, ends))


def _end_of_address(text: str, end: int) -> int:
    """After the flat, and after an estate or a quarter that stands before the town."""
    end = flat.end() if (flat := _FLAT.match(text, end)) else end
    quarter = _QUARTER.match(text, end)
    return quarter.end() if quarter and not lex.traits(quarter[1]) & lex.PLACE else end


def _streets(house: re.Match[str]) -> Iterator[tuple[int, int, int]]:
    """With the name after the number, or before it, and the points. They may fall short."""
    text, (start, end), readings = house.string, house.span(), []
    if after := _WORDS_AFTER.match(text, end):
        length, points = _read_name(after[1].split(), is_after=True)
        readings.append((start, after.start(1) + length, points))
    if before := _WORDS_BEFORE.match(text[max(0, start - 80) : start][::-1]):
        length, points = _read_name(before[1][::-1].split()[::-1], is_after=False)
        readings.append((start - before.start(1) - length, end, points))
    for first, last, points in readings:
        if points < 0:
            continue
        town = _TOWN.match(text, last)
        may_be = not re.match(r"\d{4}", house[0])
        may_be &= points > 1 or bool(points and town and _is_no_person(text[first:last]))
        points += 2 if town and town["postcode"] else bool(town and town[0][0] == ",")
        # Few counts of things are this large and uneven.
        points += not town and first == start and bool(_UNEVEN.match(text, start))
        if 0 < points < _ENOUGH:
            lead = text[max(0, first - 32) : first]
            # "to Windows 11" is no address.
            points += 2 if _CLEAR_LEAD.search(lead) else first == start and bool(_LEAD.search(lead))
        if (may_be or points >= _ENOUGH) and not is_famous(text[first:last], by_surname=False):
            yield first, last, points


def _read_name(words: list[str], *, is_after: bool) -> tuple[int, int]:
    """The length and points of a street's name, from words in their order away from the number."""
    keys = [fold(word).rstrip(".") for word in words]
    near, far = (_OPENINGS, _CLOSINGS) if is_after else (_CLOSINGS, _OPENINGS)
    ending = None if keys[0] in near else _ENDING.search(keys[0][-30:])
    is_near = keys[0] in near or (_may_be_a_street(keys[0]) and not lex.traits(keys[0]) & lex.WORD)
    kind, count, has_ended = ending[0] if ending else keys[0] * is_near, 0, False
    for at, (word, key) in enumerate(zip(words, keys, strict=True)):
        is_far = key in far or (not kind and _may_be_a_street(key))
        is_far &= not (ending and key in WORDS["also_words"])  # "im Finkenweg"
        is_clearer = _is_only_a_street(key) or (kind not in _LISTED and word.istitle())
        if at and is_far and (not has_ended or at == count or is_clearer):
            kind, count, has_ended = key, at + 1, True
        elif _is_prose(key) and (word.islower() or not (kind or at or word == "I")):
            break
        elif at and word.islower() and key not in _NO_PROSE and not word[0].isdigit():
            # Only a writer who uses no capitals goes on with a name in lower case.
            is_whole = ending and (ending[0] != keys[0] or not key.endswith("er"))
            has_ended |= bool(is_whole or not "".join(words[:at]).islower())
        if not (has_ended or (word.islower() and key in WORDS["street_links"])):
            count = at + 1
    name = " ".join(words[:count]).rstrip("." * is_after)
    if not name or _NOT_A_STREET.search(name.lower()) or is_famous(name, by_surname=False):
        return 0, -1
    if not kind or fold(name).strip(".") == kind or keys[0] == "the":
        return len(name), not (name.islower() or (name.isupper() and 1 < len(name) < 5))
    is_marked = (
        is_after or (len(last := words[count - 1]) > 2 and not last.islower()) or "." in name
    )
    own = [key for key in keys[: count - 1] if key != kind and len(key) > 3]
    is_proper = not name.islower() or any(map(_is_proper, own))
    points = 3 if _is_only_a_street(kind) else 1 + (is_marked and kind in WORDS["also_words"])
    return len(name), points + is_proper


def _is_a_name(street: str) -> bool:
    words = re.findall(r"\b(?!The )[^\W\d]{2,}", street)
    is_known = all(lex.traits(word) & (lex.WORD | lex.PLACE) for word in words)
    return not (is_known or any(map(_is_prose, words)) or lex.traits(words[0]) == lex.PLACE)


def _is_no_person(street: str) -> bool:
    """In "Ada Okafor, 34, Leeds", the number is an age."""
    return _is_a_name(street) and not any(lex.traits(it) & lex.GIVEN for it in street.split()[:-2])


def _may_be_a_street(word: str) -> bool:
    return word in lex.street_words() and word not in _LISTED and not word.endswith("s")


def _is_only_a_street(word: str) -> bool:
    return word in _LISTED and word not in WORDS["also_words"]


def _is_proper(word: str) -> bool:
    """Stands in for the capital that "fairlawn" or "sycamore" would have had."""
    bits = lex.traits(word)
    return not bits & lex.EVERYDAY and bool(bits & (lex.NAME | lex.PLACE) or len(word) > 6)


def _later_numbers(text: str, at: int, ends: set[int]) -> Iterator[tuple[int, int]]:
    """Stops at the end of another street, whose own rest is read from there."""
    for _ in range(20):
        if not (part := _REST.match(text, at)):
            return
        word, at = part["word"] or "", part.end()
        is_state = word.isupper() or re.match(r" \d{5}\b", text[at : at + 7])
        if not word:
            yield part.span("number")
        if at in ends or (_is_prose(word.lower()) and not is_state):
            return


def _is_prose(word: str) -> bool:
    return word not in _NO_PROSE and lex.is_small_word(word)
