"""All rows that reach a fixed threshold."""

from exactknn._backends.numba.reductions.base import Candidates
from exactknn._backends.numba.reductions.selection import SelectionReduction
from exactknn._backends.protocol import Filter, Items
from exactknn._numeric.metrics import Metric
from exactknn._types import Array


class ThresholdReduction(SelectionReduction):
    """Stops the scan once the batch is known to have more than ``max_results`` results.

    With labels, that may only show in the length of the final ranking.
    """

    def __init__(
        self, items: Items, metric: Metric, filter: Filter, query_range: slice, max_results: int
    ) -> None:
        super().__init__(items, metric, filter, query_range, None)
        self._max_results = max_results

    def add_candidates(self, candidates: Candidates, worker_thresholds: Array) -> None:
        self._append_candidates(candidates)
        if self._labels is not None:  # Only the best candidate of each label is a result.
            if not self._is_buffer_full():
                return
            self._prune_buffer()
        self.is_limit_exceeded |= self._buffered_count > self._max_results
