"""The best k rows of each query."""

import numpy as np

from exactknn._backends.numba.reductions.base import Candidates
from exactknn._backends.numba.reductions.selection import SelectionReduction
from exactknn._backends.protocol import Filter, Items
from exactknn._numeric.metrics import Metric
from exactknn._numeric.sorting import compute_indices_in_runs
from exactknn._types import Array


class TopKReduction(SelectionReduction):
    """``k`` must be at least 1."""

    def __init__(
        self, items: Items, metric: Metric, filter: Filter, query_range: slice, k: int
    ) -> None:
        super().__init__(items, metric, filter, query_range, k)
        # The kernel knows neither cursors nor labels. With either, its heap would count candidates
        # that cannot be returned, and so prune too much.
        if self._cursors is None and self._labels is None:
            self.heap_size = k
        else:
            self.tightens_thresholds = True

    def add_candidates(self, candidates: Candidates, worker_thresholds: Array) -> None:
        self.pruning_thresholds = np.maximum(self.pruning_thresholds, worker_thresholds)
        self._append_candidates(candidates)
        if self._is_buffer_full():
            best = self._prune_buffer()
            kth_best = best.select(compute_indices_in_runs(best.query_indices) + 1 == self._k)
            self.pruning_thresholds[kth_best.query_indices] = kth_best.signed_scores
