"""The options of a search, checked and converted to the terms of a scan."""

from typing import Any, NamedTuple

import numpy as np

from exactknn._api.by_id import align_labels
from exactknn._api.filters import resolve_filters
from exactknn._backends.protocol import Filter, RaggedArray
from exactknn._inputs.bounds import Cursors, as_bounds, as_cursors
from exactknn._numeric.metrics import Metric
from exactknn._storage.row_table import RowTable
from exactknn._types import create_tuple


class SearchOptions(NamedTuple):
    """The keyword arguments of `NearestNeighbor.search`, as the caller passed them."""

    allow: Any = None
    exclude: Any = None
    threshold: Any = None
    skip_better_than: Any = None
    after: Any = None
    distinct: Any = None


class ResolvedOptions(NamedTuple):
    """A filter, and the cursors of ``after``.

    They are separate because ``after`` applies after ``distinct``, whereas the cursors inside a
    filter, which come from ``skip_better_than``, apply before it.
    """

    metric: Metric
    filter: Filter
    page_cursors: Cursors | None

    @property
    def is_distinct_page(self) -> bool:
        """Whether the labels of earlier pages have to be found, and excluded."""
        return self.page_cursors is not None and self.filter.labels is not None

    def slice_queries(self, span: slice) -> ResolvedOptions:
        """The spec for a contiguous range of the queries."""
        filter, cursors = self.filter, self.page_cursors
        for name in ("thresholds", "cursor_scores", "cursor_ids"):
            if (values := getattr(filter, name)) is not None:
                filter = filter._replace(**{name: values[span]})
        for name in ("allow", "exclude", "excluded_labels"):
            if isinstance(lists := getattr(filter, name), RaggedArray):
                offsets = lists.offsets[span.start : span.stop + 1]
                sliced: Any = RaggedArray(
                    offsets - offsets[0], lists.values[offsets[0] : offsets[-1]]
                )
                filter = filter._replace(**{name: sliced})
        if cursors is not None:
            cursors = Cursors(cursors.scores[span], cursors.ids[span])
        return ResolvedOptions(self.metric, filter, cursors)

    def create_page_filter(self) -> Filter:
        """The filter with the page's cursors in it. If it has cursors too, the later ones apply."""
        if self.page_cursors is None:
            return self.filter
        (scores, ids), best_scores = self.page_cursors, self.filter.cursor_scores
        if best_scores is not None:
            is_earlier = self.metric.is_better(scores, best_scores)
            scores, ids = np.where(is_earlier, best_scores, scores), np.where(is_earlier, -1, ids)
        return self.filter._replace(cursor_scores=scores, cursor_ids=ids)


def resolve_options(
    row_table: RowTable, metric: Metric, query_count: int, width: int, options: SearchOptions
) -> ResolvedOptions:
    """Checks ``options`` for ``query_count`` queries with ``width`` results each."""
    allow, exclude, threshold, best_score, after, distinct = options
    allowed, excluded = resolve_filters(row_table, query_count, allow, exclude)
    fields = (
        allowed,
        excluded,
        None if threshold is None else as_bounds(threshold, query_count, "threshold"),
        # skip_better_than is a cursor with id -1, which every item with that score ranks after.
        None if best_score is None else as_bounds(best_score, query_count, "skip_better_than"),
        None if best_score is None else np.full(query_count, -1, np.int64),
        None if distinct is None else align_labels(row_table, distinct),
        None,
    )
    cursors = None if after is None else as_cursors(after, query_count, width)
    return create_tuple(ResolvedOptions, (metric, create_tuple(Filter, fields), cursors))
