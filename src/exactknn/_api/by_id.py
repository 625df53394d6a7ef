"""Arguments that have one entry for each item: a mask in ``allow``, and the labels of ``distinct``.

Their entries are indexed by id. With custom ids, the caller may as well have built the array in the
order of their own table, and nothing in the array tells which. So a bare array is accepted only if
the ids are row numbers, where both orders agree. `ById` states the ids in every other case.
"""

import sys
import weakref
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from exactknn._inputs.ids import as_id_array, as_ids, as_integers
from exactknn._numeric.sorting import mark_first_occurrences, sort_unique
from exactknn._storage.row_table import RowTable
from exactknn._types import Array, Ids

_SUGGESTIONS = {
    "allow": "pass the allowed ids, as in allow=ids[mask], or allow=ById(mask, ids=ids); "
    "if entry i belongs to id i, pass allow=ById(mask)",
    "distinct": "pass the labels with their ids, as in distinct=ById(labels, ids=ids); "
    "if entry i belongs to id i, pass distinct=ById(labels)",
}


class ById:
    """Values together with the ids that they belong to, for ``allow`` or ``distinct``.

    It copies its arguments, and can be used for any number of calls, threads and indexes. An item
    that it leaves out is not allowed, or has a label of its own. Ids that are not stored are
    ignored.

    Parameters
    ----------
    values : array-like of shape (n,)
        Booleans for ``allow``, or integer labels for ``distinct``.
    ids : array-like of shape (n,), optional
        The distinct id of each value. By default, entry ``i`` belongs to id ``i``.

    Examples
    --------
    >>> from exactknn import NearestNeighbor
    >>> index = NearestNeighbor([[1], [2], [3]], "l2", ids=[30, 20, 10])
    >>> index.search([0], k=2, distinct=ById([7, 7, 8], ids=[30, 20, 10])).ids
    array([30, 10])
    >>> index.search([0], k=1, allow=ById([False, True], ids=[30, 20])).ids
    array([20])
    """

    __slots__ = ("_aligned", "_ids", "_values")

    def __init__(self, values: Any, ids: Any = None) -> None:
        if isinstance(values, Set) or isinstance(ids, Set):
            raise TypeError("values and ids of ById must be in the same order, got a set")
        _check_series_are_aligned(values, ids)
        self._values = as_id_array(values, "values of ById").copy()
        if self._values.ndim != 1:
            raise ValueError(f"values of ById must be 1-D, got shape {self._values.shape}")
        self._ids = None if ids is None else _as_unique_ids(ids, len(self._values))
        # The last result of `_align`, with the row_table and the argument that it was made for.
        self._aligned: tuple[weakref.ref[RowTable], str, Array] | None = None

    def _align(
        self, row_table: RowTable, name: str, convert: Callable[[Array, Ids], Array]
    ) -> Array:
        """``convert(values, entry_of_row)``, where a row that has no entry has -1."""
        if (aligned := self._aligned) and aligned[0]() is row_table and aligned[1] == name:
            return aligned[2]
        if self._ids is None:
            row_ids = row_table.get_ids(np.arange(row_table.row_count))
            entry_of_row = np.where(row_ids < len(self._values), row_ids, -1)
        else:
            rows = row_table.find_rows(self._ids)
            (stored,) = (rows >= 0).nonzero()
            entry_of_row = np.full(row_table.row_count, -1)
            entry_of_row[rows[stored]] = stored
        row_values = convert(self._values, entry_of_row)
        self._aligned = weakref.ref(row_table), name, row_values
        return row_values

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._values, self._ids)

    def __repr__(self) -> str:
        return f"<ById: {len(self._values)} values of {self._values.dtype}>"


def _as_unique_ids(values: Any, value_count: int) -> Ids:
    ids = as_ids(values, "ids of ById").copy()
    if len(ids) != value_count:
        raise ValueError(f"ById got {len(ids)} ids for {value_count} values")
    if not (ids[1:] > ids[:-1]).all() and not (is_first := mark_first_occurrences(ids)).all():
        raise ValueError(f"ids of ById must be distinct, got {ids[~is_first][0]} more than once")
    return ids


def _is_series(value: Any) -> bool:
    pandas = sys.modules.get("pandas")  # A Series can only arrive once pandas is imported.
    return pandas is not None and isinstance(value, pandas.Series)


