"""USearch's exact search, on the case's own dtype."""

import numpy as np
from usearch.compiled import MetricKind, ScalarKind, exact_search
from usearch.index import Index

from bench.implementations.base import Implementation

MAX_PAIRS_PER_CALL = 2**24  # USearch stores a distance for every (query, item) pair.
SCALAR_KINDS = {
    "float64": ScalarKind.F64,
    "float32": ScalarKind.F32,
    "float16": ScalarKind.F16,
    "bfloat16": ScalarKind.BF16,
    "int8": ScalarKind.I8,
    "uint8": ScalarKind.U8,
}


class USearch(Implementation):
    package = "usearch"
    probe_batch_size = 8

    def __init__(self, items, case):
        super().__init__(items, case)
        self.dtype = case.data.dtype
        self.items = self._convert_dtype(self.normalize_if_cosine(items))
        self.metric = MetricKind.L2sq if self.measure == "l2" else MetricKind.IP

    def _convert_dtype(self, vectors):
        if self.dtype == "bfloat16":
            return (vectors.view(np.uint32) >> 16).astype(np.uint16)
        return vectors.astype(self.dtype, copy=False)

    def describe_kernel(self):
        return Index(ndim=128, metric=MetricKind.IP, dtype="f32").hardware_acceleration

    def search(self, queries, k):
        queries, batch_size = (
            self._convert_dtype(queries),
            max(MAX_PAIRS_PER_CALL // len(self.items), self.threads),
        )
        settings = {
            "threads": self.threads,
            "metric_kind": self.metric,
            "dtype": SCALAR_KINDS[self.dtype],
        }
        return np.concatenate(
            [
                exact_search(self.items, queries[start : start + batch_size], k, **settings)[0]
                for start in range(0, len(queries), batch_size)
            ]
        )
