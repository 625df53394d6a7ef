"""Compaction copies the live rows into new buffers.

That reclaims removed rows, reserves new capacity, and centres the codes on the current data. A
large index starts it early, on another thread (background_compaction.py). Otherwise the edit that
needs it compacts inline, which drops the layout.
"""

import numpy as np

from exactknn._limits import MAX_ROWS
from exactknn._numeric.dtypes import convert_vectors
from exactknn._storage.contents import VectorSource
from exactknn._storage.row_table import Edit, RowTable
from exactknn._storage.snapshot import IndexConfig, Snapshot, build_buffers, count_reserved_rows
from exactknn._types import Ids, ProgressCallback

# Compacting below this ratio costs a constant amortized time for each removal, and keeps the index
# within its documented memory limit.
_MIN_LIVE_ROWS_PER_REMOVED_ROW = 12
# Edits of a large index continue below that ratio. Below these, in turn, a background compaction
# starts without a cooldown, edits are throttled, and an edit compacts inline.
_URGENT_LIVE_ROWS_PER_REMOVED_ROW = 4
_THROTTLED_LIVE_ROWS_PER_REMOVED_ROW = 2.5
_INLINE_LIVE_ROWS_PER_REMOVED_ROW = 2
# A smaller index is compacted inline within about 40 ms. Its whole buffer of vectors may also be
# under 32 MiB, so glibc would keep a freed one in the arena of each thread that had compacted it.
_MIN_BACKGROUND_BYTES = 24 * 2**20
_ROW_OVERHEAD_BYTES = 64  # A row's ids and lookup take as long to rebuild as this much of a vector.


def _is_large(snapshot: Snapshot) -> bool:
    row_bytes = snapshot.config.dim * snapshot.vectors.itemsize + _ROW_OVERHEAD_BYTES
    return snapshot.row_table.row_count * row_bytes >= _MIN_BACKGROUND_BYTES


def _is_past_limits(snapshot: Snapshot, live_rows_per_removed_row: float, reserve: float) -> bool:
    """Whether too many rows are removed, or less than the fraction ``reserve`` of a new index's
    reserved rows is free. Borrowed memory has none, which is no reason to copy it.
    """
    row_table = snapshot.row_table
    free_rows = len(snapshot.vectors) - row_table.row_count
    return (
        row_table.removal_count * live_rows_per_removed_row > snapshot.item_count
        or 0 < free_rows < reserve * count_reserved_rows(row_table.row_count)
    )


def needs_background_compaction(snapshot: Snapshot) -> bool:
    return _is_large(snapshot) and _is_past_limits(snapshot, _MIN_LIVE_ROWS_PER_REMOVED_ROW, 1 / 2)


def is_compaction_urgent(snapshot: Snapshot) -> bool:
    """Whether the remaining capacity is needed for the edits that arrive during a compaction."""
    return _is_past_limits(snapshot, _URGENT_LIVE_ROWS_PER_REMOVED_ROW, 1 / 2)


def is_near_inline_compaction(snapshot: Snapshot) -> bool:
    """Whether edits are about to outrun a background compaction."""
    return _is_past_limits(snapshot, _THROTTLED_LIVE_ROWS_PER_REMOVED_ROW, 1 / 8)


def needs_inline_compaction(snapshot: Snapshot, edit: Edit, item_count: int) -> bool:
    """Whether ``edit``, which leaves ``item_count`` items, cannot use the snapshot's buffers."""
    row_table = snapshot.row_table
    capacity = min(len(snapshot.vectors), MAX_ROWS)  # Borrowed memory has no reserved rows.
    removal_count = row_table.removal_count + len(edit.removed_rows)
    return (
        # An exception or a fork interrupted an earlier edit after it had written to the buffers.
        row_table.has_successor
        or row_table.row_count + len(edit.ids) > capacity
        or removal_count * _INLINE_LIVE_ROWS_PER_REMOVED_ROW > item_count
        or (removal_count * _MIN_LIVE_ROWS_PER_REMOVED_ROW > item_count and not _is_large(snapshot))
    )


def compact_with_edit(old: Snapshot, edit: Edit) -> Snapshot:
    """The snapshot after ``edit``, in new buffers whose rows are in the order of ``index.ids``."""
    old_table, old_vectors = old.row_table, old.vectors[: old.row_table.row_count]
    kept_rows = old_table.list_rows_in_insertion_order()
    if edit.is_replacement is None:
        is_removed = np.zeros(old_table.row_count, bool)
        is_removed[edit.removed_rows] = True
        kept_rows = kept_rows[~is_removed[kept_rows]]
        sources = [
            VectorSource(old_vectors, None if len(kept_rows) == old_table.row_count else kept_rows),
            VectorSource(edit.vectors, argument="vectors"),
        ]
    else:  # A replaced item keeps its position, and reads its vector from the edit.
        edit_rows = old_table.row_count + np.arange(len(edit.ids))
        source_rows = np.arange(old_table.row_count)
        source_rows[edit.removed_rows] = edit_rows[edit.is_replacement]
        rows = np.concatenate([source_rows[kept_rows], edit_rows[~edit.is_replacement]])
        upserted = convert_vectors(edit.vectors, old_vectors.dtype, "vectors")
        sources = [VectorSource(old_vectors, rows, upserted=upserted)]
    ids = np.concatenate([old_table.get_ids(kept_rows), edit.get_new_ids()])
    reserved_rows = _count_rows_to_reserve(len(ids))
    vectors, codes = build_buffers(old.config, sources, reserved_rows)
    next_id, has_row_number_ids = (
        old_table.compute_next_id(edit),
        old_table.keeps_row_number_ids(edit),
    )
    row_table = RowTable.create(len(ids), ids, next_id, reserved_rows, has_row_number_ids)
    row_table.match_id_lookup(old_table)
    return Snapshot(old.config, vectors, codes, row_table)


def copy_live_rows(
    old: Snapshot, rows: Ids, config: IndexConfig, progress_callback: ProgressCallback
) -> Snapshot:
    """The same items in new buffers, which have capacity for any edit that fits the old ones.

    ``rows`` are the live rows, in the order of ``index.ids``.
    """
    table = old.row_table
    reserved_rows = max(_count_rows_to_reserve(len(rows)), len(old.vectors) - table.row_count)
    source = VectorSource(old.vectors[: table.row_count], rows if table.removal_count else None)
    vectors, codes = build_buffers(config, [source], reserved_rows, progress_callback)
    row_table = RowTable.create(
        len(rows), table.get_ids(rows), table.next_id, reserved_rows, table.has_row_number_ids
    )
    return Snapshot(config, vectors, codes, row_table)


def _count_rows_to_reserve(item_count: int) -> int:
    """Growing in proportion keeps the amortized cost of an addition constant."""
    return item_count // 2 + 1
