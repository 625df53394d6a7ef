"""Top-k selection and merging, with k on both sides of each switch between algorithms."""

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian


@pytest.mark.parametrize("k", [2, 10, 16, 17, 24, 25])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e12, 1), (0, 1e50), (0, 1e-50)])
def test_top_k_orders_scores_that_are_equal_in_float32(build, k, offset, scale):
    items = make_gaussian(150, 2).astype(float) * scale + offset
    queries = np.abs(make_gaussian(3, 2, seed=1))
    assert_same(build(items, "dot").search(queries, k), oracle.search(items, queries, k, "dot"))


@pytest.mark.parametrize("k", [63, 64, 67, 1001, 6000])
@pytest.mark.parametrize("distribution", ["random", "ties", "sorted"])
def test_large_k_results_of_several_workers_are_merged(build, k, distribution):
    items, query = make_gaussian(6000, 160), make_gaussian(1, 160, seed=1)
    if distribution == "ties":
        items = items[np.arange(6000) % 7]
    elif distribution == "sorted":  # The merge exhausts one worker's list long before the others.
        items = items[np.argsort(items @ query[0])]
    result = build(items, "dot", threads=3).search(query, k)
    assert_same(result, oracle.search(items, query, k, "dot"))
