"""The searches that take query vectors. The index, `knn` and the sharded index all use these."""

from collections.abc import Set
from typing import Any, NamedTuple, Protocol

import numpy as np

from exactknn._api.filters import Selection, resolve_filters
from exactknn._api.options import SearchOptions, resolve_options
from exactknn._api.paging import search_distinct_page
from exactknn._api.results import Matches
from exactknn._api.status import (
    create_result_limit_error,
    precheck_large_batch,
    report_query_status,
)
from exactknn._backends.protocol import RESULT_LIMIT_EXCEEDED, Filter, QueryScanner
from exactknn._inputs.bounds import as_bounds
from exactknn._inputs.ids import as_id_array, as_integers
from exactknn._inputs.vectors import as_queries
from exactknn._limits import MAX_RESULTS, check_count, check_result_width
from exactknn._numeric.metrics import Metric
from exactknn._runtime.progress import show_progress
from exactknn._storage.row_table import RowTable
from exactknn._types import MISSING, Array, Ids, Scores

# The rank of MISSING. It exceeds any real rank and adding 1 cannot overflow, even after a cast to
# int32, which leaves 2**31 - 2.
PADDING_RANK = 2**62 + 2**31 - 2

_NO_OPTIONS = SearchOptions()


class RowView(Protocol):
    """One consistent state of the rows, which a call uses from its start to its end."""

    @property
    def scanner(self) -> QueryScanner: ...

    @property
    def row_table(self) -> RowTable: ...

    @property
    def item_count(self) -> int: ...


class SnapshotProvider[View: RowView](Protocol):
    """Provides the current `RowView`. It is unrelated to the row sources of a backend's scan."""

    @property
    def snapshot(self) -> View: ...


class FixedRows(NamedTuple):
    """Rows that are never edited, and so are their own snapshot."""

    scanner: QueryScanner
    row_table: RowTable
    item_count: int

    @property
    def snapshot(self) -> FixedRows:
        return self


