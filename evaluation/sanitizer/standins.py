"""Made-up values that look like the real ones, so that a model treats them alike.

A stand-in depends on the order in which values appear and on their layout, never on their
content: a hash of a phone number could be reversed by trying every number. None needs escaping.
"""

import re
from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from functools import cache
from ipaddress import IPv4Address, IPv6Address

from stdnum import luhn
from stdnum.iso7064 import mod_97_10

from understudy.evaluation.sanitizer.recurrences import Value
from understudy.evaluation.sanitizer.text import ValueKind, digits_of, fold

# Each serves as a given name or a family name, for anyone.
_NAMES = (
    "Avery", "Ellison", "Rowan", "Hollis", "Emery", "Sutton", "Marlow", "Lennox", "Arden",
    "Kendall", "Finley", "Ainsley", "Darby", "Merritt", "Linden", "Tierney",
)  # fmt: skip
_AREA_CODES = (202, 212, 312, 415, 617, 206, 303, 404, 512, 702)
_NUMBERS = (ValueKind.PHONE, ValueKind.CARD, ValueKind.IBAN, ValueKind.ID)


def _identity(kind: ValueKind, value: str) -> str:
    """What the different spellings of one value have in common."""
    if kind is ValueKind.SECRET:
        return value
    if kind is ValueKind.PHONE:
        return digits_of(value.partition("x")[0])[-9:] or value  # Without an extension.
    if kind in _NUMBERS or kind is ValueKind.ADDRESS:
        return re.sub(r"[\W_]", "", fold(value))
    return fold(value)


class StandIns:
    """One sample's stand-ins. `issued` is filled with each, as it was written, and its kind."""

    def __init__(
        self, values: list[Value], text: str, is_seen: Callable[[str], bool], issued: dict[str, str]
    ) -> None:
        self._is_seen, self._issued = is_seen, issued
        # A long value may be mentioned often, so its identity is worked out once.
        self._identity = cache(_identity)
        self._taken = {self._identity(value.kind, value.text) for value in values}
        self._taken.update(map(str.lower, re.findall("[A-Z][A-Za-z]++", text)))
        self._counts: Counter[ValueKind] = Counter()
        self._chosen: dict[str, str] = {}

    def replace(self, kind: ValueKind, value: str, written: str) -> str:
        """The stand-in for `value`, at a place where it is spelled `written`."""
        key = self._identity(kind, value)
        chosen = self._chosen.get(key) or self._chosen.setdefault(key, self._next(kind, value))
        if kind is ValueKind.NAME and (written.islower() or written.isupper()):
            chosen = chosen.lower() if written.islower() else chosen.upper()
        self._issued[chosen] = kind.value
        return chosen

    def replace_number(self, kind: ValueKind, value: str) -> str:
        """Digits that are valid as a JSON number."""
        digits = digits_of(self.replace(kind, value, value))[:19]
        number = digits if digits[:1] not in ("", "0") else f"9{digits}"
        self._issued[number] = kind.value
        return number

    def _next(self, kind: ValueKind, value: str) -> str:
        while True:
            self._counts[kind] += 1
            made = _make(kind, value, self._counts[kind])
            if self._taken.isdisjoint((_identity(kind, made), made)) and not self._is_seen(made):
                self._taken.add(made)
                return made


def _make(kind: ValueKind, value: str, n: int) -> str:
    match kind:
        case ValueKind.NAME:
            return _name(n - 1)
        case ValueKind.EMAIL:
            return f"person{n}@example.com"
        case ValueKind.PHONE:
            return _phone(value, n - 1)
        case ValueKind.CARD if len(value) > 11:
            return _grouped(f"400000{n:09}{luhn.calc_check_digit(f'400000{n:09}')}", like=value)
        case ValueKind.IBAN:
            account = f"TEST{n:014}"
            return _grouped(f"GB{mod_97_10.calc_check_digits(account + 'GB')}{account}", like=value)
        case ValueKind.BIRTHDAY:
            day = date(1970, 1, 1) + timedelta(n - 1)
            return str(day) if value[:4].isdigit() else f"{day:%d/%m/%Y}"
        case ValueKind.IP if ":" in value:
            return str(IPv6Address("2001:db8::") + n)
        case ValueKind.IP:
            # After the block that is set aside for documentation comes a reserved one.
            return f"192.0.2.{n}" if n < 255 else str(IPv4Address("240.0.0.0") + n)
        case ValueKind.ADDRESS:
            return f"{n} Example Street"
        case ValueKind.SECRET | ValueKind.OTHER if not value.isdigit():
            return f"example-{'secret' if kind is ValueKind.SECRET else 'value'}-{n}"
    return _same_layout(value, n)


def _name(index: int) -> str:
    rest, last = divmod(index, len(_NAMES))
    return _name(rest - 1) + _NAMES[last].lower() if rest else _NAMES[last]


def _phone(value: str, index: int) -> str:
    # 555-0100 to 555-0199 are set aside for fiction. No real area code starts with 1.
    block, line = divmod(index, 100)
    area = _AREA_CODES[block] if block < len(_AREA_CODES) else 100 + block
    if value.startswith("+"):
        return f"+1{area}55501{line:02}"
    return f"{area}55501{line:02}" if value.isdigit() else f"{area}-555-01{line:02}"


def _grouped(number: str, *, like: str) -> str:
    return number if like.isalnum() else " ".join(re.findall(".{1,4}", number))


def _same_layout(value: str, n: int) -> str:
    """123-45-6789 becomes 900-00-0001."""
    layout = re.sub(r"[^0-9 ./-]", "X", value[:40])
    filling = iter("9" + str(n).zfill(len(digits_of(layout)) - 1))
    return re.sub("[0-9]", lambda _: next(filling), layout) + "".join(filling)
