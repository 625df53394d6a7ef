"""The attributes that the reference NumPy class precomputes, derived here on each access."""

from collections.abc import Callable

import numpy as np

from exactknn._numeric.dtypes import as_float64, widen_bfloat16
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._storage.snapshot import Snapshot
from exactknn._types import Array


@use_ieee_arithmetic()
def _map_vectors(
    snapshot: Snapshot, row_shape: tuple[int, ...], formula: Callable[[Array], Array]
) -> Array:
    """``formula`` of the live vectors, computed in float64. It is float32 only if they are."""
    dtype = np.float32 if snapshot.vectors.dtype == np.float32 else np.float64
    result, start = np.empty((snapshot.item_count, *row_shape), dtype), 0
    with np.errstate(all="ignore"):
        for chunk in snapshot.get_live_vectors().iter_chunks():
            result[start : start + len(chunk)] = formula(as_float64(chunk))
            start += len(chunk)
    result.flags.writeable = False
    return result


def compute_item_embeddings(snapshot: Snapshot) -> Array:
    if snapshot.config.metric.normalizes:
        return _map_vectors(
            snapshot, (snapshot.config.dim,), lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)
        )
    vectors = widen_bfloat16(snapshot.get_live_vectors().take(slice(None)))
    vectors.flags.writeable = False
    return vectors


def compute_squared_norms(snapshot: Snapshot) -> Array:
    return _map_vectors(snapshot, (), lambda x: np.einsum("ij,ij->i", x, x))
