"""The client's scanner, which runs each search on every shard and merges the results."""

import functools
import operator

import numpy as np

from exactknn._backends.protocol import RESULT_LIMIT_EXCEEDED, Filter
from exactknn._backends.query_status import compute_query_status
from exactknn._dask import operations
from exactknn._dask.cluster import Cluster
from exactknn._numeric.metrics import Metric
from exactknn._numeric.ranking import Ranking
from exactknn._types import MISSING, Array, Ids, ProgressCallback, Scores


class ShardedScanner:
    """A `QueryScanner` whose rows are those of the whole array. It reports no progress."""

    def __init__(self, cluster: Cluster, metric: Metric) -> None:
        self._cluster, self._metric = cluster, metric

    def search_top_k(
        self,
        queries: Array,
        k: int,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Scores, int]:
        batch = np.atleast_2d(queries)
        ranking = self._search_shards(batch, filter, k) if k and len(batch) else None
        ids, scores = (ranking or Ranking.create_empty()).to_matrices(len(batch), k)
        shape = (*queries.shape[:-1], k)
        return ids.reshape(shape), scores.reshape(shape), compute_query_status(batch, self._metric)

    def search_threshold(
        self,
        queries: Array,
        max_results: int,
        filter: Filter,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Ids, Scores, int]:
        batch = np.atleast_2d(queries)
        status_flags = compute_query_status(batch, self._metric)
        if (ranking := self._search_shards(batch, filter, None, max_results)) is False:
            ranking, status_flags = Ranking.create_empty(), status_flags | RESULT_LIMIT_EXCEEDED
        return ranking.compute_offsets(len(batch)), ranking.ids, ranking.scores, status_flags

    def compute_scores(
        self, queries: Array, rows: Ids, progress_callback: ProgressCallback | None, /
    ) -> tuple[Scores, int]:
        scores = self._cluster.map_reduce(
            functools.partial(operations.compute_shard_scores, queries, rows),
            operations.merge_scores,
            np.full(rows.shape, np.nan),
        )
        return scores, compute_query_status(queries, self._metric)

    def compute_ranks(
        self,
        queries: Array,
        ids: Ids,
        scores: Scores,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, int]:
        shared_filter, row_fields = operations.split_filter(filter)
        ranks = self._cluster.map_reduce(
            functools.partial(operations.compute_shard_ranks, queries, ids, scores, shared_filter),
            operator.add,
            np.zeros(ids.shape, np.int64),
            row_fields.slice_rows,
        )
        return np.where(ids == MISSING, MISSING, ranks), compute_query_status(queries, self._metric)

    def _search_shards(
        self, queries: Array, filter: Filter | None, k: int | None, max_results: int = 0
    ) -> operations.SearchResult:
        shared_filter, row_fields = operations.split_filter(filter)
        search = operations.ShardSearch(queries, self._metric, shared_filter, k, max_results)
        empty: operations.SearchResult = Ranking.create_empty()
        return self._cluster.map_reduce(
            search.search_shard, search.merge_results, empty, row_fields.slice_rows
        )
