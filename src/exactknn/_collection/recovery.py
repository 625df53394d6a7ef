"""Decides whether a leftover journal or write-ahead log belongs to the file beside it.

SQLite matches them to a database by name alone. If a backup is restored after a crash, it would
apply the old file's pages to the backup. So only read-only connections, which cannot roll back,
open a file before `recover_file` has run.
"""

import contextlib
import os
import sqlite3
import time

from exactknn._collection.connection import run_connected
from exactknn._collection.errors import FILE_ERRORS, BusyError, get_extended_code, is_damage
from exactknn._collection.reading import verify_file
from exactknn._collection.signature import get_stable_signature
from exactknn._runtime.system import sync_file

JOURNAL_SUFFIX = "-journal"
WAL_SUFFIX = "-wal"  # Earlier releases used a write-ahead log.
_WAL_INDEX_SUFFIX = "-shm"

_WAL_FLAG_OFFSET = 19  # This byte of SQLite's file header is 2 in WAL mode, and otherwise 1.


def recover_file(path: str) -> None:
    """Makes ``path`` safe to open for writing. The caller holds the writer lock."""
    if os.path.exists(path + WAL_SUFFIX) and not _is_in_wal_mode(path):
        _verify_main_file(path)
        _remove_files(path + WAL_SUFFIX, path + _WAL_INDEX_SUFFIX)
    if has_hot_journal(path):
        _resolve_hot_journal(path)


def has_hot_journal(path: str) -> bool:
    """Whether a writer died during a commit, which leaves a journal that SQLite would roll back."""
    if not os.path.exists(path + JOURNAL_SUFFIX):
        return False
    try:
        run_connected(path, "mode=ro", lambda cursor: cursor.execute("PRAGMA user_version"))
    except sqlite3.OperationalError as error:
        if get_extended_code(error) == sqlite3.SQLITE_READONLY_ROLLBACK:
            return True
        raise
    return False


def _resolve_hot_journal(path: str) -> None:
    """Rolls the journal back only if the file is not consistent without it.

    A consistent file is a restored backup, or has all or none of the interrupted commit. In each
    case the journal is not needed.
    """
    start_ns = time.time_ns()
    try:
        _verify_main_file(path)
    except FILE_ERRORS as error:
        if not is_damage(error):
            raise
        if get_stable_signature(path, start_ns) is None:  # A backup may still be being copied in.
            raise BusyError("kept changing") from error
        run_connected(path, "mode=rw", lambda cursor: cursor.execute("PRAGMA user_version"))
    else:
        with open(path, "r+b") as file:  # The writer may have died before it synced its pages.
            sync_file(file.fileno())
        _remove_files(path + JOURNAL_SUFFIX)


def _is_in_wal_mode(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(_WAL_FLAG_OFFSET)
        return file.read(1) == b"\x02"


def _verify_main_file(path: str) -> None:
    run_connected(path, "mode=ro&immutable=1", verify_file)


def _remove_files(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
