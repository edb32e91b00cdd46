"""Tells the watch about a route's requests that have not ended, and so have no record yet.

Without this a hang shows only at the deadline, and a slow model's quick errors are judged before
its good answers have come in.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Protocol

from understudy.evaluation.records import OpenSince

# So many open among so many of a variant's consecutive requests. A lone straggler skews nothing.
_SOME, _MOST = (3, 20), (4, 6)
_LOOKED_AT = 500


class OpenRequest(Protocol):
    def is_at_work(self) -> bool:
        """An attempt has sent reasoning or output, and has not been silent for long."""

    def report_if_overdue(self) -> bool: ...


class OpenRequests:
    def __init__(self) -> None:
        # By assigned variant, oldest first: each one's number among that variant's, and arrival.
        self._open: defaultdict[str, dict[OpenRequest, tuple[int, float]]] = defaultdict(dict)
        self._counts: Counter[str] = Counter()

    def add(self, request: OpenRequest, fingerprint: str, at: float) -> None:
        self._counts[fingerprint] += 1
        self._open[fingerprint][request] = self._counts[fingerprint], at

    def remove(self, request: OpenRequest, fingerprint: str) -> None:
        self._open[fingerprint].pop(request, None)

    def report_overdue(self) -> None:
        for requests in self._open.values():
            for request in list(islice(requests, _LOOKED_AT)):
                if request.is_at_work():
                    continue
                if not request.report_if_overdue():
                    # If it is answered, those behind it turn out to be merely slow too.
                    break
                del requests[request]

    def since(self) -> OpenSince:
        oldest = (list(islice(it.values(), _LOOKED_AT)) for it in self._open.values())
        return OpenSince.earliest(map(open_since, oldest))


def open_since(requests: Sequence[tuple[int, float]]) -> OpenSince:
    """Takes the number and arrival of each of one variant's open requests, oldest first."""

    def dense_from(count: int, among: int) -> float:
        spans = zip(requests, requests[count - 1 :], strict=False)
        return next((at for (first, at), (last, _) in spans if last - first < among), math.inf)

    return OpenSince(dense_from(*_SOME), dense_from(*_MOST))
