"""The bounds of the Numba screen contain each row's own signed score."""

import numpy as np
import oracle
import pytest
from support import make_gaussian

from exactknn._backends.numba import kernels
from exactknn._backends.numba.metrics import get_kernel_metric
from exactknn._numeric.metrics import get_metric


@pytest.fixture
def metric(measure):
    return get_metric(measure)


def compute_signed_scores(items, query, metric):
    return metric.apply_sign(oracle.compute_scores(items, query, metric.measure)[0])


def compute_bounds_and_thresholds(items, query, metric):
    """Each row's upper bound, and the approximate threshold at that row's own score.

    The bound uses the lowest float32 product among three summation orders.
    """
    kernel_metric, squared_norm = get_kernel_metric(metric), oracle.sum_in_order(query * query)
    terms = np.float32(items) * np.float32(query / np.sqrt(squared_norm))
    orders = [terms, np.sort(terms), np.sort(terms)[:, ::-1]]
    products = np.min([order.cumsum(axis=1)[:, -1] for order in orders], axis=0)
    norms = np.float32(np.linalg.norm(items, axis=1)).tolist()
    scales, errors, biases = np.transpose(
        [kernels.compute_bound_terms(norm, len(query), *kernel_metric) for norm in norms]
    )
    query_scale = 1 if metric.normalizes else np.sqrt(squared_norm)
    thresholds = [
        kernels.compute_approximate_threshold(score, squared_norm, kernel_metric.is_euclidean)
        for score in compute_signed_scores(items, query, metric)
    ]
    return query_scale * (scales * products + errors) + biases, np.array(thresholds)


@pytest.mark.parametrize("dim", [1, 3, 64, 1000])
@pytest.mark.parametrize("query_factor", [1e-12, 1, 1e12])
def test_upper_bound_reaches_own_score(rng, metric, dim, query_factor):
    query = rng.uniform(1, 2, dim)
    perturbations = 1 + 2.0**-24 * rng.integers(-2, 3, (100, dim))
    rows = np.concatenate(
        [query * perturbations, -query * perturbations, rng.normal(size=(100, dim))]
    )
    items = np.concatenate([rows, rows * 10 ** rng.uniform(-10, 10, (len(rows), 1))])
    upper_bounds, thresholds = compute_bounds_and_thresholds(items, query * query_factor, metric)
    assert (upper_bounds >= thresholds).all()


def test_upper_bound_holds_when_every_addition_rounds_down(metric):
    row = np.array([1] + [0.99 * 2.0**-12] * 4095)
    upper_bounds, thresholds = compute_bounds_and_thresholds(row[None], row, metric)
    assert upper_bounds >= thresholds


def test_upper_bound_is_tight_enough_to_prune(metric):
    items = np.float64(make_gaussian(1000, 64))
    upper_bounds, thresholds = compute_bounds_and_thresholds(items[1:], items[0], metric)
    assert 10 <= (upper_bounds >= np.sort(thresholds)[-10]).sum() <= 11


@pytest.mark.parametrize("dim", [1, 3, 64, 1000])
@pytest.mark.parametrize("item_factor", [1e-6, 1, 1e6])
def test_lower_bound_does_not_exceed_own_score(rng, metric, dim, item_factor):
    query, kernel_metric = rng.uniform(1, 2, dim), get_kernel_metric(metric)
    squared_norm = oracle.sum_in_order(query * query)
    items = query * item_factor * (1 + 2.0**-24 * rng.integers(-2, 3, (100, dim)))
    items *= rng.uniform(1, 2, (100, 1)) if item_factor != 1 else 1
    query_scale = 1 if metric.normalizes else np.sqrt(squared_norm)
    for item, signed_score in zip(items, compute_signed_scores(items, query, metric), strict=True):
        terms = np.float32(item) * np.float32(query / np.sqrt(squared_norm))
        product = float(max(order.cumsum()[-1] for order in (terms, np.sort(terms))))
        norm = float(np.float32(np.linalg.norm(item)))
        scale, error, bias = kernels.compute_bound_terms(norm, dim, *kernel_metric)
        bound = query_scale * (scale * product + error) + bias, query_scale * error, bias
        query_arguments = squared_norm, kernel_metric.is_euclidean
        much_lower_score = signed_score - abs(signed_score) - query_scale
        assert not kernels.is_proven_above(*bound, signed_score, *query_arguments)
        assert kernels.is_proven_above(*bound, much_lower_score, *query_arguments)


@pytest.mark.parametrize("norm", [kernels.INVALID_NORM, kernels.UNSCREENED_NORM])
def test_sentinel_norm_gives_nan_bound(metric, norm):
    assert np.isnan(sum(kernels.compute_bound_terms(norm, 8, *get_kernel_metric(metric))))
