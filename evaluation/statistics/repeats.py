"""Makes one user, or one request that is sent again and again, count once.

Every detector takes its outcomes to be independent. Someone who keeps asking what no model can
answer would otherwise raise an alert alone, and roll a variant back.
"""

from msgspec import Struct

_REMEMBERED = 128
# A request that is hard for a model still gets a good answer now and then.
_GOOD_TO_FORGET = 5
# When this many users fail with no good outcome between them, the fault is no one user's. Otherwise
# a route with a handful of users could never show that it is broken for all of them.
_EVERYONE = 3
_LEAST_LEAD, _MOST_LEAD = 50, 200


class RepeatKeys(Struct, frozen=True):
    """Opaque hashes of a request's content and of who sent it."""

    request: str | None = None
    user: str | None = None


class Repeats(Struct):
    """Those whose bad outcome on one signal has been counted, oldest first."""

    # With the good outcomes that each has had since.
    requests: dict[str, int | None] = {}
    users: dict[str, None] = {}
    # The first few users to have had a bad outcome since anybody had a good one.
    users_in_a_row: list[str] = []

    def includes(self, keys: RepeatKeys) -> bool:
        is_one_users = keys.user in self.users and len(self.users_in_a_row) < _EVERYONE
        return is_one_users or keys.request in self.requests

    def observe(self, bad: bool, keys: RepeatKeys) -> bool:
        """Takes an outcome, and says whether it repeats a bad one."""
        request, user = keys.request, keys.user
        if not bad:
            if request in self.requests:
                good = self.requests[request] = (self.requests[request] or 0) + 1
                if good >= _GOOD_TO_FORGET:
                    del self.requests[request]
            self.users.pop(user or "", None)
            self.users_in_a_row.clear()
            return False
        is_repeat = self.includes(keys)
        if request is not None:
            self.requests.pop(request, None)
            self.requests[request] = 0
        if user is not None:
            self.users.pop(user, None)
            self.users[user] = None
            if user not in self.users_in_a_row and len(self.users_in_a_row) < _EVERYONE:
                self.users_in_a_row.append(user)
        for remembered in (self.requests, self.users):
            while len(remembered) > _REMEMBERED:
                del remembered[next(iter(remembered))]
        return is_repeat

    def forget_user(self, user: str) -> None:
        self.users.pop(user, None)
        self.users_in_a_row[:] = [it for it in self.users_in_a_row if it != user]


class Majority(Struct, array_like=True):
    """Finds a user, or a request, that has had most of a route's good answers (Boyer and Moore).

    That is an application's one id, or its health probe. If it begins to fail, the route has.
    """

    key: str | None = None
    lead: int = 0

    def observe(self, key: str | None) -> None:
        if not self.lead:
            self.key = key
        self.lead = min(self.lead + 1, _MOST_LEAD) if key == self.key else self.lead - 1

    def without(self, key: str | None) -> str | None:
        """`key`, unless it is the majority's."""
        return None if key == self.key and self.lead >= _LEAST_LEAD else key
