"""The oracle and `assert_same`, against literal expected values and textbook formulas."""

import numpy as np
import oracle
import pytest
from oracle import MISSING, assert_same

RESULT = (np.array([3, 1, 2]), np.array([1.0, 0.0, np.nan]))


def test_assert_same_accepts_equal_results_with_either_sign_of_nan():
    assert_same(RESULT, ([3, 1, 2], [1.0, 0.0, -np.nan]))


@pytest.mark.parametrize(
    "different_result",
    [
        ([1, 3, 2], RESULT[1]),
        (RESULT[0], [np.nextafter(1, 2), 0.0, np.nan]),
        (RESULT[0], [1.0, -0.0, np.nan]),
        (RESULT[0], [1.0, 0.0, np.inf]),
        (RESULT[0], [np.nan, 0.0, np.nan]),
        (RESULT[0], RESULT[1].astype(np.float32)),
        (RESULT[0][None], RESULT[1][None]),
        RESULT[:1],
    ],
)
def test_assert_same_rejects_any_difference(different_result):
    with pytest.raises(AssertionError, match="field"):
        assert_same(RESULT, different_result)


@pytest.mark.parametrize(
    ("negative_column", "unit_column", "expected"), [(8, 4, 1), (4, 2, 1), (2, 1, 1), (1, 2, 0)]
)
def test_summation_follows_the_documented_order(negative_column, unit_column, expected):
    """The 1 is lost to rounding unless the two large terms cancel before it is added."""
    terms = np.zeros(9)
    terms[[0, negative_column, unit_column]] = 2.0**60, -(2.0**60), 1
    assert oracle.sum_in_order(terms) == expected


def test_scores_match_the_textbook_formulas(rng, measure):
    items, query = rng.normal(size=(20, 19)), rng.normal(size=19)
    expected = {
        "dot": items @ query,
        "cosine": items @ query / np.linalg.norm(items, axis=1) / np.linalg.norm(query),
        "l2": np.linalg.norm(items - query, axis=1),
    }
    np.testing.assert_allclose(
        oracle.compute_scores(items, query, measure)[0], expected[measure], 1e-12
    )


def test_oracle_handles_ties_filters_and_nan_scores():
    items, ids = np.array([[np.inf], [2], [2], [3], [1]]), np.array([0, 9, 4, 5, 6])
    assert_same(
        oracle.search(items, [1], 9, "dot", ids=ids, allow=[0, 9, 4, 5], exclude=[[5]]),
        ([4, 9, 0, MISSING, MISSING], [2, 2, np.nan, np.nan, np.nan]),
    )
    assert_same(oracle.search_threshold(items, [3], 0, "l2", ids=ids), ([0, 1], [5], [0.0]))
    assert_same(oracle.find_pairs(items, 6, "dot", ids), ([4, 5], [5, 9], [6.0, 6.0]))
