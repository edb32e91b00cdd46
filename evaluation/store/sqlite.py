"""The store in a file of its own.

SQLite needs free space even to delete. So a reserve lies beside the file, which a purge on a full
disk gives up to work in.
"""

import os
import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from understudy.policies.errors import ConfigError

_LOCK_WAIT_S = 10
_RESERVE_BYTES = 16 * 2**20
_OPENING_BYTES = 2**18
_PAGES_PER_STEP = 256
_PRAGMAS = (
    *("synchronous = NORMAL", "secure_delete = ON", "foreign_keys = ON"),
    # A purge must first copy the log into the file, so it stays well under the reserve.
    "wal_autocheckpoint = 500",
    # Or the write-ahead log would stay as large as it ever was.
    f"journal_size_limit = {8 * 2**20}",
)


class _OpenFile:
    """Sees a backup being copied over the store, after which SQLite would write on and damage it.

    A process has one for each file, since closing any descriptor gives up all its locks on it.
    """

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._changes = b""
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def has_gone_back(self) -> bool:
        # Taken first, since another thread may read a later count meanwhile.
        earlier = self._changes
        # The header's count of changes, high byte first.
        changes = os.pread(self._descriptor, 4, 24)
        self._changes = max(changes, self._changes)
        return changes < earlier


_open_files = weakref.WeakValueDictionary[tuple[int, int], _OpenFile]()
_opening = threading.Lock()


