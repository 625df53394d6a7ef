"""Detects a 0/1 mask that was passed where integers are read as ids."""

import numpy as np

from exactknn._storage.row_table import RowTable
from exactknn._types import Ids

# A list of zeros and ones that is longer than ``next_id`` counts as a mask only from this length
# on. On a tiny index, a shorter one may well be ids with repeats.
_MIN_OVERSIZED_MASK_LENGTH = 32


def reject_integer_masks(
    row_table: RowTable, ids: Ids, name: str, offsets: Ids | None = None
) -> None:
    """Raises if ``ids``, or one of the lists that ``offsets`` splits it into, is a 0/1 mask."""
    min_length = max(row_table.item_count, 3)
    if len(ids) < min_length:
        return
    if offsets is None and (ids[0] > 1 or ids[-1] > 1):  # Nearly every real list of ids.
        return
    starts = np.zeros(1, np.int64) if offsets is None else offsets[:-1]
    lengths = np.array([len(ids)]) if offsets is None else np.diff(offsets)
    if lengths.max() < min_length:
        return
    starts, lengths = starts[lengths > 0], lengths[lengths > 0]
    # As uint64, a negative id is above 1 too.
    is_binary = np.maximum.reduceat(ids.view(np.uint64), starts) <= 1
    for length in set(lengths[is_binary & (lengths >= min_length)].tolist()):
        may_be_repeated_ids = row_table.next_id < length < _MIN_OVERSIZED_MASK_LENGTH
        covers_all_ids = length > row_table.max_id and not may_be_repeated_ids
        if length == row_table.item_count or covers_all_ids:
            raise ValueError(
                f"{name} has {length} integers that are all 0 or 1, which looks like a mask, but "
                "integers are ids; pass the ids themselves, as in ids[mask == 1]"
            )
