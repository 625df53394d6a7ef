"""The ranks of given items, which this module calls targets."""

import numpy as np

from exactknn._backends.numba.jit import jit_strict
from exactknn._backends.numba.reductions.base import Candidates, Reduction
from exactknn._backends.numba.row_source import get_ids
from exactknn._backends.protocol import Items
from exactknn._numeric.sorting import sort_columns
from exactknn._types import Array, Ids


class RankReduction(Reduction):
    """Counts the candidates that rank before each target, without storing them.

    The targets of query q are ``target_ids[q]``, with ``signed_scores[q]``.
    """

    def __init__(self, items: Items, target_ids: Ids, signed_scores: Array) -> None:
        self._items = items
        query_count, target_count = target_ids.shape
        # A row below a query's worst target precedes none, and one above its best precedes all.
        self.pruning_thresholds = signed_scores.min(axis=1, initial=np.inf, where=target_ids >= 0)
        self.upper_thresholds = signed_scores.max(axis=1)
        # Sort each query's targets into rank order, in place. _order holds their original indices.
        self._negated_scores, self._target_ids = -signed_scores, target_ids.copy()
        self._order = np.arange(target_ids.size)
        keys = self._order // target_count, self._negated_scores.ravel(), self._target_ids.ravel()
        sort_columns((*keys, self._order), key_count=3)
        # [q, c] counts the candidates of query q that rank before its target c, but not c - 1.
        self._histogram = np.zeros((query_count, target_count + 1), np.int64)

    def add_candidates(self, candidates: Candidates, worker_thresholds: Array) -> None:
        _update_histogram(
            candidates.query_indices,
            candidates.signed_scores,
            get_ids(self._items, candidates.rows),
            self._negated_scores,
            self._target_ids,
            self._histogram,
        )

    def compute_ranks(self) -> Ids:
        ranks = np.empty(self._target_ids.shape, np.int64)
        ranks.put(self._order, self._histogram[:, :-1].cumsum(axis=1))
        return ranks


@jit_strict
def _update_histogram(
    query_indices: Array,
    signed_scores: Array,
    ids: Array,
    negated_target_scores: Array,
    target_ids: Array,
    histogram: Array,
) -> None:
    """Counts each candidate at the first target that it precedes, found by binary search."""
    for i in range(len(query_indices)):
        q, sort_key = query_indices[i], (-signed_scores[i], ids[i])
        low, high = 0, negated_target_scores.shape[1]
        while low < high:
            middle = (low + high) // 2
            if sort_key < (negated_target_scores[q, middle], target_ids[q, middle]):
                high = middle
            else:
                low = middle + 1
        histogram[q, low] += 1
