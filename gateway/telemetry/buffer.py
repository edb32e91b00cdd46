"""A bounded queue in front of the store, which keeps its items until they are written."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from understudy.evaluation.records import RECORD_BYTES, RequestRecord
from understudy.evaluation.store.database import is_outage
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained

ItemT = TypeVar("ItemT")

_BATCH = 1000


def in_records(record: RequestRecord) -> int:
    """Weighs an outsize record as several, so that a queue's limit is one in bytes too."""
    return record.size_bytes // RECORD_BYTES


class WriteBuffer(Generic[ItemT]):
    """The event loop adds, and one thread at a time writes."""

    def __init__(
        self,
        name: str,
        limit: int,
        write: Callable[[list[ItemT]], object],
        weigh: Callable[[ItemT], int] = lambda _: 1,
        batch_weight: int = _BATCH,
        on_removed: Callable[[list[ItemT]], object] = lambda _: None,
    ) -> None:
        self._name = name
        self._limit = limit
        self._write = write
        self._weigh = weigh
        self._batch_weight = batch_weight
        self._on_removed = on_removed
        self._items: list[ItemT] = []
        self._weight = 0
        # The sizes of the next batches. A batch that failed is offered again exactly as it was,
        # so that the store can tell whether it has it already.
        self._planned: list[int] = []
        self._lock = threading.Lock()
        self._dropped = metrics.dropped.of(name)

    def add(self, items: Sequence[ItemT]) -> None:
        with self._lock:
            if self._weight >= self._limit:
                self._dropped.inc(len(items))
                self._on_removed(list(items))
            else:
                self._items += items
                self._weight += sum(map(self._weigh, items))

    def write(self) -> None:
        """Blocks. Raises only in an outage, after which the next call writes the same items."""
        left = len(self._items)
        while left > 0:
            self._planned = self._planned or [self._next_size()]
            batch = self._items[: self._planned[0]]
            try:
                self._write(batch)
            except Exception as error:
                if is_outage(error):
                    raise
                if len(batch) > 1:
                    # By halves, so that only the items at fault are lost.
                    self._planned[:1] = [len(batch) // 2, len(batch) - len(batch) // 2]
                    continue
                self._dropped.inc()
                with contained(self._name):
                    raise
            del self._planned[0]
            self._remove(batch)
            left -= len(batch)

    def _next_size(self) -> int:
        size = weight = 0
        for item in self._items[:_BATCH]:
            size, weight = size + 1, weight + self._weigh(item)
            if weight >= self._batch_weight:
                break
        return size

    def _remove(self, batch: list[ItemT]) -> None:
        with self._lock:
            del self._items[: len(batch)]
            self._weight -= sum(map(self._weigh, batch))
            self._on_removed(batch)
