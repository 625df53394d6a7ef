"""Faiss's approximate indexes, with the smallest search parameter that reaches a case's recall."""

import bisect
import time

import faiss
import numpy as np

from bench import arrays, oracle
from bench.implementations.base import Implementation
from bench.implementations.with_faiss import FaissImplementation


class HNSW(FaissImplementation):
    search_parameter = "efSearch"

    def __init__(self, items, case):
        super().__init__(items, case)
        self.name = type(self).__name__
        saved = arrays.load_or_compute(case.data, self.name, self._build_index)
        self.index, self.build_seconds = faiss.deserialize_index(saved["index"]), saved["seconds"]

    def _create_empty_index(self):
        index = faiss.IndexHNSWFlat(self.items.shape[1], 32, self.metric)
        index.hnsw.efConstruction = 200
        return index

    def _build_index(self):
        """Measures one thread's CPU time, so that a busy machine can fill the cache."""
        items = self.normalize_if_cosine(self.items)
        Implementation.configure(self, "", 1)
        start = time.thread_time()
        index = self._create_empty_index()
        index.train(items)
        index.add(items)
        return {"seconds": time.thread_time() - start, "index": faiss.serialize_index(index)}

    def tune_for_recall(self, case):
        """The smallest search parameter that reaches ``case.recall``, its recall and build time."""

        def measure_recall(value):
            self.configure(f"{self.search_parameter}={value}", 1)
            queries = arrays.load_mapped(case.data).queries
            return oracle.compute_recall(case, self.search(queries, case.k))

        def search_parameter_value():
            upper = next(2**power for power in range(13) if measure_recall(2**power) >= case.recall)
            value = bisect.bisect_left(
                range(upper), case.recall, upper // 2 + 1, key=measure_recall
            )
            value = min(value, upper)
            return {"parameter_value": np.array(value), "recall": measure_recall(value)}

        name = f"{self.name} {case.k} {case.recall}"
        tuning = arrays.load_or_compute(case.data, name, search_parameter_value)
        tuning["build_seconds"] = self.build_seconds
        return {key: value.item() for key, value in tuning.items()}

    def list_methods(self, case):
        return [f"{self.search_parameter}={self.tune_for_recall(case)['parameter_value']}"]

    def configure(self, method, threads):
        super().configure(method, threads)
        faiss.ParameterSpace().set_index_parameters(self.index, method)

    def search(self, queries, k):
        return self.index.search(queries, k)[1]  # A query's norm does not change a cosine ranking.


class IVF(HNSW):
    search_parameter = "nprobe"

    def _create_empty_index(self):
        row_count, dim = self.items.shape
        return faiss.index_factory(dim, f"IVF{round(4 * row_count**0.5)},Flat", self.metric)

    def search(self, queries, k):
        self.index.parallel_mode = int(len(queries) == 1)  # Threads then share one query's lists.
        return super().search(queries, k)
