"""The NumPy side of ``exactknn compare``: a search to time, and a float64 reference check.

The formulas are written out here, so that the check shares no arithmetic with the library.
"""

from typing import assert_never

import numpy as np

from exactknn._api.results import Neighbors
from exactknn._numeric.dtypes import iter_chunks
from exactknn._numeric.metrics import Metric
from exactknn._types import Array

_MAX_MATMUL_OUTPUTS = 2**26  # Queries x items in one matmul: 256 MB of float32.
_ERROR_PER_TERM = 2.0**-52  # Twice the relative error that each term of a float64 sum can add.


class NumpySearch:
    """One matmul and argpartition, with the items' norms precomputed."""

    def __init__(self, items: Array, metric: Metric) -> None:
        # Narrower dtypes have no BLAS, and would make NumPy look unfairly slow.
        self._items = items.astype(np.result_type(items.dtype, np.float32), order="C")
        squared_norms = np.einsum("ij,ij->i", self._items, self._items)
        self._half_squared_norms = squared_norms / 2 if metric.is_distance else None
        if metric.normalizes:
            self._items /= np.sqrt(squared_norms)[:, None]

    def search(self, queries: Array, k: int) -> Array:
        chunk_size = max(1, _MAX_MATMUL_OUTPUTS // len(self._items))
        chunks = []
        for start in range(0, len(queries), chunk_size):
            sort_keys = (
                -queries[start : start + chunk_size].astype(self._items.dtype) @ self._items.T
            )
            if self._half_squared_norms is not None:
                sort_keys += self._half_squared_norms
            best = np.argpartition(sort_keys, k - 1, axis=1)[:, :k]
            order = np.take_along_axis(sort_keys, best, 1).argsort(axis=1)
            chunks.append(np.take_along_axis(best, order, 1))
        return np.concatenate(chunks)


def _compute_sort_keys(items: Array, queries: Array, metric: Metric) -> Array:
    """Float64 [m, n], where the smallest is best: the negated score, or the squared distance."""
    items, queries = items.astype(np.float64), queries.astype(np.float64)
    sort_keys: Array = -queries @ items.T
    squared_norms = np.einsum("ij,ij->i", items, items)
    query_squared_norms = np.einsum("ij,ij->i", queries, queries)[:, None]
    match metric:
        case Metric.COSINE:
            sort_keys /= np.sqrt(query_squared_norms * squared_norms)
        case Metric.L2:
            sort_keys = 2 * sort_keys + squared_norms + query_squared_norms
        case Metric.DOT:
            pass
        case _:
            assert_never(metric)
    sort_keys[~np.isfinite(sort_keys)] = np.nan
    return sort_keys


def _bound_term_magnitudes(metric: Metric, norms: Array, query_norm: float) -> Array:
    """For each item, a bound on the sum of the absolute terms of its sort key."""
    match metric:
        case Metric.COSINE:
            return np.ones_like(norms)
        case Metric.L2:
            return (norms + query_norm) ** 2
        case Metric.DOT:
            return norms * query_norm
        case _:
            assert_never(metric)


def count_correct_results(items: Array, queries: Array, metric: Metric, results: Neighbors) -> int:
    """The number of queries whose results have the ids and scores that float64 NumPy gives.

    Items whose scores lie within float64 rounding of each other may come in either order.
    """
    k, dim = results.ids.shape[1], items.shape[1]
    best = np.full((len(queries), k), np.nan)
    for chunk in iter_chunks(len(items), max(dim, len(queries))):
        sort_keys = np.hstack([best, _compute_sort_keys(items[chunk], queries, metric)])
        best = np.partition(sort_keys, k - 1, axis=1)[:, :k]
    correct_count = 0
    for query, expected, ids, scores in zip(queries, np.sort(best), *results, strict=True):
        result_items = items[ids].astype(np.float64)
        scale = _bound_term_magnitudes(
            metric, np.linalg.norm(result_items, axis=1), float(np.linalg.norm(query.astype(float)))
        )
        error_margin = (dim + 8) * _ERROR_PER_TERM * np.nan_to_num(scale).max()
        correct_count += len(set(ids)) == k and all(
            np.allclose(sort_keys, expected, rtol=0, atol=2 * error_margin, equal_nan=True)
            for sort_keys in (
                _compute_sort_keys(result_items, query[None], metric)[0],
                scores**2 if metric.is_distance else -scores,
            )
        )
    return correct_count
