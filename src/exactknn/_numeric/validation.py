"""Finds the vectors that have no score: non-finite, all-zero, or of unsupported magnitude."""

import numpy as np

from exactknn._errors import MagnitudeError
from exactknn._limits import MAX_EXPONENT
from exactknn._numeric.dtypes import as_float64, iter_chunks
from exactknn._types import Array

_MAX_MAGNITUDE = float(2**MAX_EXPONENT)  # A float power is inexact in some rounding modes.


def compute_magnitudes(vectors: Array) -> Array:
    """The largest magnitude in each row: NaN or inf where the row holds either."""
    magnitudes = np.empty(len(vectors))
    for chunk in iter_chunks(*vectors.shape):
        magnitudes[chunk] = np.abs(as_float64(vectors[chunk])).max(axis=1)
    return magnitudes


def is_zero(magnitudes: Array) -> Array:
    """Compares the bits, because under flush-to-zero a subnormal number equals zero."""
    return np.asarray(magnitudes.view(np.int64) == 0)


def is_supported(magnitudes: Array) -> Array:
    """Where a magnitude is zero, or within the documented range. False for NaN and inf."""
    is_in_range = (magnitudes >= 1 / _MAX_MAGNITUDE) & (magnitudes <= _MAX_MAGNITUDE)
    return np.asarray(is_in_range | is_zero(magnitudes))


def find_non_finite_rows(vectors: Array, name: str, first_row: int = 0) -> Array:
    """The rows that hold NaN or inf. A finite row of unsupported magnitude raises.

    Rows are numbered as in the argument ``name``, in which ``vectors`` start at ``first_row``.
    """
    magnitudes = compute_magnitudes(vectors)
    is_finite = np.isfinite(magnitudes)
    if (is_out_of_range := is_finite & ~is_supported(magnitudes)).any():
        row = int(is_out_of_range.argmax())
        raise MagnitudeError.create(name, first_row + row, float(magnitudes[row]))
    return first_row + np.flatnonzero(~is_finite)
