"""One attempt to read or write a collection's file. `BusyError` asks the caller to try again.

The file uses a rollback journal, so between commits it holds all the data and can be copied.

SQLite's POSIX locks are not enough, because a process loses them when any of its threads closes
the file, as ``shutil.copy`` does. Two rules make that harmless:

- Everything that modifies the file, including recovery, holds the *writer lock*: a ``flock`` on a
  separate lock file, which belongs to one descriptor and is not lost in that way.
- A read uses a read-only connection and verifies checksums. If it fails, it may have overlapped a
  commit, so it is repeated under the writer lock.

On Windows each of SQLite's locks belongs to one handle, so the writer lock does nothing there.
"""

import contextlib
import errno
import os
import sqlite3
import time
from collections.abc import Callable
from sqlite3 import Cursor

from exactknn._collection.connection import OpenMode, run_connected
from exactknn._collection.errors import (
    FILE_ERRORS,
    BusyError,
    IncompatibleFileError,
    WriterBusyError,
    is_busy,
)
from exactknn._collection.recovery import JOURNAL_SUFFIX, WAL_SUFFIX, has_hot_journal, recover_file
from exactknn._collection.schema import is_blank
from exactknn._collection.signature import FileSignature, get_signature, get_stable_signature
from exactknn._runtime.system import lock_temporary_file, remove_unlocked_file

POLL_SECONDS = 0.001

_LOCK_SUFFIX = "-lock"

# PERSIST ends a commit by zeroing the journal's header, which is faster than deleting the file.
# Without cache_spill, changed pages stay in memory, so readers are locked out only by the commit.
_WRITER_PRAGMAS = """
    PRAGMA page_size = 8192;
    PRAGMA journal_mode = PERSIST;
    PRAGMA journal_size_limit = 1048576;
    PRAGMA synchronous = FULL;
    PRAGMA cache_spill = OFF;
"""


def create_file(path: str) -> None:
    """Creates an empty file unless there is one. No other function creates the file."""
    with contextlib.suppress(FileNotFoundError):
        os.lstat(os.path.realpath(path) + JOURNAL_SUFFIX)  # Raises if that name is too long.
    if not os.path.isfile(path):
        run_connected(path, "mode=rwc", lambda cursor: None)
    elif os.path.getsize(path) == 1:  # SQLite would treat it as empty, and overwrite it.
        raise IncompatibleFileError("is not an exactknn collection: file is not a database")


def read_file[T](path: str, action: Callable[[Cursor], T]) -> tuple[T, FileSignature | None]:
    """Runs ``action``, which may run twice, in a read transaction.

    Also returns a signature, if there is one that shows the result to be current while it matches.
    """
    signature = get_stable_signature(path, time.time_ns())
    real_path = os.path.realpath(path)

    def read(cursor: Cursor) -> tuple[T, bool]:
        result = action(cursor.execute("BEGIN"))
        return result, os.path.exists(real_path + WAL_SUFFIX)

    def recover_and_read() -> T:
        recover_file(real_path)
        result, is_in_wal_mode = run_connected(real_path, _select_read_mode(real_path), read)
        if is_in_wal_mode:
            with contextlib.suppress(sqlite3.OperationalError):  # It is read-only, or in use.
                run_connected(real_path, "mode=rw", _leave_wal_mode)
        return result

    if not os.path.exists(real_path + WAL_SUFFIX):
        try:
            result, is_in_wal_mode = run_connected(real_path, "mode=ro", read)
            if not is_in_wal_mode:
                return result, signature
        except FILE_ERRORS as error:
            if is_busy(error):
                raise
    if not os.access(os.path.dirname(real_path), os.W_OK):  # No lock file can be created.
        return recover_and_read(), None
    try:
        return _run_with_writer_lock(real_path, recover_and_read), None
    finally:
        remove_unlocked_file(real_path + _LOCK_SUFFIX)


