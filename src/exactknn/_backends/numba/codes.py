"""This backend's only codes: a float32 norm for each row."""

import numpy as np

from exactknn._backends.numba import kernels
from exactknn._backends.numba.raw_vectors import as_raw_vectors
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import Array, Ids


def compute_norms(vectors: Array, rows: Ids | None = None) -> Array:
    """The norm of each of ``rows`` (by default all), or a negative sentinel from kernels.py."""
    rows = np.arange(len(vectors)) if rows is None else rows
    norms = np.empty(len(rows), np.float32)
    kernels.compute_row_norms(*as_raw_vectors(vectors), rows, norms)
    return norms


class Codes:
    def __init__(self, capacity: int) -> None:
        self.norms = np.empty(capacity, np.float32)

    @use_ieee_arithmetic()
    def store(self, source: Array, vectors: Array, start: int, threads: int, /) -> bool:
        rows = slice(start, start + len(source))
        if not np.may_share_memory(source, vectors[rows]):
            vectors[rows] = source
        self.norms[rows] = compute_norms(source)
        return bool((self.norms[rows] == kernels.INVALID_NORM).any())

    def get_nbytes(self, row_count: int, /) -> int:
        return self.norms[:row_count].nbytes
