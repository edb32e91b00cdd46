"""What needs psycopg itself, which only the `postgres` extra installs."""

import time
from collections.abc import Iterable
from typing import Any

import psycopg

from understudy.policies.errors import ConfigError


class _ImpatientConnection(psycopg.Connection[Any]):
    """Gives up on a server that says nothing. TCP's own limits do not notice a pooler or a proxy
    that is up while what lies behind it is gone."""

    silence_limit_s = 10.0

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._in_time(gen), *arguments, **options)

    def _in_time(self, steps: Any) -> Any:
        heard_at = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                # psycopg also resumes us, with nothing ready, several times a second.
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() > heard_at + self.silence_limit_s:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(
                        f"the server has said nothing for {self.silence_limit_s:g} s"
                    )
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


def connect(_dialect: Any, _record: Any, arguments: Any, options: Any) -> psycopg.Connection[Any]:
    return _ImpatientConnection.connect(*arguments, **options, prepare_threshold=None)


def check_parameters(names: Iterable[str]) -> None:
    """Now, since at each connection it would look like an outage."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if unknown := sorted(set(names) - known):
        raise ConfigError(
            f"The store's URL has the parameter {unknown[0]}, which PostgreSQL's client does not "
            "know. Remove it."
        )
