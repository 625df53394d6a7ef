"""Records which item each row holds, and which rows are removed, in one snapshot of an index.

Successive row tables share their buffers. That is safe because an edit only writes what earlier
tables ignore: rows past their ``row_count``, and tombstones above their ``removal_count``. So a
read takes no lock.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from exactknn._inputs.ids import copy_ids
from exactknn._storage.id_lookup import DenseIdLookup, HashedIdLookup, IdLookup
from exactknn._types import Array, Ids

# Up to this many possible ids for each row, a dense lookup is no larger than a hashed one.
_MAX_DENSE_IDS_PER_ROW = 3
_UINT32_ONE = np.ones((), np.uint32)  # NumPy would convert a Python 1 in every call.


class Edit(NamedTuple):
    """Removes ``removed_rows``, and appends a row for each of ``vectors`` and ``ids``."""

    removed_rows: Ids
    vectors: Array
    ids: Ids
    # For an upsert: a mask over ``ids`` of those whose old rows are ``removed_rows``, in order.
    is_replacement: Array | None = None

    def get_new_ids(self) -> Ids:
        """The ids that were not stored before the edit."""
        return self.ids if self.is_replacement is None else self.ids[~self.is_replacement]


@dataclass(slots=True, weakref_slot=True, eq=False)
class RowTable:
    """The first ``row_count`` rows of the buffers, of which ``removal_count`` have tombstones."""

    row_count: int
    next_id: int
    identity_prefix: int  # The rows before this one have their row number as their id.
    ids: Ids | None = None  # None while the identity prefix covers every row.
    # Whether every new id so far was the next of 0, 1, 2 and so on. Removals do not change it.
    has_row_number_ids: bool = True
    # For a removed row, ``removal_count`` just after its removal. 0 for a live row.
    tombstones: Array | None = None
    removal_count: int = 0
    # The row in which each row's id was first stored, which orders ``index.ids``. None until an
    # upsert replaces an item.
    original_rows: Array | None = None
    # Whether an edit has begun to write a successor into the shared buffers. Only one edit may.
    has_successor: bool = False
    # These are derived on first use. Readers that race to derive one get equivalent values.
    id_lookup: IdLookup | None = None
    _max_id: int | None = None

    @classmethod
    def create(
        cls,
        row_count: int,
        ids: Ids | None = None,
        next_id: int = 0,
        reserved_rows: int = 0,
        has_row_number_ids: bool | None = None,
    ) -> Self:
        """A table of items with distinct ``ids``, by default their row numbers."""
        prefix = row_count if ids is None else _count_consecutive(ids, 0)
        if has_row_number_ids is None:
            has_row_number_ids = prefix == row_count
        if ids is None or prefix == row_count:
            return cls(row_count, max(row_count, next_id), row_count, None, has_row_number_ids)
        buffer = copy_ids(ids, row_count + reserved_rows)
        return cls(row_count, next_id or int(ids.max()) + 1, prefix, buffer, has_row_number_ids)

    @property
    def item_count(self) -> int:
        return self.row_count - self.removal_count

    @property
    def max_id(self) -> int:
        """The highest stored id, or -1."""
        if self.ids is None and not self.removal_count:
            return self.row_count - 1
        if self._max_id is None:
            self._max_id = int(self.get_ids(self.list_live_rows()).max(initial=-1))
        return self._max_id

    @property
    def nbytes(self) -> int:
        buffers = (self.ids, self.tombstones, self.original_rows)
        total = sum(buffer[: self.row_count].nbytes for buffer in buffers if buffer is not None)
        return total + (self.id_lookup.nbytes if self.id_lookup else 0)

    def _is_live(self, rows: Array | slice) -> Array:
        assert self.tombstones is not None
        # The 0 of a row that was never removed wraps around to the largest uint32.
        is_live: Array = self.tombstones[rows] - _UINT32_ONE >= self.removal_count
        return is_live

    def list_live_rows(self) -> Ids:
        if not self.removal_count:
            return np.arange(self.row_count, dtype=np.int64)
        return np.flatnonzero(self._is_live(slice(self.row_count)))

    def list_rows_in_insertion_order(self) -> Ids:
        """The live rows in the order of ``index.ids``."""
        live_rows = self.list_live_rows()
        if self.original_rows is None:
            return live_rows
        current_rows = np.full(self.row_count, -1, np.int64)
        current_rows[self.original_rows[live_rows]] = live_rows
        return current_rows[current_rows >= 0]

    def list_rows_removed_since(self, earlier: RowTable) -> Ids:
        """The rows that are live in ``earlier``, a predecessor of this table, but not here."""
        if self.removal_count == earlier.removal_count:
            return np.empty(0, np.int64)
        assert self.tombstones is not None
        rows = np.flatnonzero(self.tombstones[: earlier.row_count] > earlier.removal_count)
        return rows[~self._is_live(rows)]

    def list_rows_appended_since(self, earlier: RowTable) -> tuple[Ids, Array]:
        """The live rows that the predecessor ``earlier`` lacks, in the order of ``index.ids``.

        Also returns a mask of those that replace an item of ``earlier``.
        """
        rows = np.arange(earlier.row_count, self.row_count, dtype=np.int64)
        if self.removal_count:
            rows = rows[self._is_live(rows)]
        original_rows = rows if self.original_rows is None else self.original_rows[rows]
        order = np.argsort(original_rows)
        return rows[order], original_rows[order] < earlier.row_count

    def list_ids(self) -> Ids:
        return self.get_ids(self.list_rows_in_insertion_order())

    def get_ids(self, rows: Ids) -> Ids:
        return rows if self.ids is None else self.ids[rows]

    def find_rows_unchecked(self, ids: Ids) -> Ids:
        """The row of each stored id. Any other id gives a removed row or one that is out of range.

        That is enough for a scan's filter, which ignores both, and it is free with default ids.
        """
        if self.ids is None:
            return ids
        id_lookup = self.ensure_id_lookup()
        rows = id_lookup.find_rows(ids, self.row_count)
        if self.identity_prefix and isinstance(id_lookup, HashedIdLookup):
            return np.where((rows < 0) & (ids < self.identity_prefix), ids, rows)
        return rows

    def find_rows(self, ids: Ids) -> Ids:
        """The live row of each id, or a negative number."""
        if self.ids is None:
            rows = np.where(ids < self.row_count, ids, -1)
        else:
            rows = self.find_rows_unchecked(ids)
        if self.removal_count:
            rows[~self._is_live(np.maximum(rows, 0))] = -1
        return rows

    def require_rows(self, ids: Ids, padding: int | None = None) -> Ids:
        """`find_rows`, but an id that is not stored raises ``KeyError``, unless it is padding."""
        rows = self.find_rows(ids)
        if len(rows) and rows[rows.argmin()] < 0:
            absent = ids[rows < 0]
            if (unknown := absent if padding is None else absent[absent != padding]).size:
                raise KeyError(f"id {unknown[0]} is not in the index")
        return rows

    def ensure_id_lookup(self, may_be_dense: bool = True) -> IdLookup:
        if (id_lookup := self.id_lookup) is not None:
            return id_lookup
        assert self.ids is not None
        rows, min_id = self.list_live_rows(), int(self.ids[: self.row_count].min())
        if may_be_dense and self.next_id - min_id <= _MAX_DENSE_IDS_PER_ROW * self.row_count:
            reserved_ids = 2 * (len(self.ids) - self.row_count)
            id_lookup = DenseIdLookup(self.ids, min_id, self.next_id - min_id + reserved_ids)
        else:  # The identity prefix needs no entries.
            id_lookup = HashedIdLookup(self.ids, len(self.ids) - self.identity_prefix)
            rows = rows[rows.searchsorted(self.identity_prefix) :]
        id_lookup.insert_initial_rows(rows)
        self.id_lookup = id_lookup
        return id_lookup

    def match_id_lookup(self, other: RowTable) -> None:
        """Builds the lookup if ``other``, which this table replaces, has one. No reader has to."""
        if other.id_lookup is not None and self.ids is not None:
            self.ensure_id_lookup()

    def compute_next_id(self, edit: Edit) -> int:
        """The next automatic id after ``edit``."""
        ids = edit.ids  # For the one id of a usual edit, argmax takes a fifth of the time of max.
        return max(self.next_id, ids.item(ids.argmax()) + 1) if len(ids) else self.next_id

    def keeps_row_number_ids(self, edit: Edit) -> bool:
        if not self.has_row_number_ids:
            return False
        new_ids = edit.get_new_ids()
        return _count_consecutive(new_ids, self.next_id) == len(new_ids)

    def apply_edit(self, edit: Edit, capacity: int) -> RowTable:
        """Returns the successor, in the same buffers, which have ``capacity`` rows."""
        assert not self.has_successor
        self.has_successor = True
        removed_rows, _, ids, is_replacement = edit
        new = RowTable(
            self.row_count + len(ids),
            self.compute_next_id(edit),
            self.identity_prefix,
            self.ids,
            self.keeps_row_number_ids(edit),
            self.tombstones,
            self.removal_count + len(removed_rows),
            self.original_rows,
            id_lookup=self.id_lookup,
        )
        if len(removed_rows):
            if new.tombstones is None:
                new.tombstones = np.zeros(capacity, np.uint32)
            new.tombstones[removed_rows] = new.removal_count
        if is_replacement is not None:
            if new.original_rows is None:
                new.original_rows = np.arange(capacity, dtype=np.uint32)
            appended = new.original_rows[self.row_count : new.row_count]
            appended[is_replacement] = new.original_rows[removed_rows]
        if len(ids):
            new._append_ids(ids, self.row_count, capacity)
        return new

    def _append_ids(self, ids: Ids, start: int, capacity: int) -> None:
        if self.ids is None:
            self.identity_prefix += _count_consecutive(ids, start)
            if self.identity_prefix == self.row_count:
                return
            self.ids = np.arange(capacity, dtype=np.int64)
        self.ids[start : self.row_count] = ids
        if self.id_lookup is not None and self.id_lookup.can_insert(ids):
            self.id_lookup.insert_rows(np.arange(start, self.row_count))
        else:
            # The edit builds the lookup, or readers would build one for every snapshot. A dense
            # one that has overflowed becomes hashed, since the next id could overflow it again.
            has_overflowed, self.id_lookup = self.id_lookup is not None, None
            self.ensure_id_lookup(may_be_dense=not has_overflowed)


def _count_consecutive(ids: Ids, first_id: int) -> int:
    """How many of the leading ids are ``first_id``, ``first_id + 1`` and so on."""
    if not len(ids) or ids.item(0) != first_id:
        return 0
    if len(ids) == 1:  # The usual edit.
        return 1
    mismatches = (ids - first_id != np.arange(len(ids))).nonzero()[0]
    return int(mismatches[0]) if len(mismatches) else len(ids)
