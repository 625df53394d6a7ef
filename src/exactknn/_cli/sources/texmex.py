"""The TEXMEX formats. Each row is its length as a little-endian int32, and then its values."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from exactknn._cli.sources.base import VectorFile
from exactknn._limits import MAX_DIM
from exactknn._numeric.dtypes import iter_chunks
from exactknn._types import Array, DType

DTYPES: dict[str, DType] = {".fvecs": np.dtype("<f4"), ".bvecs": np.dtype("u1")}


class TexmexFile(VectorFile):
    def __init__(self, path: Path) -> None:
        suffix, size = path.suffix.lower(), path.stat().st_size
        if size < 4:
            raise ValueError(f"{path} is {'truncated in row 0' if size else 'empty'}")
        data = np.asarray(np.memmap(path, mode="r"))
        dim, dtype = int(data[:4].view("<i4")[0]), DTYPES[suffix]
        if not 1 <= dim <= MAX_DIM:
            raise ValueError(
                f"{path} is not a {suffix} file of 1 to {MAX_DIM:,} dimensions: "
                f"row 0 declares {dim:,}"
            )
        row_bytes = 4 + dim * dtype.itemsize
        super().__init__(str(path), size // row_bytes, dim, dtype)
        self._vectors: Array = np.ndarray(
            (self.row_count, dim), dtype, data, 4, (row_bytes, dtype.itemsize)
        )
        # Includes an incomplete last row, whose length tells truncation from inconsistency.
        self._lengths: Array = np.ndarray((size - 4) // row_bytes + 1, "<i4", data, 0, (row_bytes,))
        if size % row_bytes:
            for chunk in iter_chunks(len(self._lengths), dim):
                self._check_lengths(chunk)
            raise ValueError(
                f"{path} is truncated in row {self.row_count}, "
                f"which has {size % row_bytes} of {row_bytes} bytes"
            )

    def _check_lengths(self, chunk: slice) -> None:
        if (is_inconsistent := self._lengths[chunk] != self.dim).any():
            row = chunk.start + is_inconsistent.argmax()
            raise ValueError(
                f"{self.name} is inconsistent: row {row} has length {self._lengths[row]}, "
                f"where earlier rows have {self.dim}"
            )

    def iter_chunks(self) -> Iterator[Array]:
        for chunk in iter_chunks(self.row_count, self.dim):
            self._check_lengths(chunk)
            yield self._vectors[chunk]
