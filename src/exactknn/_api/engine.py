"""A searchable, editable index without its public interface.

`NearestNeighbor` and the shards of `exactknn.dask` each hold one.
"""

from typing import override

from exactknn._api import batching
from exactknn._api.filters import Selection
from exactknn._api.searcher import Searcher
from exactknn._backends.choice import choose_backend
from exactknn._backends.protocol import QueryScanner
from exactknn._runtime.threads import cap_threads, choose_threads
from exactknn._storage.contents import Contents
from exactknn._storage.derived import restore_buffers
from exactknn._storage.maintenance import MaintenanceScheduler
from exactknn._storage.row_table import RowTable
from exactknn._storage.snapshot import IndexConfig, Snapshot, build_buffers, count_reserved_rows
from exactknn._storage.store import Store
from exactknn._types import Array, DType, Ids, ProgressCallback, Scores


class Engine(Searcher[Snapshot]):
    """Owns the store, and tells the maintenance scheduler of each search and edit."""

    def __init__(
        self,
        contents: Contents,
        *,
        dtype: DType | None = None,
        copy: bool = True,
        threads: int | None = None,
        backend: str | None = None,
        progress_callback: ProgressCallback | None = None,
    ) -> None:
        """By default, ``dtype`` is that of the vectors in ``contents``."""
        metric, ids, next_id, source, has_row_number_ids, _ = contents
        dtype = source.vectors.dtype if dtype is None else dtype
        chosen_backend, threads = choose_backend(backend), choose_threads(threads)
        config = IndexConfig(
            metric, source.dim, dtype, chosen_backend, cap_threads(threads), threads
        )
        layout = None
        if restored := restore_buffers(config, contents):
            vectors, codes, layout = restored
        else:
            reserved_rows = count_reserved_rows(source.row_count) if copy else None
            vectors, codes = build_buffers(config, [source], reserved_rows, progress_callback)
        row_table = RowTable.create(
            source.row_count, ids, next_id, len(vectors) - source.row_count, has_row_number_ids
        )
        self.store = Store(Snapshot(config, vectors, codes, row_table, layout))
        self.scheduler = MaintenanceScheduler(self.store)
        self.batcher = batching.QueryBatcher(self.store)
        super().__init__(self.store, metric, source.dim)

    @override
    def _select_scanner(
        self, view: Snapshot, query_count: int, allow: Selection | None, k: int
    ) -> QueryScanner:
        return self.scheduler.record_search(view, query_count, allow, k)

    @override
    def _scan_unfiltered(
        self, view: Snapshot, queries: Array, query_count: int, k: int
    ) -> tuple[Ids, Scores, int]:
        scanner = view.scanner
        if self.scheduler.may_need_layout:
            scanner = self.scheduler.record_search(view, query_count, None, k)
        if (
            view.item_count * self.dim < batching.MIN_BATCHED_VALUES
            or query_count != 1
            or k > batching.MAX_BATCHED_K
            # k may have been clipped to the item count. The batcher reads a newer snapshot, which
            # may have more items, so the clipped k could return too few.
            or k == view.item_count
        ):
            return scanner.search_top_k(queries, k, None, None)
        ids, scores, status_flags = self.batcher.search_top_k(queries.reshape(self.dim), k)
        if queries.ndim == 2:
            return ids[None], scores[None], status_flags
        return ids, scores, status_flags

    def add(self, vectors: Array, ids: Ids | None) -> Ids:
        ids = self.store.add(vectors, ids)
        self.scheduler.record_edit(len(ids))
        return ids

    def upsert(self, vectors: Array, ids: Ids) -> None:
        self.store.upsert(vectors, ids)
        self.scheduler.record_edit(len(ids))

    def remove(self, ids: Ids, missing_ok: bool) -> None:
        self.store.remove(ids, missing_ok)
        self.scheduler.record_edit(len(ids))
