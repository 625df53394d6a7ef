"""Runs reads and writes on a collection's database, with locks, retries and timeouts.

Work is passed in as a function, so that each lock or transaction is released by a ``with`` or
``finally`` that directly calls a built-in. Ctrl-C can interrupt a context manager written in
Python before it releases anything.
"""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from sqlite3 import Cursor

from exactknn._collection import file
from exactknn._collection.connection import open_connection
from exactknn._collection.errors import (
    FILE_ERRORS,
    BusyError,
    WriterBusyError,
    is_busy,
    is_damage,
    translate_error,
)
from exactknn._collection.locks import CollectionLocks, get_reentry_guard
from exactknn._collection.signature import FileSignature, get_signature, get_stable_signature

# Reads and commits wait for each other at least this long, so that a short timeout, which is meant
# for competing writers, does not make ordinary reads fail.
_MIN_READ_TIMEOUT_SECONDS = 5.0


def open_database(path: str | os.PathLike[str] | None, timeout: float) -> Database:
    if path in (None, ":memory:"):
        return MemoryDatabase()
    # Symbolic links are resolved by each call, so the collection follows a link that is changed.
    return FileDatabase(str(Path(os.fsdecode(path)).absolute()), timeout)


class Database(ABC):
    def __init__(self, path: str | None) -> None:
        self.path = path
        self.locks = CollectionLocks(reads_wait_for_writes=path is None)
        self._is_closed = False

    @abstractmethod
    def read[T](self, action: Callable[[], T]) -> T:
        """Runs ``action`` under the read lock, more than once if a `query` in it is blocked."""

    @abstractmethod
    def query[T](self, action: Callable[[Cursor], T]) -> tuple[T, FileSignature | None]:
        """Within `read`, runs ``action`` in a transaction. The signature is for `is_unchanged`."""

    @abstractmethod
    def is_unchanged(self, signature: FileSignature | None) -> bool:
        """True only if the result of the `query` that returned ``signature`` is still current."""

    @abstractmethod
    def write[T](self, action: Callable[[Cursor], T]) -> T:
        """Runs ``action`` as the only writer, and commits unless it raises."""

    @abstractmethod
    def _release_resources(self) -> None:
        """The caller holds the write lock."""

    def close(self) -> None:
        with get_reentry_guard(), self.locks.write, self.locks.read:
            self._is_closed = True
            self._release_resources()

    def finalize(self) -> None:
        """Cleans up at garbage collection or exit, where waiting for a lock could deadlock."""
        if self.locks.write.acquire(blocking=False):
            try:
                self._release_resources()
            finally:
                self.locks.write.release()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("the collection is closed")


class MemoryDatabase(Database):
    def __init__(self) -> None:
        super().__init__(None)
        self._connection = open_connection(":memory:")
        # With one cursor, each statement ends the previous one, even if an exception left it open.
        self._cursor = self._connection.cursor()

    def read[T](self, action: Callable[[], T]) -> T:
        with get_reentry_guard(), self.locks.read:
            self._check_open()
            try:
                return action()
            except FILE_ERRORS as error:
                raise translate_error(error, None) from error

    def query[T](self, action: Callable[[Cursor], T]) -> tuple[T, None]:
        with self._connection:
            return action(self._cursor.execute("BEGIN")), None

    def is_unchanged(self, signature: FileSignature | None) -> bool:
        return False

    def write[T](self, action: Callable[[Cursor], T]) -> T:
        return self.read(lambda: self.query(action)[0])  # One lock and one connection serve both.

    def _release_resources(self) -> None:
        self._connection.close()


class FileDatabase(Database):
    path: str

    def __init__(self, path: str, timeout: float) -> None:
        super().__init__(path)
        self._write_timeout = timeout
        self._read_timeout = max(timeout, _MIN_READ_TIMEOUT_SECONDS)
        self._has_written = False
        self.read(lambda: file.create_file(path))

    def read[T](self, action: Callable[[], T]) -> T:
        def attempt_read() -> T:
            with get_reentry_guard(), self.locks.read:
                self._check_open()
                return action()

        return self._retry_while_busy(attempt_read, self._read_timeout)

    def query[T](self, action: Callable[[Cursor], T]) -> tuple[T, FileSignature | None]:
        return file.read_file(self.path, action)

    def is_unchanged(self, signature: FileSignature | None) -> bool:
        return signature is not None and signature == get_signature(self.path)

    def write[T](self, action: Callable[[Cursor], T]) -> T:
        deadline = time.monotonic() + self._write_timeout

        def attempt_write() -> T:
            remaining_seconds = min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
            with get_reentry_guard():
                try:
                    if not self.locks.write.acquire(timeout=remaining_seconds):
                        raise WriterBusyError
                    self._check_open()
                    self._has_written = True
                    return file.write_file(self.path, action, self._read_timeout)
                finally:
                    # Ctrl-C can arrive just after acquire() returns, so no flag could record it.
                    try:  # noqa: SIM105
                        self.locks.write.release()
                    except RuntimeError:  # It was not acquired.
                        pass

        return self._retry_while_busy(attempt_write, self._write_timeout)

    def _retry_while_busy[T](self, attempt: Callable[[], T], writer_timeout: float) -> T:
        """Holds no lock between attempts, so other threads and ``fork`` can proceed."""
        start_time = time.monotonic()
        while True:
            try:
                return self._run_attempt(attempt)
            except BusyError as error:
                is_writer = isinstance(error, WriterBusyError)
                timeout = writer_timeout if is_writer else self._read_timeout
                if time.monotonic() - start_time >= timeout:
                    raise TimeoutError(f"{self.path} {error} for {timeout} s") from error
            time.sleep(file.POLL_SECONDS)

    def _run_attempt[T](self, attempt: Callable[[], T]) -> T:
        start_ns = time.time_ns()
        try:
            return attempt()
        except FILE_ERRORS as error:
            if is_busy(error):
                raise WriterBusyError from error
            # A file that is being overwritten in place looks damaged until the copy is complete.
            if is_damage(error) and get_stable_signature(self.path, start_ns) is None:
                raise BusyError("kept changing") from error
            raise translate_error(error, self.path) from error

    def _release_resources(self) -> None:
        if self._has_written:
            self._has_written = False
            file.remove_auxiliary_files(self.path)