class Searcher[View: RowView]:
    """Checks the arguments of a search, runs its scan, and reports the scan's status."""

    def __init__(self, source: SnapshotProvider[View], metric: Metric, dim: int) -> None:
        self._source, self.metric, self.dim = source, metric, dim

    def _select_scanner(
        self, view: View, query_count: int, allow: Selection | None, k: int
    ) -> QueryScanner:
        """The scanner for a top-k or threshold search that is about to run."""
        return view.scanner

    def _scan_unfiltered(
        self, view: View, queries: Array, query_count: int, k: int
    ) -> tuple[Ids, Scores, int]:
        """A top-k scan with no options, which is the most frequent call."""
        return view.scanner.search_top_k(queries, k, None, None)

    def _report_status(self, status_flags: int, queries: Array) -> None:
        report_query_status(status_flags, queries)

    def search_top_k(
        self,
        queries: Any,
        k: int | None,
        options: SearchOptions | None = None,
        progress: bool = False,
    ) -> tuple[Ids, Scores]:
        """Pass None for default ``options``: on a tiny index, each Python call is measurable."""
        dim, view = self.dim, self._source.snapshot
        queries = as_queries(queries, dim)
        query_count = queries.size // dim
        if query_count == 1 and type(k) is int and 0 <= k < view.item_count <= MAX_RESULTS:
            width = k  # The usual call, which none of the checks below can reject.
        else:
            width = check_result_width(k, view.item_count, query_count)
            if query_count > 1:
                precheck_large_batch(view.scanner, queries)
        if options is None and not progress:
            ids, scores, status_flags = self._scan_unfiltered(view, queries, query_count, width)
        else:
            ids, scores, status_flags = self._scan_with_options(
                view, queries, query_count, width, options or _NO_OPTIONS, progress
            )
        if status_flags:
            self._report_status(status_flags, queries)
        return ids, scores

    def _scan_with_options(
        self,
        view: View,
        queries: Array,
        query_count: int,
        k: int,
        options: SearchOptions,
        progress: bool,
    ) -> tuple[Ids, Scores, int]:
        spec = resolve_options(view.row_table, self.metric, query_count, k, options)
        scanner = self._select_scanner(view, query_count, spec.filter.allow, k)
        if spec.page_cursors is None and not progress:
            return scanner.search_top_k(queries, k, spec.filter, None)
        with show_progress(progress, query_count, "query") as progress_callback:
            if not spec.is_distinct_page:
                return scanner.search_top_k(
                    queries, k, spec.create_page_filter(), progress_callback
                )
            get_queries = np.atleast_2d(queries).__getitem__
            ids, scores, status_flags = search_distinct_page(
                scanner, view.row_table, get_queries, k, spec, progress_callback
            )
        shape = (*queries.shape[:-1], k)
        return ids.reshape(shape), scores.reshape(shape), status_flags

    def search_threshold(
        self,
        queries: Any,
        threshold: Any,
        allow: Any,
        exclude: Any,
        max_results: Any,
        progress: bool,
    ) -> Matches:
        view, queries = self._source.snapshot, as_queries(queries, self.dim)
        query_count = queries.size // self.dim
        thresholds = as_bounds(threshold, query_count, "threshold")
        max_results = check_count(max_results, "max_results", 0, MAX_RESULTS)
        filter = Filter(*resolve_filters(view.row_table, query_count, allow, exclude), thresholds)
        precheck_large_batch(view.scanner, queries)
        scanner = self._select_scanner(view, query_count, filter.allow, 1)
        with show_progress(progress, query_count, "query") as progress_callback:
            *matches, status_flags = scanner.search_threshold(
                queries, max_results, filter, progress_callback
            )
        if status_flags:
            self._report_status(status_flags, queries)
        if status_flags & RESULT_LIMIT_EXCEEDED:
            raise create_result_limit_error(max_results)
        return Matches._make(matches)

    def compute_scores(self, queries: Any, ids: Any, progress: bool) -> Any:
        view, queries = self._source.snapshot, as_queries(queries, self.dim)
        _, rows, shape = _resolve_targets(view.row_table, queries, ids)
        batch = queries.reshape(-1, self.dim)
        with show_progress(progress, len(batch), "query") as progress_callback:
            scores, status_flags = view.scanner.compute_scores(batch, rows, progress_callback)
        if status_flags:
            self._report_status(status_flags, queries)
        return scores.reshape(shape)[()]

    def compute_ranks(
        self, queries: Any, ids: Any, allow: Any, exclude: Any, progress: bool
    ) -> Any:
        view, queries = self._source.snapshot, as_queries(queries, self.dim)
        target_ids, rows, shape = _resolve_targets(view.row_table, queries, ids)
        batch = queries.reshape(-1, self.dim)
        filter = Filter(*resolve_filters(view.row_table, len(batch), allow, exclude))
        precheck_large_batch(view.scanner, queries)
        scores, _ = view.scanner.compute_scores(batch, rows, None)
        with show_progress(progress, len(batch), "query") as progress_callback:
            ranks, status_flags = view.scanner.compute_ranks(
                batch, target_ids, scores, filter, progress_callback
            )
        if status_flags:
            self._report_status(status_flags, queries)
        ranks[target_ids == MISSING] = PADDING_RANK
        return ranks.reshape(shape)[()]


def _resolve_targets(
    row_table: RowTable, queries: Array, ids: Any
) -> tuple[Ids, Ids, tuple[int, ...]]:
    """``ids`` as a matrix ``[m, c]``, their rows (negative for MISSING), and the result's shape."""
    if isinstance(ids, Set):
        raise TypeError("ids must be in the order of the result, got a set")
    array = as_id_array(ids, "ids")
    batch_shape = queries.shape[:-1]
    if array.shape[: len(batch_shape)] != batch_shape or array.ndim > queries.ndim:
        expected = f"({len(queries)},) or ({len(queries)}, c)" if batch_shape else "() or (c,)"
        raise ValueError(
            f"ids must have shape {expected} for queries of shape {queries.shape}, "
            f"got {array.shape}"
        )
    flat_ids = as_integers(array, "ids").ravel()
    rows = row_table.require_rows(flat_ids, padding=MISSING)
    shape = len(queries) if batch_shape else 1, array.shape[-1] if array.ndim == queries.ndim else 1
    return flat_ids.reshape(shape), rows.reshape(shape), array.shape