def _get_integer_labels(values: Any) -> Ids | None:
    """The labels of a Series, if they could be ids other than its positions. Fractions give -1."""
    if not _is_series(values):
        return None
    if values.index.equals(sys.modules["pandas"].RangeIndex(len(values))):
        return None
    labels = np.asarray(values.index)
    if labels.dtype.kind not in "iuf" and values.index.inferred_type != "integer":
        return None
    with np.errstate(invalid="ignore"):
        return np.where(labels == (integers := labels.astype(np.int64)), integers, -1)


def _check_series_are_aligned(values: Any, ids: Any) -> None:
    if ids is None and _get_integer_labels(values) is not None:
        raise ValueError(
            "the labels of the Series differ from its positions, so either could be the ids; "
            "pass ById(series, ids=series.index), or ById(series.to_numpy()) for the positions"
        )
    if _is_series(values) and _is_series(ids) and not values.index.equals(ids.index):
        raise ValueError(
            "values and ids of ById are Series with different labels; take both from one frame, "
            "or pair them by position with .to_numpy()"
        )


def align_mask(row_table: RowTable, mask: ById) -> Array:
    """A bool for each row."""
    return mask._align(row_table, "allow", _take_mask)


def align_labels(row_table: RowTable, distinct: Any) -> Ids:
    """An int64 label for each row, from the argument ``distinct``."""
    if isinstance(distinct, ById):
        return distinct._align(row_table, "distinct", _take_labels)
    labels = as_id_array(distinct, "distinct")
    if labels.ndim != 1:
        raise ValueError(f"distinct must have one label for each id, got shape {labels.shape}")
    return align_bare_array(row_table, _as_labels(labels), distinct, "distinct")


def _as_labels(labels: Array) -> Ids:
    if labels.dtype.kind == "u" and labels.itemsize == 8:  # Hashes. Only their equality matters.
        labels = labels.view(np.int64)
    return as_integers(labels, "distinct")


def _take_mask(mask: Array, entry_of_row: Ids) -> Array:
    if mask.dtype != bool and len(mask):
        raise TypeError(f"values of ById must be booleans for allow, got {mask.dtype}")
    return np.append(mask.astype(bool, copy=False), False).take(entry_of_row)


def _take_labels(values: Array, entry_of_row: Ids) -> Ids:
    labels, has_entry = _as_labels(values), entry_of_row >= 0
    if has_entry.all():
        return labels.take(entry_of_row)
    # Any int64 can be a label, so renumber them from 0, which frees the negative numbers.
    row_labels = -1 - np.arange(len(entry_of_row))
    row_labels[has_entry] = sort_unique(labels).searchsorted(labels[entry_of_row[has_entry]])
    return row_labels


def align_bare_array(row_table: RowTable, values: Array, original: Any, name: str) -> Array:
    """The entry of each row. ``values`` is the converted ``original``, the argument ``name``."""
    if not row_table.has_row_number_ids:
        raise ValueError(
            f"{name} is a bare array, but the ids of the index are not row numbers, so it is "
            f"ambiguous which item each entry belongs to; {_SUGGESTIONS[name]}"
        )
    if len(values) < row_table.next_id and len(values) <= row_table.max_id:
        raise ValueError(
            f"{name} is indexed by id, and has {len(values)} entries, "
            f"but the index holds id {row_table.max_id}; {_SUGGESTIONS[name]}"
        )
    if original is not values and _differs_by_label(row_table, values, original):
        raise ValueError(
            f"{name} is ambiguous: the labels of the Series and its positions assign its entries "
            f"to different ids; {_SUGGESTIONS[name]}"
        )
    if row_table.ids is None and len(values) >= (row_count := row_table.row_count):
        return np.ascontiguousarray(values if len(values) == row_count else values[:row_count])
    # Only removed rows can lie past the end of the array, and their entries do not matter.
    row_values = np.zeros(row_table.row_count, values.dtype)
    prefix = min(row_table.identity_prefix, len(values))
    row_values[:prefix] = values[:prefix]
    if row_table.ids is not None and len(values):
        values.take(
            row_table.ids[prefix : row_table.row_count], out=row_values[prefix:], mode="clip"
        )
    return row_values


def _differs_by_label(row_table: RowTable, values: Array, original: Any) -> bool:
    """Whether a Series has every stored id as a label, and lookups by label and position differ."""
    if (labels := _get_integer_labels(original)) is None:
        return False
    rows = row_table.find_rows(labels)
    is_stored = rows >= 0
    is_labelled = np.zeros(row_table.row_count, bool)
    is_labelled[rows[is_stored]] = True
    if np.count_nonzero(is_labelled) < row_table.item_count:
        return False
    return not np.array_equal(values[is_stored], values[labels[is_stored]])
