"""The errors and warnings for queries that have no score."""

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian

each_row_count = pytest.mark.parametrize("row_count", [8, 5000])


@each_row_count
def test_zero_query_under_cosine_warns_and_returns_the_lowest_ids(build, row_count):
    items, queries, ids = (
        make_gaussian(row_count, 32),
        make_gaussian(5, 32),
        np.arange(row_count)[::-1],
    )
    queries[3] = 0
    index = build(items, ids=ids)
    with pytest.warns(RuntimeWarning, match="row 3 of queries") as caught:
        result = index.search(queries, 3)
    assert len(caught) == 1
    assert result.ids[3].tolist() == [0, 1, 2]
    assert_same(result, oracle.search(items, queries, 3, "cosine", ids=ids))
    with pytest.warns(RuntimeWarning, match="row 0 of queries"):
        assert index.search_threshold(queries[3], -1).offsets.tolist() == [0, 0]


@each_row_count
@pytest.mark.parametrize("measure", ["dot", "l2"])
def test_zero_query_is_valid_for_dot_and_l2(build, measure, row_count):
    items, query = make_gaussian(row_count, 32), np.zeros(32)
    assert_same(build(items, measure).search(query), oracle.search(items, query, 10, measure))


@pytest.mark.parametrize("row_count", [0, 8, 5000])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 2.0**201, -(2.0**-201), 5e-324])
def test_invalid_query_error_names_its_row(build, measure, row_count, value):
    index, queries = build(make_gaussian(row_count, 32), measure), np.ones((200, 32))
    queries[150] = [value] + [0] * 31
    for search in (index.search, index.search_threshold):
        with pytest.raises(ValueError, match="row 150 of queries"):
            search(queries, 1)


def test_invalid_query_in_a_large_batch_raises_before_the_scan(build, capsys):
    queries = np.ones((20_000, 4))
    queries[-1, 0] = np.nan
    with pytest.raises(ValueError, match="row 19999 of queries"):
        build(np.eye(4)).search(queries, progress=True)
    assert capsys.readouterr().err == ""  # No progress bar was started.
