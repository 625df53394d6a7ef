"""The data that defines an index, as it passes between the constructor, files and snapshots."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from exactknn._numeric.dtypes import iter_chunks
from exactknn._numeric.metrics import Metric
from exactknn._types import Array, Ids


class VectorSource(NamedTuple):
    """Vectors that are yet to be copied into an index or a file, in any dtype and memory order."""

    vectors: Array
    rows: Array | None = None  # The rows to take, in order. All of them by default.
    # The name of the caller's argument, for errors and warnings.
    # None if the vectors were checked before.
    argument: str | None = None
    # A larger buffer that starts with ``vectors``, which the index takes over instead of copying.
    buffer: Array | None = None
    # The vectors of an upsert, in the same dtype. ``rows`` numbers them from ``len(vectors)`` on.
    upserted: Array | None = None

    @property
    def row_count(self) -> int:
        return len(self.vectors if self.rows is None else self.rows)

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])

    def take(self, span: slice) -> Array:
        if self.rows is None:
            return self.vectors[span]
        rows = self.rows[span]
        vectors = self.vectors.take(rows, axis=0, mode="clip")
        if self.upserted is not None:
            is_upserted = rows >= len(self.vectors)
            vectors[is_upserted] = self.upserted[rows[is_upserted] - len(self.vectors)]
        return vectors

    def iter_chunks(self) -> Iterator[Array]:
        if self.rows is None and len(self.vectors) == 1:  # The usual edit.
            return iter((self.vectors,))
        return map(self.take, iter_chunks(self.row_count, self.vectors.shape[1]))


class Contents(NamedTuple):
    """All that a file or a pickle holds."""

    metric: Metric
    ids: Ids | None  # None for row numbers.
    next_id: int
    source: VectorSource
    has_row_number_ids: bool | None = None  # None to derive it from ``ids``, as for a new index.
    derived_parts: Sequence[Array] = ()  # Only in files: the serialized layout and codes, if any.
