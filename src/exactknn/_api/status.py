"""Converts the status flags of a scan to errors and warnings that name the rows."""

import numpy as np

from exactknn._backends.protocol import INVALID_QUERY, ZERO_QUERY, QueryScanner
from exactknn._errors import emit_warning, format_rows
from exactknn._numeric.validation import compute_magnitudes, find_non_finite_rows, is_zero
from exactknn._types import Array

_MIN_PRECHECKED_QUERIES = 16385  # A smaller batch is checked only by its own scan.


def precheck_large_batch(scanner: QueryScanner, queries: Array) -> None:
    """A scan reports an invalid query only when it ends, which is too late for a large batch."""
    if queries.ndim == 2 and len(queries) >= _MIN_PRECHECKED_QUERIES:
        status_flags = scanner.search_top_k(queries, 0, None, None)[2]  # k=0 only validates.
        report_query_status(status_flags & INVALID_QUERY, queries)


def report_query_status(status_flags: int, queries: Array) -> None:
    queries = np.atleast_2d(queries)
    if status_flags & INVALID_QUERY:
        rows = find_non_finite_rows(queries, "queries")
        raise ValueError(f"NaN or inf in {format_rows(rows, 'queries')}")
    if status_flags & ZERO_QUERY:
        rows = np.flatnonzero(is_zero(compute_magnitudes(queries)))
        emit_warning(
            f"all zeros in {format_rows(rows, 'queries')}: such a query has no cosine, "
            "so every item ties with score NaN"
        )


def create_result_limit_error(max_results: int, suggestion: str = "") -> ValueError:
    return ValueError(
        f"more than max_results={max_results:,} results are within the threshold; "
        f"tighten the threshold or raise max_results{suggestion}"
    )
