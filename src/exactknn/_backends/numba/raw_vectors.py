"""Passes vectors of any storage dtype to the kernels as bytes, so that each is compiled once."""

import functools

import numpy as np

from exactknn._numeric.dtypes import widen_bfloat16
from exactknn._types import Array, DType


@functools.cache
def _build_decode_table(dtype: DType) -> Array:
    """The float32 value of each bit pattern of an 8- or 16-bit dtype. Empty for wider ones."""
    if dtype.itemsize > 2:
        return np.empty(0, np.float32)
    all_values = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        return widen_bfloat16(all_values).astype(np.float32)


def as_raw_vectors(vectors: Array) -> tuple[Array, int, Array]:
    """The kernel arguments ``raw_vectors``, ``value_size`` and ``decode_table``."""
    raw_vectors = vectors.view(np.uint8)
    raw_vectors.flags.writeable = False  # Numba compiles separately for writable arrays.
    return raw_vectors, vectors.itemsize, _build_decode_table(vectors.dtype)
