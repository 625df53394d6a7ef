"""``components`` scans one row of each group of identical rows."""

import numpy as np
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn import NearestNeighbor
from exactknn._api import duplicates


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "int8"])
def test_components_scans_one_of_many_duplicates(dtype):
    items = np.rint(20 * make_gaussian(2000, 8))
    items[::2] = items[0]
    index = NearestNeighbor(items, "l2", ids=np.arange(2000)[::-1], dtype=dtype)
    duplicate_rows, original_rows = duplicates.find_duplicate_rows(
        index._search_engine.store.snapshot, np.arange(2000), 0
    )
    assert (sorted(duplicate_rows), set(original_rows)) == (list(range(0, 1998, 2)), {1998})
    assert_same([index.components(0)], [np.where(index.ids % 2, 1, index.ids)])


def test_hash_collisions_are_not_treated_as_duplicates(monkeypatch):
    monkeypatch.setattr(
        duplicates, "_hash_rows", lambda words, row_count: np.zeros(len(row_count), np.uint64)
    )
    index = NearestNeighbor([[0], [1], [2], [0], [9], [9]], "l2")
    assert index.components(1).tolist() == [0, 0, 0, 0, 4, 4]