class SqliteBackend:
    def __init__(self, url: sa.URL, options: Mapping[str, Any]) -> None:
        self._path = Path(url.database or "")
        self._reserve = self._beside("-reserve")
        self._file: tuple[int, int] | None = None
        self._open_file: _OpenFile | None = None
        # SQLite's waiters poll, and among many threads one may never get its turn.
        self._turn = threading.Lock()
        connecting = {"timeout": _LOCK_WAIT_S, "isolation_level": None}
        # A connection costs little, and one that is waited for can hold up a transaction.
        self.engine = sa.create_engine(url, connect_args=connecting, max_overflow=-1, **options)
        sa.event.listen(self.engine, "connect", _configure)
        # The last connection to close folds the log into the file, which can then be copied alone.
        weakref.finalize(self, self.engine.dispose)

    def create(self) -> None:
        """The file appears whole and already in WAL mode, which racing processes could not set."""
        path = self._path
        try:
            if path.exists():
                return self._make_room_to_open()
            # A new file would take the log for its own, and spoil it for the one that is away.
            if self._beside("-wal").exists() and not path.exists():
                raise ConfigError(
                    f"{path} is missing, but its log is still there. Put the file back, or stop "
                    f"Understudy and remove {path.name}-wal and {path.name}-shm to start afresh."
                )
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.NamedTemporaryFile(dir=path.parent) as new, suppress(FileExistsError):
                with closing(sqlite3.connect(new.name)) as connection:
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                    connection.execute("PRAGMA journal_mode = WAL")
                # SQLite gives its WAL and index files the mode of this one, which is 0600.
                os.link(new.name, path)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(
                f"{path}: cannot create the store: {getattr(error, 'strerror', error)}. "
                "Point `store` or UNDERSTUDY_STORE at a folder that can be written."
            ) from None

    def read(self) -> AbstractContextManager[sa.Connection]:
        self._check_file()
        return self.engine.connect()

    @contextmanager
    def write(self, _lock: str | None, *, is_long: bool = False) -> Iterator[sa.Connection]:
        if not self._turn.acquire(timeout=_LOCK_WAIT_S):
            raise _unusable("database is locked")
        try:
            self._check_file()
            with self.engine.begin() as db:
                # A transaction that reads first could not wait for the write lock later.
                db.exec_driver_sql("BEGIN IMMEDIATE")
                yield db
                self._check_file()
        finally:
            self._turn.release()

    def check_writable(self) -> None:
        """Raises StoreError, within seconds, with what keeps a gateway from writing."""
        self._check_file()
        try:
            with closing(sqlite3.connect(self._path, timeout=1, isolation_level=None)) as db:
                db.execute("BEGIN IMMEDIATE")
                db.execute("DELETE FROM gateways WHERE 0")
        except sqlite3.Error as error:
            raise _unusable(str(error)) from None
        self._check_space()

    def size_bytes(self) -> int:
        size = 0
        for ending in ("", "-wal"):
            with suppress(OSError):
                size += self._beside(ending).stat().st_size
        return size

    def keep_reserve(self) -> None:
        """Call it before adding samples. Raises StoreError where they would take the last of the
        disk, which records and rollbacks need more."""
        try:
            size = self._check_space()
            if missing := max(0, size - self._reserved_bytes()):
                self._reserve.touch(0o600)
                with self._reserve.open("ab") as reserve:
                    # Random, since a file system may compress zeros to nothing.
                    reserve.write(os.urandom(missing))
        except OSError as error:
            raise _unusable(error.strerror or "the disk cannot be written") from None

    def release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()

    def empty_log(self) -> bool:
        """False where another program's transaction keeps it from that."""
        with self.read() as db:
            return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]

    def rewrite(self, _tables: Collection[sa.Table]) -> bool:
        """Drops the stale copies that moving rows leaves in live pages, and gives space back."""
        with self.read() as db:
            # A VACUUM needs room for all that is left, which these small steps make first.
            free_pages = db.exec_driver_sql("PRAGMA freelist_count").scalar_one()
            is_short = shutil.disk_usage(self._path.parent).free < 2 * self.size_bytes()
            driver: Any = db.connection.driver_connection
            for _ in range(0, free_pages if is_short else 0, _PAGES_PER_STEP):
                with suppress(sqlite3.Error):
                    driver.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
                if not self.empty_log():
                    return False
            # The stores of release 0.1.0 could not shrink in steps.
            db.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
            db.exec_driver_sql("VACUUM")
        return self.empty_log()

    def _check_file(self) -> None:
        """SQLite would go on writing to a file that nobody else can open. Nor is another file at
        its path taken up unasked, since an empty or older ledger would change who serves."""
        file = None
        with suppress(OSError):
            stat = self._path.stat()
            file = stat.st_dev, stat.st_ino
        self._file = self._file or file
        if file != self._file:
            raise _unusable(f"{self._path} was removed or replaced. Put it back")
        if file and not self._open_file:
            with _opening, suppress(OSError):
                self._open_file = _open_files[file] = _open_files.get(file) or _OpenFile(self._path)
        if self._open_file and self._open_file.has_gone_back():
            raise _unusable(
                f"{self._path} was overwritten while in use. Stop Understudy, remove any "
                f"{self._path.name}-wal and {self._path.name}-shm, and copy the backup again"
            )

    def _make_room_to_open(self) -> None:
        """Even a reader needs the log's index, which the last process to close it has removed."""
        if (
            not self._beside("-shm").exists()
            and shutil.disk_usage(self._path).free < _OPENING_BYTES
        ):
            with suppress(OSError):
                os.truncate(self._reserve, max(0, self._reserved_bytes() - _OPENING_BYTES))

    def _check_space(self) -> int:
        """Returns the size of the reserve."""
        disk = shutil.disk_usage(self._path.parent)
        size = min(_RESERVE_BYTES, disk.total // 8)
        # A reserve that is missing may have been given up by a purge that is still at work.
        if disk.free + self._reserved_bytes() < 2 * size:
            raise _unusable("the disk is nearly full")
        return size

    def _reserved_bytes(self) -> int:
        with suppress(OSError):
            return self._reserve.stat().st_size
        return 0

    def _beside(self, ending: str) -> Path:
        return self._path.with_name(self._path.name + ending)


def _configure(connection: Any, _record: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _unusable(why: str) -> sa.exc.OperationalError:
    return sa.exc.OperationalError(None, None, sqlite3.OperationalError(why))
