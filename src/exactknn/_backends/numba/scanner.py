"""Implements the backend protocol, whose docstrings specify the public methods here."""

from collections.abc import Sequence

import numpy as np

from exactknn._backends.numba.batching import (
    MAX_BATCH_VALUES,
    choose_batch_size,
    collect_batches,
    iter_batches,
)
from exactknn._backends.numba.codes import Codes, compute_norms
from exactknn._backends.numba.metrics import to_scores, to_signed_scores
from exactknn._backends.numba.query_batch import prepare_query_batch
from exactknn._backends.numba.reductions.components import ComponentsReduction, DisjointSets
from exactknn._backends.numba.reductions.rank import RankReduction
from exactknn._backends.numba.reductions.threshold import ThresholdReduction
from exactknn._backends.numba.reductions.top_k import TopKReduction
from exactknn._backends.numba.row_filter import RowFilter
from exactknn._backends.numba.row_source import RowSource, get_ids, select_allowed_rows
from exactknn._backends.numba.scan import Scan
from exactknn._backends.protocol import Filter, Items, Layout
from exactknn._backends.query_status import compute_query_status
from exactknn._numeric.dtypes import iter_chunks
from exactknn._numeric.metrics import get_metric
from exactknn._numeric.sorting import sort_columns
from exactknn._runtime.float_mode import use_ieee_arithmetic
from exactknn._types import MISSING, Array, Ids, ProgressCallback, Scores


