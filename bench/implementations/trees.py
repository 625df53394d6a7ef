"""k-d trees, for the graph and the pairs of low-dimensional points. Each call builds its tree."""

import functools

import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree

from bench.implementations.base import Implementation
from bench.machine import CORES


def _argsort_by_grid(points: np.ndarray) -> np.ndarray:
    """The rows in the order of a coarse grid, which gives a tree and its queries cache locality."""
    columns = points.T[:5].copy()
    bin_count, grid_indexes = int(2 ** (16 // len(columns))), np.zeros(len(points), np.uint16)
    for column in columns:
        column -= column.min()
        bins = (column * ((bin_count - 0.5) / column.max())).astype(np.uint16)
        grid_indexes = grid_indexes * bin_count + bins
    return grid_indexes.argsort(kind="stable")


class Pykdtree(Implementation):
    package = "pykdtree"

    def list_methods(self, case):
        return ["leaf 16", "leaf 32", "leaf 64"]

    def describe_kernel(self):
        return "k-d tree"

    @property
    def _leaf_size(self):
        return int(self.method.split()[1])

    def _build_query_function(self, points):
        return KDTree(points, leafsize=self._leaf_size).query

    def compute_graph(self, k):
        """Assumes that each point's nearest neighbour is itself, which favours the tree."""
        rows = _argsort_by_grid(self.items)
        points, ids = self.items.take(rows, 0), np.empty((len(rows), k), np.intp)
        ids[rows] = rows.take(self._build_query_function(points)(points, k + 1)[1][:, 1:])
        return ids

    def find_pairs(self, radius):
        rows = _argsort_by_grid(self.items)
        first, second = rows.take(self._find_sorted_pairs(self.items.take(rows, 0), radius))
        return np.minimum(first, second), np.maximum(first, second)

    def _find_sorted_pairs(self, points, radius):
        """Radius-bounded k-NN queries, repeated with a larger k for the rows with k results."""
        query, point_count = self._build_query_function(points), len(points)
        pairs, rows, k = [], np.arange(point_count), 16
        while len(rows):
            ids = query(points[rows], k, distance_upper_bound=radius)[1]
            is_full = ids[:, -1] < point_count
            is_pair = (ids < point_count) & (ids > rows[:, None]) & ~is_full[:, None]
            query_indexes, columns = np.nonzero(is_pair)
            pairs.append(np.stack([rows[query_indexes], ids[query_indexes, columns]]))
            rows, k = rows[is_full], 4 * k
        return np.concatenate(pairs, axis=1)


class SciPy(Pykdtree):
    package = "scipy"

    def list_methods(self, case):
        searches = ["", " query_pairs"] if case.hit_count else [""]  # query_pairs uses one thread.
        trees = ["16 midpoint", "16 balanced", "64 midpoint"]
        return [f"leaf {tree}{search}" for tree in trees for search in searches]

    def _build_tree(self, points):
        balanced = "balanced" in self.method
        return cKDTree(points, self._leaf_size, balanced_tree=balanced, compact_nodes=balanced)

    def _build_query_function(self, points):
        return functools.partial(self._build_tree(points).query, workers=CORES)

    def _find_sorted_pairs(self, points, radius):
        if "query_pairs" in self.method:
            return self._build_tree(points).query_pairs(radius, output_type="ndarray").T
        return super()._find_sorted_pairs(points, radius)
