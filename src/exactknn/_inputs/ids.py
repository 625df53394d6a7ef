"""Converts the collections that users hold to arrays of int64 ids."""

import numbers
from collections.abc import Iterator, Set, ValuesView
from typing import Any

import numpy as np

from exactknn._limits import MAX_ID
from exactknn._types import Array, Ids

_INT64 = np.dtype(np.int64)
_CHUNK_SIZE = 2**20  # About 60 ms of sorting, on a CPU for which NumPy has no vector sort.


def reject_masked_values(values: Any, name: str) -> None:
    """Converting a masked array would expose the values that its mask hides."""
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise ValueError(f"{name} has masked values; drop them first, as with .compressed()")


def unpack_collection(values: Any) -> Any:
    """``values`` in a form that can be indexed, and read more than once."""
    if isinstance(values, Set | Iterator | ValuesView):
        return list(values)
    return values.as_py() if hasattr(values, "as_py") else values  # A cell of an Arrow column.


def as_id_array(values: Any, name: str) -> Array:
    """``values`` as an array of any shape and dtype, with no integer rounded on the way."""
    if type(values) is np.ndarray and values.dtype.kind != "O":
        return values
    if isinstance(values, range):
        bounds = values.start, values.stop, values.step
        if max(map(abs, bounds)) < 2**52:  # Beyond that, arange may round its length.
            return np.arange(*bounds)
        values = list(values)
    reject_masked_values(values, name)
    values = unpack_collection(values)
    is_list = isinstance(values, list | tuple)
    if is_list and values and not isinstance(values[0], int | np.generic):
        for entry in values:
            reject_masked_values(entry, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must not be ragged, nor mix ids with lists") from error
    if array.dtype.kind == "f" and is_list:  # NumPy promotes uint64 with int64 to float64.
        array = np.array(values, dtype=object)
    return _convert_object_ids(array, name) if array.dtype.kind == "O" else array


def _convert_object_ids(array: Array, name: str) -> Array:
    entries = [unpack_collection(entry) for entry in array.ravel().tolist()]
    if not all(isinstance(entry, numbers.Integral | np.bool_) for entry in entries):
        invalid = next(x for x in entries if not isinstance(x, numbers.Integral | np.bool_))
        reject_masked_values(invalid, name)
        if array.ndim and np.ndim(invalid):
            rows = [as_id_array(entry, name) for entry in entries]
            return as_id_array(rows, name)
        raise _create_integer_type_error(name, repr(invalid), isinstance(invalid, str | bytes))
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        return np.array(entries).reshape(array.shape)
    integers = [int(entry) for entry in entries]
    if abs(largest := max(integers, key=abs, default=0)) > MAX_ID:
        raise ValueError(f"{name} must fit int64, got {largest}")
    return np.array(integers, np.int64).reshape(array.shape)


def _create_integer_type_error(name: str, description: str, is_text: bool) -> TypeError:
    hint = "; exactknn.Collection stores items under string keys" if is_text else ""
    if name == "distinct" and is_text:
        hint = "; number them with np.unique(labels, return_inverse=True)[1]"
    return TypeError(f"{name} must be integers that fit int64, got {description}{hint}")


def as_integers(values: Any, name: str) -> Ids:
    """A contiguous int64 array of the same shape, but at least 1-D."""
    array = as_id_array(values, name)
    kind = array.dtype.kind
    if kind != "i" and array.size:
        if kind != "u":
            is_text = kind in "UST"
            raise _create_integer_type_error(name, "text" if is_text else str(array.dtype), is_text)
        if int(array.max()) > MAX_ID:
            raise ValueError(f"{name} must fit int64, got {array.max()}")
    integers = np.ascontiguousarray(array, np.int64)
    return integers if integers.flags.aligned else integers.copy()


def as_ids(values: Any, name: str) -> Ids:
    """One id, or a flat collection of them, as a 1-D array. Negative ids pass."""
    is_int64_vector = type(values) is np.ndarray and values.ndim == 1 and values.dtype == _INT64
    ids: Ids = values if is_int64_vector and values.flags.carray else as_integers(values, name)
    if ids.ndim > 1:
        raise ValueError(f"{name} must be a flat list of ids, got shape {ids.shape}")
    return ids


def is_single_id(ids: Any) -> bool:
    if hasattr(ids, "as_py"):
        ids = ids.as_py()
    return isinstance(ids, int) or getattr(ids, "ndim", None) == 0


def as_new_ids(values: Any, count: int) -> Ids:
    """Distinct non-negative ids, one for each of ``count`` vectors."""
    if isinstance(values, (set, frozenset)):
        raise TypeError("ids must be in the order of the vectors, got a set")
    ids = sorted_ids = as_ids(values, "ids")
    if len(ids) != count:
        raise ValueError(f"got {len(ids)} ids for {count} vectors")
    if count > 1 and not (ids[1:] >= ids[:-1]).all():
        sorted_ids = copy_ids(ids, count)
        _sort_in_chunks(sorted_ids)
    if count and sorted_ids[0] < 0:
        raise ValueError(f"ids must not be negative, got {sorted_ids[0]}")
    if count > 1 and (repeated := sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]]).size:
        raise ValueError(f"ids must be distinct, got {repeated[0]} more than once")
    return ids


def copy_ids(ids: Ids, capacity: int) -> Ids:
    """A new buffer that starts with ``ids``, copied in chunks: page faults would delay Ctrl-C."""
    buffer = np.empty(capacity, np.int64)
    for start in range(0, len(ids), _CHUNK_SIZE):
        chunk = ids[start : start + _CHUNK_SIZE]
        buffer[start : start + len(chunk)] = chunk
    return buffer


def _sort_in_chunks(ids: Ids) -> None:
    """A quicksort whose upper levels run in Python, which handles Ctrl-C between them."""
    if len(ids) <= _CHUNK_SIZE:
        ids.sort()
        return
    half = len(ids) // 2
    ids.partition(half)
    _sort_in_chunks(ids[:half])
    _sort_in_chunks(ids[half:])
