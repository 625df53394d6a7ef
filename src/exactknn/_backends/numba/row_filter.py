"""The parts of a filter that do not depend on scores. The reductions apply the others."""

from collections.abc import Callable

import numpy as np

from exactknn._backends.numba.row_source import RowSource, get_ids, select_allowed_rows
from exactknn._backends.protocol import Filter, Items, RaggedArray
from exactknn._numeric.sorting import mark_run_starts, sort_columns
from exactknn._types import Array, Ids

# Takes ``rows``, and returns a mask ``[q, i]`` of whether query q of the batch skips ``rows[i]``.
type SkipPredicate = Callable[[Ids], Array]


class _InvertedLists:
    """The lists of a batch of queries, inverted: for each value, the queries that list it."""

    def __init__(self, lists: RaggedArray, query_range: slice) -> None:
        offsets = lists.offsets[query_range.start : query_range.stop + 1]
        self._query_count = len(offsets) - 1
        values = lists.values[offsets[0] : offsets[-1]].copy()
        query_indices = np.repeat(np.arange(self._query_count), np.diff(offsets))
        sort_columns((values, query_indices), key_count=1)
        is_first = mark_run_starts(values, query_indices)
        values, self._query_indices = values[is_first], query_indices[is_first]
        # unique_values[v] is listed by _query_indices[_offsets[v] : _offsets[v + 1]].
        starts = np.flatnonzero(mark_run_starts(values))
        self.unique_values, self._offsets = values[starts], np.append(starts, len(values))

    def mark_listed(self, values: Ids) -> Array:
        """A mask ``[q, i]`` of whether query q lists ``values[i]``."""
        is_listed = np.zeros((self._query_count, len(values)), bool)
        if len(self.unique_values):
            indices = self.unique_values[:-1].searchsorted(values)  # The slice keeps them in range.
            (columns,) = (self.unique_values[indices] == values).nonzero()
            starts, stops = self._offsets[indices[columns]], self._offsets[indices[columns] + 1]
            counts = stops - starts
            # The concatenation of range(start, stop) over all columns.
            entries = np.arange(counts.sum()) + np.repeat(stops - counts.cumsum(), counts)
            is_listed[self._query_indices[entries], np.repeat(columns, counts)] = True
        return is_listed


class RowFilter:
    """Applies ``allow``, ``exclude`` and ``excluded_labels``.

    If the queries are stored rows, ``query_rows`` lists them, and each query skips its own row.
    """

    def __init__(self, items: Items, filter: Filter, query_rows: Ids | None = None) -> None:
        self._items, self._filter, self._query_rows = items, filter, query_rows
        self._shared_source = select_allowed_rows(
            items, None if isinstance(filter.allow, RaggedArray) else filter.allow
        )

    def prepare_batch(self, query_range: slice) -> tuple[RowSource, list[SkipPredicate]]:
        """The rows that any query in ``query_range`` may return, and which of them each skips."""
        items, filter, source = self._items, self._filter, self._shared_source
        predicates: list[SkipPredicate] = []
        if isinstance(filter.allow, RaggedArray):
            allowed_rows = _InvertedLists(filter.allow, query_range)
            source = select_allowed_rows(items, allowed_rows.unique_values)
            predicates.append(lambda rows: ~allowed_rows.mark_listed(rows))
        if filter.exclude is not None:
            excluded_ids = _InvertedLists(filter.exclude, query_range)
            predicates.append(lambda rows: excluded_ids.mark_listed(get_ids(items, rows)))
        if filter.labels is not None and filter.excluded_labels is not None:
            labels = filter.labels
            excluded_labels = _InvertedLists(filter.excluded_labels, query_range)
            predicates.append(lambda rows: excluded_labels.mark_listed(labels[rows]))
        if self._query_rows is not None:
            query_rows = self._query_rows[query_range, None]
            predicates.append(lambda rows: rows == query_rows)
        return source, predicates
