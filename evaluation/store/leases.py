"""Shares a table's rows among evaluators, so that none is lost and none is done twice.

An evaluator leases rows, and works on them outside any transaction. If it dies, the lease runs out
and another takes them. Only the present holder can settle a row.
"""

import uuid
from typing import Any

import sqlalchemy as sa

Condition = sa.ColumnElement[bool]

# No row is put off for this long, so its time is from before the clock was set back.
_SET_BACK_S = 600


class Leases:
    """One holder's. The table has `leased_to`, and a column for the time at which a row is free."""

    def __init__(self, free_at: sa.ColumnClause[Any], length_s: float, holder: str = "") -> None:
        assert isinstance(free_at.table, sa.Table)
        self._table = free_at.table
        self._free_at = free_at
        self._length_s = length_s
        self._holder = holder or uuid.uuid4().hex
        self.is_ours: Condition = self._table.c.leased_to == self._holder

    def is_free(self, now: float) -> Condition:
        return (self._free_at <= now) | (self._free_at > now + self._length_s + _SET_BACK_S)

    def take(self, which: Condition, now: float) -> sa.Update:
        """Add `returning` to learn which rows were still free."""
        return self._set(which & self.is_free(now), self._holder, now + self._length_s)

    def renew(self, which: Condition, now: float) -> sa.Update:
        return self._set(which & self.is_ours, self._holder, now + self._length_s)

    def settle(self, which: Condition, free_at: float = 0) -> sa.Update:
        """Add `values` for the result. It changes no row that another has taken over."""
        return self._set(which & self.is_ours, None, free_at)

    def _set(self, which: Condition, holder: str | None, free_at: float) -> sa.Update:
        values = {"leased_to": holder, self._free_at.name: free_at}
        return self._table.update().where(which).values(values)
