"""The indexes that label the rows of a flat index with the caller's ids.

Pickles name this module, its classes and their slots, so those names are part of their format.
"""

import operator
from typing import Any

import numpy as np

from exactknn._faiss.base import Index
from exactknn._faiss.conventions import (
    FaissError,
    as_float32,
    format_type,
    format_unsupported,
    reject_options,
)
from exactknn._faiss.flat import IndexFlat
from exactknn._inputs.ids import as_ids
from exactknn._types import Array, Ids


def _check_is_flat(index: object) -> None:
    if not isinstance(index, IndexFlat):
        raise TypeError(format_unsupported(f"id map over a {format_type(index)}"))


class IndexIDMap(Index):
    """Gives the vectors of a flat index any int64 ids, which may repeat.

    Parameters
    ----------
    index : IndexFlat
        It must be empty, and is from then on edited only through this index.

    Examples
    --------
    >>> index = IndexIDMap(IndexFlat(1))
    >>> index.add_with_ids([[0], [5]], [70, 80])
    >>> index.search([[4]], 3)[1]
    array([[80, 70, -1]])
    """

    # `_buffer[:_size]` holds the id of each row. The rest of it is unused capacity.
    __slots__ = ("_buffer", "_size", "index")

    def __init__(self, index: IndexFlat) -> None:
        _check_is_flat(index)
        if index.ntotal:
            raise FaissError(f"the index must be empty, but holds {index.ntotal} vectors")
        super().__init__(index.d, index.metric_type)
        self.index = index
        self._set_ids(np.empty(0, np.int64))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "index":
            _check_is_flat(value)
            if value.d != self.d:
                raise FaissError(f"index.d ({value.d}) differs from the id map's d ({self.d})")
        super().__setattr__(name, value)

    def _set_ids(self, ids: Ids) -> None:
        """Replaces the id of each row with ``ids``, and takes ownership of the array."""
        self._buffer, self._size = ids, len(ids)

    @property
    def ntotal(self) -> int:
        """The number of vectors."""
        return self._size

    @property
    def id_map(self) -> Ids:
        """The id of each row, as a read-only array."""
        if self._size != self.index.ntotal:
            raise FaissError(
                f"the inner index was edited directly: it has {self.index.ntotal} vectors "
                f"for {self._size} ids"
            )
        ids = self._buffer[: self._size]
        ids.setflags(write=False)
        return ids

    def reset(self) -> None:
        """Remove all vectors."""
        self.index.reset()
        self._set_ids(np.empty(0, np.int64))

    def add(self, x: Any) -> None:
        """Raise, as in Faiss: every vector needs an id."""
        raise FaissError(f"{type(self).__name__} needs ids; use add_with_ids")

    def add_with_ids(self, x: Any, ids: Any, **options: None) -> None:
        """Append the rows of ``x``, with an id for each."""
        reject_options(options)
        vectors, ids = as_float32(x, "x", self.d), as_ids(ids, "ids")
        if len(ids) != len(vectors):
            raise ValueError(f"got {len(ids)} ids for {len(vectors)} vectors")
        start = len(self.id_map)
        stop = start + len(ids)
        if stop > len(self._buffer):  # Doubling gives amortized constant time for each row.
            self._buffer = np.pad(self.id_map, (0, stop))
        self._buffer[start:stop] = ids
        self.index.add(vectors)
        self._size = stop

    def search(self, x: Any, k: int, **options: None) -> tuple[Array, Ids]:
        """`IndexFlat.search`, with ids for labels. Ties go to the vector that was added first."""
        distances, labels = self.index.search(x, k, **options)
        is_result = labels >= 0
        labels[is_result] = self.id_map[labels[is_result]]
        return distances, labels

    def range_search(self, x: Any, thresh: float, **options: None) -> tuple[Array, Array, Ids]:
        """`IndexFlat.range_search`, with ids for labels."""
        offsets, distances, rows = self.index.range_search(x, thresh, **options)
        return offsets, distances, self.id_map[rows]

    def reconstruct(self, key: int) -> Array:
        """Raise, as in Faiss: only an `IndexIDMap2` finds a vector by its id."""
        raise FaissError("IndexIDMap cannot reconstruct; use IndexIDMap2")

    def reconstruct_n(self, n0: int = 0, ni: int = -1) -> Array:
        """`reconstruct` for ``ni`` consecutive ids from ``n0`` on; with -1, up to ``ntotal``."""
        keys = range(n0, self.ntotal if ni == -1 else n0 + ni)
        return np.array([self.reconstruct(key) for key in keys], np.float32).reshape(-1, self.d)

    def remove_ids(self, ids: Any) -> int:
        """Remove every vector that has one of ``ids``, and return their count."""
        is_removed = np.isin(self.id_map, as_ids(ids, "ids"))
        remaining_ids = self.id_map[~is_removed]
        removed_count = self.index.remove_ids(np.flatnonzero(is_removed))
        self._set_ids(remaining_ids)
        return removed_count


class IndexIDMap2(IndexIDMap):
    """An `IndexIDMap` that can also `reconstruct` a vector from its id.

    Examples
    --------
    >>> index = IndexIDMap2(IndexFlat(2))
    >>> index.add_with_ids([[1, 2]], [70])
    >>> index.reconstruct(70)
    array([1., 2.], dtype=float32)
    """

    # `_rows` maps an id to its last row, and covers the first `_known` rows. `reconstruct` extends
    # it on demand.
    __slots__ = ("_known", "_rows")

    def _set_ids(self, ids: Ids) -> None:
        super()._set_ids(ids)
        self._rows: dict[int, int] = {}
        self._known = 0

    def reconstruct(self, key: int) -> Array:
        """A copy of the vector that was last added with the id ``key``."""
        ids, first_row = self.id_map, self._known
        # One atomic update, so that another thread never sees the earlier row of a repeated id.
        self._rows.update({id: row for row, id in enumerate(ids[first_row:].tolist(), first_row)})
        self._known = len(ids)
        if (row := self._rows.get(operator.index(key))) is None:
            raise FaissError(f"key {key} not found")
        return self.index.reconstruct(row)
