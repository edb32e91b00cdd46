"""A bounded queue in front of the store, which keeps its items until they are written."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from understudy.evaluation.store.database import is_outage
from understudy.gateway.telemetry import metrics

ItemT = TypeVar("ItemT")

_BATCH = 1000


class WriteBuffer(Generic[ItemT]):
    """The event loop adds, and one thread at a time writes."""

    def __init__(
        self,
        name: str,
        limit: int,
        write: Callable[[list[ItemT]], object],
        weigh: Callable[[ItemT], int] = lambda _: 1,
    ) -> None:
        self._limit = limit
        self._write = write
        self._weigh = weigh
        self._items: list[ItemT] = []
        self._weight = 0
        self._lock = threading.Lock()
        self._dropped = metrics.dropped.of(name)

    def add(self, items: Sequence[ItemT]) -> None:
        with self._lock:
            if self._weight >= self._limit:
                self._dropped.inc(len(items))
            else:
                self._items += items
                self._weight += sum(map(self._weigh, items))

    def write(self) -> None:
        """Blocks. After an outage, the next call writes the same items."""
        for _ in range(0, len(self._items), _BATCH):
            batch = self._items[:_BATCH]
            try:
                self._write(batch)
            except Exception as error:
                if not is_outage(error):
                    # It would fail the same way for ever, and hold up everything behind it.
                    self._dropped.inc(len(batch))
                    self._remove(batch)
                raise
            self._remove(batch)

    def _remove(self, batch: list[ItemT]) -> None:
        with self._lock:
            del self._items[: len(batch)]
            self._weight -= sum(map(self._weigh, batch))
