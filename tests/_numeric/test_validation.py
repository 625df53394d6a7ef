"""Items that are non-finite, or of unsupported magnitude."""

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn import knn

each_row_count = pytest.mark.parametrize("row_count", [8, 5000])


@each_row_count
def test_items_with_nan_or_inf_rank_last_after_one_warning(build, backend, measure, row_count):
    items, queries = make_gaussian(row_count, 32), make_gaussian(5, 32)
    items[[1, 4, 6], [0, 31, 7]] = np.inf, np.nan, -np.inf
    with pytest.warns(RuntimeWarning, match="rows 1, 4, 6 of") as caught:
        index = build(items, measure)
    assert [warning.filename.endswith("conftest.py") for warning in caught] == [True]
    for k in (3, row_count - 1):
        expected = oracle.search(items, queries, k, measure)
        assert_same(index.search(queries, k), expected)
        with pytest.warns(RuntimeWarning, match="rows 1, 4, 6 of"):
            assert_same(knn(items, queries, k, measure, backend=backend), expected)
    loosest_threshold = np.inf if measure == "l2" else -np.inf
    assert len(index.search_threshold(queries[0], loosest_threshold).ids) == row_count - 3
    assert_same(index.neighbors_of(4, 2), ([0, 1], [np.nan, np.nan]))
    index.remove(range(row_count // 2, row_count))  # The compaction does not warn again.


@pytest.mark.parametrize("value", [np.nextafter(2.0**200, np.inf), np.nextafter(2.0**-200, 0)])
def test_magnitude_error_names_the_row_of_the_item(build, backend, value):
    items = [[1, 1], [0, value]]
    for call in (build, build([[1.0, 1]]).add, lambda x: knn(x, [1, 1], backend=backend)):
        with pytest.raises(ValueError, match=r"row 1 of .* magnitude"):
            call(items)


def test_extreme_supported_magnitudes_match_the_oracle(build, measure):
    items = np.array([[2.0**200, -(2.0**200)], [2.0**-200, 5e-324], [1, 1e-300]])
    assert_same(build(items, measure).search(items), oracle.search(items, items, 3, measure))
