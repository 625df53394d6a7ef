"""Estimators that were pickled by the release."""

import pickle
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn import neighbors
from sklearn_support import (
    LABELS,
    QUERIES,
    X,
    assert_same_predictions,
)

import exactknn.sklearn as exact_sklearn


def load_sample(name):
    return pickle.loads((Path(__file__).parents[1] / "data" / name).read_bytes())


@pytest.mark.parametrize("name", ["l2", "cosine", "cosine with a zero row"])
def test_estimators_pickled_by_version_1_still_search(name):
    stored = load_sample("version1-sklearn.pickle")
    items = np.array([[1.0, 0], [0, 0], [3, 4], [0, 2]])
    items = np.delete(items, 1, axis=0) if name == "cosine" else items
    reference = neighbors.NearestNeighbors(n_neighbors=2, metric=name.split()[0]).fit(items)
    for queries in ([[1, 1], [0, 0], [1e-83, 0]], None):
        np.testing.assert_allclose(
            stored[name].kneighbors(queries)[0], reference.kneighbors(queries)[0], atol=1e-15
        )


@pytest.mark.parametrize("name", exact_sklearn.__all__)
def test_released_pickle_of_each_class_predicts_and_refits(name):
    estimator = load_sample("version1-sklearn-estimators.pickle")[name]
    assert type(estimator) is getattr(exact_sklearn, name)
    items, labels = np.array([[1, 0], [0, 1.5], [3, 4], [0, 2], [5, 5.5]]), [0, 0, 1, 0, 1]
    reference = getattr(neighbors, name)(**estimator.get_params()).fit(items, labels)
    assert_same_predictions(estimator, reference, [[1, 1], [4, 4.25]])
    assert_same_predictions(estimator.fit(X, LABELS), reference.fit(X, LABELS), QUERIES)
