"""The base of the reductions that return candidates in rank order."""

import numpy as np

from exactknn._backends.numba.metrics import to_scores, to_signed_scores
from exactknn._backends.numba.reductions.base import Candidates, Reduction
from exactknn._backends.numba.row_source import get_ids
from exactknn._backends.protocol import Filter, Items
from exactknn._numeric.metrics import Metric
from exactknn._numeric.ranking import Ranking, mark_best
from exactknn._numeric.sorting import sort_columns

_BUFFER_RESERVE = 2**14  # Fewer candidates are not worth sorting only to free their memory.
_NO_CANDIDATES = Candidates(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0))


class SelectionReduction(Reduction):
    """Buffers candidates, and applies the filter's thresholds, cursors and labels to them.

    ``k`` limits the results of each query, unless it is None.
    """

    def __init__(
        self, items: Items, metric: Metric, filter: Filter, query_range: slice, k: int | None
    ) -> None:
        self._items, self._metric, self._labels, self._k = items, metric, filter.labels, k
        query_count: int = query_range.stop - query_range.start
        if filter.thresholds is None:
            self.pruning_thresholds = np.full(query_count, -np.inf)
        else:
            self.pruning_thresholds = to_signed_scores(filter.thresholds[query_range], metric)
        self._cursors = None
        if filter.cursor_scores is not None and filter.cursor_ids is not None:
            signed_scores = to_signed_scores(filter.cursor_scores[query_range], metric)
            self._cursors = signed_scores, filter.cursor_ids[query_range]
        self._buffer = [_NO_CANDIDATES]
        self._buffered_count = 0
        self._expected_count = query_count * (k or 0)  # How many candidates pruning will leave.

    def take_unsorted(self) -> Candidates:
        """Empties the buffer and returns its candidates, with no selection by label or by ``k``."""
        parts, self._buffer = self._buffer, [_NO_CANDIDATES]
        return Candidates(*map(np.concatenate, zip(*parts, strict=True)))

    def take_ranking(self) -> Ranking:
        """Empties the buffer and returns the results."""
        query_indices, rows, signed_scores = self._take_best()
        scores = to_scores(signed_scores, self._metric)
        return Ranking(query_indices, get_ids(self._items, rows), scores)

    def _append_candidates(self, candidates: Candidates) -> None:
        if self._cursors is not None:
            cursor_scores, cursor_ids = (part[candidates.query_indices] for part in self._cursors)
            is_tie = candidates.signed_scores == cursor_scores
            is_later_tie = is_tie & (get_ids(self._items, candidates.rows) > cursor_ids)
            candidates = candidates.select(
                (candidates.signed_scores < cursor_scores) | is_later_tie
            )
        self._buffer.append(candidates)
        self._buffered_count += len(candidates.rows)

    def _is_buffer_full(self) -> bool:
        """Pruning only after the buffer has doubled amortizes the sort."""
        # Where only pruning tightens the thresholds, a reserve would delay that.
        reserve = 0 if self.tightens_thresholds else _BUFFER_RESERVE
        return self._buffered_count > 2 * self._expected_count + reserve

    def _prune_buffer(self) -> Candidates:
        """Reduces the buffer to the results so far, and returns them."""
        best = self._take_best()
        self._buffer, self._buffered_count = [best], len(best.rows)
        self._expected_count = max(self._expected_count, self._buffered_count)
        return best

    def _take_best(self) -> Candidates:
        """Empties the buffer and returns the results so far, sorted by query and then by rank."""
        candidates = self.take_unsorted()
        candidates = candidates.select(
            candidates.signed_scores >= self.pruning_thresholds[candidates.query_indices]
        )
        query_indices, rows, signed_scores = candidates
        np.negative(signed_scores, out=signed_scores)  # The sort is ascending.
        sort_columns(
            (query_indices, signed_scores, get_ids(self._items, rows).copy(), rows), key_count=3
        )
        np.negative(signed_scores, out=signed_scores)
        if self._labels is None and self._k is None:
            return candidates
        labels = None if self._labels is None else self._labels[rows]
        return candidates.select(mark_best(query_indices, labels, self._k))
