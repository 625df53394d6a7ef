"""The connected components of the graph whose edges are the pairs that reach a threshold."""

import numpy as np

from exactknn._backends.numba.jit import jit_strict
from exactknn._backends.numba.reductions.base import Candidates, Reduction
from exactknn._backends.numba.row_source import get_ids
from exactknn._backends.protocol import Items
from exactknn._numeric.dtypes import iter_chunks
from exactknn._types import Array, Ids


class DisjointSets:
    """A union-find structure over the rows. The root of each set is its row with the lowest id."""

    def __init__(self, items: Items) -> None:
        self._parents = np.arange(len(items.vectors))
        self._ids = get_ids(items, np.arange(len(items.vectors)))

    def merge_sets(self, rows: Ids, other_rows: Ids) -> None:
        _merge_sets(self._parents, self._ids, rows, other_rows)

    def find_roots(self, rows: Ids) -> Ids:
        """May run concurrently with `merge_sets`: rows with equal roots are still in one set."""
        roots = rows.copy()
        _replace_with_roots(self._parents, roots)
        return roots

    def find_lowest_ids(self) -> Ids:
        """For each row, the lowest id in its set."""
        lowest_ids = np.empty(len(self._ids), np.int64)
        for chunk in iter_chunks(len(lowest_ids), 8):
            lowest_ids[chunk] = self._ids[self.find_roots(np.arange(chunk.start, chunk.stop))]
        return lowest_ids


@jit_strict
def _find_root(parents: Array, row: int) -> int:
    """Uses path halving. That writes only to non-roots and a merge only to roots: no conflict."""
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@jit_strict
def _replace_with_roots(parents: Array, rows: Array) -> None:
    for i in range(len(rows)):
        rows[i] = _find_root(parents, rows[i])


@jit_strict
def _merge_sets(parents: Array, ids: Array, rows: Array, other_rows: Array) -> None:
    for i in range(len(rows)):
        root, other_root = _find_root(parents, rows[i]), _find_root(parents, other_rows[i])
        if ids[root] < ids[other_root]:
            parents[other_root] = root
        else:
            parents[root] = other_root


class ComponentsReduction(Reduction):
    """Merges the set of query q, which is row ``query_rows[q]``, with those of its candidates."""

    def __init__(self, sets: DisjointSets, query_rows: Ids, pruning_thresholds: Array) -> None:
        self._sets, self._query_rows = sets, query_rows
        self.pruning_thresholds = pruning_thresholds

    def mark_connected(self, rows: Ids) -> Array:
        """The skip predicate for pairs in one set. Without it, n duplicates need n² scores."""
        query_roots = self._sets.find_roots(self._query_rows)
        is_connected: Array = query_roots[:, None] == self._sets.find_roots(rows)
        return is_connected

    def add_candidates(self, candidates: Candidates, worker_thresholds: Array) -> None:
        self._sets.merge_sets(self._query_rows[candidates.query_indices], candidates.rows)
