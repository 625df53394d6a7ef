"""Argument checks and result shapes of ``search``, threshold searches, scores and ranks."""

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn import MISSING, NearestNeighbor

PADDING_RANK = 2**62 + 2**31 - 2
TWO_QUERIES = [[0], [3]]


@pytest.fixture
def index():
    return NearestNeighbor([[0], [1], [2], [3]], "l2")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threshold": [1, 2, 3]}, ValueError, "each of the 2 queries"),
        ({"threshold": [1, np.nan]}, ValueError, "NaN, but is for query 1"),
        ({"threshold": [True, False]}, TypeError, "bool"),
        ({"threshold": {1, 2}}, TypeError, "threshold"),
        ({"skip_better_than": np.nan}, ValueError, "skip_better_than must not be NaN"),
        ({"skip_better_than": "1"}, TypeError, "skip_better_than"),
        ({"distinct": ["a", "a", "b", "b"]}, TypeError, "np.unique"),
        ({"distinct": [0.5] * 4}, TypeError, "integers"),
        ({"distinct": True}, ValueError, "one label for each id"),
        ({"after": np.array([[0, 1], [3, 2]])}, TypeError, "Neighbors"),
        ({"after": ([0], [0.0])}, ValueError, "each of the 2 queries"),
        ({"after": ([[0], [-1]], [[0.0], [0.0]])}, ValueError, "got -1"),
        ({"after": (TWO_QUERIES, np.zeros((2, 1), np.float32))}, TypeError, "float64"),
        ({"after": ([[], []], [[], []])}, ValueError, "no columns"),
    ],
)
def test_invalid_options_are_rejected(index, options, error, message):
    with pytest.raises(error, match=message):
        index.search(TWO_QUERIES, **options)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.float32])
def test_padding_rank_affects_neither_recall_nor_mrr(build, dtype):
    ranks = build([[0], [1], [2]], "l2").rank_of([[2]], [[2, MISSING]]).astype(dtype)
    assert [(ranks < cutoff).mean() for cutoff in (1, 10, 10**9)] == [0.5] * 3
    assert (1 / (ranks + 1)).mean() == pytest.approx(0.5)


def test_scores_and_ranks_have_the_shape_of_ids(build):
    index = build([[0], [1], [2], [3]], "l2", ids=[10, 11, 12, 13])
    for queries, ids, scores, ranks in [
        ([0], 12, 2.0, 2),
        ([0], [12, MISSING], [2.0, np.nan], [2, PADDING_RANK]),
        (TWO_QUERIES, [11, 11], [1.0, 2.0], [1, 2]),
        (TWO_QUERIES, [[11], [MISSING]], [[1.0], [np.nan]], [[1], [PADDING_RANK]]),
        (TWO_QUERIES, [[], []], np.empty((2, 0)), np.empty((2, 0), np.int64)),
        (np.empty((0, 1)), [], np.empty(0), np.empty(0, np.int64)),
    ]:
        assert_same([index.score(queries, ids), index.rank_of(queries, ids)], [scores, ranks])


@pytest.mark.parametrize(
    ("queries", "ids", "error", "message"),
    [
        (TWO_QUERIES, [0, 1, 2], ValueError, r"\(2,\) or \(2, c\)"),
        (TWO_QUERIES, 0, ValueError, "shape"),
        ([0], [[0]], ValueError, "shape"),
        ([0], {0, 1}, TypeError, "set"),
        ([0], [MISSING, 4], KeyError, "id 4 "),
        ([0], [-1], KeyError, "id -1 "),
        ([[0], [np.nan]], [0, 1], ValueError, "row 1 of queries"),
    ],
)
def test_score_and_rank_of_reject_invalid_arguments(index, queries, ids, error, message):
    for call in (index.score, index.rank_of):
        with pytest.raises(error, match=message):
            call(queries, ids)


@pytest.mark.parametrize(("row_count", "query_count"), [(0, 2), (3, 0), (0, 0)])
def test_options_work_with_no_items_or_no_queries(build, row_count, query_count):
    index, queries, page = build(np.ones((row_count, 2))), np.ones((query_count, 2)), None
    options = {"allow": [[1]] * query_count, "exclude": [2], "threshold": 0, "skip_better_than": 1}
    for _ in range(2):
        page = index.search(queries, after=page, distinct=[0] * row_count, **options)
        assert page.ids.shape == page.scores.shape == (query_count, row_count)
    assert index.components(0).tolist() == [0] * row_count


def test_tied_matches_are_sorted_across_several_sort_runs(build):
    items = np.rint(make_gaussian(150_000, 2))
    result = build(items, "dot").search_threshold(items[:2], -np.inf)
    assert_same(result, oracle.search_threshold(items, items[:2], -np.inf, "dot"))


@pytest.mark.parametrize(("threshold", "error"), [(np.nan, ValueError), ("1", TypeError)])
def test_invalid_threshold_is_rejected(build, threshold, error):
    with pytest.raises(error, match="threshold"):
        build([[1]]).search_threshold([1], threshold)
