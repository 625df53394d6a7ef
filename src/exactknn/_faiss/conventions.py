"""Converts arguments, results and errors between Faiss's conventions and exactknn's."""

from typing import Any

import numpy as np

from exactknn._api.results import Neighbors
from exactknn._inputs.vectors import as_real_array
from exactknn._limits import check_count, check_result_width
from exactknn._numeric.dtypes import STORAGE_DTYPES, convert_vectors
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import Array, Ids

METRIC_INNER_PRODUCT = 0
METRIC_L2 = 1

_FLOAT32 = STORAGE_DTYPES["float32"]
_MEASURES = {METRIC_INNER_PRODUCT: "dot", METRIC_L2: "l2"}
# The distance that Faiss returns beside the label -1.
_PADDING_DISTANCES = {
    METRIC_INNER_PRODUCT: np.finfo(np.float32).min,
    METRIC_L2: np.finfo(np.float32).max,
}


class FaissError(RuntimeError, ValueError):
    """Raised where Faiss raises ``RuntimeError``, which is what code written for it catches."""


def format_unsupported(feature: str) -> str:
    """The error message for a ``feature`` of Faiss that is not implemented."""
    return (
        f"exactknn.faiss has no {feature}: it offers only exact flat indexes with "
        "METRIC_L2 or METRIC_INNER_PRODUCT, as help(exactknn.faiss) lists"
    )


def format_type(value: object) -> str:
    """The class of ``value`` with its module, since Faiss's classes have the same names."""
    return f"{type(value).__module__}.{type(value).__name__}"


def reject_options(options: dict[str, Any]) -> None:
    """Raises for any of Faiss's optional arguments but None, which wrappers often pass."""
    for name, value in options.items():
        if value is not None:
            raise NotImplementedError(format_unsupported(f"argument {name}="))


def get_measure(metric: int) -> str:
    """The ``measure`` argument that corresponds to a Faiss metric constant."""
    if metric not in _MEASURES:
        raise NotImplementedError(format_unsupported(f"metric {metric!r}"))
    return _MEASURES[metric]


def as_float32(values: Any, name: str, dim: int | None = None) -> Array:
    matrix = as_real_array(values, name)
    if matrix.ndim != 2 or dim not in (None, matrix.shape[1]):
        raise ValueError(f"{name} must have shape (n, {dim or 'd'}), got {matrix.shape}")
    return convert_vectors(matrix, _FLOAT32, name)


def check_k(k: int, query_count: int) -> int:
    """Results are padded to ``k`` columns, so the result limit applies even to a small index."""
    k = check_count(k, "k", 1)
    return check_result_width(k, k, query_count)


@use_ieee_arithmetic()
def scores_to_distances(scores: Array, metric: int) -> Array:
    return (scores * scores if metric == METRIC_L2 else scores).astype(np.float32)


def to_faiss_results(neighbors: Neighbors, k: int, metric: int) -> tuple[Array, Ids]:
    """Distances and labels of width ``k``. As in Faiss, a NaN score becomes padding."""
    labels, distances = neighbors.ids, scores_to_distances(neighbors.scores, metric)
    if padding_width := k - labels.shape[1]:
        labels = np.pad(labels, ((0, 0), (0, padding_width)))
        distances = np.pad(distances, ((0, 0), (0, padding_width)), constant_values=np.nan)
    if np.count_nonzero(is_padding := np.isnan(distances)):
        labels[is_padding], distances[is_padding] = -1, _PADDING_DISTANCES[metric]
    return distances, labels
