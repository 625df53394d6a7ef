"""Opens SQLite connections. A connection to a file lasts for one call.

So an idle collection holds no lock or file descriptor, no page cache can become stale, and each
call opens the file that is at the path now.
"""

import os
import sqlite3
from collections.abc import Callable
from sqlite3 import Cursor
from typing import Literal
from urllib.parse import quote

# The query of the URI. "immutable=1" reads the main file alone, ignoring journals and locks.
type OpenMode = Literal["mode=ro", "mode=rw", "mode=rwc", "mode=ro&immutable=1"]


def open_connection(uri: str) -> sqlite3.Connection:
    # With timeout=0 SQLite never waits for a lock. Python polls, which Ctrl-C can interrupt.
    connection = sqlite3.connect(
        uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.text_factory = bytes
    return connection


def run_connected[T](path: str, mode: OpenMode, action: Callable[[Cursor], T]) -> T:
    """Runs ``action`` on a new connection. A transaction that it leaves open is rolled back."""
    # Path.as_uri would turn the start of a Windows path such as \\?\C:\ into a host name.
    connection = open_connection(f"file:{quote(os.fsencode(path))}?{mode}")
    try:
        cursor = connection.cursor()
        try:
            # On macOS only this flushes the drive's cache. A connection that never commits can
            # still write, when it rolls back a journal or checkpoints a write-ahead log.
            cursor.execute("PRAGMA fullfsync = ON")
            return action(cursor)
        finally:
            cursor.close()  # An unfinished statement would keep the file locked after closing.
    finally:
        connection.close()
