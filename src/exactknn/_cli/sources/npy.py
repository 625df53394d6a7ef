"""NumPy's ``.npy``."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from exactknn._cli.sources.base import Block, VectorFile
from exactknn._inputs.vectors import as_items
from exactknn._numeric.dtypes import is_storage_format, iter_chunks
from exactknn._types import Array, ProgressCallback


def _map_file(path: Path) -> Array:
    """Memory-maps the file, which may be larger than memory. Nothing is ever unpickled."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, OSError) as error:  # Windows raises OSError for a truncated file.
        truncation = _describe_truncation(path)
        if isinstance(error, OSError) and not truncation:
            raise
        raise ValueError(
            f"{path} is not a complete .npy file of numbers, as numpy.save writes: "
            f"{truncation or error}"
        ) from error


def _describe_truncation(path: Path) -> str | None:
    """Says where the data ends, if the header is valid and declares more data than there is."""
    npy = np.lib.format
    with path.open("rb") as file:
        try:
            is_version_1 = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, fortran_order, dtype = read_header(file)
        except ValueError:
            return None
        value_count = (path.stat().st_size - file.tell()) // max(dtype.itemsize, 1)
    if len(shape) != 2 or dtype.hasobject or not 0 <= value_count < shape[0] * shape[1]:
        return None
    unit, count, length = ("column", *shape[::-1]) if fortran_order else ("row", *shape)
    return f"it is truncated in {unit} {value_count // length} of {count}"


class NpyFile(VectorFile):
    def __init__(self, path: Path, may_be_one_vector: bool) -> None:
        array = _map_file(path)
        if may_be_one_vector and array.ndim == 1:
            array = array[None]
        self._matrix = as_items(array, str(path))
        super().__init__(str(path), len(self._matrix), self._matrix.shape[1], self._matrix.dtype)

    def iter_chunks(self) -> Iterator[Array]:
        return (self._matrix[chunk] for chunk in iter_chunks(self.row_count, self.dim))

    def iter_blocks(
        self, max_rows: int, progress_callback: ProgressCallback | None = None
    ) -> Iterator[Block]:
        if is_storage_format(self._matrix, self.dtype):
            return iter([Block(0, self._matrix)])
        return super().iter_blocks(max_rows, progress_callback)
