"""A log's requests while they wait to be imported, shuffled by conversation. They are kept in a
temporary database, so that memory does not grow with the log. It never holds unsanitized text."""

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from understudy.evaluation.samples.sample import ROW_BYTES, UNDATED, CleanSample, Skipped
from understudy.policies.errors import ConfigError

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE rows (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, place TEXT, at REAL, size INTEGER,
    site_rank INTEGER, depth INTEGER, turns TEXT, earlier TEXT, conversation TEXT,
    state TEXT CHECK (state IN ('new', 'chosen', 'clean', 'done'))
);
CREATE INDEX by_turns ON rows (turns, at, number);
CREATE TABLE cleaned (number INTEGER PRIMARY KEY, sample BLOB);
"""
_BEFORE = """SELECT conversation FROM rows WHERE turns = ? AND (at, number) <= (?, ?)
    ORDER BY at DESC, number DESC LIMIT 1"""
_ANY = "SELECT conversation FROM rows WHERE turns = ? ORDER BY at, number LIMIT 1"
# A conversation's name is a hash, so this is the shuffle.
_SHUFFLED = "ORDER BY conversation, depth, at, rows.number"


class Noted(NamedTuple):
    number: int
    id: str
    place: str
    at: float
    size_bytes: int
    site_rank: int | None
    depth: int
    # The digest of all its turns, and those of the requests that it may continue.
    turns: str
    earlier: str
    conversation: str


class Cleaned(NamedTuple):
    conversation: str
    number: int
    place: str
    sample: CleanSample | Skipped

    @property
    def size_bytes(self) -> int:
        return ROW_BYTES + len(self.sample.exchange) if isinstance(self.sample, CleanSample) else 0


class Spool:
    """A row is new, then chosen, then clean, and done once it has been stored or skipped."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._last_chosen = db, ""
        db.executescript(_TABLES)

    def add(self, row: Noted) -> bool:
        """False for an id that it has already."""
        adding = "INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'new')"
        return self._db.execute(adding, row).rowcount > 0

    def link_conversations(self) -> None:
        """As the store will, but whatever the log's order: many exports have the newest first."""
        later = "SELECT number, at, earlier FROM rows WHERE earlier != '' ORDER BY depth"
        for number, at, earlier in self._db.execute(later):
            for turns in reversed(earlier.split()):
                found = self._db.execute(_BEFORE, (turns, at, number)).fetchone()
                if found := found or self._db.execute(_ANY, (turns,)).fetchone():
                    linking = "UPDATE rows SET conversation = ? WHERE number = ?"
                    self._db.execute(linking, (found[0], number))
                    break

    def pages(self, size: int) -> Iterator[list[tuple[int, str, str]]]:
        """Of each row's number, id and place."""
        rows = self._db.execute("SELECT number, id, place FROM rows ORDER BY number")
        return iter(lambda: rows.fetchmany(size), [])

    def choose(self, size_bytes: float) -> bool:
        """The next conversations in the shuffle, and the first few requests of each call site."""
        self._last_chosen = ""
        waiting = f"SELECT conversation, size FROM rows WHERE state != 'done' {_SHUFFLED}"
        for conversation, size in self._db.execute(waiting):
            self._last_chosen = conversation
            if (size_bytes := size_bytes - size) < 0:
                break
        self._db.execute(
            """UPDATE rows SET state = 'chosen'
            WHERE state = 'new' AND (conversation <= ? OR site_rank IS NOT NULL)""",
            (self._last_chosen,),
        )
        return bool(self._last_chosen)

    def chosen(self, number: int) -> tuple[str, float, int | None] | None:
        """Its id, time and rank, if it waits to be cleaned."""
        query = "SELECT id, at, site_rank FROM rows WHERE number = ? AND state = 'chosen'"
        row: tuple[str, float, int | None] | None = self._db.execute(query, (number,)).fetchone()
        return row

    def add_clean(self, number: int, sample: CleanSample | Skipped) -> None:
        self._db.execute("INSERT INTO cleaned VALUES (?, ?)", (number, pickle.dumps(sample)))
        self._db.execute("UPDATE rows SET state = 'clean' WHERE number = ?", (number,))

    def shuffled(self) -> Iterator[Cleaned]:
        return self._cleaned(f"conversation <= ? {_SHUFFLED}", self._last_chosen)

    def first_of_sites(self) -> Iterator[Cleaned]:
        return self._cleaned("site_rank IS NOT NULL ORDER BY site_rank, number")

    def _cleaned(self, which: str, *values: str) -> Iterator[Cleaned]:
        rows = self._db.execute(
            f"SELECT conversation, number, place FROM rows WHERE state = 'clean' AND {which}",
            values,
        )
        for conversation, number, place in rows:
            blob = self._db.execute("SELECT sample FROM cleaned WHERE number = ?", (number,))
            yield Cleaned(conversation, number, place, pickle.loads(blob.fetchone()[0]))

    def finish(self, number: int) -> None:
        self._db.execute("UPDATE rows SET state = 'done' WHERE number = ?", (number,))

    def places(self, state: str) -> Iterator[str]:
        return (
            it for (it,) in self._db.execute("SELECT place FROM rows WHERE state = ?", (state,))
        )

    def dated_ids(self) -> Iterator[tuple[float, str]]:
        return self._db.execute("SELECT at, id FROM rows WHERE at > ? ORDER BY at", (UNDATED,))


@contextmanager
def open_spool() -> Iterator[Spool]:
    # With no name, SQLite keeps it in a file that it has already unlinked.
    with closing(sqlite3.connect("")) as db:
        try:
            yield Spool(db)
        except sqlite3.OperationalError as error:
            raise ConfigError(
                f"The import's temporary file cannot be written: {error}. Set TMPDIR to a folder "
                "with room for `sample.max_mb`."
            ) from None
