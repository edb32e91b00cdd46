"""One module for each kind of value. Each takes plain text and yields findings.

Time stays linear because lists of cue words are searched with RE2, and every `re` pattern
either repeats a bounded number of times or cannot start again inside what it has read.
"""

from collections.abc import Iterator

from evaluation.sanitizer.detectors import network
from evaluation.sanitizer.findings import Finding


def detect(text: str) -> Iterator[Finding]:
    yield from network.find(text)
