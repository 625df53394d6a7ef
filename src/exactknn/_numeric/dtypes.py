"""The storage dtypes, and checked conversion into them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import Array, DType

# NumPy has no bfloat16. Its bits are held in a one-field record, which no arithmetic accepts.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

STORAGE_DTYPES: dict[str, DType] = {
    "float16": np.dtype(np.float16),
    "bfloat16": BFLOAT16,
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
    "int8": np.dtype(np.int8),
    "uint8": np.dtype(np.uint8),
}
DTYPE_NAMES = {dtype: name for name, dtype in STORAGE_DTYPES.items()}

# Large arrays are processed in chunks, which bounds temporary memory and the delay of Ctrl-C.
_CHUNK_VALUES = 2**21


def iter_chunks(row_count: int, dim: int) -> Iterator[slice]:
    """Splits the rows of a matrix ``[row_count, dim]`` into chunks of bounded size."""
    step = max(1, _CHUNK_VALUES // dim)
    for start in range(0, row_count, step):
        yield slice(start, min(start + step, row_count))


def get_storage_dtype(dtype: DType) -> DType:
    """The dtype in which values that arrive as ``dtype`` are stored by default."""
    native = dtype.newbyteorder("=")
    return native if native in DTYPE_NAMES else STORAGE_DTYPES["float64"]


def parse_dtype(dtype: Any) -> DType:
    """A ``dtype=`` argument: a name, or a NumPy or torch dtype."""
    name = str(dtype).removeprefix("torch.")
    if name not in STORAGE_DTYPES:
        name = np.dtype(dtype).name
    if name not in STORAGE_DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(STORAGE_DTYPES)}, got {name}")
    return STORAGE_DTYPES[name]


def is_storage_format(values: Array, dtype: DType) -> bool:
    """Whether a backend can read ``values`` in place: C-contiguous, aligned and of ``dtype``."""
    flags = values.flags
    return values.dtype == dtype and flags.c_contiguous and flags.aligned


def widen_bfloat16(values: Array) -> Array:
    """Converts bfloat16 to float32, so that NumPy can compute with it. Other dtypes pass."""
    if values.dtype != BFLOAT16:
        return values
    return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def as_float64(values: Array) -> Array:
    with use_ieee_arithmetic(), np.errstate(invalid="ignore"):
        return widen_bfloat16(values).astype(np.float64)


def convert_vectors(vectors: Array, dtype: DType, name: str, first_row: int = 0) -> Array:
    """``vectors`` in storage format, rounded to nearest. Any other loss raises ``ValueError``.

    The error names the row of the argument ``name``, in which ``vectors`` start at ``first_row``.
    """
    if is_storage_format(vectors, dtype):
        return vectors
    converted = np.empty(vectors.shape, dtype)
    for chunk in iter_chunks(*vectors.shape):
        if vectors.dtype == dtype:
            converted[chunk] = vectors[chunk]
            continue
        with use_ieee_arithmetic(), np.errstate(all="ignore"):
            values = widen_bfloat16(vectors[chunk])
            converted[chunk] = _cast_values(values, dtype, name, first_row + chunk.start)
    return converted


def _cast_values(values: Array, dtype: DType, name: str, first_row: int) -> Array:
    def reject_values(is_lost: Array, problem: str) -> None:
        if is_lost.any():
            row, column = np.argwhere(is_lost)[0]
            raise ValueError(
                f"row {first_row + row} of {name} holds {values[row, column]!s}, which {problem}"
            )

    if np.can_cast(values.dtype, dtype) and values.dtype.itemsize < 8 and dtype != BFLOAT16:
        return values.astype(dtype)
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        floats = values.astype(np.float64)
        is_inexact = floats.astype(values.dtype) != values
        is_inexact |= floats >= np.iinfo(values.dtype).max
        reject_values(is_inexact, "float64 cannot hold exactly")
    if dtype.kind in "iu":
        cast = values.astype(dtype)
        reject_values(cast != values, f"{DTYPE_NAMES[dtype]} cannot hold")
        return cast
    cast = _round_to_bfloat16(values) if dtype == BFLOAT16 else values.astype(dtype)
    has_overflowed = np.isinf(widen_bfloat16(cast)) & np.isfinite(values)
    reject_values(has_overflowed, f"overflows {DTYPE_NAMES[dtype]}")
    return cast


def _round_to_bfloat16(values: Array) -> Array:
    # Round directly to 8 significant bits: going through float32 would round twice.
    floats = values.astype(np.float64)
    ulp_exponents = np.maximum(np.frexp(floats)[1], -125) - 8
    rounded = np.ldexp(np.rint(np.ldexp(floats, -ulp_exponents)), ulp_exponents).astype(np.float32)
    bits: Array = (rounded.view(np.uint32) >> 16).astype(np.uint16)
    return bits.view(BFLOAT16)
