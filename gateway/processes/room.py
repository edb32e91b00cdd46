"""Shares a queue's room among routes, so that one route's large prompts cannot crowd out another's
samples."""

import threading
from collections import Counter

# A route may hold this many times what is still free. Alone it gets four fifths of the room, and
# however many routes are greedy, some is left for one that is not.
_GREED = 4


class Room:
    def __init__(self, limit_bytes: int) -> None:
        self._free_bytes = limit_bytes
        self._held_bytes: Counter[str] = Counter()
        self._lock = threading.Lock()

    def admits(self, route: str) -> bool:
        """Blind to the size of what asks, or the samples that are kept would be the short ones."""
        return self._held_bytes[route] < _GREED * self._free_bytes

    def hold(self, route: str, size_bytes: int) -> None:
        """A negative size gives room back."""
        with self._lock:
            self._held_bytes[route] += size_bytes
            self._free_bytes -= size_bytes
