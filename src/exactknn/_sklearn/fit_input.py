"""The objects that scikit-learn's ``fit`` accepts instead of a matrix."""

# scikit-learn ships no type information.
# mypy: disable-error-code="import-untyped"

from typing import Any

import numpy as np

from exactknn._runtime.extras import require_extra

with require_extra("sklearn"):
    from sklearn.metrics import DistanceMetric
    from sklearn.neighbors import BallTree, KDTree
    from sklearn.neighbors._base import NeighborsBase
    from sklearn.utils.validation import check_is_fitted


def extract_fitted_rows(X: Any) -> Any:
    """The rows of a fitted neighbours estimator or of a tree. Any other ``X`` is returned as is."""
    if isinstance(X, NeighborsBase):
        check_is_fitted(X)
        if X.effective_metric_ == "precomputed":
            raise ValueError("X is an estimator with metric='precomputed', so it holds no vectors")
        if X._tree is None:
            return X._fit_X
        X = X._tree
    if isinstance(X, BallTree | KDTree):
        _check_euclidean_tree(X)
        return np.asarray(X.data)
    return X


def _check_euclidean_tree(tree: Any) -> None:
    """scikit-learn would search with the tree's metric, whatever the estimator's ``metric`` is."""
    euclidean_type = type(DistanceMetric.get_metric("euclidean"))
    # A tree exposes its metric only as a part of its pickled state.
    if not any(isinstance(part, euclidean_type) for part in tree.__getstate__()):
        raise ValueError(
            f"X holds a {type(tree).__name__} whose metric is not euclidean; "
            "pass its rows instead, to search them with this estimator's metric"
        )
