"""The status flags of a batch of queries, for the scanners that are written in Python."""

from exactknn._backends.protocol import INVALID_QUERY, ZERO_QUERY
from exactknn._numeric.metrics import Metric
from exactknn._numeric.validation import compute_magnitudes, is_supported, is_zero
from exactknn._types import Array


def compute_query_status(queries: Array, metric: Metric) -> int:
    magnitudes = compute_magnitudes(queries)
    status_flags = 0 if is_supported(magnitudes).all() else INVALID_QUERY
    if metric.normalizes and is_zero(magnitudes).any():
        status_flags |= ZERO_QUERY
    return status_flags
