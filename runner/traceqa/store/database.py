"""The connection to the store's SQLite file."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from traceqa.core.errors import RunStopped, SetupError
from traceqa.store.migrations import MIGRATIONS

_WAIT_SECONDS = 60
# What SQLite answers when a disk is full or read-only. It needs to write even to read a file in WAL mode.
_CANNOT_WRITE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)


class Database:
    """One connection for all of a process's threads. Other processes wait for SQLite's own lock.

    A file that cannot be written to is read through a temporary copy, which refuses writes too.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        self.is_copy = False
        self._open()

    @property
    def is_read_only(self) -> bool:
        """Whether it is permissions or the mount, and not a lack of room, that forbid writing."""
        return self._path.exists() and not all(os.access(path, os.W_OK) for path in (self._path, self._path.parent))

    def reopen(self) -> None:
        """Try again to open the file for writing, as after room was made."""
        self.close()
        self._open()

    def _open(self) -> None:
        try:
            self.is_copy = self.is_read_only
            if not self.is_copy:
                self._open_for_writing()
            if self.is_copy:
                self._open_copy()
        except sqlite3.Error as error:
            raise SetupError(f"Cannot open the store at {self._path.parent}: {error}. Try another --store.") from error

    def _open_for_writing(self) -> None:
        try:
            with ExitStack() as on_failure:
                self._connection = _connect(self._path)
                on_failure.callback(self._connection.close)
                self._connection.execute("PRAGMA synchronous = NORMAL")
                if self._format() < len(MIGRATIONS):
                    self._migrate_file()
                on_failure.pop_all()
        except (sqlite3.Error, RunStopped) as error:
            if not is_failed_write(error) or not self._path.exists():
                raise
            self.is_copy = True

    def _open_copy(self) -> None:
        with ExitStack() as on_failure:
            self._connection = _connect("")  # SQLite deletes a database with no name, even if the process is killed.
            on_failure.callback(self._connection.close)
            _copy(self._path, self._connection)
            self._migrate()
            self._connection.execute("PRAGMA query_only = ON")
            on_failure.pop_all()

    def require_writable(self) -> None:
        """Close the database and raise SetupError, unless it can be written to."""
        if self.is_copy:
            self.close()
            raise self._not_writable()

    def _not_writable(self) -> SetupError:
        if self.is_read_only:
            remedy = "it is read-only. Copy it to a folder of your own, and name that with --store"
        else:
            remedy = "its disk seems to be full. Make room, for example with `traceqa prune`"
        return SetupError(f"Cannot write to the store at {self._path.parent}: {remedy}.")

    def _format(self) -> int:
        version: int = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise SetupError(f"The store at {self._path.parent} was written by a newer traceqa. Upgrade to open it.")
        return version

    def _migrate_file(self) -> None:
        # SQLite does not wait for a lock to change the journal mode, so two new runs must not try at once.
        with self._path.with_suffix(".setup").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._migrate()

    def _migrate(self) -> None:
        with self.transaction():
            for migration in MIGRATIONS[self._format() :]:
                # `executescript` would commit, and a crash could then leave the store between two formats.
                for statement in migration.split(";"):
                    self._connection.execute(statement)
            self._connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @property
    def version(self) -> str:
        """Changes with every write, by this process or another."""
        with self._lock:
            (by_others,) = self.column("PRAGMA data_version")
            return f"{by_others}.{self._connection.total_changes}"

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def query(self, sql: str, /, *values: Any, **named_values: Any) -> list[sqlite3.Row]:
        """Run one statement. Its values are given either by position or by name."""
        with self._lock:
            try:
                return self._connection.execute(sql, named_values or values).fetchall()
            except sqlite3.DatabaseError as error:
                if self.is_copy and is_failed_write(error):
                    raise self._not_writable() from error
                raise RunStopped(f"The store at {self._path.parent} failed: {error}. Is the disk full?") from error

    def column(self, sql: str, /, *values: Any) -> list[Any]:
        """The first value of each row."""
        return [row[0] for row in self.query(sql, *values)]

    def upsert(self, table: str, key: str, row: Mapping[str, Any]) -> None:
        """Insert a row, or update it in its place. Only the row's values may come from outside the package."""
        columns = ", ".join(row)
        updates = ", ".join(f"{column} = excluded.{column}" for column in row)
        self.query(
            f"INSERT INTO {table} ({columns}) VALUES ({placeholders(len(row))}) "
            f"ON CONFLICT ({key}) DO UPDATE SET {updates}",
            *row.values(),
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block's writes happen, or none does. A transaction within another becomes part of it."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.query("BEGIN IMMEDIATE")
            try:
                yield
                self.query("COMMIT")
            finally:
                self._connection.rollback()

    def write_here_or_in_copy(self, write: Callable[[], None]) -> None:
        """Make the writes in one transaction. If the file cannot take them, they are made in a copy of it."""
        if not self.is_copy:
            try:
                with self.transaction():
                    write()
                return
            except RunStopped as error:
                if not is_failed_write(error):
                    raise
            self.close()
            self.is_copy = True
            self._open_copy()
        self.query("PRAGMA query_only = OFF")
        write()
        self.query("PRAGMA query_only = ON")


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


def is_failed_write(error: BaseException) -> bool:
    cause = error.__cause__ or error
    extended_code: int = getattr(cause, "sqlite_errorcode", 0)
    return extended_code & 0xFF in _CANNOT_WRITE


def _copy(path: Path, copy: sqlite3.Connection) -> None:
    """Copy a database, with what a killed process left in its write-ahead log, and change none of its files."""
    if not os.path.exists(f"{path}-wal"):
        _back_up(path, "immutable=1", copy)
        return
    try:
        _back_up(path, "mode=ro", copy)
    except sqlite3.OperationalError:
        # The log has no usable index, so no process is writing. With no locks, SQLite builds the index in memory.
        _back_up(path, "mode=ro&vfs=unix-none", copy, locking_mode="EXCLUSIVE")


def _back_up(path: Path, options: str, copy: sqlite3.Connection, locking_mode: str = "NORMAL") -> None:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True, timeout=_WAIT_SECONDS)) as source:
        source.execute(f"PRAGMA locking_mode = {locking_mode}")
        source.execute("PRAGMA user_version")  # A backup would try for ever where a plain read fails.
        source.backup(copy)


def placeholders(number: int) -> str:
    return ", ".join("?" * number)