def _select_read_mode(path: str) -> OpenMode:
    """The mode in which a file that is then rejected stays as it was.

    Closing a writable connection merges a write-ahead log into the file and deletes it. That is
    right only for an empty log, which any connection to a file in WAL mode creates.
    """
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(path + WAL_SUFFIX):
            return "mode=ro"
    return "mode=rw"


def _leave_wal_mode(cursor: Cursor) -> None:
    cursor.execute("PRAGMA journal_mode = DELETE")


def write_file[T](path: str, action: Callable[[Cursor], T], commit_timeout: float) -> T:
    """Runs ``action`` in a write transaction, and commits unless it raises."""
    real_path = os.path.realpath(path, strict=True)

    def recover_and_write() -> T:
        recover_file(real_path)
        signature = get_signature(real_path)
        return run_connected(real_path, "mode=rw", lambda cursor: write(cursor, signature))

    def write(cursor: Cursor, signature: FileSignature) -> T:
        is_blank(cursor)  # Rejects a foreign file before the pragmas can change it.
        try:
            cursor.executescript(_WRITER_PRAGMAS)
        except sqlite3.OperationalError as error:
            if is_busy(error) and os.path.exists(real_path + WAL_SUFFIX):
                raise WriterBusyError(
                    "cannot be written while an earlier release of exactknn or another program "
                    "has it open in WAL mode; close it there. It stayed open"
                ) from error
            raise
        cursor.execute("BEGIN IMMEDIATE")
        if not signature.has_same_content(get_signature(path)):
            raise BusyError("kept changing")
        result = action(cursor)
        _commit(cursor, path, signature, commit_timeout)
        return result

    return _run_with_writer_lock(real_path, recover_and_write)


def _commit(cursor: Cursor, path: str, signature: FileSignature, timeout: float) -> None:
    """Commits, and raises unless the file at ``path`` is still the one that has ``signature``."""
    replaced_error = OSError(
        errno.ESTALE, "the file was replaced during the write, which is not stored", path
    )
    [(page_count,)] = cursor.execute("PRAGMA page_count").fetchall()
    [(page_size,)] = cursor.execute("PRAGMA page_size").fetchall()
    deadline = time.monotonic() + timeout
    while cursor.connection.in_transaction:
        if not signature.has_same_content(get_signature(path)):
            raise replaced_error
        try:
            cursor.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{path} stayed locked by a reader for {timeout} s") from error
            time.sleep(POLL_SECONDS)  # SQLite keeps its pending lock, which stops new readers.
    committed = get_signature(path)
    if not committed.is_same_file(signature):
        raise replaced_error
    if committed.size not in (page_count * page_size, signature.size):
        message = "the file was overwritten during a commit, and mixes both versions; copy it again"
        raise OSError(errno.ESTALE, message, path)


def remove_auxiliary_files(path: str) -> None:
    """Removes the journal and the lock file, unless they are in use or needed for recovery."""
    real_path = os.path.realpath(path)

    def remove_journal() -> None:
        if not os.path.exists(real_path + WAL_SUFFIX) and not has_hot_journal(real_path):
            # On this change of mode SQLite deletes the journal, under its own lock.
            script = "PRAGMA journal_mode = PERSIST; PRAGMA journal_mode = DELETE"
            run_connected(real_path, "mode=rw", lambda cursor: cursor.executescript(script))

    if os.path.exists(real_path + JOURNAL_SUFFIX):
        with contextlib.suppress(OSError, BusyError, *FILE_ERRORS):
            _run_with_writer_lock(real_path, remove_journal)
    remove_unlocked_file(real_path + _LOCK_SUFFIX)


def _run_with_writer_lock[T](path: str, action: Callable[[], T]) -> T:
    def open_or_create(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_CREAT, 0o666)

    # Read access is enough to lock it, so users who share a collection can share its lock file.
    with open(path + _LOCK_SUFFIX, "rb", buffering=0, opener=open_or_create) as lock_file:
        if not lock_temporary_file(lock_file):
            raise WriterBusyError
        return action()
