"""Converts search results to the sparse graphs that scikit-learn returns."""

# scikit-learn and SciPy ship no type information.
# mypy: disable-error-code="import-untyped"

from typing import Any

import numpy as np

from exactknn._api.results import Matches
from exactknn._runtime.extras import require_extra

with require_extra("sklearn"):
    from scipy import sparse
    from sklearn import get_config


def build_graph(matches: Matches, mode: str, column_count: int) -> Any:
    """A CSR matrix that keeps the order of each row, and its explicit zeros."""
    offsets, ids, distances = matches
    data = distances if mode == "distance" else np.ones(len(ids))
    use_sparse_array = get_config()["sparse_interface"] == "sparray"
    return (sparse.csr_array if use_sparse_array else sparse.csr_matrix)(
        (data, ids.astype(np.int32), offsets.astype(np.int32)),
        shape=(len(offsets) - 1, column_count),
    )


def check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f"mode must be 'connectivity' or 'distance', got {mode!r}")
