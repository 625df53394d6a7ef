"""The search within a radius."""

from typing import Any

import numpy as np

from exactknn._api.results import Matches, filter_matches
from exactknn._limits import MAX_RESULTS
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._sklearn.base import ExactSearch
from exactknn._sklearn.graphs import build_graph, check_mode
from exactknn._sklearn.near_zero import list_lowest_rows
from exactknn._types import Array


def _check_radii(radius: Any, query_count: int) -> Array:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "fiu":
        raise ValueError(f"radius must be a number, or one for each query, got {radius!r}")
    if radii.shape not in ((), (1,), (query_count,)):
        raise ValueError(
            f"radius must be one number, or one for each of the {query_count} queries, "
            f"got shape {radii.shape}"
        )
    if (is_invalid := ~(radii >= 0)).any():
        raise ValueError(f"radius must be at least 0, got {radii[is_invalid][0]}")
    return np.broadcast_to(radii.astype(np.float64), query_count)


def _insert_tied_results(
    matches: Matches, is_tied: Array, matches_all: Array, width: int, exclude_self: bool
) -> Matches:
    """Inserts the results of the queries in the mask ``is_tied``, which were not searched.

    Those in the mask ``matches_all`` get ``width`` rows with cosine 0, and the others get none.
    """
    counts = np.where(matches_all, width, 0)
    counts[~is_tied] = np.diff(matches.offsets)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    if not matches_all.any():
        return matches._replace(offsets=offsets)
    if offsets[-1] > MAX_RESULTS:
        raise ValueError(f"{offsets[-1]:,} results exceed the limit of {MAX_RESULTS:,} per call")
    is_inserted = np.repeat(matches_all, counts)
    ids, scores = np.empty(len(is_inserted), np.int64), np.zeros(len(is_inserted))
    ids[is_inserted] = list_lowest_rows(width, matches_all, exclude_self).ravel()
    ids[~is_inserted], scores[~is_inserted] = matches.ids, matches.scores
    return Matches(offsets, ids, scores)


def _split_by_query(values: Array, offsets: Array) -> Array:
    return np.fromiter(np.split(values, offsets[1:-1]), object, len(offsets) - 1)


class RadiusSearch(ExactSearch):
    """Replaces scikit-learn's ``radius_neighbors`` as well."""

    @use_ieee_arithmetic()
    def _search_radius(self, X: Any, radius: Any) -> Matches:
        """The rows within ``radius``, with distances for scores."""
        index, queries, is_tied = self._prepare_search(X)
        radii = _check_radii(self.radius if radius is None else radius, len(is_tied))
        # 1 - x rounds, so search cosine with a margin, and then filter by the distance.
        thresholds = 1 - radii - 2**-50 if index.measure == "cosine" else radii
        own_rows = np.flatnonzero(~is_tied)[:, None] if X is None else None
        matches = index.search_threshold(
            queries, thresholds[~is_tied], exclude=own_rows, max_results=MAX_RESULTS
        )
        if is_tied.any():
            matches = _insert_tied_results(
                matches, is_tied, is_tied & (radii >= 1), len(index) - (X is None), X is None
            )
        distances = self._scores_to_distances(matches.scores)
        is_in_range = distances <= np.repeat(radii, np.diff(matches.offsets))
        return filter_matches(matches._replace(scores=distances), is_in_range)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The fitted rows at most ``radius`` from each row of ``X``.

        Parameters
        ----------
        X : array-like of shape (m, d), optional
            By default the fitted rows, each excluded from its own result.
        radius : float or array-like of shape (m,), optional
            By default the estimator's.
        return_distance : bool
        sort_results : bool
            Ignored: results are always sorted by distance.

        Returns
        -------
        distances : object array of m arrays
            Only with ``return_distance``.
        indices : object array of m arrays
        """
        offsets, ids, distances = self._search_radius(X, radius)
        indices = _split_by_query(ids, offsets)
        return (_split_by_query(distances, offsets), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_mode(mode)
        return build_graph(self._search_radius(X, radius), mode, self.n_samples_fit_)
