"""Pages of searches with ``distinct``.

A label whose best item ranks at or before the cursor was returned on an earlier page, and its other
items must not return it again. So a first scan finds each query's returned labels, and a second one
excludes them. Queries are processed in batches, whose returned labels fit in bounded memory.
"""

from collections.abc import Callable

import numpy as np

from exactknn._api.options import ResolvedOptions
from exactknn._backends.protocol import RESULT_LIMIT_EXCEEDED, QueryScanner, RaggedArray
from exactknn._limits import MAX_ID, MAX_RESULTS
from exactknn._numeric.ranking import Ranking
from exactknn._runtime.progress import scale_progress
from exactknn._storage.row_table import RowTable
from exactknn._types import Array, Ids, ProgressCallback, Scores

_MAX_BATCH_SIZE = 256  # Enough queries for a scan to run at full speed.
_MAX_RETURNED_LABELS = 2**19  # For a batch of several queries. Each takes about 50 bytes.


def search_distinct_page(
    scanner: QueryScanner,
    row_table: RowTable,
    get_queries: Callable[[slice], Array],
    width: int,
    spec: ResolvedOptions,
    progress_callback: ProgressCallback | None,
) -> tuple[Ids, Scores, int]:
    """`QueryScanner.search_top_k` for a spec that has both labels and page cursors."""
    assert spec.page_cursors is not None
    query_count = len(spec.page_cursors.ids)
    ids, scores = np.empty((query_count, width), np.int64), np.empty((query_count, width))
    start, batch_size, status_flags = 0, _MAX_BATCH_SIZE, 0
    while start < query_count:
        batch = slice(start, min(start + batch_size, query_count))
        queries, batch_spec = get_queries(batch), spec.slice_queries(batch)
        returned_labels = _find_returned_labels(scanner, row_table, queries, batch_spec)
        if returned_labels is None:
            batch_size = len(queries) // 2
            continue
        filter = batch_spec.create_page_filter()._replace(excluded_labels=returned_labels)
        callback = scale_progress(progress_callback, start / query_count, batch.stop / query_count)
        ids[batch], scores[batch], flags = scanner.search_top_k(queries, width, filter, callback)
        start, status_flags = batch.stop, status_flags | flags
        if len(returned_labels.values) < _MAX_RETURNED_LABELS // 4:
            batch_size = min(2 * batch_size, _MAX_BATCH_SIZE)
    return ids, scores, status_flags


def _find_returned_labels(
    scanner: QueryScanner, row_table: RowTable, queries: Array, spec: ResolvedOptions
) -> RaggedArray | None:
    """The labels of earlier pages, or None if there are too many for that many queries."""
    metric, filter, cursors = spec
    assert cursors is not None
    assert filter.labels is not None
    ranking = _search_up_to_cursors(scanner, row_table, queries, spec)
    if ranking is None:
        return None
    query_indices, ids, scores, _ = ranking
    cursor_scores, cursor_ids = cursors.scores[query_indices], cursors.ids[query_indices]
    is_nan, is_cursor_nan = np.isnan(scores), np.isnan(cursor_scores)
    is_better = metric.is_better(scores, cursor_scores) | (is_cursor_nan & ~is_nan)
    is_worse = metric.is_better(cursor_scores, scores) | (is_nan & ~is_cursor_nan)
    was_returned = is_better | (~is_worse & (ids <= cursor_ids))
    offsets = query_indices[was_returned].searchsorted(np.arange(len(queries) + 1))
    return RaggedArray(offsets, filter.labels[row_table.find_rows_unchecked(ids[was_returned])])


def _search_up_to_cursors(
    scanner: QueryScanner, row_table: RowTable, queries: Array, spec: ResolvedOptions
) -> Ranking | None:
    """The best item of each label, at least as far as the cursors. None if there are too many."""
    metric, filter, cursors = spec
    assert cursors is not None
    is_batch, is_cursor_nan = len(queries) > 1, np.isnan(cursors.scores)
    if filter.thresholds is None and (is_cursor_nan & (cursors.ids < MAX_ID)).any():
        # A page ended among the items with no score, which only a full ranking reaches.
        if is_batch and len(queries) * row_table.item_count > _MAX_RETURNED_LABELS:
            return None
        ids, scores, _ = scanner.search_top_k(queries, row_table.item_count, filter, None)
        return Ranking.from_matrices(ids, scores)
    # A query whose results have ended gets a threshold that nothing reaches.
    filter = filter._replace(thresholds=np.where(is_cursor_nan, metric.best_score, cursors.scores))
    max_results = _MAX_RETURNED_LABELS if is_batch else MAX_RESULTS
    offsets, ids, scores, flags = scanner.search_threshold(queries, max_results, filter, None)
    if not flags & RESULT_LIMIT_EXCEEDED:
        return Ranking.from_offsets(offsets, ids, scores)
    if is_batch:
        return None
    raise ValueError(f"after follows more than the limit of {MAX_RESULTS:,} distinct labels")
