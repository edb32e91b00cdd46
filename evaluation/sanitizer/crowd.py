"""A name that most of a route's users send belongs to the application, as its assistant's or its
founder's does. It points to none of them, and the task may need it."""

from collections import Counter

from understudy.evaluation.sanitizer.detectors.names import Mention
from understudy.evaluation.sanitizer.text import Detection

_USERS_REMEMBERED, _NAMES_PER_USER = 100, 100
_LEAST_USERS = 20


class Crowd:
    """The names in each recent user's latest request. It holds hashes, and only in memory."""

    def __init__(self) -> None:
        self._latest: dict[int, list[int]] = {}
        self._senders = Counter[int]()

    def without_shared(self, user: str, text: str, found: list[Detection]) -> list[Detection]:
        """Notes what this user sent. A name that is introduced or labelled goes in any case."""
        names = {it: hash(text[it.start : it.end]) for it in found if isinstance(it, Mention)}
        self._forget(hash(user))
        self._latest[hash(user)] = [*dict.fromkeys(names.values())][:_NAMES_PER_USER]
        self._senders.update(self._latest[hash(user)])
        if len(self._latest) > _USERS_REMEMBERED:
            self._forget(next(iter(self._latest)))
        least = max(_LEAST_USERS, len(self._latest) // 2 + 1)
        return [
            it
            for it in found
            if not (isinstance(it, Mention) and self._senders[names[it]] >= least)
        ]

    def _forget(self, user: int) -> None:
        for name in self._latest.pop(user, ()):
            self._senders[name] -= 1
            if not self._senders[name]:
                del self._senders[name]
