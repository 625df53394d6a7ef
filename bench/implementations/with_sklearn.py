"""scikit-learn's brute-force search. Its fast path is Euclidean, so other measures reduce to l2."""

import numpy as np
import sklearn
from sklearn.neighbors import NearestNeighbors

from bench.implementations.base import Implementation, compute_squared_norms, describe_blas


class BruteForce(Implementation):
    package = "scikit-learn"

    def __init__(self, items, case):
        super().__init__(items, case)
        sklearn.set_config(assume_finite=True)
        items = self.normalize_if_cosine(items)
        if self.measure == "dot":  # An extra column gives every row the same norm.
            squared_norms = compute_squared_norms(items)
            items = np.column_stack([items, np.sqrt(squared_norms.max() - squared_norms)])
        self.index = self.make_estimator().fit(items)

    def describe_kernel(self):
        return describe_blas("scipy.libs")

    def search(self, queries, k):
        if self.measure == "dot":
            queries = np.pad(queries, ((0, 0), (0, 1)))
        return self.index.kneighbors(queries, k, return_distance=False)

    def make_estimator(self, **parameters):
        return NearestNeighbors(algorithm="brute", **parameters)
