"""When a caller is sent padding while its race is undecided.

The status line waits for the winner, so that it is true. But OpenRouter pads its waits, and a
client's timeout is usually on each read, so an answer that takes longer than that timeout gets
through without the gateway. Padding therefore begins just before the caller would leave.
"""

import math
from contextlib import suppress

from understudy.gateway.proxy.caller import Caller

# OpenRouter's Python SDK sends a request again after 5 s without a byte.
_IMPATIENT_CLIENT = b"speakeasy-sdk/python"
_IMPATIENT_KEEP_ALIVE_MS = 3500
# Sooner than this, it is a person or a program that has changed its mind.
_SHORTEST_TIMEOUT_MS = 2000
_SAME_WAIT = 0.03
_MOST_CLIENTS = 1000


def keep_alive_ms(caller: Caller, setting_ms: int | None) -> float | None:
    """For a caller that is padded whatever its attempts are doing."""
    if caller.headers.get(b"user-agent", b"").startswith(_IMPATIENT_CLIENT):
        return min(setting_ms or _IMPATIENT_KEEP_ALIVE_MS, _IMPATIENT_KEEP_ALIVE_MS)
    return setting_ms


def stated_timeout_ms(caller: Caller) -> float:
    """As OpenAI's and Anthropic's SDKs send it."""
    headers = caller.headers
    if stated := headers.get(b"x-stainless-read-timeout") or headers.get(b"x-stainless-timeout"):
        with suppress(ValueError):
            if (seconds := float(stated)) > 0:
                return seconds * 1000
    return math.inf


class SeenTimeouts:
    """The timeouts of clients that state none. Only a timer leaves twice after the same wait."""

    def __init__(self) -> None:
        # By route and user agent: the last wait, and the timeout if one has been seen.
        self._clients: dict[int, tuple[float, float]] = {}

    def timeout_ms(self, route: str, caller: Caller) -> float:
        known = self._clients and self._clients.get(_client(route, caller))
        return known[1] if known else math.inf

    def note_leaving(self, route: str, caller: Caller, waited_ms: float) -> None:
        """For a caller that had been sent nothing."""
        if waited_ms < _SHORTEST_TIMEOUT_MS:
            return
        client = _client(route, caller)
        last_ms, timeout_ms = self._clients.pop(client, (0, math.inf))
        if math.isclose(last_ms, waited_ms, rel_tol=_SAME_WAIT):
            timeout_ms = min(timeout_ms, waited_ms)
        self._clients[client] = waited_ms, timeout_ms
        if len(self._clients) > _MOST_CLIENTS:
            del self._clients[next(iter(self._clients))]


def _client(route: str, caller: Caller) -> int:
    return hash((route, caller.headers.get(b"user-agent")))
