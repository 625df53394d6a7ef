"""What the kernels need to know about a metric, and the signed scores that they work with."""

import sys
from typing import NamedTuple, assert_never

import numpy as np

from exactknn._numeric.metrics import Metric
from exactknn._types import Array, Scores


class KernelMetric(NamedTuple):
    """Selects the formulas in kernels.py. With neither property, the score is the inner product.

    Kernels take the fields as separate arguments. Numba's cache pickles argument types, so it
    would fail to load after this class was renamed.
    """

    is_euclidean: bool  # The signed score is -‖q - x‖.
    normalizes: bool  # The inner product is divided by ‖q‖ ‖x‖.


def get_kernel_metric(metric: Metric) -> KernelMetric:
    match metric:
        case Metric.COSINE | Metric.DOT:
            is_euclidean = False
        case Metric.L2:
            is_euclidean = True
        case _:
            assert_never(metric)
    return KernelMetric(is_euclidean, metric.normalizes)


def to_signed_scores(scores: Scores, metric: Metric) -> Array:
    """Maps NaN (no score) to -inf, so that it ranks last under ordinary comparisons.

    An infinitely bad threshold or cursor becomes the lowest finite value, which ranks before NaN.
    """
    signed_scores = np.maximum(metric.apply_sign(scores), -sys.float_info.max)
    return np.where(np.isnan(scores), -np.inf, signed_scores)


def to_scores(signed_scores: Array, metric: Metric) -> Scores:
    return np.where(signed_scores == -np.inf, np.nan, metric.apply_sign(signed_scores))
