"""Faiss's own file format, for the flat indexes and the id maps over them.

Everything is little-endian and unpadded::

    header   fourcc: 4 bytes | d: int32 | ntotal: int64 | 2 unused int64 | trained: byte |
             metric: int32
    array    count: uint64 | that many values
    flat     header ("IxF2" or "IxFI") | array of float32
    id map   header ("IxMp" or "IxM2") | flat | array of int64
"""

import os
import stat
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from exactknn._faiss.conventions import (
    METRIC_INNER_PRODUCT,
    METRIC_L2,
    FaissError,
    format_type,
    format_unsupported,
)
from exactknn._faiss.flat import IndexFlat, IndexFlatIP, IndexFlatL2
from exactknn._faiss.id_map import IndexIDMap, IndexIDMap2
from exactknn._limits import MAX_DIM
from exactknn._numeric.dtypes import iter_chunks
from exactknn._storage.atomic import replace_atomically
from exactknn._storage.streams import read_into
from exactknn._types import Array

_HEADER_FIELDS = struct.Struct("<iqqq?i")
_ARRAY_LENGTH = struct.Struct("<Q")
_UNUSED_FIELD = 1 << 20  # The value that Faiss writes to the two unused header fields.
_FLAT_FOURCCS = {METRIC_L2: b"IxF2", METRIC_INNER_PRODUCT: b"IxFI"}
_ID_MAP_CLASSES = {b"IxMp": IndexIDMap, b"IxM2": IndexIDMap2}


def write_index(index: IndexFlat | IndexIDMap, path: str | os.PathLike[str]) -> None:
    """Write a file that Faiss reads. An existing file at ``path`` is replaced atomically.

    Examples
    --------
    >>> write_index(IndexFlatL2(8), "empty.faiss")
    >>> read_index("empty.faiss").d
    8
    """
    if not isinstance(index, IndexFlat | IndexIDMap):
        raise TypeError(format_unsupported(f"writer for a {format_type(index)}"))
    with replace_atomically(path) as file:
        _write_index(file, index)


def _write_index(file: BinaryIO, index: IndexFlat | IndexIDMap) -> None:
    fields = _HEADER_FIELDS.pack(
        index.d, index.ntotal, _UNUSED_FIELD, _UNUSED_FIELD, True, index.metric_type
    )
    if isinstance(index, IndexIDMap):
        file.write((b"IxM2" if isinstance(index, IndexIDMap2) else b"IxMp") + fields)
        _write_index(file, index.index)
        file.write(_ARRAY_LENGTH.pack(index.ntotal))
        file.write(index.id_map.data)
        return
    file.write(
        _FLAT_FOURCCS[index.metric_type] + fields + _ARRAY_LENGTH.pack(index.ntotal * index.d)
    )
    for chunk in iter_chunks(index.ntotal, index.d):
        file.write(index.reconstruct_n(chunk.start, chunk.stop - chunk.start).data)


def read_index(path: str | os.PathLike[str], io_flags: int = 0) -> IndexFlat | IndexIDMap:
    """Read a flat index, or an id map over one, that Faiss or `write_index` wrote.

    A missing or damaged file, or one with another kind of index, raises ``RuntimeError``.
    """
    if io_flags:
        raise NotImplementedError(format_unsupported(f"io_flags={io_flags}"))
    name = os.fspath(path)
    try:
        if not stat.S_ISREG(os.stat(name).st_mode):  # Opening a named pipe would block.
            raise FaissError(f"{name} is not a Faiss index: it is not a regular file")
        with open(name, "rb") as file:
            return _Reader(file, name).read_index()
    except OSError as error:
        raise FaissError(f"could not open {name} for reading: {error.strerror}") from error


class _Header(NamedTuple):
    fourcc: bytes
    dim: int
    row_count: int
    metric: int


class _Reader:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._remaining_bytes = os.fstat(file.fileno()).st_size

    def read_index(self) -> IndexFlat | IndexIDMap:
        header = fourcc, dim, row_count, outer_metric = self._read_header(
            *_FLAT_FOURCCS.values(), *_ID_MAP_CLASSES
        )
        inner = self._read_header(*_FLAT_FOURCCS.values()) if fourcc in _ID_MAP_CLASSES else header
        metric = inner.metric
        if inner != (_FLAT_FOURCCS.get(metric), dim, row_count, metric):
            raise self._make_damage_error("its headers disagree on the metric or the shape")
        flat = IndexFlatL2(dim) if metric == METRIC_L2 else IndexFlatIP(dim)
        vectors = self._read_array(row_count * dim, "<f4").reshape(row_count, dim)
        index: IndexFlat | IndexIDMap = flat
        if fourcc in _ID_MAP_CLASSES:
            index = _ID_MAP_CLASSES[fourcc](flat)
            index.metric_type = outer_metric  # It differs if either index's was assigned.
            index._set_ids(self._read_array(row_count, "<i8"))
        if self._remaining_bytes:
            raise self._make_damage_error(
                f"{self._remaining_bytes:,} bytes follow the end of the index"
            )
        flat._set_vectors(vectors)
        return index

    def _read_header(self, *expected_fourccs: bytes) -> _Header:
        fourcc = self._read_values(4, "u1").tobytes()
        if fourcc not in expected_fourccs:
            raise FaissError(
                f"{self._name} is another kind of Faiss index, or not an index: expected the type "
                f"code of a flat index with METRIC_L2 or METRIC_INNER_PRODUCT, got {fourcc!r}"
            )
        dim, row_count, _, _, _, metric = _HEADER_FIELDS.unpack(
            self._read_values(_HEADER_FIELDS.size, "u1").data
        )
        if metric not in _FLAT_FOURCCS:
            raise FaissError(f"cannot read {self._name}: {format_unsupported(f'metric {metric}')}")
        if row_count < 0 or not 1 <= dim <= MAX_DIM:
            raise self._make_damage_error(
                f"its header declares {row_count:,} vectors of {dim:,} dimensions"
            )
        return _Header(fourcc, dim, row_count, metric)

    def _read_array(self, count: int, dtype: str) -> Array:
        if (stored_count := int(self._read_values(1, "<u8")[0])) != count:
            raise self._make_damage_error(
                f"an array has {stored_count:,} values, where the header says {count:,}"
            )
        return self._read_values(count, dtype)

    def _read_values(self, count: int, dtype: str) -> Array:
        """Checks ``count`` against the file size first, so a damaged count allocates nothing."""
        self._remaining_bytes -= count * np.dtype(dtype).itemsize
        if self._remaining_bytes >= 0:
            values = np.empty(count, dtype)
            # Read in chunks, so that Ctrl-C is handled between them.
            chunks = (values[chunk].data for chunk in iter_chunks(count, 1))
            if all(read_into(self._file, chunk.cast("B")) == chunk.nbytes for chunk in chunks):
                return values
        raise FaissError(f"{self._name} is truncated, or not a Faiss index")

    def _make_damage_error(self, problem: str) -> FaissError:
        return FaissError(f"{self._name} is damaged: {problem}")
