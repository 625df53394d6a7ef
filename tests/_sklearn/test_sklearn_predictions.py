"""The classifier, the regressor and the outlier factor, compared with scikit-learn."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn_support import (
    LABELS,
    QUERIES,
    X,
    each_metric,
    make_estimators,
)

import exactknn
import exactknn.sklearn as exact_sklearn


@each_metric
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("outputs", [1, 2])
def test_predictions_match_brute_force(metric, weights, outputs):
    labels = np.column_stack([LABELS, LABELS[::-1] % 2])[:, :outputs].squeeze()
    classifiers = make_estimators("KNeighborsClassifier", metric=metric, weights=weights)
    regressors = make_estimators("KNeighborsRegressor", metric=metric, weights=weights)
    for queries in (QUERIES, None):
        estimator, reference = (each.fit(X, np.array(list("cab"))[labels]) for each in classifiers)
        np.testing.assert_array_equal(
            estimator.predict(queries), reference.predict(queries), strict=True
        )
        probabilities = (np.hstack(each.predict_proba(queries)) for each in (estimator, reference))
        np.testing.assert_allclose(*probabilities, atol=1e-9)
        values = (each.fit(X, labels / 3).predict(queries) for each in regressors)
        np.testing.assert_allclose(*values, atol=1e-9)


def test_the_classifier_searches_the_index_and_only_for_its_queries(monkeypatch):
    query_counts, search = [], exactknn.NearestNeighbor.search

    def record_search(index, queries, k):
        query_counts.append(len(queries))
        return search(index, queries, k)

    monkeypatch.setattr(exactknn.NearestNeighbor, "search", record_search)
    classifier = exact_sklearn.KNeighborsClassifier(metric="euclidean").fit(X, LABELS)
    classifier.predict(QUERIES), classifier.predict_proba(QUERIES[:3])
    assert query_counts == [20, 3]


@each_metric
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_outlier_factors_match_brute_force(metric, dtype):
    estimators = make_estimators(
        "LocalOutlierFactor", metric=metric, novelty=True, contamination=0.1
    )
    estimator, reference = (each.fit(X.astype(dtype)) for each in estimators)
    for get_factors in (
        lambda lof: lof.negative_outlier_factor_,
        lambda lof: lof.score_samples(QUERIES),
    ):
        assert get_factors(estimator).dtype == get_factors(reference).dtype
        np.testing.assert_allclose(get_factors(estimator), get_factors(reference), rtol=1e-4)
    np.testing.assert_array_equal(estimator.predict(QUERIES), reference.predict(QUERIES))
