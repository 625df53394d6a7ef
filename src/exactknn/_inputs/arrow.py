"""Reads columns of vectors through the Arrow protocol, without a Python object for each row."""

import copy
import functools
import importlib.util
import sys
from typing import Any

import numpy as np

from exactknn._runtime.fork import import_lazily
from exactknn._types import Array


@functools.cache
def _import_pyarrow() -> Any:
    """None if it is not installed. NumPy then converts every column."""
    return import_lazily("pyarrow") if importlib.util.find_spec("pyarrow") else None


def read_arrow_vectors(values: Any, name: str) -> Array | None:
    """The vectors of a list column, of a frame that has no other column, or of one cell.

    A stream of batches is read to its end. Anything else gives None.
    """
    pyarrow = sys.modules.get("pyarrow")  # A cell has no protocol, and is always pyarrow's own.
    if pyarrow is not None and isinstance(values, pyarrow.Scalar):
        if not values.is_valid:
            raise ValueError(f"{name} is null")
        values = values.value if isinstance(values, pyarrow.ExtensionScalar) else values
        if not is_vector_type(values.type):
            return np.asarray(values.as_py())
        return np.asarray(as_matrix(pyarrow.repeat(values, 1), name)[0])
    values = _unwrap_hugging_face_column(values)
    if not _is_arrow_column(values) or (pa := _import_pyarrow()) is None:
        return None
    column = pa.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [values])
    if not hasattr(values, "__array__"):  # A stream can be read only once, and now it has been.
        return _read_stream(column, name)
    if pa.types.is_struct(column.type) and len(getattr(values, "shape", ())) == 2:
        column = column.flatten()[0]  # pandas puts its row labels after the frame's one column.
    return as_matrix(column, name) if is_vector_type(column.type) else None


def _read_stream(column: Any, name: str) -> Array:
    """The rows of a stream of batches: one column of vectors, or a column for each dimension."""
    pa = _import_pyarrow()
    is_table = pa.types.is_struct(column.type)
    columns = column.flatten() if is_table else [column]
    if len(columns) == 1 and is_vector_type(columns[0].type):
        return as_matrix(columns[0], name)
    if not columns or any(pa.types.is_nested(child.type) for child in columns):
        raise TypeError(
            f"{name} must have one column of vectors, or only columns of numbers, got {column.type}"
        )
    for child in columns:
        if child.null_count:
            raise ValueError(f"row {np.asarray(child.is_null()).argmax()} of {name} holds a null")
    return np.asarray(pa.Table.from_struct_array(column) if is_table else column)


def _unwrap_hugging_face_column(values: Any) -> Any:
    """A column of a ``Dataset`` has no protocol, but its dataset can export the Arrow column."""
    datasets, source = sys.modules.get("datasets"), getattr(values, "source", None)
    if datasets is None or not isinstance(source, datasets.Dataset):
        return values
    if source.format["format_kwargs"]:  # A transform or a cast, which only iterating applies.
        return values
    source = copy.copy(source)  # with_format would copy the dataset's search indexes too.
    source.set_format("arrow")
    return source[values.column_name]


def _is_arrow_column(values: Any) -> bool:
    if not (hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")):
        return False
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if len(shape) == 2 and shape[1] != 1:
        return False
    # pandas also exports what it keeps in NumPy, by guessing a type from the objects.
    dtypes = getattr(values, "dtypes", [None]) if len(shape) == 2 else [None]
    return not isinstance(getattr(values, "dtype", next(iter(dtypes))), np.dtype)


def is_vector_type(arrow_type: Any) -> bool:
    """Whether a column of this type has a list of real numbers in each row."""
    pa = _import_pyarrow()
    if isinstance(arrow_type, pa.FixedShapeTensorType) and len(arrow_type.shape) == 1:
        arrow_type = arrow_type.storage_type
    if not pa.types.is_nested(arrow_type) or not hasattr(arrow_type, "value_type"):
        return False
    return bool(
        pa.types.is_floating(arrow_type.value_type) or pa.types.is_integer(arrow_type.value_type)
    )


def as_matrix(column: Any, name: str, first_row: int = 0, dim: int | None = None) -> Array:
    """The matrix in a pyarrow column of vectors: a view, if the column has one chunk.

    If the column starts at ``first_row`` of ``name``, ``dim`` is the length of the earlier rows.
    """
    pa, compute = _import_pyarrow(), import_lazily("pyarrow.compute")
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = column.cast(column.type.storage_type)
    lengths = np.asarray(compute.list_value_length(column).cast(pa.int64()).fill_null(-1))
    dim = check_common_length(lengths, name, first_row, dim)
    flat = compute.list_flatten(column)
    if flat.null_count:
        row, position = divmod(int(np.asarray(flat.is_null()).argmax()), dim)
        raise ValueError(f"row {first_row + row} of {name} holds a null, at position {position}")
    if not len(column):  # Without rows, only a fixed-size list has a known dimension.
        size = getattr(column.type, "list_size", None)
        return np.asarray(flat).reshape((0,) if size is None else (0, size))
    return np.asarray(flat).reshape(len(column), dim)


def check_common_length(
    lengths: Array, name: str, first_row: int = 0, dim: int | None = None
) -> int:
    """Returns the length that all rows must have. A length of -1 marks a null row, and raises."""
    if (lengths < 0).any():
        raise ValueError(f"row {first_row + (lengths < 0).argmax()} of {name} is null")
    if dim is None:  # The median, so that the error names a first row of the wrong length.
        dim = int(np.quantile(lengths, 0.5, method="higher")) if len(lengths) else 0
    if (is_ragged := lengths != dim).any():
        row = is_ragged.argmax()
        raise ValueError(
            f"{name} is ragged: row {first_row + row} has length {lengths[row]}, "
            f"where others have {dim}"
        )
    return dim
