"""The tables, header and checksums of the file format, which docs/collection.md describes.

Each item that is stored or removed is one *change*, and changes are numbered from 1. An item's id
is the number of the change that first stored its key, so ids increase and are never reused.
"""

from sqlite3 import Cursor
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest as xxh3

from exactknn._collection.errors import DamagedFileError, IncompatibleFileError

APPLICATION_ID = int.from_bytes(b"EKNN")
FORMAT_VERSION = 1

_TABLE_DEFINITIONS = (
    "CREATE TABLE header (measure TEXT NOT NULL, dtype TEXT NOT NULL, dim INTEGER NOT NULL, "
    "size INTEGER NOT NULL, last_change INTEGER NOT NULL, digest INTEGER NOT NULL, "
    "checksum INTEGER NOT NULL)",
    "CREATE TABLE items (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, "
    "key TEXT NOT NULL UNIQUE, metadata TEXT NOT NULL, vector BLOB NOT NULL)",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, id INTEGER NOT NULL)",
)


class Header(NamedTuple):
    measure: str
    dtype: str = ""  # Empty until dtype= or the first upsert sets it.
    dim: int = 0  # 0 until the first upsert.
    size: int = 0
    last_change: int = 0
    digest: int = 0  # The XOR of the checksums of all items.

    def to_row(self) -> tuple[Any, ...]:
        """The row of the ``header`` table, with its checksum, as a connection returns it."""
        checksum = xxh3(" ".join(map(str, self)).encode()) >> 1
        return (self.measure.encode(), self.dtype.encode(), *self[2:], checksum)


def compute_item_checksum(item_id: int, key: bytes, metadata: bytes, vector: bytes) -> int:
    return xxh3(vector, xxh3(metadata, xxh3(key, item_id))) >> 1  # SQLite's integers are signed.


def is_blank(cursor: Cursor) -> bool:
    """Whether the database is empty. Raises if it holds anything but a supported collection."""
    [(application_id,)] = cursor.execute("PRAGMA application_id").fetchall()
    [(version,)] = cursor.execute("PRAGMA user_version").fetchall()
    definitions = {sql for (sql,) in cursor.execute("SELECT sql FROM sqlite_master").fetchall()}
    if not (application_id or version or definitions):
        return True
    if application_id != APPLICATION_ID:
        raise IncompatibleFileError(
            "is not an exactknn collection, but another program's SQLite database"
        )
    _check_version(version)
    if version < 1 or not definitions.issuperset(map(str.encode, _TABLE_DEFINITIONS)):
        raise DamagedFileError(f"its tables do not match format version {version}")
    return False


def _check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise IncompatibleFileError(
            f"has format version {version}, but this release reads up to {FORMAT_VERSION}; "
            "upgrade exactknn"
        )


def create_tables(cursor: Cursor, header: Header) -> None:
    if is_blank(cursor):  # Another process may have created them first.
        cursor.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        cursor.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        for definition in _TABLE_DEFINITIONS:
            cursor.execute(definition)
        cursor.execute("INSERT INTO header VALUES ('', '', 0, 0, 0, 0, 0)")
        write_header(cursor, header)


def read_header_rows(cursor: Cursor) -> list[tuple[Any, ...]]:
    """The ``header`` table without validation. Every write changes it."""
    return cursor.execute("SELECT * FROM header").fetchall()


def read_header(cursor: Cursor) -> Header:
    # A later release may have converted the file since it was opened.
    _check_version(cursor.execute("PRAGMA user_version").fetchall()[0][0])
    match read_header_rows(cursor):
        case [(bytes(measure), bytes(dtype), *numbers, _) as row]:
            header = Header(measure.decode("latin-1"), dtype.decode("latin-1"), *numbers)
            if header.to_row() == row:
                return header
    raise DamagedFileError("its header does not match its checksum")


def write_header(cursor: Cursor, header: Header) -> None:
    cursor.execute(
        "UPDATE header SET measure = ?, dtype = ?, dim = ?, size = ?, last_change = ?, "
        "digest = ?, checksum = ?",
        (*header, header.to_row()[-1]),
    )
