"""Exact search over a Dask array, with one index for each block, kept on the workers."""

import operator
from typing import Any, Self

import numpy as np

from exactknn._api.options import SearchOptions
from exactknn._api.results import Matches, Neighbors
from exactknn._api.searcher import FixedRows, Searcher
from exactknn._errors import warn_non_finite_items
from exactknn._inputs.ids import as_new_ids
from exactknn._limits import DEFAULT_MAX_RESULTS, check_shape
from exactknn._numeric.metrics import get_metric
from exactknn._runtime.extras import require_extra
from exactknn._storage.row_table import RowTable
from exactknn._types import Ids

with require_extra("dask"):
    import dask
    import dask.array
    import distributed
    from dask.base import is_dask_collection

    from exactknn._dask import operations as _operations
    from exactknn._dask.cluster import Cluster, ClusterMonitor
    from exactknn._dask.scanner import ShardedScanner

__all__ = ["ShardedNearestNeighbor"]


class ShardedNearestNeighbor:
    """A read-only exact index over the rows of a Dask array.

    Its answers have the same bits as those of one `NearestNeighbor` over the whole array.

    Parameters
    ----------
    dask_array : dask.array.Array of shape (n, d)
        Each block of rows becomes a shard. The constructor returns once all are built.
    measure : {"cosine", "dot", "l2"}
    ids : array-like or Dask array of shape (n,), optional
        Distinct non-negative integers, which the client keeps too. Row numbers by default.
    client : distributed.Client, optional
        By default the current one.
    timeout : float
        The seconds that a call waits for a first worker, for lost shards, or for a response from a
        worker, before it raises ``TimeoutError``. It does not limit how long a search may take.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> items = da.arange(100.0, chunks=25)[:, None]
    >>> local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(processes=False, **local):
    ...     ShardedNearestNeighbor(items, "l2").find_nearest_neighbors([49.75], k=3)
    array([50, 49, 51])
    """

    def __init__(
        self,
        dask_array: Any,
        measure: str = "cosine",
        *,
        ids: Any = None,
        client: Any = None,
        timeout: float = 600,
    ) -> None:
        metric = get_metric(measure)
        if not isinstance(dask_array, dask.array.Array):
            raise TypeError(f"dask_array must be a Dask array, got {type(dask_array).__name__}")
        if dask_array.ndim != 2:
            raise ValueError(f"dask_array must be a matrix [n, d], got shape {dask_array.shape}")
        client = distributed.get_client() if client is None else client
        if client.asynchronous:
            raise ValueError("client must be a blocking Client, got one with asynchronous=True")
        scheduler = ClusterMonitor(client, float(timeout)).compute_graph
        array: Any = dask_array
        if np.isnan(array.shape).any():
            with dask.config.set(scheduler=scheduler):
                array = array.copy().compute_chunk_sizes()
        row_count, dim = map(int, array.shape)
        check_shape(max(array.chunks[0]), dim)
        if is_dask_collection(ids):
            ids = ids.compute(scheduler=scheduler)
        row_table = RowTable.create(row_count, None if ids is None else as_new_ids(ids, row_count))
        array = array.rechunk({1: -1})
        self._cluster = Cluster(client, array, row_table.ids, metric.measure, float(timeout))
        self._rows = FixedRows(ShardedScanner(self._cluster, metric), row_table, row_count)
        self._searcher = Searcher(self._rows, metric, dim)
        warn_non_finite_items(self._cluster.non_finite_rows, "dask_array")

    def _get_searcher(self) -> Searcher[FixedRows]:
        self._cluster.check_open()
        return self._searcher

    def search(
        self,
        queries: Any,
        k: int | None = 10,
        *,
        allow: Any = None,
        exclude: Any = None,
        threshold: Any = None,
        skip_better_than: Any = None,
        after: Any = None,
        distinct: Any = None,
    ) -> Neighbors:
        """The best ``k`` items for each query, as `NearestNeighbor.search` gives them."""
        options = SearchOptions(allow, exclude, threshold, skip_better_than, after, distinct)
        return Neighbors(*self._get_searcher().search_top_k(queries, k, options))

    def find_nearest_neighbors(
        self, query_embedding: Any, k: int | None = 10, *, allow: Any = None, exclude: Any = None
    ) -> Ids:
        """The ids of the best ``k`` items, best first: ``search(...).ids``."""
        return self.search(query_embedding, k, allow=allow, exclude=exclude).ids

    def search_threshold(
        self,
        queries: Any,
        threshold: Any,
        *,
        allow: Any = None,
        exclude: Any = None,
        max_results: int = DEFAULT_MAX_RESULTS,
    ) -> Matches:
        """Every item within ``threshold``, as `NearestNeighbor.search_threshold` gives them."""
        return self._get_searcher().search_threshold(
            queries, threshold, allow, exclude, max_results, False
        )

    def score(self, queries: Any, ids: Any) -> Any:
        """The scores of given items, as `NearestNeighbor.score` gives them."""
        return self._get_searcher().compute_scores(queries, ids, False)

    def rank_of(self, queries: Any, ids: Any, *, allow: Any = None, exclude: Any = None) -> Any:
        """How many items rank before each given one, as `NearestNeighbor.rank_of` counts them."""
        return self._get_searcher().compute_ranks(queries, ids, allow, exclude, False)

    def optimize(self) -> None:
        """Run `NearestNeighbor.optimize` on every shard. No answer depends on it."""
        self._cluster.check_open()
        self._cluster.map_reduce(_operations.optimize_shard, operator.and_, True)

    def close(self) -> None:
        """Free the shards. Dropping the last reference to the index does the same."""
        self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._rows.item_count

    def __repr__(self) -> str:
        return (
            f"<ShardedNearestNeighbor: {len(self)} x {self.dim} "
            f"in {len(self._cluster.spans)} shards, measure={self.measure!r}>"
        )

    @property
    def ids(self) -> Ids:
        """The id of each row of the array."""
        return self._rows.row_table.list_ids()

    @property
    def measure(self) -> str:
        return self._searcher.metric.measure

    @property
    def dim(self) -> int:
        return self._searcher.dim
