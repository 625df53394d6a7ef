"""exactknn through its public API, with default settings except for automatic optimization."""

import itertools

import numpy as np

import exactknn
from bench import arrays
from bench.implementations.base import Implementation
from bench.internals import set_automatic_optimization
from bench.machine import CORES


class Exactknn(Implementation):
    package = "exactknn"
    accepts_1d_query = True
    backend = None

    def __init__(self, items, case):
        super().__init__(items, case)
        initial_rows = case.initial_rows or len(items)
        self.index = exactknn.NearestNeighbor(
            items[:initial_rows],
            self.measure,
            dtype=case.data.dtype,
            threads=case.threads or None,
            backend=self.backend,
        )
        for start in range(initial_rows, len(items), 1000):
            self.index.add(items[start : start + 1000])
        # An index that is timed repeatedly must not change its layout between the calls.
        set_automatic_optimization(self.index, case.builds_index)
        if case.optimized:
            self.index.optimize()
        self.find_nearest_neighbors = self.index.find_nearest_neighbors
        self.add, self.upsert, self.remove = self.index.add, self.index.upsert, self.index.remove

    def list_configurations(self, case):
        return [("", self.index.threads)]

    def configure(self, method, threads):
        """The constructor has already applied the only configuration."""

    def describe_library(self):
        return f"exactknn {exactknn.__version__}: {self.index.backend} backend"

    def search(self, queries, k, **options):
        return self.index.search(queries, k, **options).ids

    def search_without_index(self, items, case, queries):
        return exactknn.knn(items, queries, case.k, self.measure).ids

    def search_threshold(self, queries, threshold):
        return self.index.search_threshold(queries, threshold)[:2]

    def compute_graph(self, k):
        return self.index.neighbors_of(k=k).ids

    def find_pairs(self, threshold):
        return self.index.pairs(threshold)[:2]

    def find_components(self, threshold):
        return self.index.components(threshold)

    def compute_ranks(self, queries, ids):
        return self.index.rank_of(queries, ids)

    def compute_scores(self, queries, ids):
        return self.index.score(queries, ids)

    def search_candidates(self, queries, ids, k):
        return self.search(queries, k, allow=ids)

    def search_worse_than(self, queries, scores, k):
        return self.search(queries, k, skip_better_than=scores)

    def search_distinct(self, queries, labels, k):
        return self.search(queries, k, distinct=labels)

    def prepare_cursors(self, queries, depth, k):
        ids, scores = (field[:, -k:].copy() for field in self.index.search(queries, depth))
        return lambda batch: exactknn.Neighbors(ids[batch], scores[batch])

    def search_page(self, queries, cursor, k):
        return self.search(queries, k, after=cursor)

    def make_estimator(self, **parameters):
        from exactknn.sklearn import NearestNeighbors

        return NearestNeighbors(**parameters)

    def make_thread_safe(self):
        return self

    def save(self, path):
        self.index.save(path)

    def load(self, path):
        return exactknn.NearestNeighbor.load(path)


class Numba(Exactknn):
    backend = "numba"

    def describe_library(self):
        return f"{super().describe_library()}, {self.describe_kernel()}"


def _read_rows(path, start, stop):
    return np.array(np.load(path, mmap_mode="r")[start:stop])


class Sharded(Implementation):
    """One single-threaded worker process and one shard for each core."""

    package = "distributed"

    def __init__(self, items, case):
        import dask
        import dask.array as da
        from distributed import Client

        from exactknn.dask import ShardedNearestNeighbor

        super().__init__(items, case)
        self.client = Client(
            n_workers=CORES,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        )
        path = arrays.get_paths(case.data)[0]
        boundaries = np.linspace(0, len(items), CORES + 1, dtype=int).tolist()
        blocks = [
            da.from_delayed(
                dask.delayed(_read_rows)(path, start, stop), items[start:stop].shape, items.dtype
            )
            for start, stop in itertools.pairwise(boundaries)
        ]
        self.index = ShardedNearestNeighbor(
            da.concatenate(blocks), self.measure, client=self.client
        )

    def describe_kernel(self):
        return f"{CORES} worker processes"

    def search(self, queries, k):
        return self.index.search(queries, k).ids

    def close(self):
        del self.index
        self.client.close()
