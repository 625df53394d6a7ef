"""The properties of each metric agree with the results of a search."""

import numpy as np
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn import NearestNeighbor
from exactknn._numeric.metrics import MEASURES, Metric, get_metric


def test_get_metric_resolves_each_documented_measure():
    assert MEASURES == ("cosine", "dot", "l2")
    assert list(map(get_metric, MEASURES)) == [Metric.COSINE, Metric.DOT, Metric.L2]


@pytest.mark.parametrize("measure", ["L2", "", None, ["l2"], Metric.L2])
def test_invalid_measure_error_lists_the_valid_ones(measure):
    with pytest.raises(ValueError, match="measure must be 'cosine', 'dot' or 'l2', got "):
        get_metric(measure)


def test_comparisons_follow_the_order_of_search_results(measure):
    metric = get_metric(measure)
    scores = NearestNeighbor(make_gaussian(20, 4), measure).search(make_gaussian(4), None).scores
    assert metric.is_better(scores[:-1], scores[1:]).all()
    assert not metric.is_better(scores[1:], scores[:-1]).any()
    assert metric.is_better(metric.best_score, scores).all()
    signed_scores = metric.apply_sign(scores)
    assert (np.diff(signed_scores) < 0).all()
    assert_same([metric.apply_sign(signed_scores)], [scores])


def test_is_better_is_false_for_ties_and_nan(measure):
    scores, others = np.array([1, 0.0, np.nan, 1, np.nan]), np.array([1, -0.0, 1, np.nan, np.nan])
    assert get_metric(measure).is_better(scores, others).tolist() == [False] * 5


def test_zero_vector_has_no_score_only_if_the_metric_normalizes(measure):
    score = NearestNeighbor([[0, 0]], measure).score([1, 2], 0)
    assert np.isnan(score) == get_metric(measure).normalizes
