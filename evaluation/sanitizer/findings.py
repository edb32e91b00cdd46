"""What a detector reports: a stretch of text and the kind of value in it."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class ValueKind(StrEnum):
    EMAIL = "email"
    PHONE = "phone"
    CARD = "card"
    IBAN = "iban"
    ID = "id"
    IP = "ip"
    SECRET = "secret"
    ADDRESS = "address"
    POSTCODE = "postcode"
    NAME = "name"
    OTHER = "other"  # Named by the app or the policy, so its kind is unknown.


class Detection(NamedTuple):
    start: int
    end: int
    kind: ValueKind

    def moved(self, offset: int) -> "Detection":
        return Detection(self.start + offset, self.end + offset, self.kind)


def without_overlaps(findings: Iterable[Detection]) -> list[Detection]:
    """Covers the same text, in order. Of two findings on one stretch, the first given wins."""
    merged: list[Detection] = []
    for finding in sorted(findings, key=lambda each: (each.start, -each.end)):
        if not merged or finding.start >= merged[-1].end:
            merged.append(finding)
        elif finding.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=finding.end)
    return merged
