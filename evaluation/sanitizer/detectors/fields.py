"""Values that their JSON key or their table's heading gives away, and those that the app or the
policy names."""

import re
from collections.abc import Iterator, Sequence

import re2

from understudy.evaluation.sanitizer.detectors import addresses, detect
from understudy.evaluation.sanitizer.detectors.credentials import is_secret
from understudy.evaluation.sanitizer.detectors.forms import is_address
from understudy.evaluation.sanitizer.detectors.labels import (
    Label,
    cue_of,
    is_role,
    meaning_of,
    words_of_label,
)
from understudy.evaluation.sanitizer.detectors.names import Cue, is_famous, looks, read_name
from understudy.evaluation.sanitizer.pieces import Members, Place
from understudy.evaluation.sanitizer.text import (
    LETTER,
    UNSPACED,
    WORDS,
    Cues,
    Detection,
    ValueKind,
    digits_of,
    fold,
)

_HEAD = re.compile(
    r'^\|?[ "]{0,3}[^\W\d][\w ]{0,30}+"?(?P<separator>[,;|\t])[\w ,;|\t".#-]{1,1000}+\r?\n',
    re.MULTILINE,
)
_CELLS = {
    separator: re.compile(rf'(?:\A|(?<=[{separator}])) *+(?:"([^"]*+)"|([^{separator}]*+))')
    for separator in ",;|\t"
}


# Under these keys, a value takes its meaning from the key of the object around it.
_PARTS = re.compile(r"value|number|text|raw|formatted|full|first|middle|last|given|family|line_?\d")
_NAMING_KEYS = ("name", "key", "field", "label")
_NAME_KEYS = ("first_name", "firstName", "last_name", "lastName")
_PUBLIC_ROLES = ("author", "character")
_PERSONAL_KEYS = ("email", "phone", "age", "birthday", "dob", "date_of_birth", "gender", "ssn")
_THING_KEYS = ("author", "isbn", "genre", "director", "sku", "price", "population")
_ALSO_THINGS = ("to", "from", "parent", "child", "agent", "worker", "driver", "shipping")
_SCHEMA_KEYS = frozenset({"type", "format", "description", "title"})
_ONLY_A_NAME = re.compile(rf"(?:(?:{LETTER}|[{UNSPACED}]){{1,30}}+[ .,'_-]{{0,2}}){{1,7}}")
_ASSIGNED = re.compile(
    r"""["'*]{0,2} ?[:=]\*{0,2} ?(?:"([^"\n\0]*+)|'([^'\n\0]*+)|([^\n\0,;&{}\[\]"=:]++))"""
)
# A prompt's template says what belongs in a field.
_DESCRIBES_AN_ADDRESS = re.compile(r"(?i)<|string\b|(?:the |full )*+(?:street|address)\b")
_MAX_DEPTH = 32


def cells(text: str) -> Iterator[tuple[Place, int, str]]:
    """Each cell with its offset, placed as if its row were a JSON object."""
    at = 0
    while head := _HEAD.search(text, at):
        at = head.end()
        cell = _CELLS[head["separator"]]
        names = [(quoted or bare).strip() for quoted, bare in cell.findall(head[0])]
        if any(name.count(" ") > 2 for name in names):
            continue  # A sentence with a comma in it.
        record = Members(None, dict.fromkeys(map(str.lower, names), ""))
        while at < len(text):
            line_end = text.find("\n", at)
            line = text[at : line_end if line_end >= 0 else len(text)]
            row = list(cell.finditer(line))
            if len(row) != len(names):
                break
            for name, match in zip(names, row, strict=True):
                group = match.lastindex or 0
                yield Place(name, record), at + match.start(group), match[group]
            at += len(line) + 1


