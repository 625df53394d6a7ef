"""The queries that are scanned together, in the forms that the kernels read."""

from typing import NamedTuple

import numpy as np

from exactknn._backends.numba import kernels
from exactknn._backends.numba.raw_vectors import as_raw_vectors
from exactknn._types import Array


class QueryBatch(NamedTuple):
    # For the score: float64, zero-padded to a multiple of 8 columns. An invalid query holds a NaN.
    vectors: Array
    squared_norms: Array
    # For the screen: float32. All zeros for a query that is zero or invalid.
    unit_vectors: Array


def prepare_query_batch(queries: Array) -> QueryBatch:
    query_count, dim = queries.shape
    batch = QueryBatch(
        np.zeros((query_count, (dim + 7) // 8 * 8)),
        np.empty(query_count),
        np.zeros((query_count, dim), np.float32),
    )
    kernels.prepare_queries(*as_raw_vectors(queries), *batch)
    return batch
