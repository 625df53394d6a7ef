"""The estimators inside scikit-learn's own checks, pipelines and functions."""

import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn import cluster, manifold, neighbors
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from sklearn_support import (
    LABELS,
    QUERIES,
    RADIUS,
    X,
    assert_same_predictions,
    each_metric,
    fit_searchers,
    make_estimators,
)
from threadpoolctl import threadpool_limits

import exactknn.sklearn as exact_sklearn
from exactknn.sklearn import KNeighborsTransformer, NearestNeighbors


@pytest.mark.parametrize(
    "estimator",
    [
        *(getattr(exact_sklearn, name)() for name in exact_sklearn.__all__),
        NearestNeighbors(metric="cosine"),
        KNeighborsTransformer(metric="cosine"),
        exact_sklearn.LocalOutlierFactor(novelty=True),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:n_neighbors .* is greater than the total number of samples")
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


DOWNSTREAM_ESTIMATORS = {
    "tsne": lambda: manifold.TSNE(
        metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0
    ),
    "isomap": lambda: manifold.Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense"),
    "spectral": lambda: cluster.SpectralClustering(
        3, affinity="precomputed_nearest_neighbors", n_neighbors=10, random_state=0
    ),
    "classifier": lambda: neighbors.KNeighborsClassifier(metric="precomputed"),
}


@each_metric
@pytest.mark.parametrize("name", DOWNSTREAM_ESTIMATORS)
def test_pipelines_match_brute_force(metric, name):
    def run_pipeline(transformer):
        step = transformer(n_neighbors=20, metric=metric, algorithm="brute")
        pipeline = make_pipeline(step, DOWNSTREAM_ESTIMATORS[name]())
        if name == "classifier":
            return pipeline.fit(X, LABELS).predict_proba(QUERIES)
        return pipeline.fit_predict(X) if name == "spectral" else pipeline.fit_transform(X)

    with threadpool_limits(1):  # OpenMP barriers are very slow on an oversubscribed machine.
        actual, expected = (
            run_pipeline(KNeighborsTransformer),
            run_pipeline(neighbors.KNeighborsTransformer),
        )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@each_metric
def test_dbscan_on_a_radius_graph_matches_brute_force(metric):
    eps = 0.7 * RADIUS[metric]
    graph = NearestNeighbors(metric=metric).fit(X).radius_neighbors_graph(X, eps, "distance")
    expected = cluster.DBSCAN(eps, min_samples=3, metric=metric, algorithm="brute").fit_predict(X)
    assert expected.max() > 0
    actual = cluster.DBSCAN(eps, min_samples=3, metric="precomputed").fit_predict(graph)
    np.testing.assert_array_equal(actual, expected)


def test_scikit_learn_functions_take_a_fitted_estimator():
    actual, expected = (
        neighbors.kneighbors_graph(each, 3, include_self=True) for each in fit_searchers()
    )
    assert (actual != expected).nnz == 0


def test_locally_linear_embedding_takes_a_fitted_estimator():
    actual, expected = (
        manifold.locally_linear_embedding(each, n_neighbors=8, n_components=2)[0]
        for each in fit_searchers()
    )
    np.testing.assert_allclose(actual, expected)


each_estimator = pytest.mark.parametrize("name", exact_sklearn.__all__)


def make_predictors(name, **options):
    """`make_estimators`, with the settings under which each class accepts new queries."""
    return make_estimators(
        name, **options, **({"novelty": True} if name == "LocalOutlierFactor" else {})
    )


@each_estimator
def test_estimators_work_when_patched_into_sklearn_neighbors(name, monkeypatch):
    estimator, reference = make_predictors(name)
    reference.fit(X, LABELS)
    for patched_name in exact_sklearn.__all__:
        monkeypatch.setattr(neighbors, patched_name, getattr(exact_sklearn, patched_name))
    patched = getattr(neighbors, name)(**estimator.get_params()).fit(X, LABELS)
    assert_same_predictions(pickle.loads(pickle.dumps(patched)), reference, QUERIES)


@pytest.mark.parametrize(
    ("module", "make_embedding"),
    [
        (
            "_locally_linear",
            lambda: manifold.LocallyLinearEmbedding(n_neighbors=8, eigen_solver="dense"),
        ),
        ("_isomap", lambda: manifold.Isomap(n_neighbors=8, eigen_solver="dense")),
    ],
    ids=["locally_linear", "isomap"],
)
def test_nearest_neighbors_works_when_patched_into_manifold(module, make_embedding, monkeypatch):
    expected = make_embedding().fit(X).transform(QUERIES)
    monkeypatch.setattr(f"sklearn.manifold.{module}.NearestNeighbors", NearestNeighbors)
    embedding = make_embedding().fit(X)
    assert type(embedding.nbrs_) is NearestNeighbors
    np.testing.assert_allclose(embedding.transform(QUERIES), expected, atol=1e-6)


@each_metric
@each_estimator
@pytest.mark.parametrize("source_name", exact_sklearn.__all__)
def test_our_estimators_and_the_originals_fit_on_each_other(metric, name, source_name):
    reference = make_predictors(name, metric=metric)[1].fit(X, LABELS)
    for source in make_estimators(source_name, metric=metric):
        source.fit(X, LABELS)
        for estimator in make_predictors(name, metric=metric):
            assert_same_predictions(estimator.fit(source, LABELS), reference, QUERIES)


@pytest.mark.parametrize(
    "make_source",
    [
        neighbors.KDTree,
        neighbors.BallTree,
        lambda X, **options: neighbors.NearestNeighbors(**options).fit(X),
    ],
    ids=["KDTree", "BallTree", "estimator"],
)
def test_fit_accepts_only_a_euclidean_tree(make_source):
    reference = neighbors.NearestNeighbors().fit(X)
    assert_same_predictions(NearestNeighbors().fit(make_source(X)), reference, QUERIES)
    with pytest.raises(ValueError, match="Tree whose metric is not euclidean"):
        NearestNeighbors().fit(make_source(X, metric="manhattan"))


def test_fit_rejects_an_estimator_that_holds_no_vectors():
    with pytest.raises(NotFittedError):
        NearestNeighbors().fit(neighbors.NearestNeighbors())
    with pytest.raises(ValueError, match="metric='precomputed'"):
        NearestNeighbors().fit(neighbors.NearestNeighbors(metric="precomputed").fit(1 - np.eye(9)))
