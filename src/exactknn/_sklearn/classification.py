"""Label encoding and prediction for the classifier."""

# scikit-learn ships no type information.
# mypy: disable-error-code="import-untyped"

import copy
from typing import Any, Self

import numpy as np

from exactknn._runtime.extras import require_extra
from exactknn._sklearn.base import ExactSearch

with require_extra("sklearn"):
    # Bound at import, because a program may later replace the class in sklearn.neighbors with ours.
    from sklearn.neighbors import KNeighborsClassifier as OriginalClassifier
    from sklearn.utils.validation import validate_data


class ExactClassification(ExactSearch):
    """Makes scikit-learn's voting use the neighbours from the index."""

    def _validate_fit_input(self, X: Any, y: Any) -> Any:
        items, y = validate_data(self, X, y, multi_output=True)
        # scikit-learn checks and encodes labels only as a part of fitting, so fit it on dummy rows.
        encoder = OriginalClassifier(algorithm="brute").fit(np.zeros((len(items), 1)), y)
        self.classes_, self.outputs_2d_ = encoder.classes_, encoder.outputs_2d_
        self._y = encoder._y
        return items

    def _make_prediction_proxy(self) -> Self:
        """A shallow copy on which scikit-learn's prediction methods call our ``kneighbors``.

        With ``_fit_method == "brute"`` they run their own search instead. The estimator itself
        must keep that value, because a scikit-learn estimator that is fitted on it copies it.
        """
        proxy = copy.copy(self)
        proxy._fit_method = "exactknn"
        proxy.kneighbors = self.kneighbors  # type: ignore[method-assign]
        return proxy

    def predict(self, X: Any) -> Any:
        """The class of each row of ``X``, or with None of each fitted row, by a vote."""
        return OriginalClassifier.predict(self._make_prediction_proxy(), X)

    def predict_proba(self, X: Any) -> Any:
        """The share of the vote that each class in ``classes_`` gets, for each row of ``X``."""
        return OriginalClassifier.predict_proba(self._make_prediction_proxy(), X)
