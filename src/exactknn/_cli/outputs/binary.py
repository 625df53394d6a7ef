"""The writers of the binary formats: ``.npz``, Parquet and ``.ivecs``."""

from typing import Any, BinaryIO

import numpy as np

from exactknn._cli.outputs.results import RankingOutput, Table, iter_table_chunks
from exactknn._numeric.dtypes import iter_chunks
from exactknn._runtime.fork import import_lazily


def write_npz(file: BinaryIO, results: RankingOutput | Table) -> None:
    """Text is stored as Unicode, since an array of objects would have to be unpickled."""
    fields = results._asdict() if isinstance(results, RankingOutput) else results
    arrays: dict[str, Any] = {
        name: array.astype(str) if array.dtype == object else array
        for name, array in fields.items()
        if array is not None
    }
    np.savez(file, **arrays)


def write_parquet(file: BinaryIO, results: RankingOutput | Table) -> None:
    pa, parquet = import_lazily("pyarrow"), import_lazily("pyarrow.parquet")
    schema = pa.schema(
        (name, pa.string() if column.dtype == object else pa.from_numpy_dtype(column.dtype))
        for name, column in next(iter_table_chunks(results)).items()
    )
    with parquet.ParquetWriter(file, schema) as writer:
        for table in iter_table_chunks(results):
            writer.write_table(pa.table(table, schema))


def write_ivecs(file: BinaryIO, results: RankingOutput | Table) -> None:
    assert isinstance(results, RankingOutput)
    query_count, width = results.ids.shape
    for chunk in iter_chunks(query_count, width + 1):
        rows = results.ids[chunk].astype("<i4")
        file.write(np.insert(rows, 0, width, axis=1).tobytes())