class Fields:
    def __init__(self, redact_keys: Sequence[str]) -> None:
        self._redact_keys = frozenset(map(_bare, redact_keys))
        spellings = (
            "[ _-]?".join(map(re2.escape, _bare(key))) for key in redact_keys if _bare(key)
        )
        self._redact_labels = Cues(*spellings) if any(self._redact_keys) else None

    def find(self, text: str) -> Iterator[Detection]:
        """Fields outside JSON: a table's cells, and `key: value` for the policy's keys."""
        for place, offset, cell in cells(text):
            if found := self.read(place, cell):
                yield found.moved(offset)
        for _, end in self._redact_labels.find(text) if self._redact_labels else ():
            value = _ASSIGNED.match(text, end)
            if value and (found := read_declared(value[value.lastindex or 0])):
                yield found.moved(value.start(value.lastindex or 0))

    def read(self, place: Place, text: str) -> Detection | None:
        if self._redact_keys and self._is_redacted(place):
            return read_declared(text)
        label = _label(place) if place.key else None
        if label is None or not (value := text.strip()):
            return None
        start = text.index(value)
        if label.kind is ValueKind.NAME and not (label.is_clear and _ONLY_A_NAME.fullmatch(value)):
            return read_name(text, start, _name_cue(label, place))
        return Detection(start, start + len(value), label.kind) if _fits(label, value) else None

    def _is_redacted(self, place: Place) -> bool:
        outer: Place | None = place
        for _ in range(_MAX_DEPTH):
            if outer is None:
                return False
            if _bare(outer.key) in self._redact_keys:
                return outer is place or not _describes_a_property(place)
            outer = outer.record.place
        return True  # Too deep to tell in linear time.


def read_declared(text: str, *, any_case: bool = False) -> Detection | None:
    """All of a value that must go, with the kind that gives it the most fitting stand-in."""
    value = text.strip()
    if not value:
        return None
    start = text.index(value)
    kinds = (found.kind for found in detect(value) if found.end - found.start == len(value))
    is_name = (
        _ONLY_A_NAME.fullmatch(value)
        and (any_case or value.istitle())
        and not any(fold(word) in WORDS["ordinary"] for word in value.split())
    )
    return Detection(
        start, start + len(value), next(kinds, ValueKind.NAME if is_name else ValueKind.OTHER)
    )


def _bare(key: str) -> str:
    return re.sub(r"[\s_-]", "", key[-200:]).casefold()


def _describes_a_property(place: Place) -> bool:
    outer = place.record.place and place.record.place.record.place
    return place.key in _SCHEMA_KEYS and outer is not None and outer.key == "properties"


def _label(place: Place) -> Label | None:
    outer, members = place.record.place, place.record.members
    if place.key == "value":
        for key in _NAMING_KEYS:
            if label := meaning_of(members.get(key, "")):
                return label
    if outer and _PARTS.fullmatch(place.key):
        if place.key == "number" and words_of_label(outer.key)[-1:] == ["card"]:
            return Label(ValueKind.CARD)
        label = meaning_of(outer.key)
        is_part = place.key not in ("value", "text")
        return label and Label(label.kind, label.is_clear or is_part)
    is_public = place.key in _NAME_KEYS and outer and outer.key.removesuffix("s") in _PUBLIC_ROLES
    if is_public and is_famous(" ".join(members[key] for key in _NAME_KEYS if key in members)):
        return None
    is_name = _bare(place.key) in ("name", "displayname")
    if is_name and outer and is_role(owner := words_of_label(outer.key)):
        return Label(ValueKind.NAME, is_clear=owner[-1] not in _ALSO_THINGS)
    return meaning_of(place.key)


def _name_cue(label: Label, place: Place) -> Cue:
    """For `name`, which products have too, and for `customer`, which may hold an id."""
    outer = place.record.place
    if label.is_clear or is_role(words_of_label(place.key)):
        return cue_of(label, place.key)
    if outer and not WORDS["things"].isdisjoint(words_of_label(outer.key)):
        return Cue.NONE
    if any(key in place.record.members for key in _PERSONAL_KEYS):
        return Cue.LIKELY
    return Cue.NONE if any(key in place.record.members for key in _THING_KEYS) else Cue.FAINT


def _fits(label: Label, value: str) -> bool:
    """False for what stands in a field without being its value: "unknown", "string"."""
    match label.kind:
        case ValueKind.NAME:
            words = re.split("[ _]", fold(value))
            return looks(value.split()[0]) >= (-2 if value.istitle() else 1) or not all(
                word in WORDS["ordinary"] for word in words
            )
        case ValueKind.SECRET:
            return is_secret(value, is_clear=label.is_clear)
        case ValueKind.ADDRESS:
            is_street = label.is_clear and " " in value and not any(addresses.find(value))
            return (is_street and not _DESCRIBES_AN_ADDRESS.match(value)) or is_address(value)
        case ValueKind.PHONE:
            return len(value) <= 40 and len(digits_of(value)) >= 6
    return len(value) <= 40 and len(digits_of(value)) >= (
        2 if label.kind is ValueKind.POSTCODE else 3
    )
