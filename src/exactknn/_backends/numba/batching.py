"""Splits the queries of a call into batches, and joins results whose size is not known before."""

from collections.abc import Callable, Iterator

from exactknn._backends.protocol import RESULT_LIMIT_EXCEEDED, Filter, RaggedArray
from exactknn._runtime.progress import scale_progress
from exactknn._types import Array, ProgressCallback

# A batch's queries, and its results of fixed width, should stay in the cache.
_MAX_BATCH_QUERIES = 128
MAX_BATCH_VALUES = 2**17
# If each query has its own allowed rows, all are screened against the union of those rows.
_MAX_BATCH_QUERIES_WITH_ALLOW_LISTS = 16
_MAX_BATCH_RESULTS = 2**19  # Sorting a batch's results takes several times their memory.

# Takes a range of queries, a result limit and a progress callback. Returns columns of equal
# length, or None if they would be longer than the limit.
type BatchSearch = Callable[[slice, int, ProgressCallback | None], list[Array] | None]


def choose_batch_size(dim: int, result_width: int = 0, filter: Filter | None = None) -> int:
    """How many queries to scan together, if each has ``result_width`` results."""
    has_allow_lists = filter is not None and isinstance(filter.allow, RaggedArray)
    max_queries = _MAX_BATCH_QUERIES_WITH_ALLOW_LISTS if has_allow_lists else _MAX_BATCH_QUERIES
    return max(1, min(max_queries, MAX_BATCH_VALUES // max(dim, result_width)))


def iter_batches(
    query_count: int, batch_size: int, progress_callback: ProgressCallback | None
) -> Iterator[tuple[slice, ProgressCallback | None]]:
    """Yields each batch's range of queries, and the callback for its share of the progress."""
    for start in range(0, query_count, batch_size):
        stop = min(start + batch_size, query_count)
        batch_callback = scale_progress(progress_callback, start / query_count, stop / query_count)
        yield slice(start, stop), batch_callback


def collect_batches(
    search_batch: BatchSearch,
    columns: list[Array],
    query_count: int,
    max_batch_size: int,
    max_results: int,
    progress_callback: ProgressCallback | None,
) -> int:
    """Appends the results of every batch to the empty ``columns``, and returns status flags.

    A batch with more than ``_MAX_BATCH_RESULTS`` results is retried at half the size. After a batch
    with few results the size doubles again, up to ``max_batch_size``. If the total exceeds
    ``max_results``, ``columns`` end up empty.
    """
    start, batch_size, result_count, status_flags = 0, max_batch_size, 0, 0
    while start < query_count:
        stop, remaining = min(start + batch_size, query_count), max_results - result_count
        batch_limit = remaining if stop - start == 1 else min(remaining, _MAX_BATCH_RESULTS)
        # A batch may be retried, so it only counts as progress once it is complete.
        batch_callback = scale_progress(progress_callback, start / query_count, start / query_count)
        batch_columns = search_batch(slice(start, stop), batch_limit, batch_callback)
        if batch_columns is None:
            if batch_limit == remaining:
                result_count, status_flags = 0, RESULT_LIMIT_EXCEEDED
                break
            batch_size = (stop - start) // 2
            continue
        new_count = result_count + len(batch_columns[0])
        for column, values in zip(columns, batch_columns, strict=True):
            # Grow in place, by an eighth: concatenating at the end would double the peak memory.
            if new_count > len(column):
                column.resize(min(new_count + new_count // 8, max_results), refcheck=False)
            column[result_count:new_count] = values
        if new_count - result_count < _MAX_BATCH_RESULTS // 4:
            batch_size = min(2 * batch_size, max_batch_size)
        start, result_count = stop, new_count
    for column in columns:
        column.resize(result_count, refcheck=False)
    if progress_callback and not status_flags:
        progress_callback(1)
    return status_flags
