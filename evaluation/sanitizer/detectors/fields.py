"""Values that their JSON key or their table's heading gives away, and those that the app or the
policy names."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import re2

from understudy.evaluation.sanitizer.detectors import (
    addresses,
    credentials,
    labels,
    network,
    numbers,
)
from understudy.evaluation.sanitizer.detectors.labels import Label, is_role, meaning_of
from understudy.evaluation.sanitizer.detectors.names import Cue, is_famous, looks, read_name
from understudy.evaluation.sanitizer.lexicon import is_ordinary
from understudy.evaluation.sanitizer.pieces import Place
from understudy.evaluation.sanitizer.text import LETTER, UNSPACED, WORDS, Cues, Detection, ValueKind

_HEAD = re.compile(
    r'\n\|?[ "]{0,3}[^\W\d][\w ]{0,30}+"?(?P<separator>[,;|\t])[\w ,;|\t".#-]{1,1000}+\r?\n',
)
_CELLS = {
    separator: re.compile(rf'(?:\A|(?<=[{separator}])) *+"?((?<=")[^"]*+|[^{separator}]*+)"?')
    for separator in ",;|\t"
}
# Under these keys, a value takes its meaning from the key of the object around it.
_PARTS = re.compile(r"value|number|text|raw|formatted|full|first|middle|last|given|family|line_?\d")
_NAME_KEYS = ("first_name", "firstName", "last_name", "lastName")
_PERSONAL_KEYS = ("email", "age", "gender")
_PERSONAL_LABELS = {Label(ValueKind(kind)) for kind in ("name", "phone", "birthday", "id")}
_THING_KEYS = ("author", "isbn", "genre", "director", "sku", "price", "population")
_ALSO_THINGS = ("to", "from", "parent", "child", "agent", "worker", "driver", "shipping")
_SCHEMA_KEYS = frozenset({"type", "format", "description", "title"})
_ONLY_A_NAME = re.compile(rf"(?:(?:{LETTER}|[{UNSPACED}]){{1,30}}+[ .,'_-]{{0,2}}){{1,7}}")
_ASSIGNED = re.compile(
    r"""["'*]{0,2} ?[:=]\*{0,2} ?["']?((?<=")[^"\n\0]*+|(?<=')[^'\n\0]*+|[^\n\0,;&{}\[\]"=:]++)"""
)
_LISTED = re.compile(r"(?:,? (?:and|or|not|und|et|y|e) |,?\s| / )((?=[\w-]*\d)[\w-]{5,40}+)")
_MAX_DEPTH = _MAX_KEYS = 32


def detect(text: str) -> Iterator[Detection]:
    """All but names in running text. Of two that claim the same stretch, the first is right."""
    detectors = (network, credentials, numbers, addresses, labels)
    found = [it for detector in detectors for it in detector.find(text)]
    yield from found
    starts = {it.start for it in found}
    for start, end, kind in (it for it in found if type(it) is Detection):
        # What is listed after a value, and looks like it, is of its kind.
        while (it := _LISTED.match(text, end)) and it.start(1) not in starts:
            if _layout(it[1]) != _layout(text[start : min(end, start + 41)]):
                break
            starts.add(it.start(1))
            yield Detection(it.start(1), end := it.end(1), kind)


def _layout(value: str) -> str:
    return re.sub(r"\w", "x", value)


def _cells(text: str) -> Iterator[tuple[Place, int, str]]:
    """Each cell with its offset, placed as if its row were a JSON object."""
    at, text = 0, f"\n{text}\n"  # With a line break to look for, the search skips ahead.
    while head := _HEAD.search(text, max(0, at - 1)):
        at = head.end()
        cell = _CELLS[head["separator"]]
        names = [name.strip() for name in cell.findall(head[0][1:])]
        members = dict.fromkeys(map(str.lower, names), "")
        while (end := text.find("\n", at)) > 0:
            if len(row := list(cell.finditer(text[at:end]))) != len(names):
                break
            for name, match in zip(names, row, strict=True):
                yield Place(name, members), at - 1 + match.start(1), match[1]
            at = end + 1


