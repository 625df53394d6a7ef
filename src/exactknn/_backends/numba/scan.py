"""The scan: splits the rows into chunks for the kernel, and passes candidates to a reduction."""

import functools
import random
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from exactknn._backends.numba import kernels
from exactknn._backends.numba.codes import Codes, compute_norms
from exactknn._backends.numba.metrics import get_kernel_metric
from exactknn._backends.numba.pool import run_tasks
from exactknn._backends.numba.query_batch import QueryBatch
from exactknn._backends.numba.raw_vectors import as_raw_vectors
from exactknn._backends.numba.reductions.base import Candidates, Reduction
from exactknn._backends.numba.row_filter import SkipPredicate
from exactknn._backends.numba.row_source import RowSource
from exactknn._backends.protocol import INVALID_ITEM, Items
from exactknn._numeric.metrics import Metric
from exactknn._types import Array, Ids, ProgressCallback

# A chunk is one kernel call, for all queries of a batch.
_MAX_CHUNK_PAIRS = 2**18  # It bounds the memory for candidates.
_MAX_CHUNK_MULTIPLICATIONS = 2**25  # It bounds the delay of Ctrl-C.
_MIN_CHUNK_MULTIPLICATIONS = 2**19  # A smaller chunk does not amortize waking a worker.
# If only the reduction tightens the thresholds, every pair of the first chunk is rescored.
_MAX_FIRST_CHUNK_PAIRS = 2**10

_NO_SKIPPED_PAIRS = np.zeros((0, 0), bool)


class Scan:
    """Runs the kernels for the batches of one call, and collects their status flags."""

    def __init__(self, items: Items, metric: Metric, threads: int) -> None:
        self._items, self._threads = items, threads
        self._kernel_metric = get_kernel_metric(metric)
        self.status_flags = 0

    def run_batch(
        self,
        batch: QueryBatch,
        source: RowSource,
        skip_predicates: Sequence[SkipPredicate],
        reduction: Reduction,
        progress_callback: ProgressCallback | None,
    ) -> None:
        lock = threading.Lock()  # It is local, so a re-entrant call cannot deadlock on it.

        def process_chunks(chunks: Iterator[slice]) -> None:
            # Each worker has its own heaps. Their roots are its pruning thresholds.
            heaps = reduction.pruning_thresholds[:, None].repeat(reduction.heap_size or 1, axis=1)
            for chunk in chunks:
                if reduction.is_limit_exceeded:
                    return
                if reduction.tightens_thresholds:
                    heaps[:, 0] = reduction.pruning_thresholds
                candidates = self._scan_chunk(
                    batch, source, chunk, skip_predicates, heaps, reduction
                )
                with lock:
                    reduction.add_candidates(candidates, heaps[:, 0])

        chunks = self._plan_chunks(batch, source.position_count, reduction.tightens_thresholds)
        run_tasks(process_chunks, chunks, self._threads, progress_callback)

    def compute_signed_scores(self, batch: QueryBatch, rows: Ids) -> Array:
        """The signed score of ``rows[q, c]`` for query q, without the screen."""
        vectors, signed_scores = self._items.vectors, np.empty(rows.shape)
        # A multiplication of the float64 score counts as 8 of the screen.
        max_columns = _MAX_CHUNK_MULTIPLICATIONS // 8 // batch.vectors.size
        step = max(1, min(_MAX_CHUNK_PAIRS // len(rows), max_columns))
        for start in range(0, rows.shape[1], step):
            chunk_rows = rows[:, start : start + step].copy()
            if (max_row := chunk_rows.max()) >= len(vectors):
                raise IndexError(f"row {max_row} is out of range for {len(vectors)} rows")
            if self._items.codes is None:
                self._compute_and_check_norms(chunk_rows[chunk_rows >= 0])
            out = np.empty(chunk_rows.shape)
            kernels.score_rows(
                *as_raw_vectors(vectors),
                *self._kernel_metric,
                batch.vectors,
                batch.squared_norms,
                chunk_rows,
                out,
            )
            signed_scores[:, start : start + step] = out
        return signed_scores

    def _plan_chunks(
        self, batch: QueryBatch, position_count: int, starts_small: bool
    ) -> list[slice]:
        """Ranges of scan positions, in the order in which to scan them."""
        query_count, dim = batch.unit_vectors.shape
        row_cost = query_count * dim  # In multiplications.
        step = max(position_count // (4 * self._threads), _MIN_CHUNK_MULTIPLICATIONS // row_cost)
        max_step = min(_MAX_CHUNK_PAIRS // query_count, _MAX_CHUNK_MULTIPLICATIONS // row_cost)
        step = max(1, min(step, max_step))
        chunks = [
            slice(start, min(start + step, position_count))
            for start in range(0, position_count, step)
        ]
        if len(chunks) > 1:  # On input sorted from worst to best, a sequential scan prunes nothing.
            random.Random(0).shuffle(chunks)
        # Split the first chunk repeatedly, so that the sizes grow geometrically.
        while starts_small and chunks:
            start, stop = chunks[0].start, chunks[0].stop
            if query_count * (stop - start) <= _MAX_FIRST_CHUNK_PAIRS:
                break
            split = start + (stop - start) // 4
            chunks[:1] = slice(start, split), slice(split, stop)
        return chunks

    def _compute_and_check_norms(self, rows: Ids) -> Array:
        """For items without codes, which nothing has validated yet."""
        norms = compute_norms(self._items.vectors, rows)
        if (norms == kernels.INVALID_NORM).any():
            self.status_flags = INVALID_ITEM
        return norms

    def _scan_chunk(
        self,
        batch: QueryBatch,
        source: RowSource,
        chunk: slice,
        skip_predicates: Sequence[SkipPredicate],
        threshold_heaps: Array,
        reduction: Reduction,
    ) -> Candidates:
        rows, codes = source.get_rows(chunk), self._items.codes
        if isinstance(codes, Codes):
            norms = source.gather_values(codes.norms, rows)
        else:
            norms = self._compute_and_check_norms(rows)
        is_skipped = _NO_SKIPPED_PAIRS
        if skip_predicates:
            masks = (predicate(rows) for predicate in skip_predicates)
            is_skipped = functools.reduce(np.logical_or, masks)
        pair_count = len(threshold_heaps) * len(rows)
        out = np.empty(pair_count, np.int32), np.empty(pair_count, np.int32), np.empty(pair_count)
        count = kernels.scan_rows(
            *as_raw_vectors(self._items.vectors),
            *self._kernel_metric,
            rows,
            norms,
            *batch,
            threshold_heaps,
            reduction.heap_size > 0,
            reduction.upper_thresholds,
            is_skipped,
            out,
        )
        query_indices, row_indices, signed_scores = out
        # A view would keep the whole output array allocated.
        return Candidates(
            query_indices[:count].copy(), rows[row_indices[:count]], signed_scores[:count].copy()
        )
