"""The rows that a scan reads."""

from typing import NamedTuple

import numpy as np

from exactknn._backends.protocol import Items
from exactknn._numeric.dtypes import iter_chunks
from exactknn._numeric.sorting import sort_unique
from exactknn._types import Array, Ids

# A longer list of allowed rows becomes a mask: that is cheaper than a sort, which delays Ctrl-C.
_MAX_SORTED_ROWS = 2**18


def get_ids(items: Items, rows: Ids) -> Ids:
    return rows if items.ids is None else items.ids[rows]


class RowSource(NamedTuple):
    """Maps scan positions to rows: position p is ``row_list[p]``, or without a list row p.

    A position yields no row if that row is removed, or is False in ``mask``. At most one of
    ``row_list`` and ``mask`` is given.
    """

    items: Items
    row_list: Ids | None = None
    mask: Array | None = None

    @property
    def position_count(self) -> int:
        return len(self.items.vectors if self.row_list is None else self.row_list)

    def get_rows(self, positions: slice) -> Ids:
        if self.row_list is None:
            rows = np.arange(positions.start, positions.stop)
            rows = rows if self.mask is None else rows[self.mask[positions]]
        else:
            rows = self.row_list[positions]
        if self.items.tombstones is not None:
            tombstones = self.gather_values(self.items.tombstones, rows)
            rows = rows[(tombstones == 0) | (tombstones > self.items.removal_count)]
        return rows

    def get_all_rows(self) -> Ids:
        chunks = iter_chunks(self.position_count, 1)
        return np.concatenate([np.empty(0, np.int64), *map(self.get_rows, chunks)])

    def gather_values(self, column: Array, rows: Ids) -> Array:
        """``column[rows]`` for ``rows`` from `get_rows`, as a view if they are consecutive."""
        if self.row_list is None and len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            return column[rows[0] : rows[-1] + 1]
        return column.take(rows)


def select_allowed_rows(items: Items, allow: Array | None) -> RowSource:
    """``allow`` is a mask, or row numbers that may repeat or be out of range, or None for all."""
    if allow is None or allow.dtype == bool:
        return RowSource(items, mask=allow)

    def drop_out_of_range(rows: Ids) -> Ids:
        return rows[(rows >= 0) & (rows < len(items.vectors))]

    if len(allow) < _MAX_SORTED_ROWS:
        return RowSource(items, row_list=sort_unique(drop_out_of_range(allow)))
    mask = np.zeros(len(items.vectors), bool)
    for chunk in iter_chunks(len(allow), 1):
        mask[drop_out_of_range(allow[chunk])] = True
    return RowSource(items, mask=mask)
