"""One module for each kind of value. Each takes plain text and yields findings.

Time stays linear because lists of cue words are searched with RE2, and every `re` pattern
either repeats a bounded number of times or cannot start again inside what it has read.
"""

from collections.abc import Iterator

from understudy.evaluation.sanitizer.detectors import (
    addresses,
    credentials,
    forms,
    network,
    numbers,
)
from understudy.evaluation.sanitizer.text import Detection

__all__ = ["detect", "fields", "labels", "mentions", "names", "numbers", "unspaced_names"]


def detect(text: str) -> Iterator[Detection]:
    """Where two detectors claim the same stretch, the one that comes first is right."""
    for detector in (network, credentials, numbers, addresses, forms):
        yield from detector.find(text)
