"""Reads a store's URL as hosts and other frameworks hand it out."""

import re

import sqlalchemy as sa

from understudy.policies.errors import ConfigError

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?")
# libpq's list of servers, which SQLAlchemy takes only as parameters.
_SEVERAL_HOSTS = re.compile(r"(?P<start>[^/]*//(?:.*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<rest>[^@]*)")
_HOST = re.compile(r"\[?(?P<host>.*?)\]?(?::(?P<port>\d+))?")
# They tune the pool of another client, such as Prisma or asyncpg, and libpq would refuse them.
_FOR_OTHER_CLIENTS = (
    *("pgbouncer", "supa", "connection_limit", "pool_timeout", "socket_timeout"),
    *("statement_cache_size", "prepared_statement_cache_size", "prepare_threshold"),
)
_SSL_MODES = {"true": "require", "false": "disable", "no-verify": "require"}


def parse_url(url: str) -> sa.URL:
    several = _SEVERAL_HOSTS.fullmatch(url) if url.startswith("postgres") else None
    try:
        parsed = sa.make_url(several["start"] + several["rest"] if several else url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed and _POSTGRES.fullmatch(parsed.drivername):
        return _for_libpq(parsed, several["hosts"].split(",") if several else [])
    if parsed and parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return parsed
    raise ConfigError("The store should be sqlite:///FILE or postgresql://USER@HOST/DATABASE.")


def shown_url(url: sa.URL) -> str:
    host = url.host or url.query.get("host")
    shown = url.set(query={}, host=host if isinstance(host, str) and "/" not in host else None)
    return shown.render_as_string(hide_password=True)


def _for_libpq(url: sa.URL, hosts: list[str]) -> sa.URL:
    query = {key: value for key, value in url.query.items() if key not in _FOR_OTHER_CLIENTS}
    if query.get("schema") == "public":
        del query["schema"]
    if mode := query.pop("sslmode", None) or query.get("ssl"):
        query.pop("ssl", None)
        query["sslmode"] = _SSL_MODES.get(str(mode), mode)
    if servers := [found for host in hosts if (found := _HOST.fullmatch(host))]:
        query["host"] = ",".join(server["host"] for server in servers)
        query["port"] = ",".join(server["port"] or "5432" for server in servers)
    listed = query.get("host", "")
    if "," in listed or not isinstance(listed, str):
        # Or the first that answers would be taken, though it is the standby.
        query.setdefault("target_session_attrs", "read-write")
    return url.set(drivername="postgresql+psycopg", query=query)
