"""Data and assertions that the tests of exactknn.faiss share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import make_gaussian

import exactknn.faiss as exact_faiss

ITEMS, QUERIES = make_gaussian(60, 8), make_gaussian(5, 8)
FLAT_CLASSES = ["IndexFlat", "IndexFlatL2", "IndexFlatIP"]
each_index_type = pytest.mark.parametrize(
    "index_type",
    [(flat, id_map) for flat in FLAT_CLASSES for id_map in ("", "IndexIDMap", "IndexIDMap2")],
    ids=str,
)


def build_index(module, index_type, items=ITEMS):
    flat, id_map = index_type
    index = getattr(module, flat)(8)
    index = getattr(module, id_map)(index) if id_map else index
    add_vectors(index, items, 3 * np.arange(len(items)) - 7)
    return index


def add_vectors(index, items, ids):
    return index.add_with_ids(items, ids) if hasattr(index, "id_map") else index.add(items)


def assert_same_results(actual, expected):
    assert (actual[0].dtype, actual[0].shape) == (expected[0].dtype, expected[0].shape)
    assert_allclose(actual[0], expected[0], rtol=1e-5, atol=1e-5)
    assert_array_equal(actual[1], expected[1], strict=True)


def assert_equivalent_indexes(index, reference):
    for name in ("d", "ntotal", "metric_type", "is_trained"):
        assert getattr(index, name) == getattr(reference, name)
    for k in (3, index.ntotal + 2):
        assert_same_results(index.search(QUERIES, k), reference.search(QUERIES, k))
    threshold = 12 if index.metric_type == exact_faiss.METRIC_L2 else 1
    actual, expected = (each.range_search(QUERIES, threshold) for each in (index, reference))
    assert_array_equal(actual[0], expected[0], strict=True)
    query_rows = np.repeat(np.arange(5), np.diff(actual[0].astype(int)))
    orders = [np.lexsort((results[1], query_rows)) for results in (actual, expected)]
    assert_same_results(
        [part[orders[0]] for part in actual[1:]], [part[orders[1]] for part in expected[1:]]
    )
