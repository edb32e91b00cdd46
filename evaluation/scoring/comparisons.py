"""When two values are the same, and how a JMESPath finds one: exactly in an answer, and as
forgivingly as labels are read in a case."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from understudy.evaluation.scoring.cases import MISSING, Case, as_text, lookup, yes_or_no

# Signs and decimal points stay: -5 is not 5, 1.5 is not 15, and C++ is not C.
_PUNCTUATION = re.compile(r"(?!(?<!\w)-\d|(?<=\d)\.\d|(?<=[\w+#])[+#])[^\w\s]|_")
_LATIN_ACCENTS = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_APOSTROPHES = str.maketrans("", "", "'’")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "false": False}


def normalized(text: str) -> str:
    """Without case, Latin accents, punctuation or extra spaces."""
    plain = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    plain = unicodedata.normalize("NFC", plain).translate(_APOSTROPHES)
    return " ".join(_PUNCTUATION.sub(_space_for_punctuation, plain).split()) or text.strip()


def _space_for_punctuation(found: re.Match[str]) -> str:
    # Vowel signs and currency symbols are no letters to `re`, yet they carry meaning.
    return " " if unicodedata.category(found[0]).startswith("P") else found[0]


def as_number(value: Any) -> float | None:
    if isinstance(value, bool) or not _NUMBER.fullmatch(text := str(value).strip()):
        return None
    return number if math.isfinite(number := float(text)) else None


def same(label: Any, found: Any, *, normalize: bool = False, as_written: bool = False) -> bool:
    """`as_written` is for when one side is text that may stand for a number, true or null."""
    if isinstance(label, str) and isinstance(found, str):
        if normalize:
            return normalized(label) == normalized(found)
        # Nobody sees the line break that ends a YAML block, or how an accent is encoded.
        return _composed(found) in (_composed(label), _composed(label.strip()))
    if isinstance(label, list) and isinstance(found, list):
        return len(label) == len(found) and all(
            same(a, b, normalize=normalize) for a, b in zip(label, found, strict=True)
        )
    if isinstance(label, dict) and isinstance(found, dict):
        return label.keys() == found.keys() and has_all(label, found, normalize=normalize)
    if (as_written or normalize) and found is not MISSING:
        if isinstance(label, str):
            return _stands_for(label, found)
        if isinstance(found, str):
            return _stands_for(found, label)
    return isinstance(label, bool) == isinstance(found, bool) and bool(label == found)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def has_all(label: dict[str, Any], found: Any, *, normalize: bool = False) -> bool:
    """Whether `found` has each of the label's keys with the same value. It may have more."""
    return isinstance(found, dict) and all(
        same(value, found.get(key), normalize=normalize) for key, value in label.items()
    )


def _stands_for(text: str, value: Any) -> bool:
    if isinstance(value, bool):
        return yes_or_no(text) is value
    if isinstance(value, int | float):
        return text == str(value) or (as_number(text) == value and abs(value) < 2**53)
    return text.strip().lower() == as_text(value)


def has_token(text: str, token: str) -> bool:
    """Whether `token` stands in `text` whole: A104 is not in A1042, nor WO-1 in WO-1-B."""
    at = text.find(token) if token else -1
    while at >= 0:
        before, after = text[max(0, at - 2) : at], text[at + len(token) : at + len(token) + 2]
        if not (_continues(before[::-1]) or _continues(after)):
            return True
        at = text.find(token, at + 1)
    return False


def _continues(neighbours: str) -> bool:
    return bool(re.match(r"[-_]?[A-Za-z0-9]|\.[0-9]", neighbours))


class _CaseInterpreter(TreeInterpreter):
    def visit_field(self, node: Any, value: Any) -> Any:
        found = lookup(value, (node["value"],))
        if isinstance(found, str):
            # A spreadsheet's FALSE is text, which would count as true.
            return _BOOLEANS.get(found.lower(), found)
        return None if found is MISSING else found

    def visit_comparator(self, node: Any, value: Any) -> Any:
        sides = [self.visit(child, value) for child in node["children"]]
        numbers = [as_number(side) for side in sides]
        # A spreadsheet's 3 is text too, which would differ from `3`.
        if None not in numbers and sum(isinstance(side, str) for side in sides) == 1:
            sides = numbers
        # One `Urgent` among the `urgent` would otherwise not be critical.
        sides = [side.strip().casefold() if isinstance(side, str) else side for side in sides]
        literals = [{"type": "literal", "value": side} for side in sides]
        return super().visit_comparator(node | {"children": literals}, value)


_EXACT, _FORGIVING = TreeInterpreter(), _CaseInterpreter()


def search(expression: str, document: Any) -> Any:
    return _evaluate(_EXACT, expression, document)


def is_true_of(expression: str, case: Case) -> bool:
    own = {"id": case.id, "answerable": case.answerable, "critical": case.critical}
    found = _evaluate(_FORGIVING, expression, case.fields | own | {"tags": list(case.tags)})
    return bool(found) and yes_or_no(found) is not False


def _evaluate(interpreter: TreeInterpreter, expression: str, document: Any) -> Any:
    try:
        return interpreter.visit(_parsed(expression), document)
    except (JMESPathError, TypeError):
        return None


@lru_cache(maxsize=256)
def _parsed(expression: str) -> Any:
    return jmespath.compile(expression).parsed
