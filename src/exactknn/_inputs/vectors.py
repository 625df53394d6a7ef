"""Converts the array-likes that users hold to NumPy vectors."""

import copy
import numbers
import operator
import sys
from collections.abc import Iterator, ValuesView
from typing import Any

import numpy as np

from exactknn._inputs.arrow import check_common_length, read_arrow_vectors
from exactknn._limits import check_shape
from exactknn._numeric.dtypes import BFLOAT16, DTYPE_NAMES, convert_vectors, get_storage_dtype
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import Array

# List entries that NumPy converts correctly. Entries of other types are converted one by one.
_NATIVE_ENTRY_TYPES = frozenset(
    {float, int, list, tuple, np.ndarray, np.float32, np.float64, type(None)}
)


def as_real_array(values: Any, name: str) -> Array:
    """An array of real numbers in any dtype and layout; a view of ``values`` where possible."""
    array = values if type(values) is np.ndarray else _convert_to_array(values, name)
    if array.dtype.kind == "O":
        array = _convert_object_array(array, name)
    if array.dtype.kind in "fiub" or array.dtype == BFLOAT16:
        return array
    if array.dtype.name == "bfloat16":
        return array.view(BFLOAT16)
    if np.can_cast(array.dtype, np.float64):  # Narrow types of other libraries, such as float8.
        return array.astype(np.float64)
    kinds = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}
    raise TypeError(
        f"{name} must hold real numbers, got {kinds.get(array.dtype.kind, array.dtype)}"
    )


@use_ieee_arithmetic()  # A list may mix float32 with float64, and flush-to-zero would lose values.
def _convert_to_array(values: Any, name: str) -> Array:
    if isinstance(values, list | tuple):
        return _stack_rows(values, name)
    if hasattr(values, "tocsr"):
        raise TypeError(f"{name} must be dense, got a sparse matrix; convert it with .toarray()")
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise ValueError(f"{name} has masked values; fill them first")
    torch = sys.modules.get("torch")  # A tensor can only arrive once torch is imported.
    if torch is not None and isinstance(values, torch.Tensor):
        return _convert_tensor(torch, values, name)
    if (vectors := read_arrow_vectors(values, name)) is not None:
        return vectors
    if hasattr(values, "__array__"):
        return np.asarray(values)
    if hasattr(values, "__dlpack__"):
        try:
            return np.from_dlpack(values)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} must be on the CPU, in a NumPy dtype: {error}") from error
    if isinstance(values, Iterator | ValuesView):
        # Each row is copied at once, since a generator may reuse one buffer for all rows.
        rows = (_convert_entry(row, index, name) for index, row in enumerate(values))
        return _stack_rows([copy.copy(row) for row in rows], name)
    return _as_array(values, name)


def _convert_tensor(torch: Any, tensor: Any, name: str) -> Array:
    """Through DLPack, NumPy would reject bfloat16 and tensors that need a gradient."""
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise TypeError(
            f"{name} must be a dense CPU tensor, got {tensor.layout} on {tensor.device}"
        )
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16)).view(BFLOAT16)
    return np.asarray(tensor.numpy(force=True))


def _convert_entry(entry: Any, row_index: int, name: str) -> Any:
    if type(entry) in _NATIVE_ENTRY_TYPES or isinstance(entry, numbers.Number):
        return entry
    array = _convert_to_array(entry, f"row {row_index} of {name}")
    return array if array.dtype.kind != "O" or array.ndim else array.item()


def _stack_rows(rows: Any, name: str) -> Array:
    if not _NATIVE_ENTRY_TYPES.issuperset(map(type, rows)):
        rows = [_convert_entry(row, index, name) for index, row in enumerate(rows)]
    array = _as_array(rows, name)
    if array.dtype == np.float64 and (np.abs(array) >= 2**53).any():
        return np.array(rows, dtype=object)  # NumPy may have rounded an integer among the floats.
    return array


def _as_array(rows: Any, name: str) -> Array:
    try:
        return np.asarray(rows)
    except ValueError as error:
        lengths = [_get_row_length(row, index, name) for index, row in enumerate(rows)]
        check_common_length(np.array(lengths), name)
        raise ValueError(f"{name} is ragged: its vectors must hold only numbers") from error


def _get_row_length(row: Any, row_index: int, name: str) -> int:
    if np.iterable(row):
        return operator.length_hint(row)
    if isinstance(row, numbers.Number) and row == row:  # pandas fills a missing cell with NaN.
        raise ValueError(f"{name} is ragged: row {row_index} is the number {row}, not a vector")
    return -1


@use_ieee_arithmetic()
def _convert_object_array(array: Array, name: str) -> Array:
    """Object arrays: columns of vectors, frames of mixed dtypes, very large integers."""
    if array.shape[1:] == (1,) and any(map(np.iterable, array[:, 0])):
        array = array[:, 0]  # A frame whose one column holds the vectors.
    array = _convert_to_array(array.tolist(), name) if array.size else array.astype(np.float64)
    if array.dtype.kind != "O":
        return array
    for position, value in np.ndenumerate(array):
        location = f"row {position[0]} of {name}" if array.ndim > 1 else name
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{location} must hold real numbers, got {type(value).__name__}")
        if isinstance(value, int | np.integer) and not _fits_float64(int(value)):
            raise ValueError(f"{location} holds an integer that float64 cannot hold exactly")
    return array.astype(np.float64)


def _fits_float64(value: int) -> bool:
    return abs(value) <= sys.float_info.max and float(value) == value


def as_items(values: Any, name: str) -> Array:
    items = as_real_array(values, name)
    if items.ndim != 2:
        hint = "; an empty index starts from np.empty((0, d))" if items.size == 0 else ""
        raise ValueError(f"{name} must be a matrix [n, d], got shape {items.shape}{hint}")
    check_shape(*items.shape)
    return items


def as_vectors(values: Any, dim: int, name: str) -> Array:
    """One vector ``[dim]`` or several ``[m, dim]``."""
    vectors = as_real_array(values, name)
    if vectors.shape == (0,):
        return vectors.reshape(0, dim)
    if vectors.ndim not in (1, 2) or vectors.shape[-1] != dim:
        raise ValueError(
            f"{name} must have shape ({dim},) or (m, {dim}) to match the items, got {vectors.shape}"
        )
    return vectors


def as_queries(values: Any, dim: int) -> Array:
    """Queries in storage format, in a dtype that holds them exactly."""
    # Fast path for the usual input: on a tiny index, the checks below would dominate a call.
    if type(values) is np.ndarray and values.dtype in DTYPE_NAMES and 0 < values.ndim < 3:
        flags = values.flags
        if values.shape[-1] == dim and flags.c_contiguous and flags.aligned:
            return values
    queries = as_vectors(values, dim, "queries")
    stored = convert_vectors(queries.reshape(-1, dim), get_storage_dtype(queries.dtype), "queries")
    return stored.reshape(queries.shape)
