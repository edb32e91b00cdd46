"""Values after a label in text: "Tenant name: ...", `DB_PASSWORD=...`, `<phone>...</phone>`."""

import re
from collections.abc import Iterator

from understudy.evaluation.sanitizer.detectors import addresses, numbers
from understudy.evaluation.sanitizer.detectors.credentials import read_secret
from understudy.evaluation.sanitizer.detectors.labels import Label, cue_of, meaning_of
from understudy.evaluation.sanitizer.detectors.names import Cue, read_name
from understudy.evaluation.sanitizer.text import Detection, ValueKind

_SEPARATOR = re.compile(
    r"(?:[:=>|\t](?!//|:)[>=]?|-(?<= -)(?= ))\*{0,2}[ \t]{0,20}\*{0,2}(?:\r?\n(?!\0))?"
)
# Matched against the reversed text before the separator.
_LABEL = re.compile(r"""[ *"'.#\]]{0,4}(?:\)[^()\n]{1,20}\( ?)?([\w '-]{1,48})""")
# A table's row pairs a label with a value only if it has two cells and is not the head.
_LAST_CELL = re.compile(r"\|[^|\n]{1,120}+\| *+(?:\Z|\r?\n(?!\|? ?:?--))")
_QUOTE = re.compile(r"""\[?["']?""")
_NEXT_NAME = re.compile(r", ?|/| (?:and|&) ")
_LINE = re.compile(
    r"""[^\n\r\0"<|;=({]{5,120}?(?=[\n\r\0"<|;]| \(|'[,}]|(?<=\w{4})\. |,? \w+:|\Z)"""
)
_POSTCODE = re.compile(r"[A-Z]{0,2}[0-9][0-9A-Z]{0,6}(?:[ -][0-9A-Z]{2,4}\b)?")
_STREET_AND_NUMBER = re.compile(r"(?=.*[0-9])(?=.*[^\W\d]{3})(?:.* .*|.*[\u3040-\ud7af].*)", re.S)


def find(text: str) -> Iterator[Detection]:
    done = 0
    for separator in _SEPARATOR.finditer(text):
        at = separator.start()
        if at < done or (text[at] == "|" and not _LAST_CELL.match(text, at)):
            continue
        backwards = _LABEL.match(text[max(0, at - 72) : at][::-1])
        written = backwards[1][::-1] if backwards else ""
        label = meaning_of(written)
        # A dash or a line break follows far more headings than labels.
        is_loose = text[at] in "-\t" or separator[0].endswith("\n")
        if label and (not is_loose or (label.is_clear and label.kind is not ValueKind.SECRET)):
            for found in _values(text, separator.end(), label, written):
                done = found.end
                yield found


def is_address(value: str) -> bool:
    """For a labelled value that `addresses` does not recognize by itself."""
    return bool(_STREET_AND_NUMBER.match(value[:200])) and not any(addresses.find(value))


def _values(text: str, at: int, label: Label, written: str) -> Iterator[Detection]:
    quote = _QUOTE.match(text, at)
    start = quote.end() if quote else at
    if label.kind is ValueKind.SECRET:
        if secret := read_secret(text, at, is_clear=label.is_clear):
            yield secret
    elif label.kind is ValueKind.NAME:
        yield from _names(text, start, label, written)
    else:
        pattern, is_plausible = _READERS[label.kind]
        value = pattern.match(text, start)
        is_named = label == Label(ValueKind.ADDRESS) and value and value[0].istitle()
        if value and (is_plausible(value[0]) or (is_named and not any(addresses.find(value[0])))):
            yield Detection(*value.span(), label.kind)


def _names(text: str, at: int, label: Label, written: str) -> Iterator[Detection]:
    # `first_name = models.CharField` and `last_name=last` are code.
    is_bare = text[at - 1] not in "\"'" and text[at : at + 1].islower()
    is_code = is_bare and ("_" in written or " = " in text[max(0, at - 3) : at])
    found = read_name(text, at, Cue.FAINT if is_code else cue_of(label, written))
    for _ in range(8):
        if not found:
            return
        yield found
        # "OKAFOR, Ada", or a list of people.
        is_more_likely = " " not in text[found.start : found.end] or written.endswith("s")
        gap = _NEXT_NAME.match(text, found.end)
        found = gap and read_name(text, gap.end(), Cue.LIKELY if is_more_likely else Cue.FAINT)


_READERS = {
    ValueKind.PHONE: (numbers.NUMBER, numbers.is_dialable),
    ValueKind.CARD: (numbers.ID, numbers.is_id_like),
    ValueKind.ID: (numbers.ID, numbers.is_id_like),
    ValueKind.BIRTHDAY: (numbers.DATE, bool),
    ValueKind.ADDRESS: (_LINE, is_address),
    ValueKind.POSTCODE: (_POSTCODE, lambda value: len(value) >= 4),
}