class Fields:
    def __init__(self, redact_keys: Sequence[str]) -> None:
        self._redact_keys = frozenset(map(_bare, redact_keys))
        spellings = ["[ _-]?".join(map(re2.escape, key)) for key in self._redact_keys if key]
        self._redact_labels = [Cues(*spellings)] if spellings else []

    def find(self, text: str) -> Iterator[Detection]:
        """Fields outside JSON: a table's cells, and `key: value` for the policy's keys."""
        for place, offset, cell in _cells(text):
            if found := self.read(place, cell):
                yield found.moved(offset)
        for start, end in (
            span for it in self._redact_labels for span in it.values(text, _ASSIGNED)
        ):
            if found := read_declared(text[start:end]):
                yield found.moved(start)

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
                above = place.outer and place.outer.outer
                is_schema = place.key in _SCHEMA_KEYS and above and above.key == "properties"
                return outer is place or not is_schema
            outer = outer.outer
        return True  # Too deep to tell in linear time.


def read_declared(text: str, *, any_case: bool = False) -> Detection | None:
    """All of a value that must go, with the kind that gives it the most fitting stand-in."""
    if not (value := text.strip()):
        return None
    kinds = (found.kind for found in detect(value) if found.end - found.start == len(value))
    is_name = _ONLY_A_NAME.fullmatch(value) and (any_case or value.istitle())
    kind = (
        ValueKind.NAME if is_name and not any(map(is_ordinary, value.split())) else ValueKind.OTHER
    )
    return Detection(0, len(value), next(kinds, kind)).moved(text.index(value))


def _bare(key: str) -> str:
    return re.sub(r"[\s_-]", "", key[-200:]).casefold()


def _label(place: Place) -> Label | None:
    key, members, outer = place
    for naming in ("name", "key", "field", "label") if key == "value" else ():
        if label := meaning_of(members.get(naming, "")[-80:]):
            return label
    if outer and _PARTS.fullmatch(key):
        label = meaning_of(outer.key[-80:])
        return label and Label(label.kind, label.is_clear or key not in ("value", "text"))
    is_public = key in _NAME_KEYS and outer and outer.key.rstrip("s") in ("author", "character")
    if is_public and is_famous(" ".join(members[each] for each in _NAME_KEYS if each in members)):
        return None
    if (
        outer
        and _bare(key) in ("name", "displayname")
        and is_role(role := labels.words_of_label(outer.key))
    ):
        return Label(ValueKind.NAME, is_clear=role[-1] not in _ALSO_THINGS)
    return meaning_of(key[-80:])


def _name_cue(label: Label, place: Place) -> Cue:
    """For `name`, which products have too, and for `customer`, which may hold an id."""
    if label.is_clear or is_role(labels.words_of_label(place.key)):
        return labels.cue_of(label, place.key)
    if place.outer and not WORDS["things"].isdisjoint(labels.words_of_label(place.outer.key)):
        return Cue.NONE
    beside = (meaning_of(key[-80:]) for key in islice(place.members, _MAX_KEYS))
    if any(key in place.members for key in _PERSONAL_KEYS) or _PERSONAL_LABELS.intersection(beside):
        return Cue.LIKELY
    return Cue.NONE if any(key in place.members for key in _THING_KEYS) else Cue.FAINT


def _fits(label: Label, value: str) -> bool:
    """False for what stands in a field without being its value: "unknown", "string"."""
    if label.kind is ValueKind.NAME:
        is_prose = all(map(is_ordinary, re.split("[ _]", value)))
        return not is_prose or looks(value.split()[0]) >= (-2 if value.istitle() else 1)
    if label.kind is ValueKind.SECRET:
        return credentials.is_secret(value, is_clear=label.is_clear)
    if label.kind is ValueKind.ADDRESS:
        return labels.is_address(value, label)
    least = {ValueKind.PHONE: 6, ValueKind.POSTCODE: 2}.get(label.kind, 3)
    return len(value) <= 40 and sum(map(str.isdigit, value)) >= least