class Scanner:
    def __init__(self, items: Items, threads: int) -> None:
        self._items, self._threads = items, threads
        self._metric, self._dim = get_metric(items.measure), items.vectors.shape[1]

    @use_ieee_arithmetic()
    def search_top_k(
        self,
        queries: Array,
        k: int,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Scores, int]:
        matrix = np.atleast_2d(queries)
        ids, scores, status_flags = self._select_top_k(matrix, None, k, filter, progress_callback)
        if queries.ndim == 1:
            ids, scores = ids[0], scores[0]
        return ids, scores, status_flags | self._check_queries(matrix)

    @use_ieee_arithmetic()
    def search_neighbors(
        self,
        rows: Ids,
        k: int,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Scores]:
        return self._select_top_k(self._items.vectors, rows, k, filter, progress_callback)[:2]

    @use_ieee_arithmetic()
    def search_threshold(
        self,
        queries: Array,
        max_results: int,
        filter: Filter,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Ids, Scores, int]:
        queries = np.atleast_2d(queries)
        scan, row_filter = self._create_scan(), RowFilter(self._items, filter)
        result_counts = np.zeros(len(queries), np.int64)

        def search_batch(
            query_range: slice, limit: int, batch_callback: ProgressCallback | None
        ) -> list[Array] | None:
            batch = prepare_query_batch(queries[query_range])
            reduction = ThresholdReduction(self._items, self._metric, filter, query_range, limit)
            scan.run_batch(batch, *row_filter.prepare_batch(query_range), reduction, batch_callback)
            if (
                reduction.is_limit_exceeded
                or len((ranking := reduction.take_ranking()).ids) > limit
            ):
                return None
            result_counts[query_range] = np.bincount(
                ranking.query_indices, minlength=len(batch.vectors)
            )
            return [ranking.ids, ranking.scores]

        ids, scores = np.empty(0, np.int64), np.empty(0)
        batch_size = choose_batch_size(self._dim, filter=filter)
        status_flags = collect_batches(
            search_batch, [ids, scores], len(queries), batch_size, max_results, progress_callback
        )
        offsets = np.zeros(len(queries) + 1, np.int64)
        if not status_flags:
            result_counts.cumsum(out=offsets[1:])
        return offsets, ids, scores, status_flags | scan.status_flags | self._check_queries(queries)

    @use_ieee_arithmetic()
    def compute_ranks(
        self,
        queries: Array,
        ids: Ids,
        scores: Scores,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, int]:
        queries, ranks = np.atleast_2d(queries), np.empty(ids.shape, np.int64)
        scan, row_filter = self._create_scan(), RowFilter(self._items, filter or Filter())
        query_count = len(queries) if ids.size else 0
        batch_size = choose_batch_size(self._dim, ids.shape[1], filter)
        for query_range, batch_callback in iter_batches(query_count, batch_size, progress_callback):
            batch, target_ids = prepare_query_batch(queries[query_range]), ids[query_range]
            signed_scores = to_signed_scores(scores[query_range], self._metric)
            reduction = RankReduction(self._items, target_ids, signed_scores)
            scan.run_batch(batch, *row_filter.prepare_batch(query_range), reduction, batch_callback)
            ranks[query_range] = np.where(target_ids == MISSING, MISSING, reduction.compute_ranks())
        return ranks, scan.status_flags | self._check_queries(queries)

    @use_ieee_arithmetic()
    def compute_scores(
        self, queries: Array, rows: Ids, progress_callback: ProgressCallback | None, /
    ) -> tuple[Scores, int]:
        queries, scan, scores = np.atleast_2d(queries), self._create_scan(), np.empty(rows.shape)
        batch_size = max(1, MAX_BATCH_VALUES // max(self._dim, rows.shape[1]))
        for query_range, batch_callback in iter_batches(
            len(queries), batch_size, progress_callback
        ):
            batch = prepare_query_batch(queries[query_range])
            signed_scores = scan.compute_signed_scores(batch, rows[query_range])
            scores[query_range] = to_scores(signed_scores, self._metric)
            if batch_callback:
                batch_callback(1)
        return scores, scan.status_flags | self._check_queries(queries)

    @use_ieee_arithmetic()
    def find_pairs(
        self,
        threshold: float,
        max_results: int,
        allow: Array | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Ids, Scores, int]:
        items, scan = self._items, self._create_scan()
        rows = select_allowed_rows(items, allow).get_all_rows()
        if items.ids is not None:  # With rows in id order, batches need no merge to be sorted.
            sort_columns((items.ids[rows], rows), key_count=1)
        filter = Filter(thresholds=np.broadcast_to(float(threshold), len(rows)))

        def search_batch(
            query_range: slice, limit: int, batch_callback: ProgressCallback | None
        ) -> list[Array] | None:
            query_ids = get_ids(items, rows[query_range])
            reduction = ThresholdReduction(items, self._metric, filter, query_range, limit)
            scan.run_batch(
                prepare_query_batch(items.vectors[rows[query_range]]),
                RowSource(items, rows[query_range.start :]),
                [lambda other_rows: get_ids(items, other_rows) <= query_ids[:, None]],
                reduction,
                batch_callback,
            )
            if reduction.is_limit_exceeded:
                return None
            query_indices, other_rows, signed_scores = reduction.take_unsorted()
            id_columns = [query_ids[query_indices], get_ids(items, other_rows)]
            sort_columns((*id_columns, signed_scores), key_count=2)
            return [*id_columns, to_scores(signed_scores, self._metric)]

        lower_ids, higher_ids, scores = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        status_flags = collect_batches(
            search_batch,
            [lower_ids, higher_ids, scores],
            len(rows),
            choose_batch_size(self._dim),
            max_results,
            _scale_self_join_progress(progress_callback),
        )
        return lower_ids, higher_ids, scores, status_flags | scan.status_flags

    @use_ieee_arithmetic()
    def find_components(
        self, threshold: float, allow: Array | None, progress_callback: ProgressCallback | None, /
    ) -> Ids:
        items, scan, sets = self._items, self._create_scan(), DisjointSets(self._items)
        rows = select_allowed_rows(items, allow).get_all_rows()
        for query_range, batch_callback in iter_batches(
            len(rows), choose_batch_size(self._dim), _scale_self_join_progress(progress_callback)
        ):
            query_rows = rows[query_range]
            thresholds = to_signed_scores(np.full(len(query_rows), float(threshold)), self._metric)
            reduction = ComponentsReduction(sets, query_rows, thresholds)
            batch = prepare_query_batch(items.vectors[query_rows])
            source = RowSource(items, rows[query_range.start :])
            scan.run_batch(batch, source, [reduction.mark_connected], reduction, batch_callback)
        return sets.find_lowest_ids()

    def build_layout(
        self,
        threads: int,
        progress_callback: ProgressCallback | None,
        previous: Layout | None = None,
        previous_rows: Ids | None = None,
        /,
    ) -> Layout | None:
        """This backend has no layout."""
        return None

    def estimate_amortization(self, query_count: int, /) -> float:
        return 0

    def _create_scan(self) -> Scan:
        return Scan(self._items, self._metric, self._threads)

    def _select_top_k(
        self,
        vectors: Array,
        query_rows: Ids | None,
        k: int,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
    ) -> tuple[Ids, Scores, int]:
        """The queries are ``vectors[query_rows]``, or with None all of ``vectors``."""
        filter = filter or Filter()
        scan, row_filter = self._create_scan(), RowFilter(self._items, filter, query_rows)
        ids = np.empty((len(vectors if query_rows is None else query_rows), k), np.int64)
        scores = np.empty(ids.shape)
        query_count, batch_size = len(ids) if k else 0, choose_batch_size(self._dim, k, filter)
        for query_range, batch_callback in iter_batches(query_count, batch_size, progress_callback):
            queries = vectors[query_range if query_rows is None else query_rows[query_range]]
            batch = prepare_query_batch(queries)
            reduction = TopKReduction(self._items, self._metric, filter, query_range, k)
            scan.run_batch(batch, *row_filter.prepare_batch(query_range), reduction, batch_callback)
            ranking = reduction.take_ranking()
            ids[query_range], scores[query_range] = ranking.to_matrices(len(queries), k)
        return ids, scores, scan.status_flags

    def _check_queries(self, queries: Array) -> int:
        """Returns the status flags of ``queries``."""
        # A positive norm rules out both flags, and the kernel is several times faster than NumPy.
        for chunk in iter_chunks(*queries.shape):
            if compute_norms(queries[chunk]).min() <= 0:
                return compute_query_status(queries, self._metric)
        return 0


def _scale_self_join_progress(
    progress_callback: ProgressCallback | None,
) -> ProgressCallback | None:
    """Converts a fraction of queries to a fraction of pairs, where each scans only later rows."""
    if progress_callback is None:
        return None
    return lambda fraction: progress_callback(1 - (1 - fraction) ** 2)


class Backend:
    def __init__(self, name: str) -> None:
        self.name = name

    def create_codes(self, sample: Array, measure: str, capacity: int, /) -> Codes:
        return Codes(capacity)

    def deserialize(
        self, parts: Sequence[Array], vectors: Array, measure: str, capacity: int, threads: int, /
    ) -> None:
        """This backend has no layouts, so it knows no format."""

    def create_scanner(self, items: Items, *, threads: int) -> Scanner:
        return Scanner(items, threads)
