"""Converts ``allow`` and ``exclude``, which refer to ids, to the fields of a scan's `Filter`."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from exactknn._api.by_id import ById, align_bare_array, align_mask
from exactknn._api.integer_masks import reject_integer_masks
from exactknn._backends.protocol import RaggedArray
from exactknn._inputs.ids import (
    as_id_array,
    as_ids,
    as_integers,
    reject_masked_values,
    unpack_collection,
)
from exactknn._storage.row_table import RowTable
from exactknn._types import Array, Ids

# A bool for each row, or one list of ids or rows for the call, or such a list for each query.
type Selection = Array | RaggedArray


def resolve_filters(
    row_table: RowTable, query_count: int, allow: Any, exclude: Any
) -> tuple[Selection | None, RaggedArray | None]:
    """The fields ``allow`` and ``exclude`` of a `Filter`."""
    allowed: Selection | None = None
    if type(allow) is np.ndarray and allow.dtype.kind == "b" and allow.ndim == 1:  # The usual mask.
        allowed = align_bare_array(row_table, allow, allow, "allow")
    elif allow is not None:
        allowed = _find_rows(row_table, _parse_selection(row_table, allow, "allow", query_count))
    if exclude is None:
        return allowed, None
    excluded = _parse_selection(row_table, exclude, "exclude", query_count)
    if isinstance(excluded, RaggedArray):
        return allowed, excluded
    if query_count == 1:
        return allowed, RaggedArray(np.array([0, len(excluded)], np.int64), excluded)
    # A list that all queries share is folded into ``allow``, rather than repeated for each query.
    return (_subtract_ids(row_table, allowed, excluded) if len(excluded) else allowed), None


def resolve_shared_allow(row_table: RowTable, allow: Any) -> Array | None:
    """An ``allow`` for a call that has no queries, as a bool for each row or as row numbers."""
    if allow is None:
        return None
    allowed = _find_rows(row_table, _parse_selection(row_table, allow, "allow", None))
    assert not isinstance(allowed, RaggedArray)
    return allowed


def create_row_mask(row_table: RowTable, allowed: Array | None) -> Array:
    """A new bool for each row, from a result of `resolve_shared_allow`."""
    if allowed is None:
        return np.ones(row_table.row_count, bool)
    if allowed.dtype.kind == "b":
        return allowed.copy()
    return _mark_rows(row_table, allowed)[:-1]


def _clip_rows(row_table: RowTable, rows: Ids) -> Array:
    """``rows``, with ``row_count`` in place of each one that is out of range."""
    clipped: Array = np.minimum(rows.view(np.uint64), np.uint64(row_table.row_count))
    return clipped.view(np.int64)


def _mark_rows(row_table: RowTable, rows: Ids) -> Array:
    """A mask of ``rows``, with one more entry for those that are out of range."""
    mask = np.zeros(row_table.row_count + 1, bool)
    mask[_clip_rows(row_table, rows)] = True
    return mask


def _subtract_ids(row_table: RowTable, allowed: Selection | None, ids: Ids) -> Selection:
    """The ``allowed`` rows, in the same form, without those of ``ids``."""
    if isinstance(allowed, RaggedArray):
        values = np.asarray(_subtract_ids(row_table, allowed.values, ids))
        return RaggedArray(allowed.offsets, values)
    is_excluded = _mark_rows(row_table, row_table.find_rows_unchecked(ids))
    if allowed is None:
        return ~is_excluded[:-1]
    if allowed.dtype.kind == "b":
        return np.asarray(allowed & ~is_excluded[:-1])
    return np.where(is_excluded[_clip_rows(row_table, allowed)], -1, allowed)


def _find_rows(row_table: RowTable, selection: Selection) -> Selection:
    if isinstance(selection, RaggedArray):
        return RaggedArray(selection.offsets, row_table.find_rows_unchecked(selection.values))
    return selection if selection.dtype.kind == "b" else row_table.find_rows_unchecked(selection)


def _parse_selection(
    row_table: RowTable, argument: Any, name: str, query_count: int | None
) -> Selection:
    """Flat ids, ids for each query, or for ``allow`` a bool for each row."""
    if type(argument) is np.ndarray and argument.ndim == 1 and argument.dtype.kind != "O":
        return _parse_flat(row_table, argument, argument, name)  # The usual form.
    if isinstance(argument, ById):
        if name != "allow":
            raise TypeError(f"{name} takes ids, not ById; pass {name}=ids[mask]")
        return align_mask(row_table, argument)
    is_sparse = hasattr(argument, "tocsr")
    selection = _parse_sparse(argument) if is_sparse else _parse_dense(row_table, argument, name)
    if isinstance(selection, RaggedArray) and (count := len(selection.offsets) - 1) != query_count:
        if query_count is None:
            raise ValueError(f"{name} must be a flat list of ids or a mask here, got {count} lists")
        raise ValueError(
            f"{name} must be flat, or have a row of ids for each of the {query_count} queries, "
            f"got {count} rows"
        )
    return selection


def _parse_sparse(matrix: Any) -> Selection:
    csr = (matrix if matrix.ndim == 2 else matrix.reshape(1, -1)).tocsr(copy=True)
    csr.sum_duplicates()
    csr.eliminate_zeros()
    ids: Ids = csr.indices.astype(np.int64)
    return RaggedArray(csr.indptr.astype(np.int64), ids) if matrix.ndim == 2 else ids


def _parse_dense(row_table: RowTable, argument: Any, name: str) -> Selection:
    values = argument if type(argument) is np.ndarray else _as_sequence(argument, name)
    if _is_nested(values):
        if isinstance(argument, Set):
            raise TypeError(f"the rows of {name} must be in the order of the queries, got a set")
        lists = _parse_nested(values, name)
    else:
        array = as_id_array(values, name)
        if array.ndim != 2 or (array.dtype.kind == "b" and name == "allow"):
            return _parse_flat(row_table, array, argument, name)
        offsets = np.arange(len(array) + 1, dtype=np.int64) * array.shape[1]
        lists = RaggedArray(offsets, as_integers(array, name).reshape(-1))
    reject_integer_masks(row_table, lists.values, name, lists.offsets)
    return lists


def _parse_flat(row_table: RowTable, array: Array, argument: Any, name: str) -> Array:
    """``array`` is the converted ``argument``."""
    if array.dtype.kind == "b" and name == "allow":
        if array.ndim != 1:
            raise ValueError(f"allow is one mask for the whole call, got shape {array.shape}")
        return align_bare_array(row_table, array, argument, name)
    ids = as_ids(array, name)
    reject_integer_masks(row_table, ids, name)
    return ids


def _as_sequence(argument: Any, name: str) -> Any:
    if isinstance(argument, Mapping):
        raise TypeError(f"{name} must be ids, or a list of ids for each query, got a mapping")
    reject_masked_values(argument, name)
    values = unpack_collection(argument)
    # Iterating over a frame would give its columns, and over a long column it would be slow.
    return np.asarray(values) if hasattr(values, "__array__") else values


def _is_nested(values: Any) -> bool:
    """Whether ``values`` is a sequence of collections, which may differ in length."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind != "O" or values.ndim != 1:
            return False
    elif not isinstance(values, Sequence):
        return False
    if not len(values):
        return False
    first = values[0].as_py() if hasattr(values[0], "as_py") else values[0]
    return np.iterable(first) and not isinstance(first, str | bytes)


def _parse_nested(entries: Any, name: str) -> RaggedArray:
    lists = [np.empty(0, np.int64)]  # It gives the leading offset of 0.
    for index, entry in enumerate(entries):
        entry_name = f"row {index} of {name}"
        ids = as_id_array(entry, entry_name)
        if ids.ndim == 0:
            raise TypeError(f"{entry_name} must be a list of ids, as row 0 is, got {entry!r}")
        lists.append(as_ids(ids, entry_name))
    offsets = np.cumsum([len(ids) for ids in lists], dtype=np.int64)
    return RaggedArray(offsets, np.concatenate(lists))
