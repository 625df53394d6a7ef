"""The metrics. The search code reads these properties, and never compares the name of a measure.

Code that needs a formula for each metric uses a ``match`` that ends in ``assert_never``, so that
mypy rejects a metric that it does not handle. ``cpp/metrics/`` has the C++ definitions.
"""

import enum
import math

import numpy as np

from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import Array


@enum.unique
class Metric(enum.Enum):
    """What the argument ``measure`` selects. docs/exactness.md defines the scores."""

    # measure, is_distance, normalizes
    COSINE = "cosine", False, True
    DOT = "dot", False, False
    L2 = "l2", True, False

    def __init__(self, measure: str, is_distance: bool, normalizes: bool) -> None:
        self.measure = measure
        self.is_distance = is_distance  # Whether the lowest score is the best.
        self.normalizes = normalizes  # If so, an all-zero vector has no score.
        self.best_score = -math.inf if is_distance else math.inf  # Better than any real score.

    def apply_sign(self, scores: Array) -> Array:
        """Converts scores to signed scores, of which the highest is always best, or back.

        The result may be ``scores`` itself.
        """
        return -scores if self.is_distance else scores

    @use_ieee_arithmetic()
    def is_better(self, scores: Array | float, others: Array | float) -> Array:
        """Where ``scores`` are strictly better than ``others``. False where either is NaN."""
        return np.asarray(scores < others if self.is_distance else scores > others)


_METRICS = {metric.measure: metric for metric in Metric}
MEASURES = tuple(_METRICS)


def get_metric(measure: object) -> Metric:
    if not isinstance(measure, str) or measure not in _METRICS:
        names = f"{', '.join(map(repr, MEASURES[:-1]))} or {MEASURES[-1]!r}"
        raise ValueError(f"measure must be {names}, got {measure!r}")
    return _METRICS[measure]
