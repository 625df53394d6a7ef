"""Searches in NumPy: the usual reference class, and a tuned one. Lower costs rank first."""

import functools

import numpy as np

from bench.implementations.base import (
    Implementation,
    compute_squared_norms,
    select_first_per_label,
    select_smallest,
)

BUFFER_SIZE = 2**26  # Costs per block: enough queries to keep the matrix product efficient.


class Reference(Implementation):
    """One matrix-vector product and a full sort for each query."""

    probe_batch_size = 1
    accepts_1d_query = True

    def __init__(self, items, case):
        super().__init__(items, case)
        if self.measure == "cosine":
            self.items = items / np.linalg.norm(items, axis=1, keepdims=True)
        elif self.measure == "l2":
            self.squared_norms = (items**2).sum(axis=1)

    def find_nearest_neighbors(self, query, k):
        products = self.items @ query
        costs = self.squared_norms - 2 * products if self.measure == "l2" else -products
        return np.argsort(costs)[:k]

    def search(self, queries, k):
        return [self.find_nearest_neighbors(query, k) for query in np.atleast_2d(queries)]


@functools.lru_cache(maxsize=1)
def _get_buffer(size, dtype):
    return np.ones(size, dtype)  # Written once, so that no timed call includes its page faults.


class Matmul(Implementation):
    """Matmul into a reused buffer, then argpartition, with norms precomputed.

    An item's cost is ``bias - query @ item``, where ``bias`` is half its squared norm for l2.
    """

    def __init__(self, items, case):
        super().__init__(items, case)
        self.items = self.normalize_if_cosine(items)
        self.bias = compute_squared_norms(items) / 2 if self.measure == "l2" else None

    def list_methods(self, case):
        if case.allow_fraction:
            return ["gather", "mask"] if case.allow_fraction > 0.1 else ["gather"]
        if case.id_count:
            is_dense = case.batch_size > 16 and case.id_count > 1000
            return ["einsum", "matvec"] + ["matmul"] * is_dense
        return ["matmul", "transposed", "matvec"] if 1 < case.batch_size <= 16 else [""]

    def _iterate_cost_blocks(self, queries, items, bias):
        """Yields the index of a block's first query, and its [queries, items] costs."""
        block_size = min(max(BUFFER_SIZE // len(items), 64), 512)
        buffer = _get_buffer(max(BUFFER_SIZE, 64 * len(items)), items.dtype)
        for start in range(0, len(queries), block_size):
            block = -queries[start : start + block_size]
            costs = buffer[: len(block) * len(items)].reshape(len(block), -1)
            if self.method == "transposed":
                for row in range(0, len(items), 8192):
                    costs[:, row : row + 8192] = (items[row : row + 8192] @ block.T).T
            elif self.method == "matvec":
                for query, query_costs in zip(block, costs, strict=True):
                    np.matmul(items, query, out=query_costs)
            else:
                np.matmul(block, items.T, out=costs)
            if bias is not None:
                costs += bias
            yield start, costs

    def _iterate_query_costs(self, queries):
        for _, costs in self._iterate_cost_blocks(queries, self.items, self.bias):
            yield from costs

    def search(self, queries, k, allow=None, exclude=None):
        items, bias, blocks = self.items, self.bias, []
        if self.method == "gather":
            rows = np.flatnonzero(allow)
            items, bias = items.take(rows, axis=0), None if bias is None else bias[rows]
        elif self.method == "mask":
            bias = np.where(allow, np.float32(0) if bias is None else bias, np.float32(1e30))
        for start, costs in self._iterate_cost_blocks(queries, items, bias):
            if exclude is not None:
                np.put_along_axis(costs, exclude[start : start + len(costs)], np.inf, axis=1)
            blocks.append(select_smallest(costs, k))
        ids = np.concatenate(blocks)
        return rows[ids] if self.method == "gather" else ids

    def search_without_index(self, items, case, queries):
        if self.measure != "cosine" or len(queries) > 16:
            return super().search_without_index(items, case, queries)
        # For few queries, dividing the scores is cheaper than a normalized copy of the items.
        return select_smallest((-queries @ items.T) / np.sqrt(compute_squared_norms(items)), case.k)

    def _iterate_costs_and_limits(self, queries, scores):
        """For each query, its costs and the cost that is equivalent to its score in ``scores``."""
        if self.measure == "l2":
            limits = ((scores**2 - compute_squared_norms(queries)) / 2).astype(queries.dtype)
        else:
            limits = np.full(len(queries), -scores, queries.dtype)
        query_costs = self._iterate_query_costs(self.normalize_if_cosine(queries))
        return zip(query_costs, limits, strict=True)

    def search_threshold(self, queries, threshold):
        results = []
        for costs, limit in self._iterate_costs_and_limits(queries, threshold):
            ids = np.flatnonzero(costs <= limit)
            results.append(ids[costs[ids].argsort()])
        return np.cumsum([0, *map(len, results)]), np.concatenate(results)

    def find_pairs(self, threshold, tile_size=2048):
        """Cosine pairs, from the tiles on and above the diagonal."""
        pairs, items = [], self.items
        for top in range(0, len(items), tile_size):
            for left in range(top, len(items), tile_size):
                tile = items[top : top + tile_size] @ items[left : left + tile_size].T
                i, j = np.divmod(np.flatnonzero(tile >= threshold), tile.shape[1])
                pairs.append(np.stack([i + top, j + left])[:, i + top < j + left])
        return np.concatenate(pairs, axis=1)

    def find_components(self, threshold):
        from scipy.sparse import coo_array, csgraph

        i, j = self.find_pairs(threshold)
        graph = coo_array((np.ones(len(i), bool), (i, j)), shape=(len(self.items),) * 2)
        return csgraph.connected_components(graph, directed=False)[1]

    def compute_ranks(self, queries, ids):
        pairs = zip(self._iterate_query_costs(queries), ids, strict=True)
        return np.array([np.count_nonzero(costs < costs[id_]) for costs, id_ in pairs])

    def search_worse_than(self, queries, scores, k):
        results = []
        for costs, limit in self._iterate_costs_and_limits(queries, scores):
            costs[costs < limit] = np.inf
            results.append(select_smallest(costs[None], k)[0])
        return np.array(results)

    def search_distinct(self, queries, labels, k):
        """One product, then a selection that grows tenfold until it has ``k`` labels."""
        results = []
        for costs in self._iterate_query_costs(queries):
            ids, candidate_count = [], 10 * k
            while len(ids) < k:
                candidates = select_smallest(costs[None], min(candidate_count, len(costs)))[0]
                ids = select_first_per_label(candidates, labels)
                candidate_count *= 10
            results.append(ids[:k])
        return np.array(results)

    def _compute_products(self, queries, ids):
        if self.method == "matmul":
            return -np.vstack(
                [
                    np.take_along_axis(costs, ids[start : start + len(costs)], 1)
                    for start, costs in self._iterate_cost_blocks(queries, self.items, None)
                ]
            )
        if self.method == "matvec":
            pairs = zip(queries, ids, strict=True)
            return np.array([self.items.take(rows, 0) @ query for query, rows in pairs])
        step = max(2**20 // (ids.shape[1] * queries.shape[1]), 1)  # A gather that fits the cache.
        chunks = (slice(start, start + step) for start in range(0, len(ids), step))
        return np.vstack(
            [
                np.einsum("mcd,md->mc", self.items.take(ids[chunk], 0), queries[chunk])
                for chunk in chunks
            ]
        )

    def compute_scores(self, queries, ids):
        products = self._compute_products(self.normalize_if_cosine(queries), ids)
        if self.measure != "l2":
            return products
        squares = 2 * (self.bias[ids] - products) + compute_squared_norms(queries)[:, None]
        return np.sqrt(np.maximum(squares, 0))

    def search_candidates(self, queries, ids, k):
        costs = (0 if self.bias is None else self.bias[ids]) - self._compute_products(queries, ids)
        return np.take_along_axis(ids, select_smallest(costs, k), 1)

    def save(self, path):
        with path.open("wb") as file:
            np.save(file, self.items)

    def load(self, path):
        return np.load(path)
