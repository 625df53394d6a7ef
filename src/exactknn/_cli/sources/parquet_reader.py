"""Streams single columns of a Parquet file."""

# pyarrow ships no type information.
# mypy: disable-error-code="import-untyped"

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from exactknn._runtime.extras import require_extra

with require_extra("parquet", "Parquet"):
    import pyarrow as pa
    from pyarrow import parquet

_READ_BUFFER_BYTES = 2**20  # Without a read buffer, pyarrow reads a whole row group at once.


def _open_file(source: Any) -> Any:
    options = {
        "buffer_size": _READ_BUFFER_BYTES,
        "pre_buffer": False,
        "page_checksum_verification": True,
    }
    try:
        return parquet.ParquetFile(source, **options)
    except pa.ArrowException, OSError:
        # pyarrow rejects the whole file if it cannot represent one column of the embedded Arrow
        # schema, such as Polars' Int128. The Parquet schema alone describes every column.
        if (metadata := _read_metadata_without_arrow_schema(source)) is None:
            raise
        return parquet.ParquetFile(source, metadata=metadata, **options)


def _read_metadata_without_arrow_schema(source: Any) -> Any:
    """The file's metadata with the key of its Arrow schema renamed, or None if it has no such key.

    A Parquet file ends with the metadata, its length as a little-endian uint32, and ``PAR1``.
    """
    size = source.size()
    trailer = source.read_at(8, max(size - 8, 0))
    footer_bytes = int.from_bytes(trailer[:4], "little") + 8
    if trailer[4:] != b"PAR1" or footer_bytes > size:
        return None
    footer = source.read_at(footer_bytes, size - footer_bytes)
    if b"ARROW:schema" not in footer:
        return None
    # The new key has the same length, so the encoding around it stays valid.
    renamed = footer.replace(b"ARROW:schema", b"ARROW:unused")
    return parquet.read_metadata(pa.BufferReader(b"PAR1" + renamed))


def _read_range_indexes(metadata: Any) -> dict[str, range]:
    """pandas stores a ``RangeIndex`` in the file's metadata, and any other index as a column."""
    ranges = {}
    try:
        for index in json.loads((metadata.metadata or {})[b"pandas"])["index_columns"]:
            if isinstance(index, dict) and index["kind"] == "range":
                # The default is the name that an unnamed index has when it is stored as a column.
                name = "__index_level_0__" if index["name"] is None else str(index["name"])
                ranges[name] = range(index["start"], index["stop"], index["step"])
    except KeyError, TypeError, ValueError:  # Absent or malformed. The columns do not need it.
        return {}
    return ranges


class ParquetReader:
    """``fields`` holds the name and Arrow type of each column, including a pandas range index."""

    def __init__(self, name: str) -> None:
        self._name = name
        source = pa.OSFile(name)
        try:
            self._file = _open_file(source)
            schema = self._file.schema_arrow
        except pa.ArrowNotImplementedError as error:
            raise ValueError(f"{name} uses a feature that pyarrow lacks: {error}") from error
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{name} is truncated, or not a Parquet file: {error}") from error
        self.row_count: int = self._file.metadata.num_rows
        ranges = _read_range_indexes(self._file.metadata)
        self._ranges = {column: ids for column, ids in ranges.items() if column not in schema.names}
        self.fields = [*schema, *(pa.field(column, pa.int64()) for column in self._ranges)]

    def get_type(self, column: str) -> Any:
        return next(field.type for field in self.fields if field.name == column)

    def describe_column(self, column: str) -> str:
        return f"column {column!r} of {self._name}"

    def iter_column(self, column: str, max_rows: int) -> Iterator[tuple[int, Any]]:
        """The column as pyarrow arrays of up to ``max_rows`` rows, each with its start row."""
        if column in self._ranges:
            return self._iter_range(column, max_rows)
        return self._iter_stored_column(column, max_rows)

    def _iter_range(self, column: str, max_rows: int) -> Iterator[tuple[int, Any]]:
        ids = self._ranges[column]
        if len(ids) != self.row_count:
            raise ValueError(
                f"{self.describe_column(column)} is a pandas range index of {len(ids)} values, "
                f"but the file has {self.row_count} rows"
            )
        for start in range(0, self.row_count, max_rows):
            chunk = ids[start : start + max_rows]
            yield start, pa.array(chunk.start + chunk.step * np.arange(len(chunk)))

    def _iter_stored_column(self, column: str, max_rows: int) -> Iterator[tuple[int, Any]]:
        start = 0
        try:
            for batch in self._file.iter_batches(max_rows, columns=[column], use_threads=False):
                yield start, batch.column(column)
                start += batch.num_rows
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            last_row = min(start + max_rows, self.row_count) - 1
            raise ValueError(
                f"{self.describe_column(column)} cannot be read "
                f"in rows {start} to {last_row}: {error}"
            ) from error
        if start != self.row_count:
            raise ValueError(
                f"{self.describe_column(column)} has {start} rows instead of {self.row_count}"
            )
