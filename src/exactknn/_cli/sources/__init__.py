"""Reads vectors from files. A new format is a module here, and a branch in `_open_file`."""

import stat
from collections.abc import Sequence
from pathlib import Path

from exactknn._cli.sources.base import Columns, VectorFile
from exactknn._cli.sources.npy import NpyFile
from exactknn._cli.sources.saved import SavedIndex
from exactknn._cli.sources.texmex import DTYPES, TexmexFile
from exactknn._runtime.fork import import_lazily

FORMATS = ".npy, .fvecs, .bvecs or .parquet"


def open_files(paths: Sequence[Path], columns: Columns, threads: int | None) -> list[VectorFile]:
    """Opens the items' file, then any queries' file. Each name in ``columns`` must be used."""
    files = [
        _open_file(path, columns, threads, are_queries=index > 0)
        for index, path in enumerate(paths)
    ]
    unused = set(columns.vectors) - {file.vector_column for file in files}
    unused |= set(columns.ids) - {file.id_column for file in files}
    if unused:
        available = "; ".join(
            f"{file.name} has {', '.join(map(repr, file.columns)) or 'no named columns'}"
            for file in files
        )
        raise ValueError(f"no input uses the column {min(unused)!r}: {available}")
    return files


def _open_file(path: Path, columns: Columns, threads: int | None, are_queries: bool) -> VectorFile:
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a named pipe would block.
        raise ValueError(f"{path} is not a regular file")
    suffix = path.suffix.lower()
    if suffix in DTYPES:
        return TexmexFile(path)
    if suffix == ".parquet":
        file: VectorFile = import_lazily("exactknn._cli.sources.parquet").ParquetFile(path, columns)
        return file
    if suffix == ".npy":
        return NpyFile(path, are_queries)
    try:
        return NpyFile(path, are_queries) if are_queries else SavedIndex(path, threads)
    except ValueError as error:
        raise ValueError(f"{error}; files of vectors must end in {FORMATS}") from error
