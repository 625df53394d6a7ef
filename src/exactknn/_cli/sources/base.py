"""The interface through which the commands read a file of vectors."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from exactknn._index import NearestNeighbor
from exactknn._limits import check_shape
from exactknn._numeric.dtypes import convert_vectors, get_storage_dtype
from exactknn._runtime.progress import show_progress
from exactknn._types import Array, DType, Ids, ProgressCallback


class Columns(NamedTuple):
    """The ``--column`` and ``--id-column`` names. A file uses the first of each that it has."""

    vectors: Sequence[str] = ()
    ids: Sequence[str] = ()


class Block(NamedTuple):
    """Consecutive rows in the storage dtype. The block after the next may reuse its memory."""

    start: int
    vectors: Array
    ids: Ids | None = None  # Ascending. By default the row numbers in the file.


class VectorFile:
    """An input file of vectors.

    Searches identify an item by an integer id. Its *label* is the id that the output shows, such as
    a value of ``--id-column``. It is unrelated to the labels of ``distinct``.
    """

    columns: Sequence[str] = ()
    vector_column: str | None = None
    id_column: str | None = None

    def __init__(self, name: str, row_count: int, dim: int, dtype: DType) -> None:
        try:
            check_shape(row_count, dim)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        self.name, self.row_count, self.dim = name, row_count, dim
        self.dtype = get_storage_dtype(dtype)
        # The minimum and maximum label, or None if they are text.
        self.label_range: tuple[int, int] | None = (0, row_count - 1)

    def iter_chunks(self) -> Iterator[Array]:
        """All rows in order, a few megabytes at a time, in any dtype and layout."""
        raise NotImplementedError

    def iter_blocks(
        self, max_rows: int, progress_callback: ProgressCallback | None = None
    ) -> Iterator[Block]:
        """At least one block. Only a memory-mapped block may exceed ``max_rows``."""
        buffer = np.empty((min(max_rows, self.row_count), self.dim), self.dtype)
        # Two buffers alternate, so that one is filled while the other is searched.
        spare_buffer = np.empty_like(buffer[: self.row_count - len(buffer)])
        start = filled_rows = 0
        for chunk in self.iter_chunks():
            if chunk.dtype != self.dtype:
                chunk = convert_vectors(chunk, self.dtype, self.name, start + filled_rows)
            while len(chunk):
                if filled_rows == len(buffer):
                    yield Block(start, buffer)
                    start, filled_rows = start + filled_rows, 0
                    buffer, spare_buffer = spare_buffer, buffer
                head, chunk = np.split(chunk, [len(buffer) - filled_rows])
                buffer[filled_rows : filled_rows + len(head)] = head
                filled_rows += len(head)
                if progress_callback:
                    progress_callback((start + filled_rows) / self.row_count)
        yield Block(start, buffer[:filled_rows])

    def read_all(self, progress: bool = False) -> Array:
        with show_progress(progress, self.row_count, "row") as progress_callback:
            return next(self.iter_blocks(self.row_count, progress_callback)).vectors

    def get_labels(self, ids: Ids) -> Array:
        """The label of each of ``ids``: an integer, or for text a ``str`` object."""
        return ids

    def resolve_measure(self, requested: str | None) -> str:
        return requested or "cosine"

    def build_index(self, measure: str | None, progress: bool, **settings: Any) -> NearestNeighbor:
        return NearestNeighbor(
            self.read_all(progress),
            self.resolve_measure(measure),
            copy=False,
            progress=progress,
            **settings,
        )
