"""The flat indexes, whose labels are row numbers.

Pickles name this module, its classes and their slots, so those names are part of their format.
"""

import math
import operator
from typing import Any

import numpy as np

from exactknn._api.results import Neighbors, filter_matches
from exactknn._faiss.base import Index
from exactknn._faiss.conventions import (
    METRIC_INNER_PRODUCT,
    METRIC_L2,
    FaissError,
    as_float32,
    check_k,
    get_measure,
    reject_options,
    scores_to_distances,
    to_faiss_results,
)
from exactknn._index import NearestNeighbor
from exactknn._inputs.ids import as_ids
from exactknn._limits import MAX_RESULTS
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import Array, Ids


class IndexFlat(Index):
    """An exact index of float32 vectors, labelled by their row.

    Parameters
    ----------
    d : int
    metric : {METRIC_L2, METRIC_INNER_PRODUCT}

    Examples
    --------
    >>> index = IndexFlat(2)
    >>> index.add([[0, 0], [3, 4]])
    >>> index.search([[3, 3]], 2)
    (array([[ 1., 18.]], dtype=float32), array([[1, 0]]))
    """

    # Faiss renumbers the later rows after a removal, but the ids of `_index` never change. So a
    # vector's row is its id minus the number of removed ids below it. `_removed` holds the removed
    # ids in ascending order, and `_gaps[i]` is the row of the first vector after `_removed[i]`.
    __slots__ = ("_gaps", "_index", "_removed")

    def __init__(self, d: int, metric: int = METRIC_L2) -> None:
        super().__init__(d, metric)
        self.reset()

    def _set_vectors(self, vectors: Array, measure: str | None = None) -> None:
        """Replaces the contents with float32 ``vectors``, and takes ownership of the array."""
        measure = measure or get_measure(self.metric_type)
        self._index = NearestNeighbor(vectors, measure, copy=False)
        self._removed = self._gaps = np.empty(0, np.int64)

    def _apply_measure(self, measure: str) -> None:
        if measure != self._index.measure:
            self._set_vectors(self.reconstruct_n(), measure)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        super().__setstate__(state)
        # In a pickle from version 0.1, `metric_type` may disagree with the measure of `_index`.
        self._apply_measure(get_measure(self.metric_type))

    def _ids_to_rows(self, ids: Ids) -> Ids:
        return ids - self._removed.searchsorted(ids) if len(self._removed) else ids

    def _rows_to_ids(self, rows: Ids) -> Ids:
        return rows + self._gaps.searchsorted(rows, "right")

    @property
    def ntotal(self) -> int:
        """The number of vectors."""
        return len(self._index)

    def reset(self) -> None:
        """Remove all vectors."""
        self._set_vectors(np.empty((0, self.d), np.float32))

    def add(self, x: Any, **options: None) -> None:
        """Append the rows of ``x``, rounded to float32."""
        reject_options(options)
        self._index.add(as_float32(x, "x", self.d))

    def add_with_ids(self, x: Any, ids: Any) -> None:
        """Raise, as in Faiss: only an `IndexIDMap` has ids."""
        raise FaissError(f"{type(self).__name__} has no ids; wrap it in an IndexIDMap")

    def search(self, x: Any, k: int, **options: None) -> tuple[Array, Ids]:
        """The best ``k`` vectors for each row of ``x``, best first. Ties go to the lowest row.

        Returns
        -------
        D : float32 ndarray of shape (m, k)
            Squared distances, or inner products.
        I : int64 ndarray of shape (m, k)
            Labels. A row with fewer than ``k`` results is padded with -1, and in ``D`` with the
            worst finite float32.
        """
        reject_options(options)
        queries = as_float32(x, "x", self.d)
        k = check_k(k, len(queries))
        ids, scores = self._index.search(queries, k)
        return to_faiss_results(Neighbors(self._ids_to_rows(ids), scores), k, self.metric_type)

    @use_ieee_arithmetic()
    def range_search(self, x: Any, thresh: float, **options: None) -> tuple[Array, Array, Ids]:
        """The vectors whose squared distance is below ``thresh``, or inner product above it.

        Returns
        -------
        lims : uint64 ndarray of shape (m + 1,)
            The results of query ``r`` are ``D[lims[r]:lims[r + 1]]``, and the same slice of ``I``.
        D, I : ndarray
            As from `search`, best first for each query.
        """
        reject_options(options)
        with np.errstate(over="ignore"):
            threshold = np.float32(float(thresh))
        is_l2 = self.metric_type == METRIC_L2
        matches = self._index.search_threshold(
            as_float32(x, "x", self.d),
            math.sqrt(max(float(threshold), 0)) if is_l2 else float(threshold),
            max_results=MAX_RESULTS,
        )
        # Compare the rounded float32 distances, so that the result agrees with `search`.
        distances = scores_to_distances(matches.scores, self.metric_type)
        is_in_range = distances < threshold if is_l2 else distances > threshold
        offsets, ids, distances = filter_matches(matches._replace(scores=distances), is_in_range)
        return offsets.astype(np.uint64), distances, self._ids_to_rows(ids)

    def reconstruct(self, key: int) -> Array:
        """A copy of the vector in row ``key``."""
        return self.reconstruct_n(key, 1).reshape(-1)

    def reconstruct_n(self, n0: int = 0, ni: int = -1) -> Array:
        """A copy of ``ni`` vectors from row ``n0`` on, or of all remaining rows if ``ni=-1``."""
        start = operator.index(n0)
        stop = self.ntotal if ni == -1 else start + operator.index(ni)
        if not 0 <= start <= stop <= self.ntotal:
            raise FaissError(f"rows {start}:{stop} are out of range: ntotal is {self.ntotal}")
        return self._index.get(self._rows_to_ids(np.arange(start, stop)))

    def remove_ids(self, ids: Any) -> int:
        """Remove the rows ``ids`` that exist, and return their count. Later rows are renumbered."""
        rows = np.unique(as_ids(ids, "ids"))
        new_removed_ids = self._rows_to_ids(rows[(rows >= 0) & (rows < self.ntotal)])
        removed = np.insert(
            self._removed, self._removed.searchsorted(new_removed_ids), new_removed_ids
        )
        gaps = removed - np.arange(len(removed))
        self._index.remove(new_removed_ids)
        self._removed, self._gaps = removed, gaps
        if len(removed) > self.ntotal:  # Rebuild, or `_removed` would grow without bound.
            self._set_vectors(self.reconstruct_n())
        return len(new_removed_ids)


class IndexFlatL2(IndexFlat):
    """An `IndexFlat` that ranks by squared Euclidean distance.

    Examples
    --------
    >>> IndexFlatL2(8).metric_type == METRIC_L2
    True
    """

    __slots__ = ()

    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_L2)


class IndexFlatIP(IndexFlat):
    """An `IndexFlat` that ranks by inner product.

    Examples
    --------
    >>> index = IndexFlatIP(2)
    >>> index.add([[1, 0], [3, 4]])
    >>> index.search([[1, 1]], 1)
    (array([[7.]], dtype=float32), array([[1]]))
    """

    __slots__ = ()

    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_INNER_PRODUCT)
