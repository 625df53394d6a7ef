"""Drop-in replacements for scikit-learn's neighbour estimators, with euclidean or cosine metric.

They subclass the originals, so they share their parameters and pass the same ``isinstance``
checks. Only fitting and searching are replaced: voting and outlier scores are scikit-learn's.
Pickles name the classes by this module, so they are defined here.
"""

# scikit-learn ships no type information.
# mypy: disable-error-code="import-untyped"

from typing import Any

from exactknn._runtime.extras import require_extra
from exactknn._sklearn.base import ExactSearch
from exactknn._sklearn.classification import ExactClassification
from exactknn._sklearn.radius import RadiusSearch

with require_extra("sklearn"):
    from sklearn import neighbors
    from sklearn.utils.validation import validate_data

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
]


class NearestNeighbors(RadiusSearch, neighbors.NearestNeighbors):  # type: ignore[misc]
    """``sklearn.neighbors.NearestNeighbors`` on an exact index.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    metric : {"minkowski", "euclidean", "l2", "cosine"}, default="minkowski"
    p : float, default=2
        Must be 2 with "minkowski".
    n_jobs : int, optional
        The thread count. By default the number of CPUs that the process may use.
    algorithm, leaf_size
        Accepted and ignored.
    metric_params : None

    Examples
    --------
    >>> NearestNeighbors(n_neighbors=2).fit([[0], [3], [1]]).kneighbors([[0.75]])
    (array([[0.25, 0.75]]), array([[2, 0]]))
    """


class KNeighborsTransformer(ExactSearch, neighbors.KNeighborsTransformer):  # type: ignore[misc]
    """``sklearn.neighbors.KNeighborsTransformer`` on an exact index.

    It turns rows into the sparse graph that estimators take with ``metric="precomputed"``.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        With "distance" a row has ``n_neighbors + 1`` entries, since a fitted row finds itself.
    n_neighbors, metric, p, n_jobs, algorithm, leaf_size, metric_params
        As for `NearestNeighbors`.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [1]]).toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 0., 0.]])
    """


class KNeighborsClassifier(ExactClassification, neighbors.KNeighborsClassifier):  # type: ignore[misc]
    """``sklearn.neighbors.KNeighborsClassifier`` on an exact index.

    Parameters
    ----------
    weights : {"uniform", "distance"} or callable, default="uniform"
    n_neighbors, metric, p, n_jobs, algorithm, leaf_size, metric_params
        As for `NearestNeighbors`.

    Examples
    --------
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"]).predict([[0], [8]])
    array(['a', 'b'], dtype='<U1')
    """


class KNeighborsRegressor(ExactSearch, neighbors.KNeighborsRegressor):  # type: ignore[misc]
    """``sklearn.neighbors.KNeighborsRegressor`` on an exact index.

    Parameters
    ----------
    weights, n_neighbors, metric, p, n_jobs, algorithm, leaf_size, metric_params
        As for `KNeighborsClassifier`.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0]])
    array([15.])
    """

    def _validate_fit_input(self, X: Any, y: Any) -> Any:
        items, self._y = validate_data(self, X, y, multi_output=True)
        return items


class LocalOutlierFactor(ExactSearch, neighbors.LocalOutlierFactor):  # type: ignore[misc]
    """``sklearn.neighbors.LocalOutlierFactor`` on an exact index.

    Parameters
    ----------
    n_neighbors : int, default=20
    contamination : "auto" or float, default="auto"
    novelty : bool, default=False
        Whether it scores new rows, instead of the fitted ones.
    metric, p, n_jobs, algorithm, leaf_size, metric_params
        As for `NearestNeighbors`.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [99], [2]])
    array([ 1,  1, -1,  1])
    """
