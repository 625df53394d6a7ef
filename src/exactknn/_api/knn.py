"""The one-shot search."""

from typing import Any, override

from exactknn._api.options import SearchOptions
from exactknn._api.results import Neighbors
from exactknn._api.searcher import FixedRows, Searcher
from exactknn._backends.choice import choose_backend
from exactknn._backends.protocol import INVALID_ITEM, Items
from exactknn._errors import warn_non_finite_items
from exactknn._inputs.vectors import as_items
from exactknn._numeric.dtypes import convert_vectors, get_storage_dtype
from exactknn._numeric.metrics import get_metric
from exactknn._numeric.validation import find_non_finite_rows
from exactknn._runtime.threads import cap_threads, choose_threads
from exactknn._storage.row_table import RowTable
from exactknn._types import Array


class _MatrixSearcher(Searcher[FixedRows]):
    """Searches a matrix that has no codes. The scan is the first to check its values."""

    def __init__(self, items: Any, measure: str, threads: int | None, backend: str | None) -> None:
        metric = get_metric(measure)
        chosen_backend, threads = choose_backend(backend), cap_threads(choose_threads(threads))
        vectors = as_items(items, "items")
        self._vectors = vectors = convert_vectors(
            vectors, get_storage_dtype(vectors.dtype), "items"
        )
        scanner = chosen_backend.create_scanner(Items(vectors, metric.measure), threads=threads)
        row_count, dim = vectors.shape
        super().__init__(FixedRows(scanner, RowTable.create(row_count), row_count), metric, dim)

    @override
    def _report_status(self, status_flags: int, queries: Array) -> None:
        super()._report_status(status_flags, queries)
        if status_flags & INVALID_ITEM:
            warn_non_finite_items(find_non_finite_rows(self._vectors, "items"), "items")


def knn(
    items: Any,
    queries: Any,
    k: int | None = 10,
    measure: str = "cosine",
    *,
    allow: Any = None,
    exclude: Any = None,
    threshold: Any = None,
    skip_better_than: Any = None,
    after: Any = None,
    distinct: Any = None,
    threads: int | None = None,
    backend: str | None = None,
    progress: bool = False,
) -> Neighbors:
    """Search ``items`` once, without building an index.

    The results are those of ``NearestNeighbor(items, measure).search(queries, k)``, with the same
    options. A C-contiguous matrix of a storage dtype is read in place; anything else is
    converted first.

    Examples
    --------
    >>> knn([[0, 0], [3, 4], [1, 0]], [0, 0], k=2, measure="l2")
    Neighbors(ids=array([0, 2]), scores=array([0., 1.]))
    """
    searcher = _MatrixSearcher(items, measure, threads, backend)
    options = SearchOptions(allow, exclude, threshold, skip_better_than, after, distinct)
    return Neighbors(*searcher.search_top_k(queries, k, options, progress))
