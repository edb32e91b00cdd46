"""Makes one user, or one request that is sent again and again, count once.

Every detector takes its outcomes to be independent. Someone who keeps asking what no model can
answer would otherwise raise an alert alone, and roll a variant back. A fault is a user's
own for as long as the other users do not share it, however that user's good and bad are mixed.
"""

from statistics import fmean

from msgspec import Struct

_REMEMBERED = 128
# A request that is hard for a model still gets a good answer now and then.
_GOOD_TO_FORGET = 5
# Of one user's outcomes, and of everybody's.
_LATEST = 20
# The others share a user's fault if they go wrong at least this share as often, and not just once.
_SHARED, _FEWEST_SHARED = 0.7, 2
_LEAST_LEAD, _MOST_LEAD = 50, 200
_NEARLY_ALL = 0.8


class RepeatKeys(Struct, frozen=True):
    """Opaque hashes of a request's content and of who sent it."""

    request: str | None = None
    user: str | None = None


class Repeats(Struct):
    """Those whose bad outcome on one signal has been counted, oldest first."""

    # With the good outcomes that each has had since.
    requests: dict[str, int | None] = {}
    # With the latest outcomes of each since then. An earlier release kept none.
    users: dict[str, list[bool] | None] = {}
    # Who had the latest outcomes, and whether each was bad.
    latest: list[tuple[str | None, bool]] = []

    @property
    def latest_users(self) -> list[str | None]:
        return [user for user, _ in self.latest]

    def remembers(self, keys: RepeatKeys) -> bool:
        return keys.request in self.requests or keys.user in self.users

    def includes(self, keys: RepeatKeys) -> bool:
        """Whether a bad outcome would be a repeat."""
        return keys.request in self.requests or self._is_own_fault(keys.user)

    def observe(self, bad: bool, keys: RepeatKeys) -> bool:
        """Takes an outcome, and says whether it repeats a bad one."""
        request, is_repeat = keys.request, bad and self.includes(keys)
        if not (bad and request in self.requests):
            self._note_user(keys.user, bad)
        if bad and request is not None:
            self.requests.pop(request, None)
            self.requests[request] = 0
        elif request in self.requests:
            good = self.requests[request] = (self.requests[request] or 0) + 1
            if good >= _GOOD_TO_FORGET:
                del self.requests[request]
        for remembered in (self.requests, self.users) if bad else ():
            while len(remembered) > _REMEMBERED:
                del remembered[next(iter(remembered))]
        return is_repeat

    def forget_user(self, user: str) -> None:
        self.users.pop(user, None)
        self.latest[:] = [it for it in self.latest if it[0] != user]

    def _note_user(self, user: str | None, bad: bool) -> None:
        self.latest.append((user, bad))
        del self.latest[:-_LATEST]
        if user is not None and (bad or user in self.users):
            outcomes = [*self._outcomes(user), bad][-_LATEST:]
            self.users.pop(user, None)
            if any(outcomes):
                self.users[user] = outcomes

    def _outcomes(self, user: str) -> list[bool]:
        return (self.users[user] or [True]) if user in self.users else []

    def _is_own_fault(self, user: str | None) -> bool:
        """Each of the others has one vote, and so has each request that names nobody."""
        if user not in self.users:
            return False
        named = {it for it, _ in self.latest if it is not None and it != user}
        others = [self._outcomes(it) or [False] for it in named]
        others += [[bad] for it, bad in self.latest if it is None]
        if sum(map(sum, others)) < _FEWEST_SHARED:
            return True
        return fmean(map(fmean, others)) < _SHARED * fmean(self._outcomes(user))


class Majority(Struct, array_like=True):
    """Finds a user, or a request, that has had most of a route's good answers (Boyer and Moore).

    That is an application's one id, or its health probe. If it begins to fail, the route has.
    """

    key: str | None = None
    lead: int = 0
    seen: int = 0

    def observe(self, key: str | None) -> None:
        self.seen = min(self.seen + 1, _MOST_LEAD)
        if not self.lead:
            self.key = key
        self.lead = min(self.lead + 1, _MOST_LEAD) if key == self.key else self.lead - 1

    def is_alone(self, key: str | None) -> bool:
        """Nearly all of the good answers so far, if there were any, were this one's."""
        return (key == self.key or not self.lead) and self.lead >= _NEARLY_ALL * self.seen

    def without(self, key: str | None) -> str | None:
        """`key`, unless it is the majority's."""
        return None if key == self.key and self.lead >= _LEAST_LEAD else key
