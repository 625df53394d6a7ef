"""Brings a compacted copy of a snapshot up to date with the edits that were made since.

There is no log. Edits only append rows and write tombstones, so two snapshots that share their
buffers already record the net effect of every edit between them.
"""

import numpy as np

from exactknn._numeric.dtypes import iter_chunks
from exactknn._storage.row_table import Edit, RowTable
from exactknn._storage.snapshot import Snapshot, apply_edit_in_place


def count_changed_rows(earlier: RowTable, later: RowTable) -> int:
    """The rows that were appended or removed between two tables that share their buffers."""
    return later.row_count - earlier.row_count + later.removal_count - earlier.removal_count


def replay_edits(target: Snapshot, earlier: RowTable, later: Snapshot) -> Snapshot:
    """Applies the edits between ``earlier`` and ``later`` to ``target``, and returns the result.

    ``target`` holds the items of ``earlier`` in other buffers, which have capacity for the appended
    rows. It must not be published yet. The vectors were checked before, so nothing warns again.
    """
    table = later.row_table
    rows, is_replacement = table.list_rows_appended_since(earlier)
    ids = table.get_ids(rows)
    # An id that was removed and added again moves to the end of ``index.ids``, so it is removed.
    removed_ids = table.get_ids(table.list_rows_removed_since(earlier))
    removed_ids = removed_ids[~np.isin(removed_ids, ids[is_replacement], assume_unique=True)]
    if len(removed_ids):
        edit = Edit(target.row_table.find_rows(removed_ids), later.vectors[:0], ids[:0])
        target = apply_edit_in_place(target, edit, None)
    for chunk in iter_chunks(len(rows), later.config.dim):
        mask = is_replacement[chunk]
        old_rows = target.row_table.find_rows(ids[chunk][mask])
        vectors = later.vectors.take(rows[chunk], axis=0)
        edit = Edit(old_rows, vectors, ids[chunk], mask if len(old_rows) else None)
        target = apply_edit_in_place(target, edit, None)
    # These also depend on the items that were added and removed again.
    target.row_table.next_id = table.next_id
    target.row_table.has_row_number_ids = table.has_row_number_ids
    target.row_table.match_id_lookup(table)
    return target
