"""Data and helpers that the tests of exactknn.sklearn share."""

import numpy as np
import pytest
from sklearn import neighbors

import exactknn.sklearn as exact_sklearn
from exactknn.sklearn import NearestNeighbors

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=150)
X = RNG.normal(size=(150, 8)) + 1.5 * np.eye(8)[LABELS]
QUERIES = RNG.normal(size=(20, 8))
RADIUS = {"euclidean": 2.5, "cosine": 0.25}

each_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def fit_searchers(items=X, **options):
    """Our ``NearestNeighbors`` and scikit-learn's brute-force one, both fitted."""
    reference = neighbors.NearestNeighbors(algorithm="brute", **options)
    return NearestNeighbors(**options).fit(items), reference.fit(items)


def make_estimators(name, **options):
    """Our estimator ``name`` and scikit-learn's brute-force one, both unfitted."""
    reference = getattr(neighbors, name)(algorithm="brute", **options)
    return getattr(exact_sklearn, name)(**options), reference


def assert_same_predictions(estimator, reference, queries):
    """Compares ``kneighbors``, and each method of ``reference`` that builds on it."""
    np.testing.assert_allclose(estimator.kneighbors(queries), reference.kneighbors(queries))
    for name in ("predict", "predict_proba", "score_samples", "transform"):
        if hasattr(reference, name):
            outputs = [getattr(each, name)(queries) for each in (estimator, reference)]
            if name == "transform":
                outputs = [graph.toarray() for graph in outputs]
            np.testing.assert_allclose(*outputs)
