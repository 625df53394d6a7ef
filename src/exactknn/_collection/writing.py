"""Stores and removes items within a write transaction, and records each change."""

from collections.abc import Sequence
from sqlite3 import Cursor

from exactknn._collection.errors import make_unknown_key_error
from exactknn._collection.schema import Header, compute_item_checksum, write_header
from exactknn._types import Array

# The ``changes`` table keeps this many rows, or one for each item if that is more. For a replica
# that is further behind, reading the whole file is no slower than replaying the changes.
_MIN_KEPT_CHANGES = 1024
_TRIM_INTERVAL = 256  # Changes between trims, so that most commits write one page fewer.


def upsert_items(
    cursor: Cursor, header: Header, keys: Sequence[str], metadata: Sequence[bytes], vectors: Array
) -> None:
    size, digest, changed_ids = header.size, header.digest, []
    vectors = vectors.astype(vectors.dtype.newbyteorder("<"), copy=False)
    for row, (key, json_text) in enumerate(zip(keys, metadata, strict=True)):
        existing = _find_item(cursor, key)
        item_id, old_checksum = existing or (header.last_change + 1 + row, 0)
        vector = vectors[row].tobytes()
        checksum = compute_item_checksum(item_id, key.encode(), json_text, vector)
        cursor.execute(
            "UPDATE items SET checksum = ?, metadata = ?, vector = ? WHERE id = ? AND key = ?"
            if existing
            else "INSERT INTO items (checksum, metadata, vector, id, key) VALUES (?, ?, ?, ?, ?)",
            (checksum, json_text.decode(), vector, item_id, key),
        )
        size += not existing
        digest ^= old_checksum ^ checksum
        changed_ids.append(item_id)
    _record_changes(cursor, header._replace(size=size, digest=digest), changed_ids)


def remove_items(cursor: Cursor, header: Header, keys: Sequence[str], missing_ok: bool) -> int:
    digest, removed_ids = header.digest, []
    for key in dict.fromkeys(keys):
        if existing := _find_item(cursor, key):
            item_id, checksum = existing
            cursor.execute("DELETE FROM items WHERE id = ?", (item_id,))
            digest ^= checksum
            removed_ids.append(item_id)
        elif not missing_ok:
            raise make_unknown_key_error(key)
    if removed_ids:
        size = header.size - len(removed_ids)
        _record_changes(cursor, header._replace(size=size, digest=digest), removed_ids)
    return len(removed_ids)


def _find_item(cursor: Cursor, key: str) -> tuple[int, int] | None:
    """The id and checksum of the item with this key."""
    rows = cursor.execute("SELECT id, checksum FROM items WHERE key = ?", (key,)).fetchall()
    return rows[0] if rows else None


def _record_changes(cursor: Cursor, header: Header, ids: list[int]) -> None:
    """Appends a change for each id, and writes ``header`` with the last change's number."""
    previous_change, last_change = header.last_change, header.last_change + len(ids)
    cursor.executemany("INSERT INTO changes VALUES (?, ?)", enumerate(ids, previous_change + 1))
    if last_change // _TRIM_INTERVAL > previous_change // _TRIM_INTERVAL:
        last_trimmed = last_change - max(header.size, _MIN_KEPT_CHANGES)
        cursor.execute("DELETE FROM changes WHERE number <= ?", (last_trimmed,))
    write_header(cursor, header._replace(last_change=last_change))
