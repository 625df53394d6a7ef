"""The public index. Pickles name its class by this module, so the name is part of their format."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from exactknn._api import graph
from exactknn._api.engine import Engine
from exactknn._api.integer_masks import reject_integer_masks
from exactknn._api.options import SearchOptions
from exactknn._api.reference import compute_item_embeddings, compute_squared_norms
from exactknn._api.results import Matches, Neighbors, Pairs
from exactknn._backends.choice import available_backends
from exactknn._inputs.ids import as_ids, as_new_ids, is_single_id, reject_masked_values
from exactknn._inputs.vectors import as_items, as_vectors
from exactknn._limits import DEFAULT_MAX_RESULTS, MAX_ID, as_scalar
from exactknn._numeric.dtypes import (
    BFLOAT16,
    DTYPE_NAMES,
    get_storage_dtype,
    is_storage_format,
    parse_dtype,
    widen_bfloat16,
)
from exactknn._numeric.metrics import Metric, get_metric
from exactknn._runtime.progress import scale_progress, show_progress
from exactknn._runtime.threads import choose_threads
from exactknn._storage.contents import Contents, VectorSource
from exactknn._storage.derived import collect_file_contents
from exactknn._storage.index_file import load_contents, save_contents
from exactknn._storage.pickle_state import decode_state, encode_state
from exactknn._storage.snapshot import Snapshot
from exactknn._storage.streams import PathOrFile
from exactknn._types import Array, DType, Ids, create_tuple

# Any other attribute is a caller's or a subclass's, and is pickled as it is.
_INTERNAL_ATTRIBUTES = ("_search_engine", "_requested")


class NearestNeighbor:
    """An exact nearest-neighbour index. Any threads may search and edit it at once.

    Parameters
    ----------
    item_embeddings : array-like of shape (n, d)
    measure : {"cosine", "dot", "l2"}
    ids : array-like of shape (n,), optional
        Distinct non-negative integers. Row numbers by default.
    dtype : optional
        How vectors are stored: float16, bfloat16, float32, float64, int8 or uint8. By default
        items of these dtypes keep theirs, and others become float64.
    copy : bool
        With False the index borrows the array, which must then not change.
    threads : int, optional
        By default ``EXACTKNN_NUM_THREADS``, or the CPUs that the process may use.
    backend : str, optional
        One of ``available_backends()``. By default ``EXACTKNN_BACKEND``, or the fastest.
    progress : bool
        Show a progress bar.

    Examples
    --------
    >>> index = NearestNeighbor([[1, 2.2], [10, 21], [2, 4]], measure="l2")
    >>> index.find_nearest_neighbors([1, 2], k=2)
    array([0, 2])
    """

    def __init__(
        self,
        item_embeddings: Any,
        measure: str = "cosine",
        *,
        ids: Any = None,
        dtype: Any = None,
        copy: bool = True,
        threads: int | None = None,
        backend: str | None = None,
        progress: bool = False,
    ) -> None:
        metric, name = get_metric(measure), "item_embeddings"
        items = as_items(item_embeddings, name)
        dtype = get_storage_dtype(items.dtype) if dtype is None else parse_dtype(dtype)
        if not copy and not (is_storage_format(items, dtype) and _is_view(items, item_embeddings)):
            raise ValueError(
                f"copy=False needs a C-contiguous {DTYPE_NAMES[dtype]} array, but this "
                f"{type(item_embeddings).__name__} of {DTYPE_NAMES.get(items.dtype, items.dtype)} "
                "would have to be converted; use copy=True"
            )
        next_id = len(items)
        if ids is not None:
            ids = as_new_ids(ids, len(items))
            next_id = int(ids.max(initial=-1)) + 1
        contents = Contents(metric, ids, next_id, VectorSource(items, argument=name))
        with show_progress(progress, len(items), "item") as callback:
            self._initialize(
                contents, threads, backend, dtype=dtype, copy=copy, progress_callback=callback
            )

    def _initialize(
        self, contents: Contents, threads: int | None, backend: str | None, **options: Any
    ) -> None:
        self._search_engine = Engine(contents, threads=threads, backend=backend, **options)
        # As the caller gave them, since a pickle applies the defaults of the machine that opens it.
        self._requested = {"threads": threads, "backend": backend}

    @property
    def _snapshot(self) -> Snapshot:
        return self._search_engine.store.snapshot

    def find_nearest_neighbors(self, query_embedding: Any, k: int | None = 10) -> Ids:
        """The ids of the best ``k`` items, best first: ``search(query_embedding, k).ids``."""
        return self._search_engine.search_top_k(query_embedding, k)[0]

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
        progress: bool = False,
    ) -> Neighbors:
        """The best ``k`` items for each query, best first. Ties go to the lowest id.

        The options act in the order in which they are listed, and ``k`` last.

        Parameters
        ----------
        queries : array-like of shape (d,) or (m, d)
        k : int or None
            None ranks every item.
        allow, exclude : optional
            The ids that may be returned, and those that may not. Each is one flat collection for
            the whole call, or has a row for each query: a list of id lists, a 2-D array of ids or
            a sparse matrix. ``allow`` may also be a bool mask: a `ById`, or a bare array if the
            ids are row numbers.
        threshold, skip_better_than : float or array-like of shape (m,), optional
            The worst and the best score that may be returned, both inclusive.
        distinct : ById or array-like of int, optional
            A label for each item. Only the best item of each label is returned. A bare array is
            indexed by id, and needs ids that are row numbers.
        after : Neighbors, optional
            The previous page of the same search. Each row continues after its last item.

        Returns
        -------
        Neighbors
            Of width ``min(k, len(self))``. If fewer items pass the options, the row is padded
            with ``MISSING`` and score NaN.

        Examples
        --------
        >>> index = NearestNeighbor([[10], [20], [30]], "l2")
        >>> index.search([11], k=2, exclude=[0])
        Neighbors(ids=array([1, 2]), scores=array([ 9., 19.]))
        >>> index.search([11], k=1, after=index.search([11], k=1)).ids
        array([1])
        >>> index.search([11], k=2, distinct=[7, 7, 8]).ids
        array([0, 2])
        """
        options = None
        if not (allow is exclude is threshold is skip_better_than is after is distinct is None):
            fields = allow, exclude, threshold, skip_better_than, after, distinct
            options = create_tuple(SearchOptions, fields)
        result = self._search_engine.search_top_k(queries, k, options, progress)
        return create_tuple(Neighbors, result)

    def neighbors_of(
        self,
        ids: Any = None,
        k: int | None = 10,
        *,
        allow: Any = None,
        exclude: Any = None,
        threshold: Any = None,
        skip_better_than: Any = None,
        after: Any = None,
        distinct: Any = None,
        progress: bool = False,
    ) -> Neighbors:
        """The best ``k`` other items for each stored item in ``ids``, or for all of ``self.ids``.

        An item is excluded from its own row by id, so its duplicates stay. The options are those
        of `search`.

        Examples
        --------
        >>> NearestNeighbor([[1], [1], [5]], "l2").neighbors_of(k=1).ids.ravel()
        array([1, 0, 0])
        """
        options = SearchOptions(allow, exclude, threshold, skip_better_than, after, distinct)
        return graph.search_neighbors(self._search_engine, ids, k, options, progress)

    def search_threshold(
        self,
        queries: Any,
        threshold: Any,
        *,
        allow: Any = None,
        exclude: Any = None,
        max_results: int = DEFAULT_MAX_RESULTS,
        progress: bool = False,
    ) -> Matches:
        """Every item that scores at least ``threshold``, or for l2 at most, best first.

        ``threshold``, ``allow`` and ``exclude`` are as in `search`. More than ``max_results``
        results raise ``ValueError``.

        Examples
        --------
        >>> NearestNeighbor([[10], [20], [30]], "l2").search_threshold([[14], [99]], 6)
        Matches(offsets=array([0, 2, 2]), ids=array([0, 1]), scores=array([4., 6.]))
        """
        return self._search_engine.search_threshold(
            queries, threshold, allow, exclude, max_results, progress
        )

    def score(self, queries: Any, ids: Any, *, progress: bool = False) -> Any:
        """The scores of given items, with the same bits as `search` gives them.

        Parameters
        ----------
        queries : array-like of shape (d,) or (m, d)
        ids : array-like
            For a batch, of shape (m,) or (m, c). For one query, one id or shape (c,).

        Returns
        -------
        ndarray of float64
            In the shape of ``ids``. ``MISSING`` gives NaN, and an unknown id raises ``KeyError``.

        Examples
        --------
        >>> NearestNeighbor([[10], [20], [30]], "l2").score([[11], [12]], [2, 0])
        array([19.,  2.])
        """
        return self._search_engine.compute_scores(queries, ids, progress)

    def rank_of(
        self,
        queries: Any,
        ids: Any,
        *,
        allow: Any = None,
        exclude: Any = None,
        progress: bool = False,
    ) -> Any:
        """How many items rank before each given one, so 0 is first. Shapes are as in `score`.

        Only the items that pass ``allow`` and ``exclude`` are counted, but the given one need
        not be among them. ``MISSING`` ranks after every item, at more than ``2**62``.

        Examples
        --------
        >>> NearestNeighbor([[10], [20], [30]], "l2").rank_of([29], [0, 2], exclude=[1])
        array([1, 0])
        """
        return self._search_engine.compute_ranks(queries, ids, allow, exclude, progress)

    def pairs(
        self,
        threshold: float,
        *,
        allow: Any = None,
        max_results: int = DEFAULT_MAX_RESULTS,
        progress: bool = False,
    ) -> Pairs:
        """Every pair of items within ``threshold``, once, with ``i < j``, sorted by ``(i, j)``.

        With ``allow``, flat ids or a mask, both items of a pair must be allowed.

        Examples
        --------
        >>> NearestNeighbor([[10], [20], [11]], "l2").pairs(1)
        Pairs(i=array([0]), j=array([2]), scores=array([1.]))
        """
        return graph.find_pairs(self._search_engine, threshold, allow, max_results, progress)

    def components(self, threshold: float, *, allow: Any = None, progress: bool = False) -> Ids:
        """For each item of `ids`, the lowest id that a chain of `pairs` joins it to.

        An item that is not allowed is its own component. Memory is O(n) for any number of pairs.

        Examples
        --------
        >>> NearestNeighbor([[10], [20], [12], [11]], "l2").components(1)
        array([0, 1, 0, 0])
        """
        return graph.find_components(self._search_engine, threshold, allow, progress)

    def optimize(self, *, progress: bool = False) -> None:
        """Build a layout now, with which searches skip most of the items.

        An index does this by itself once its searches have amortized the cost. Call it to be fast
        from the first search, as before a service takes traffic or forks. It never changes a
        result, and does nothing where a layout would not make searches faster.
        """
        with show_progress(progress, len(self), "item") as progress_callback:
            self._search_engine.scheduler.optimize(progress_callback)

    def add(self, vectors: Any, ids: Any = None) -> Ids:
        """Store new items and return their ids. An id that is already stored raises.

        Examples
        --------
        >>> NearestNeighbor([[1, 0]], ids=[7]).add([[0, 1], [1, 1]])
        array([8, 9])
        """
        matrix = _as_matrix(vectors, self._search_engine.dim)
        return self._search_engine.add(
            matrix, None if ids is None else as_new_ids(ids, len(matrix))
        )

    def upsert(self, vectors: Any, ids: Any) -> None:
        """Store items, replacing those that have the same ids, in their position in `ids`."""
        matrix = _as_matrix(vectors, self._search_engine.dim)
        self._search_engine.upsert(matrix, as_new_ids(ids, len(matrix)))

    def remove(self, ids: Any, *, missing_ok: bool = False) -> None:
        """Remove items. Unless ``missing_ok``, an unknown id raises and nothing is removed.

        Examples
        --------
        >>> index = NearestNeighbor([[1], [2], [3]])
        >>> index.remove([1, 99], missing_ok=True)
        >>> index.ids
        array([0, 2])
        """
        ids = as_ids(ids, "ids")
        reject_integer_masks(self._snapshot.row_table, ids, "ids")
        self._search_engine.remove(ids, missing_ok)

    def get(self, ids: Any) -> Array:
        """A copy of the stored vectors, not normalised. bfloat16 comes back as float32."""
        snapshot = self._snapshot
        rows = snapshot.row_table.require_rows(as_ids(ids, "ids"))
        vectors = widen_bfloat16(snapshot.vectors.take(rows, axis=0))
        return vectors.reshape(-1) if is_single_id(ids) else vectors

    def __len__(self) -> int:
        return self._snapshot.item_count

    def __contains__(self, id: object) -> bool:
        reject_masked_values(id, "id")
        id = as_scalar(id)
        if not isinstance(id, int) or not 0 <= id <= MAX_ID:
            return False
        return bool(self._snapshot.row_table.find_rows(np.array([id], np.int64))[0] >= 0)

    def __repr__(self) -> str:
        return (
            f"<NearestNeighbor: {len(self)} x {self.dim} {self.dtype}, "
            f"measure={self.measure!r}, backend={self.backend!r}>"
        )

    @property
    def ids(self) -> Ids:
        """The stored ids, in the order in which they were added. An upsert does not move an id."""
        return self._snapshot.row_table.list_ids()

    @property
    def measure(self) -> str:
        return self._search_engine.metric.measure

    @property
    def dim(self) -> int:
        return self._search_engine.dim

    @property
    def dtype(self) -> DType | str:
        """The storage dtype. NumPy has no bfloat16, so that one is the string "bfloat16"."""
        dtype = self._snapshot.config.dtype
        return "bfloat16" if dtype == BFLOAT16 else dtype

    @property
    def nbytes(self) -> int:
        """The memory in use for vectors (borrowed and mapped ones too), codes and ids."""
        return self._snapshot.nbytes

    @property
    def backend(self) -> str:
        return self._snapshot.config.backend.name

    @property
    def threads(self) -> int:
        """The maximum number of threads of one call. Assigning None restores the default."""
        return self._snapshot.config.requested_threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        if (thread_count := choose_threads(threads)) != self.threads:
            self._search_engine.store.set_threads(thread_count)
        self._requested = {**self._requested, "threads": threads}

    @property
    def item_embeddings(self) -> Array:
        """The items in the order of `ids`, normalised for cosine. Derived on each access."""
        return compute_item_embeddings(self._snapshot)

    @property
    def squared_item_embedding(self) -> Array:
        """For l2, the squared norm of each item in the order of `ids`. Derived on each access."""
        if self._search_engine.metric is not Metric.L2:
            raise AttributeError(f"squared_item_embedding is for l2, not {self.measure}")
        return compute_squared_norms(self._snapshot)

    def save(self, path: PathOrFile, *, progress: bool = False) -> None:
        """Write the index to a binary file object, or to a path, which is replaced atomically.

        An optimized index saves its layout too, and so loads optimized. If items were removed or
        replaced, that takes a new layout, which is built on a temporary copy of the items.
        """
        snapshot = self._snapshot
        with show_progress(progress, snapshot.item_count, "item") as progress_callback:
            save_contents(path, *collect_file_contents(snapshot, progress_callback))

    @classmethod
    def load(
        cls,
        path: PathOrFile,
        *,
        mmap: bool = False,
        threads: int | None = None,
        backend: str | None = None,
        progress: bool = False,
    ) -> Self:
        """Open a saved index from a path or a binary file object.

        A damaged, foreign or newer file raises ``ValueError``.
        With ``mmap=True`` the vectors stay in the file, as do the codes of an optimized index.
        """
        index = cls.__new__(cls)
        with show_progress(progress, 100, "%") as callback:
            contents = load_contents(path, mmap, threads, scale_progress(callback, 0, 0.5))
            callback = scale_progress(callback, 0.5, 1)
            index._initialize(contents, threads, backend, copy=not mmap, progress_callback=callback)
        return index

    def __getstate__(self) -> dict[str, Any]:
        attributes = {k: v for k, v in vars(self).items() if k not in _INTERNAL_ATTRIBUTES}
        contents = self._snapshot.get_contents()
        return {"attributes": attributes, **encode_state(contents), **self._requested}

    def __setstate__(self, state: dict[str, Any]) -> None:
        contents = decode_state(state)
        # A pickle may open on a machine that lacks the backend which it requested.
        backend = state["backend"] if state["backend"] in available_backends() else None
        self._initialize(contents, state["threads"], backend)
        vars(self).update(state.get("attributes", {}))


def _as_matrix(vectors: Any, dim: int) -> Array:
    return as_vectors(vectors, dim, "vectors").reshape(-1, dim)


def _is_view(array: Array, original: Any) -> bool:
    """Two conversions of ``original`` share memory only if converting it copies nothing."""
    if isinstance(original, Iterator):  # It is exhausted, and its rows were copied.
        return False
    return array.size == 0 or bool(np.may_share_memory(array, as_items(original, "")))
