"""What each search does on one shard, and how the shards' results are combined."""

from typing import Literal, NamedTuple

import numpy as np

from exactknn._backends.protocol import RESULT_LIMIT_EXCEEDED, Filter, RaggedArray
from exactknn._dask.shard import Shard
from exactknn._numeric.metrics import Metric
from exactknn._numeric.ranking import Ranking
from exactknn._types import Array, Ids, Scores

# False if there are more than max_results. None is taken: it reports a lost shard.
type SearchResult = Ranking | Literal[False]


class RowFields(NamedTuple):
    """The fields of a filter that grow with the row count. A shard is sent only its own slice."""

    allow: Array | None  # A mask, or ascending row numbers.
    labels: Ids | None

    def slice_rows(self, span: slice) -> RowFields:
        allow = self.allow
        if allow is not None and allow.dtype == bool:
            allow = allow[span]
        elif allow is not None:
            allow = allow[slice(*allow.searchsorted([span.start, span.stop]))] - span.start
        return RowFields(allow, None if self.labels is None else self.labels[span])


def split_filter(filter: Filter | None) -> tuple[Filter, RowFields]:
    """The fields that every shard is sent whole, and those that are sliced for each."""
    filter = filter or Filter()
    allow, shared_filter = filter.allow, filter._replace(labels=None)
    if allow is None or isinstance(allow, RaggedArray):
        return shared_filter, RowFields(None, filter.labels)
    allow = allow if allow.dtype == bool else np.sort(allow)
    return shared_filter._replace(allow=None), RowFields(allow, filter.labels)


def _join_filter(shared_filter: Filter, row_fields: RowFields, shard: Shard) -> Filter:
    """The filter of one shard, whose rows are numbered from 0."""
    if not isinstance(shared_filter.allow, RaggedArray):
        return shared_filter._replace(allow=row_fields.allow, labels=row_fields.labels)
    offsets, rows = shared_filter.allow
    (entries,) = shard.contains_rows(rows).nonzero()
    allow = RaggedArray(entries.searchsorted(offsets), rows[entries] - shard.start)
    return shared_filter._replace(allow=allow, labels=row_fields.labels)


class ShardSearch(NamedTuple):
    """The best ``k`` items, or with None all that pass the filter, up to ``max_results``."""

    queries: Array
    metric: Metric
    shared_filter: Filter
    k: int | None
    max_results: int = 0

    def search_shard(self, shard: Shard, row_fields: RowFields) -> SearchResult:
        snapshot, filter = shard.snapshot, _join_filter(self.shared_filter, row_fields, shard)
        k = 1 if self.k is None else min(self.k, snapshot.item_count)
        scanner = shard.engine.scheduler.record_search(snapshot, len(self.queries), filter.allow, k)
        if self.k is None:
            offsets, ids, scores, status_flags = scanner.search_threshold(
                self.queries, self.max_results, filter, None
            )
            if status_flags & RESULT_LIMIT_EXCEEDED:
                return False
            ranking = Ranking.from_offsets(offsets, ids, scores)
        else:
            ids, scores, _ = scanner.search_top_k(self.queries, k, filter, None)
            ranking = Ranking.from_matrices(ids, scores)
        if filter.labels is None:
            return ranking
        # A label's best item overall is also its best in its own shard, so merging loses none.
        return ranking._replace(labels=filter.labels[snapshot.row_table.find_rows(ranking.ids)])

    def merge_results(self, first: SearchResult, second: SearchResult) -> SearchResult:
        if first is False or second is False:
            return False
        merged = first.merge(second, self.metric, self.k)
        return False if self.k is None and len(merged.ids) > self.max_results else merged


def compute_shard_scores(queries: Array, rows: Ids, shard: Shard, argument: None) -> Scores:
    """The scores of ``rows``, with NaN for the rows of other shards."""
    shard_rows = np.where(shard.contains_rows(rows), rows - shard.start, -1)
    return shard.snapshot.scanner.compute_scores(queries, shard_rows, None)[0]


def merge_scores(first: Scores, second: Scores) -> Scores:
    return np.where(np.isnan(first), second, first)


def compute_shard_ranks(
    queries: Array,
    ids: Ids,
    scores: Scores,
    shared_filter: Filter,
    shard: Shard,
    row_fields: RowFields,
) -> Ids:
    """How many of the shard's items rank before each of ``ids``. The sum is its overall rank."""
    filter = _join_filter(shared_filter, row_fields, shard)
    return shard.snapshot.scanner.compute_ranks(queries, ids, scores, filter, None)[0]


def optimize_shard(shard: Shard, argument: None) -> bool:
    shard.engine.scheduler.optimize(None)
    return True
