"""Keeps a process's replica up to date with the database, and checks the database's settings."""

from collections.abc import Callable
from sqlite3 import Cursor

from exactknn._collection import schema
from exactknn._collection.database import Database
from exactknn._collection.errors import IncompatibleFileError
from exactknn._collection.replica import IndexFactory, Replica
from exactknn._collection.schema import Header
from exactknn._collection.signature import FileSignature


class Synchronizer:
    """``measure`` and ``dtype`` are the settings that the caller requires, or empty for any."""

    def __init__(
        self,
        database: Database,
        create_index: IndexFactory,
        measure: str,
        dtype: str,
    ) -> None:
        self._database, self._create_index = database, create_index
        self._measure, self._dtype = measure, dtype
        self._replica: Replica | None = None
        # Each is current for as long as the file has the signature that is kept with it.
        self._replica_signature: FileSignature | None = None
        self._header = Header("")
        self._header_signature: FileSignature | None = None

    def load_replica(self) -> bool:
        """Reads the whole database. Returns False if it has no tables yet."""

        def load(cursor: Cursor) -> Replica | None:
            return None if schema.is_blank(cursor) else self._update_replica(cursor)

        return self._database.read(lambda: self._database.query(load)[0] is not None)

    def drop_replica(self) -> None:
        self._replica = None

    def read_replica[T](self, action: Callable[[Replica], T]) -> T:
        """Runs ``action`` under the read lock, on a replica that has every committed write."""

        def read() -> T:
            if self._replica is not None and self._database.is_unchanged(self._replica_signature):
                return action(self._replica)
            replica, self._replica_signature = self._database.query(self._update_between_scans)
            return action(replica)

        return self._database.read(read)

    def read_replica_in_write[T](self, cursor: Cursor, action: Callable[[Replica], T]) -> T:
        """`read_replica` for a write transaction that has not changed anything yet."""
        with self._database.locks.read:
            return action(self._update_replica(cursor))

    def get_header(self) -> Header:
        """The current header. Unlike `read_replica`, this never reads items."""

        def read() -> Header:
            if not self._database.is_unchanged(self._header_signature):
                self._header, self._header_signature = self._database.query(self.read_header)
            return self._header

        return self._database.read(read)

    def read_header(self, cursor: Cursor) -> Header:
        header = schema.read_header(cursor)
        if self._measure not in ("", header.measure):
            raise IncompatibleFileError(f"has measure {header.measure!r}, not {self._measure!r}")
        if self._dtype and header.dtype not in ("", self._dtype):
            raise IncompatibleFileError(f"has dtype {header.dtype}, not {self._dtype}")
        return header

    def _update_between_scans(self, cursor: Cursor) -> Replica:
        """Waits for running scans outside the read transaction, where it blocks no commit."""
        if self._replica is not None:
            if schema.read_header_rows(cursor) == self._replica.header_rows:
                return self._replica
            if self._replica.active_scans:
                cursor.execute("ROLLBACK")
                self._wait_for_scans()
                cursor.execute("BEGIN")
        return self._update_replica(cursor)

    def _wait_for_scans(self) -> None:
        if self._replica is not None and not self._replica.wait_for_scans():
            self._replica = None  # A long scan keeps the old replica, and delays no other read.

    def _update_replica(self, cursor: Cursor) -> Replica:
        if (
            self._replica is not None
            and schema.read_header_rows(cursor) == self._replica.header_rows
        ):
            return self._replica
        header = self.read_header(cursor)
        self._wait_for_scans()
        # If the update is interrupted, the next call reads the whole file.
        replica, self._replica, self._replica_signature = self._replica, None, None
        if replica is None or not replica.apply_changes(cursor, header):
            del replica  # Frees its memory before the next one is read.
            replica = Replica(cursor, header, self._create_index)
        self._replica = replica
        return replica
