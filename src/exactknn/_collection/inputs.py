"""Validates keys and vectors before they are stored, so that a written file always opens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from exactknn._collection.metadata import encode_utf8
from exactknn._inputs.vectors import as_real_array
from exactknn._limits import check_shape
from exactknn._numeric.dtypes import STORAGE_DTYPES, convert_vectors, get_storage_dtype
from exactknn._numeric.validation import find_non_finite_rows
from exactknn._types import Array

MAX_KEY_BYTES = 4096


def reject_mapping_or_frame(values: Any, name: str) -> None:
    """Iterating over one yields its field names, which would be mistaken for the values."""
    is_frame = hasattr(type(values), "columns") or getattr(values, "ndim", 1) == 2
    if is_frame or isinstance(values, Mapping):
        raise TypeError(
            f"{name} must be a flat sequence of strings, got a {type(values).__name__}; "
            "pass one column of a table, or list(mapping) for a mapping's keys"
        )


def parse_keys(keys: Any) -> list[str]:
    """Accepts one key, or an iterable of them."""
    reject_mapping_or_frame(keys, "keys")
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        keys = [keys]
    keys = keys.to_pylist() if hasattr(keys, "to_pylist") else list(keys)
    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"keys must be strings, got {type(key).__name__} {key!r:.40}")
        if len(key) > MAX_KEY_BYTES or len(encode_utf8(key, "a key")) > MAX_KEY_BYTES:
            raise ValueError(f"key {key[:40]!r}... exceeds the limit of {MAX_KEY_BYTES:,} bytes")
    return list(map(str.__str__, keys))  # str() of a subclass, such as an enum, may differ.


def parse_upsert_keys(keys: Any) -> list[str]:
    """Like `parse_keys`, but the keys must be ordered and distinct."""
    if isinstance(keys, set | frozenset):
        raise TypeError("keys must be in the order of the vectors, got a set")
    key_list, seen_keys = parse_keys(keys), set()
    for key in key_list:
        if key in seen_keys:
            raise ValueError(f"keys must be distinct, got {key!r} more than once")
        seen_keys.add(key)
    return key_list


def parse_vectors(vectors: Any, key_count: int) -> tuple[Array, str]:
    """A matrix with a row for each key, and the storage dtype if this is the first upsert."""
    matrix = as_real_array(vectors, "vectors")
    if matrix.ndim == 1:
        matrix = matrix.reshape(min(matrix.size, 1), matrix.size)
    if matrix.ndim != 2 or len(matrix) != key_count:
        raise ValueError(f"got vectors of shape {matrix.shape} for {key_count} keys")
    # Never less than float32: a narrower dtype would silently round the vectors of later upserts.
    is_list = isinstance(vectors, list | tuple | Iterator)
    needs_float64 = get_storage_dtype(matrix.dtype) == np.float64 and not is_list
    return matrix, "float64" if needs_float64 else "float32"


def convert_for_storage(matrix: Array, keys: Sequence[str], dim: int, dtype: str) -> Array:
    """``matrix`` in the storage dtype. Raises unless its rows are finite and of length ``dim``."""
    check_shape(*matrix.shape)
    if matrix.shape[1] != dim:
        raise ValueError(f"the collection has {dim} dimensions, but vectors has {matrix.shape[1]}")
    converted = convert_vectors(matrix, STORAGE_DTYPES[dtype], "vectors")
    if len(invalid_rows := find_non_finite_rows(converted, "vectors")):
        raise ValueError(f"NaN or inf in the vector of {keys[invalid_rows[0]]!r}")
    return converted
