"""Parquet, with a column of lists for the vectors, and an optional column of ids."""

# pyarrow ships no type information.
# mypy: disable-error-code="import-untyped"

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from exactknn._cli.sources.base import Columns, VectorFile
from exactknn._cli.sources.parquet_reader import ParquetReader
from exactknn._inputs.arrow import as_matrix, is_vector_type
from exactknn._runtime.extras import require_extra
from exactknn._types import Array, Ids

with require_extra("parquet", "Parquet"):
    import pyarrow as pa

_CHUNK_VALUES = 2**18  # Values decoded at once: they stay in the CPU cache until copied.
_ID_CHUNK_ROWS = 2**16
_SAMPLE_ROWS = 15  # Rows that are read on opening, to find the dimension and dtype.


class ParquetFile(VectorFile):
    vector_column: str

    def __init__(self, path: Path, requested: Columns) -> None:
        self.name = str(path)
        self._reader = ParquetReader(self.name)
        self.columns = [field.name for field in self._reader.fields]
        self.vector_column = (
            self._find_first_column(requested.vectors) or self._find_only_vector_column()
        )
        self.id_column = self._find_first_column(requested.ids)
        if not is_vector_type(column_type := self._reader.get_type(self.vector_column)):
            description = self._reader.describe_column(self.vector_column)
            raise ValueError(f"{description} holds {column_type}, not vectors")
        sample = next(self._iter_matrices(_SAMPLE_ROWS, None), None)
        if sample is None:
            raise ValueError(f"{path} is empty")
        super().__init__(self.name, self._reader.row_count, sample.shape[1], sample.dtype)
        if self.id_column:
            self.label_range = self._check_ids(self.id_column)

    def _find_first_column(self, names: Sequence[str]) -> str | None:
        name = next((name for name in names if name in self.columns), None)
        if self.columns.count(name) > 1:
            raise ValueError(f"{self.name} has more than one column named {name!r}")
        return name

    def _find_only_vector_column(self) -> str:
        names: list[str] = [
            field.name for field in self._reader.fields if is_vector_type(field.type)
        ]
        if not names:
            raise ValueError(f"{self.name} has no column with a list of numbers in each row")
        if len(names) > 1:
            choices = ", ".join(map(repr, names))
            raise ValueError(f"{self.name} has vectors in {choices}; choose one with --column")
        return self._find_first_column(names) or names[0]

    def _iter_matrices(self, max_rows: int, dim: int | None) -> Iterator[Array]:
        for start, chunk in self._reader.iter_column(self.vector_column, max_rows):
            yield as_matrix(chunk, self._reader.describe_column(self.vector_column), start, dim)

    def iter_chunks(self) -> Iterator[Array]:
        return self._iter_matrices(_CHUNK_VALUES // self.dim, self.dim)

    def _check_ids(self, column: str) -> tuple[int, int] | None:
        """Reads the ids once, to reject an invalid one before the search. Returns their range."""
        description = self._reader.describe_column(column)
        column_type = self._reader.get_type(column)
        column_type = column_type.value_type if pa.types.is_dictionary(column_type) else column_type
        is_text = column_type in (pa.string(), pa.large_string(), pa.string_view())
        if not is_text and not pa.types.is_integer(column_type):
            raise ValueError(
                f"{description} holds {column_type}; ids are integers or text, "
                "and an integer has at most 64 bits"
            )
        extremes = []
        for start, chunk in self._reader.iter_column(column, _ID_CHUNK_ROWS):
            if chunk.null_count:
                row = start + np.asarray(chunk.is_null()).argmax()
                raise ValueError(f"row {row} of {description} is null")
            if not is_text:
                values = np.asarray(chunk)
                extremes += [int(values.min()), int(values.max())]
        return None if is_text else (min(extremes), max(extremes))

    def get_labels(self, ids: Ids) -> Array:
        """Keeps only the requested labels, since the whole column may not fit in memory."""
        if not self.id_column:
            return ids
        rows, inverse = np.unique(ids, return_inverse=True)
        if self.label_range is None:
            labels: Array = np.empty(len(rows), object)
        else:
            labels = np.empty(len(rows), np.int64 if self.label_range[1] < 2**63 else np.uint64)
        for start, chunk in self._reader.iter_column(self.id_column, _ID_CHUNK_ROWS):
            in_chunk = slice(*rows.searchsorted([start, start + len(chunk)]))
            if self.label_range is None:
                chunk = chunk.cast(pa.large_string())
            labels[in_chunk] = np.asarray(chunk.take(rows[in_chunk] - start))
        return labels[inverse].reshape(ids.shape)
