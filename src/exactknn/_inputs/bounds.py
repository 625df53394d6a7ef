"""Converts ``threshold``, ``skip_better_than`` and ``after`` to a value for each query."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from exactknn._inputs.ids import as_integers, reject_masked_values
from exactknn._inputs.vectors import as_real_array
from exactknn._limits import MAX_ID, as_scalar
from exactknn._numeric.dtypes import as_float64
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import MISSING, Ids, Scores


class Cursors(NamedTuple):
    """For each query, the last result of the previous page. Nothing ranks after (NaN, MAX_ID)."""

    scores: Scores
    ids: Ids


@use_ieee_arithmetic()  # Flush-to-zero would convert a subnormal float32 to 0.
def check_threshold(threshold: Any, name: str = "threshold") -> float:
    threshold = as_scalar(threshold)
    if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {threshold!r}")
    if math.isnan(threshold):
        raise ValueError(f"{name} must not be NaN")
    return float(threshold)


def as_bounds(values: Any, query_count: int, name: str) -> Scores:
    """One score for each of ``query_count`` queries."""
    if isinstance(values, str) or not np.iterable(values):
        reject_masked_values(values, name)
        return np.full(query_count, check_threshold(values, name))
    bounds = as_real_array(values, name)
    if bounds.dtype.kind == "b":
        raise TypeError(f"{name} must hold real numbers, got bool")
    if bounds.shape != (query_count,):
        raise ValueError(
            f"{name} must be one number, or one for each of the {query_count} queries, "
            f"got shape {bounds.shape}"
        )
    scores = as_float64(bounds)
    if (is_nan := np.isnan(scores)).any():
        raise ValueError(f"{name} must not be NaN, but is for query {is_nan.argmax()}")
    return scores


def as_cursors(after: Any, query_count: int, width: int) -> Cursors:
    """Where each row of the page ``after`` ends, for a next page of ``width`` columns."""
    if not isinstance(after, tuple | list) or len(after) != 2:
        raise TypeError(
            f"after must be the Neighbors (ids, scores) of a page, got {type(after).__name__}"
        )
    ids, scores = np.atleast_2d(as_integers(after[0], "after.ids"), _as_exact_scores(after[1]))
    if ids.shape != scores.shape or ids.shape[:-1] != (query_count,):
        raise ValueError(
            f"after must have a row of ids and of scores for each of the {query_count} queries, "
            f"got shapes {ids.shape} and {scores.shape}"
        )
    if not ids.shape[1]:
        if width and query_count:
            raise ValueError("after has no columns to continue from; pass None for the first page")
        return Cursors(np.full(query_count, np.nan), np.full(query_count, MAX_ID))
    last_ids = ids[:, -1]
    has_ended = last_ids == MISSING
    if (negative := last_ids[~has_ended & (last_ids < 0)]).size:
        raise ValueError(f"after.ids must be ids or MISSING, got {negative[0]}")
    return Cursors(
        np.where(has_ended, np.nan, scores[:, -1]), np.where(has_ended, MAX_ID, last_ids)
    )


def _as_exact_scores(values: Any) -> Scores:
    scores = as_real_array(values, "after.scores")
    if scores.dtype.kind not in "iu" and scores.itemsize < 8:
        raise TypeError(
            f"after.scores must be the float64 scores that a search gave, got {scores.dtype}; "
            "rounded ones would lose or repeat items"
        )
    return scores if scores.dtype == np.float64 else as_float64(scores)
