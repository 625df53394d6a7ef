"""Near-zero rows, which scikit-learn accepts and the index rejects or scores differently.

A row is near zero if its largest magnitude is below the index's range, ``2**-MAX_EXPONENT``. The
index then gets one extra column:

- Under cosine, scikit-learn puts a zero or near-zero row at distance 1 from every row. Such items
  are 1 in the extra column, and all other items and all queries are 0, so the cosine is 0. Such a
  query ties with every item, and is answered without a search.
- Under l2, the extra column holds one constant for all items and queries. That brings every row
  into range, and adds nothing to a distance. An all-zero row is valid without it.

Estimators that were pickled by version 0.1 may have a second extra column, of zeros.
"""

import numpy as np

from exactknn._limits import MAX_EXPONENT
from exactknn._numeric.validation import compute_magnitudes
from exactknn._types import Array

# Within the index's range, and too small to dominate the quantization of the other columns.
_L2_EXTRA_VALUE = np.finfo(np.float32).tiny


def mark_near_zero_rows(rows: Array, measure: str) -> Array:
    """A mask of the rows that need the extra column. A row above the index's range raises."""
    if rows.dtype != np.float64:  # Every non-zero value of a narrower dtype is within the range.
        return np.asarray(~rows.any(axis=1)) if measure == "cosine" else np.zeros(len(rows), bool)
    # The squared norm rules out nearly all rows in one fast pass. A row has at most 2**16 values,
    # so its squared norm is within a factor of 2**16 of its largest squared value.
    with np.errstate(all="ignore"):
        squared_norms = np.einsum("ij,ij->i", rows, rows)
    safe_limit = 2.0 ** (2 * MAX_EXPONENT - 17)
    candidates = np.flatnonzero((squared_norms < 1 / safe_limit) | (squared_norms > safe_limit))
    largest = compute_magnitudes(rows[candidates])
    if (is_too_large := largest > 2.0**MAX_EXPONENT).any():
        raise ValueError(
            f"row {candidates[is_too_large][0]} of X has largest magnitude "
            f"{largest[is_too_large][0]:.3g}, above the limit of 2**{MAX_EXPONENT}; rescale X"
        )
    mask = np.zeros(len(rows), bool)
    mask[candidates] = (largest < 2.0**-MAX_EXPONENT) & ((largest > 0) | (measure == "cosine"))
    return mask


def extend_items(items: Array, measure: str, is_near_zero: Array) -> Array:
    """``items`` with the extra column."""
    column = is_near_zero if measure == "cosine" else np.full(len(items), _L2_EXTRA_VALUE)
    return np.column_stack([items, column])


def extend_queries(queries: Array, measure: str, dim: int) -> Array:
    """``queries`` with the extra columns, if any, of an index of ``dim`` dimensions."""
    if queries.shape[1] == dim:
        return queries
    shape = len(queries), dim - queries.shape[1]
    value = 0 if measure == "cosine" else _L2_EXTRA_VALUE
    return np.hstack([queries, np.full(shape, value, np.float32)])


def list_lowest_rows(count: int, is_tied: Array, exclude_self: bool) -> Array:
    """The result of each query in the mask ``is_tied``: the ``count`` lowest eligible rows."""
    rows = np.arange(count)
    return rows + (exclude_self & (rows >= np.flatnonzero(is_tied)[:, None]))
