"""Reads items from the database, and verifies their checksums."""

from functools import reduce
from operator import xor
from sqlite3 import Cursor
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3

from exactknn._collection.errors import DamagedFileError
from exactknn._collection.schema import Header, compute_item_checksum, is_blank, read_header
from exactknn._numeric.dtypes import STORAGE_DTYPES
from exactknn._types import Array

_CHUNK_BYTES = 2**18  # Rows fetched at a time. They are verified and copied while still in cache.
_ROW_OVERHEAD_BYTES = 256  # An estimate for a row's key and metadata.


class ItemRows(NamedTuple):
    """The columns of some rows of the ``items`` table, in ascending order of id."""

    ids: list[int]
    checksums: list[int]
    keys: list[str]
    metadata: list[bytes]
    vectors: Array


def verify_file(cursor: Cursor) -> None:
    """Raises unless the database is blank, or a collection that passes every check."""
    if not is_blank(cursor):
        read_all_items(cursor, read_header(cursor))


def read_all_items(cursor: Cursor, header: Header) -> ItemRows:
    """Also verifies the rest of the file."""
    rows = _fetch_rows(cursor.execute("SELECT * FROM items ORDER BY id"), header, header.size)
    if len(rows.ids) != header.size or reduce(xor, rows.checksums, 0) != header.digest:
        raise DamagedFileError("its items do not match the size and digest in its header")
    _verify_key_index(cursor, rows)
    _verify_structure(cursor, header)
    return rows


def _verify_key_index(cursor: Cursor, rows: ItemRows) -> None:
    """Writes look items up in SQLite's index on ``key``, which no stored checksum covers."""
    cursor.execute("SELECT key, id FROM items ORDER BY key")  # This reads only that index.
    hashes = (xxh3(key, id) for key, id in cursor if type(key) is bytes and type(id) is int)
    if sum(hashes) != sum(map(xxh3, map(str.encode, rows.keys), rows.ids, strict=True)):
        raise DamagedFileError("its index of keys does not match its items")


def _verify_structure(cursor: Cursor, header: Header) -> None:
    """A copy that overlapped a commit can mix old and new pages where no checksum applies.

    The next write would then repeat a change number, or reuse a page that is not free.
    """
    [(last_change,)] = cursor.execute("SELECT ifnull(max(number), 0) FROM changes").fetchall()
    if last_change != header.last_change:
        raise DamagedFileError("its table of changes does not match its header")
    [(report,)] = cursor.execute("PRAGMA quick_check(1)").fetchall()
    if report != b"ok":
        raise DamagedFileError(f"it fails SQLite's integrity check: {report.decode('latin-1')}")


def read_changes(cursor: Cursor, header: Header, since: int) -> tuple[set[int], ItemRows] | None:
    """The ids that changed after change number ``since``, and those of their items that remain.

    Returns None if some of those changes have been trimmed from the ``changes`` table.
    """
    select_ids = "SELECT id FROM changes WHERE number > ?"
    id_per_change = [item_id for (item_id,) in cursor.execute(select_ids, (since,))]
    if len(id_per_change) != header.last_change - since:
        return None
    changed_ids = set(id_per_change)
    cursor.execute(f"SELECT * FROM items WHERE id IN ({select_ids}) ORDER BY id", (since,))
    return changed_ids, _fetch_rows(cursor, header, min(len(changed_ids), header.size))


def _fetch_rows(cursor: Cursor, header: Header, max_row_count: int) -> ItemRows:
    dtype = STORAGE_DTYPES[header.dtype or "float32"]
    rows = ItemRows([], [], [], [], np.empty((max_row_count, header.dim), dtype))
    chunk_size = _CHUNK_BYTES // (header.dim * dtype.itemsize + _ROW_OVERHEAD_BYTES) + 1
    while chunk := cursor.fetchmany(chunk_size):
        ids, checksums, keys, metadata, vectors = zip(*chunk, strict=True)
        start = len(rows.ids)
        try:
            computed = map(compute_item_checksum, ids, keys, metadata, vectors, strict=True)
            is_intact = tuple(computed) == checksums
        except TypeError:  # SQLite lets any column hold any type.
            is_intact = False
        if not is_intact or start + len(ids) > max_row_count:
            raise DamagedFileError(f"an item from id {ids[0]} to {ids[-1]} fails its checksum")
        values = np.frombuffer(b"".join(vectors), dtype.newbyteorder("<"))
        rows.vectors[start : start + len(ids)] = values.reshape(len(ids), -1)
        rows.ids.extend(ids)
        rows.checksums.extend(checksums)
        rows.keys.extend(map(bytes.decode, keys))
        rows.metadata.extend(metadata)
    return rows._replace(vectors=rows.vectors[: len(rows.ids)])
