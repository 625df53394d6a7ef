"""kneighbors, radius_neighbors and their graphs, compared with scikit-learn."""

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn import neighbors
from sklearn_support import (
    QUERIES,
    RADIUS,
    RNG,
    X,
    each_metric,
    fit_searchers,
)
from threadpoolctl import threadpool_limits

import exactknn
from exactknn.sklearn import KNeighborsTransformer, NearestNeighbors


@each_metric
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "fitted"])
def test_searches_and_graphs_match_brute_force(backend, metric, queries, monkeypatch):
    monkeypatch.setenv("EXACTKNN_BACKEND", backend)
    estimator, reference = fit_searchers(metric=metric, radius=RADIUS[metric])
    assert estimator._index.backend == backend
    for actual, expected in zip(
        estimator.kneighbors(queries), reference.kneighbors(queries), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-12)
    expected_matches = reference.radius_neighbors(queries, sort_results=True)
    for actual, expected in zip(estimator.radius_neighbors(queries), expected_matches, strict=True):
        assert list(map(len, actual)) == list(map(len, expected))
        np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-12)
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("connectivity", "distance"):
            actual, expected = (
                getattr(each, method)(queries, mode=mode) for each in (estimator, reference)
            )
            assert type(actual) is type(expected)
            assert (actual.dtype, actual.indices.dtype, actual.indptr.dtype) == ("f8", "i4", "i4")
            np.testing.assert_allclose(actual.toarray(), expected.toarray(), atol=1e-12)


@each_metric
def test_self_entries_and_duplicates_are_explicit_zeros(metric):
    items = np.vstack([X[:1], X]).astype(np.float32) + 500
    graph = KNeighborsTransformer(n_neighbors=3, metric=metric).fit_transform(items)
    distances, ids = graph.data.reshape(-1, 4), graph.indices.reshape(-1, 4)
    assert ids[:2, :2].tolist() == [[0, 1], [0, 1]]
    assert ids[2:, 0].tolist() == list(range(2, 151))
    assert not distances[:, 0].any()
    assert not distances[:2, 1].any()
    assert (np.diff(distances) >= 0).all()


@pytest.mark.parametrize("zero_items", [0, 2])
def test_zero_vectors_are_at_cosine_distance_one(zero_items):
    items, queries = X[:12].copy(), np.vstack([QUERIES[:3], np.zeros(8)])
    items[:zero_items] = 0
    estimator, reference = fit_searchers(items, metric="cosine", n_neighbors=11)
    for query_rows in (queries, None):
        np.testing.assert_allclose(
            estimator.kneighbors(query_rows)[0], reference.kneighbors(query_rows)[0]
        )
        actual, expected = (
            each.radius_neighbors_graph(query_rows, 1.0) for each in (estimator, reference)
        )
        np.testing.assert_array_equal(actual.toarray(), expected.toarray())


def test_zero_query_builds_no_index(monkeypatch):
    estimator = NearestNeighbors(n_neighbors=3, metric="cosine").fit(X)
    monkeypatch.delattr(type(estimator._index), "__init__")
    distances, ids = estimator.kneighbors(np.zeros((1, 8)))
    assert (distances.tolist(), ids.tolist()) == ([[1, 1, 1]], [[0, 1, 2]])
    queries = np.vstack([np.zeros(8), X[0], np.zeros(8)])
    assert list(map(len, estimator.radius_neighbors(queries, 0)[1])) == [0, 1, 0]
    assert list(map(len, estimator.radius_neighbors(queries, 2)[1])) == [150, 150, 150]


@each_metric
def test_radius_is_inclusive_to_the_last_bit(metric):
    estimator = NearestNeighbors(metric=metric).fit(X)
    for rank, distance in enumerate(estimator.kneighbors(QUERIES[:1], 150)[0][0]):
        for radius, count in ((distance, rank + 1), (np.nextafter(distance, 0), rank)):
            assert estimator.radius_neighbors_graph(QUERIES[:1], radius).nnz == count


@each_metric
@pytest.mark.parametrize("fitted", [False, True])
def test_per_query_radius(metric, fitted):
    items = X[:20].copy()
    items[[2, 17]] = 0
    radii = np.linspace(0, 6 if metric == "euclidean" else 1.5, 20)
    estimator, reference = fit_searchers(items, metric=metric)
    distances, ids = reference.kneighbors(None if fitted else items.copy(), 20 - fitted)
    matches = estimator.radius_neighbors(
        None if fitted else items, radii + 1e-6, return_distance=False
    )
    for row, radius in enumerate(radii + 1e-6):
        assert sorted(matches[row]) == sorted(ids[row][distances[row] <= radius])


def test_timestamps_are_rounded_as_scikit_learn_rounds_them():
    timestamps = 1_700_000_000_000_000_001 + RNG.integers(10**15, size=(40, 1))
    estimators = (NearestNeighbors(), neighbors.NearestNeighbors())
    np.testing.assert_array_equal(
        *(each.fit(timestamps).kneighbors(timestamps + 10**9) for each in estimators)
    )


@each_metric
@pytest.mark.parametrize("scale", [[1, 1], [1e-83, 1], [1e-83, 1e-83]])
def test_near_zero_rows_match_scikit_learn(metric, scale):
    items = X[:12] * np.repeat(scale, 6)[:, None]
    items[11] = 0
    queries = QUERIES[:2] * [[1e-83], [1]]
    estimators = NearestNeighbors(metric=metric), neighbors.NearestNeighbors(metric=metric)
    for query_rows in (queries, None, queries):
        actual, expected = (each.fit(items).kneighbors(query_rows)[0] for each in estimators)
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_threads_follow_n_jobs_and_threadpool_limits_without_a_new_index(monkeypatch):
    monkeypatch.delenv("EXACTKNN_NUM_THREADS", raising=False)
    estimator = NearestNeighbors(n_jobs=2).fit(X)
    expected = estimator.kneighbors(QUERIES)
    default = exactknn.NearestNeighbor(X).threads
    monkeypatch.delattr(type(estimator._index), "__init__")
    for n_jobs, limit, threads in [(1, None, 1), (None, None, default), (None, 1, 1), (2, 1, 2)]:
        with threadpool_limits(limit):
            np.testing.assert_array_equal(
                estimator.set_params(n_jobs=n_jobs).kneighbors(QUERIES), expected
            )
        assert estimator._index.threads == threads


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NearestNeighbors(metric="manhattan").fit(X), "got 'manhattan'"),
        (lambda: NearestNeighbors(p=1).fit(X), "with p=1"),
        (lambda: NearestNeighbors(metric_params={"w": 1}).fit(X), "metric_params"),
        (lambda: NearestNeighbors().fit(X[:5]).kneighbors(), "n_neighbors < n_samples_fit"),
        (lambda: NearestNeighbors().fit(X).kneighbors(X, 0), "at least 1"),
        (lambda: NearestNeighbors().fit(X).radius_neighbors(X, -1), "radius"),
        (lambda: NearestNeighbors().fit(X).radius_neighbors(X, [1, 2]), "each of the 150 queries"),
        (lambda: NearestNeighbors().fit(X).radius_neighbors(X[:2], [1, np.nan]), "got nan"),
        (lambda: NearestNeighbors().fit([[1], [1e70]]), "row 1 of X has largest magnitude 1e"),
        (lambda: NearestNeighbors().fit(X).kneighbors_graph(mode="weights"), "got 'weights'"),
    ],
)
def test_invalid_argument_is_named_in_the_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
