"""Fitting and the top-k search, which all the estimators share."""

# scikit-learn and joblib ship no type information.
# mypy: disable-error-code="import-untyped"

import os
from typing import Any

import numpy as np

from exactknn._api.results import Matches
from exactknn._index import NearestNeighbor
from exactknn._limits import check_count
from exactknn._runtime.extras import require_extra
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._runtime.threads import choose_threads
from exactknn._sklearn.fit_input import extract_fitted_rows
from exactknn._sklearn.graphs import build_graph, check_mode
from exactknn._sklearn.near_zero import (
    extend_items,
    extend_queries,
    list_lowest_rows,
    mark_near_zero_rows,
)
from exactknn._types import Array

with require_extra("sklearn"):
    from joblib import effective_n_jobs
    from sklearn.base import BaseEstimator
    from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
    from sklearn.utils.validation import check_is_fitted, validate_data


def _round_wide_integers(rows: Array) -> Array:
    """Converts 64-bit integers to float64, as scikit-learn does. The index rejects inexact ones."""
    return rows.astype(np.float64, copy=False) if rows.dtype.itemsize >= 8 else rows


class ExactSearch(BaseEstimator):  # type: ignore[misc]
    """Replaces the ``_fit`` and ``kneighbors`` on which scikit-learn's estimators build."""

    # scikit-learn reads these and `_fit_X` when it is given a fitted estimator instead of a matrix.
    _tree = None
    _fit_method = "brute"

    @use_ieee_arithmetic()
    def _fit(self, X: Any, y: Any = None) -> Any:
        metric = self._resolve_metric()
        measure = "cosine" if metric == "cosine" else "l2"
        items = _round_wide_integers(self._validate_fit_input(extract_fitted_rows(X), y))
        if (is_near_zero := mark_near_zero_rows(items, measure)).any():
            items = extend_items(items, measure, is_near_zero)
        self._index = NearestNeighbor(items, measure, threads=self._choose_thread_count())
        self.effective_metric_ = metric
        self.effective_metric_params_: dict[str, Any] = {}
        self.n_samples_fit_ = len(items)
        return self

    def _validate_fit_input(self, X: Any, y: Any) -> Any:
        """Returns ``X`` as an array. A supervised estimator also stores the targets ``y``."""
        return validate_data(self, X)

    def _resolve_metric(self) -> str:
        if self.metric_params:
            raise ValueError(f"metric_params is not supported, got {self.metric_params!r}")
        if self.metric in ("euclidean", "l2") or (self.metric == "minkowski" and self.p == 2):
            return "euclidean"
        if self.metric == "cosine":
            return "cosine"
        p_suffix = f" with p={self.p}" if self.metric == "minkowski" else ""
        raise ValueError(
            "metric must be 'euclidean', 'l2', 'minkowski' with p=2, or 'cosine', "
            f"got {self.metric!r}{p_suffix}"
        )

    def _choose_thread_count(self) -> int:
        if self.n_jobs is not None:
            return choose_threads(effective_n_jobs(self.n_jobs))
        if os.environ.get("EXACTKNN_NUM_THREADS"):
            return choose_threads(None)
        # threadpool_limits sets OpenMP's limit, which scikit-learn's own searches read this way.
        limit: int = _openmp_effective_n_threads(only_physical_cores=False)
        return min(choose_threads(None), limit)

    @property
    def _fit_X(self) -> Array:
        """The fitted rows, under the name that scikit-learn's own functions read."""
        return self._index.get(self._index.ids)[:, : self.n_features_in_]

    def _prepare_search(self, X: Any) -> tuple[NearestNeighbor, Array, Array]:
        """Returns the index, the queries to search for, and the mask ``is_tied``.

        ``is_tied`` marks the rows of ``X`` that tie with every item. The queries omit them.
        """
        check_is_fitted(self)
        index = self._index
        index.threads = self._choose_thread_count()
        measure = index.measure
        queries = _round_wide_integers(
            self._fit_X if X is None else validate_data(self, X, reset=False)
        )
        is_near_zero = mark_near_zero_rows(queries, measure)
        if measure == "l2":
            if is_near_zero.any() and index.dim == self.n_features_in_:
                items = extend_items(self._fit_X, measure, is_near_zero)
                index = self._index = NearestNeighbor(items, measure, threads=index.threads)
            is_near_zero[:] = False
        untied_queries = queries[~is_near_zero] if is_near_zero.any() else queries
        return index, extend_queries(untied_queries, measure, index.dim), is_near_zero

    def _scores_to_distances(self, scores: Array) -> Array:
        # Cosines are clipped to [-1, 1], so no distance is negative.
        return 1 - scores if self.effective_metric_ == "cosine" else scores

    @use_ieee_arithmetic()
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest fitted rows to each row of ``X``. Ties go to the lowest row.

        Parameters
        ----------
        X : array-like of shape (m, d), optional
            By default the fitted rows, each excluded from its own result.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool

        Returns
        -------
        distances : ndarray of shape (m, n_neighbors)
            Only with ``return_distance``.
        indices : ndarray of shape (m, n_neighbors)
        """
        index, queries, is_tied = self._prepare_search(X)
        k = check_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors", 1)
        if k > len(index) - (X is None):
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {len(index)}, n_samples = {len(is_tied)}"
            )
        if X is None:
            neighbors = index.neighbors_of(np.flatnonzero(~is_tied) if is_tied.any() else None, k)
        else:
            neighbors = index.search(queries, k)
        ids, scores = neighbors
        if is_tied.any():
            ids, scores = np.empty((len(is_tied), k), np.int64), np.zeros((len(is_tied), k))
            ids[is_tied] = list_lowest_rows(k, is_tied, X is None)
            ids[~is_tied], scores[~is_tied] = neighbors
        return (self._scores_to_distances(scores), ids) if return_distance else ids

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_mode(mode)
        distances, ids = self.kneighbors(X, n_neighbors)
        offsets = np.arange(len(ids) + 1) * ids.shape[1]
        return build_graph(
            Matches(offsets, ids.ravel(), distances.ravel()), mode, self.n_samples_fit_
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags
