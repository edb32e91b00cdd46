"""Made-up values that look like the real ones, so that a model treats them alike.

A stand-in depends on the order in which values appear and on their layout, never on their
content: a hash of a phone number could be reversed by trying every number. None needs escaping.
"""

import re
from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from ipaddress import IPv4Address, IPv6Address

from stdnum import luhn
from stdnum.iso7064 import mod_97_10

from understudy.evaluation.sanitizer.text import ValueKind, digits_of, fold

# Each serves as a given name or a family name, for anyone.
_NAMES = (
    "Avery", "Ellison", "Rowan", "Hollis", "Emery", "Sutton", "Marlow", "Lennox", "Arden",
    "Kendall", "Finley", "Ainsley", "Darby", "Merritt", "Linden", "Tierney",
)  # fmt: skip
_AREA_CODES = (202, 212, 312, 415, 617, 206, 303, 404, 512, 702)
_DOCUMENTATION_NETWORKS = ("192.0.2", "198.51.100", "203.0.113")
_NUMBERS = (ValueKind.PHONE, ValueKind.CARD, ValueKind.IBAN, ValueKind.ID)


def identity(kind: ValueKind, value: str) -> str:
    """What the different spellings of one value have in common."""
    if kind is ValueKind.SECRET:
        return value
    if kind is ValueKind.PHONE:
        return digits_of(value.partition("x")[0])[-9:] or value  # Without an extension.
    if kind in _NUMBERS or kind is ValueKind.ADDRESS:
        return re.sub(r"[\W_]", "", fold(value))
    return fold(value)


class StandIns:
    """One sample's stand-ins. `taken` holds the identities of the values found in it."""

    def __init__(
        self, taken: set[str], words: frozenset[str], is_seen: Callable[[str], bool]
    ) -> None:
        self._is_seen = is_seen
        self._taken = taken
        self._words = words
        self._issued: Counter[ValueKind] = Counter()
        self._identities: dict[tuple[ValueKind, str], str] = {}
        self._chosen: dict[str, str] = {}
        self._used: set[str] = set()
        # Each stand-in as it was written, with its kind.
        self.written: dict[str, str] = {}

    def replace(self, kind: ValueKind, value: str, written: str) -> str:
        """The stand-in for `value`, at a place where it is spelled `written`."""
        # A long value may be mentioned often, so its identity is worked out once.
        if (kind, value) not in self._identities:
            self._identities[kind, value] = identity(kind, value)
        key = self._identities[kind, value]
        if key not in self._chosen:
            self._chosen[key] = self._next(kind, value)
        chosen = self._chosen[key]
        if kind is ValueKind.NAME and (written.islower() or written.isupper()):
            chosen = chosen.lower() if written.islower() else chosen.upper()
        self.written[chosen] = kind.value
        return chosen

    def replace_number(self, kind: ValueKind, value: str) -> str:
        """Digits that are valid as a JSON number."""
        digits = digits_of(self.replace(kind, value, value))[:19]
        number = digits if digits[:1] not in ("", "0") else f"9{digits}"
        self.written[number] = kind.value
        return number

    def _next(self, kind: ValueKind, value: str) -> str:
        while True:
            self._issued[kind] += 1
            made = _make(kind, value, self._issued[kind])
            key = identity(kind, made)
            is_taken = key in self._taken or key in self._words or made in self._used
            if not (is_taken or self._is_seen(made)):
                self._used.add(made)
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
            number = f"400000{n:09}"
            return _grouped(number + luhn.calc_check_digit(number), like=value)
        case ValueKind.IBAN:
            account = f"TEST{n:014}"
            return _grouped(f"GB{mod_97_10.calc_check_digits(account + 'GB')}{account}", like=value)
        case ValueKind.BIRTHDAY:
            day = date(1970, 1, 1) + timedelta(n - 1)
            return str(day) if value[:4].isdigit() else f"{day:%d/%m/%Y}"
        case ValueKind.IP:
            return _ip_address(value, n)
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


def _ip_address(value: str, n: int) -> str:
    if ":" in value:
        return str(IPv6Address("2001:db8::") + n)
    network, host = divmod(n - 1, 254)
    if network < len(_DOCUMENTATION_NETWORKS):
        return f"{_DOCUMENTATION_NETWORKS[network]}.{host + 1}"
    return str(IPv4Address("240.0.0.0") + n)


def _grouped(number: str, *, like: str) -> str:
    return number if like.isalnum() else " ".join(re.findall(".{1,4}", number))


def _same_layout(value: str, n: int) -> str:
    """123-45-6789 becomes 900-00-0001."""
    layout = re.sub(r"[^0-9 ./-]", "X", value[:40])
    places = len(digits_of(layout))
    digits = "9" + str(n).zfill(places - 1)
    filling = iter(digits)
    return re.sub("[0-9]", lambda _: next(filling), layout) + "".join(filling)
