"""The interface of a backend. Python checks and converts the input; a backend plans and computes.

``cpp/binding/`` and ``exactknn._backends.numba`` are the two implementations. Every matrix is
C-contiguous, aligned and of a storage dtype, and every other array is contiguous.

All results use one order, the *ranking*: by score, then by id, and items with no score (NaN) last,
by id.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from exactknn._types import Array, Ids, ProgressCallback, Scores

# The status flags that a scan returns. cpp/include/exactknn/search.h has the same values.
INVALID_QUERY = 1  # Non-finite or of unsupported magnitude. It is answered as having no scores.
ZERO_QUERY = 2  # All zeros, under a metric that normalizes.
INVALID_ITEM = 4  # Only set by a scanner without codes, whose items nothing has checked yet.
RESULT_LIMIT_EXCEEDED = 8  # The scan stopped at max_results, and its results are empty.


class Codes(Protocol):
    """What a backend derives from the vectors to screen them, with a fixed capacity in rows."""

    def store(self, source: Array, vectors: Array, start: int, threads: int, /) -> bool:
        """Copies ``source`` to ``vectors[start:]``, unless it is there, and derives its codes.

        Rows before ``start`` may be searched concurrently. Returns whether a row may be
        non-finite or of unsupported magnitude.
        """

    def get_nbytes(self, row_count: int, /) -> int:
        """The memory that the codes of ``row_count`` rows take."""


class Layout(Protocol):
    """An immutable structure over the leading rows, which lets a scan skip most of them."""

    @property
    def row_count(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def create_tail_codes(self, codes: Codes, /) -> Codes | None:
        """Empty codes like ``codes`` for the rows after the layout's.

        None if the layout does not replace the codes of its own rows.
        """

    def serialize(self, codes: Codes, row_count: int, /) -> Sequence[Array]:
        """The layout, and the ``codes`` of the first ``row_count`` rows, as uint8 arrays."""


class Items(NamedTuple):
    """The rows that a scanner searches."""

    vectors: Array
    measure: str
    codes: Codes | None = None
    ids: Ids | None = None  # Row numbers by default.
    # uint32. Row r is removed if 0 < tombstones[r] <= removal_count.
    tombstones: Array | None = None
    removal_count: int = 0
    layout: Layout | None = None


class RaggedArray(NamedTuple):
    """A list for each query: query q has ``values[offsets[q]:offsets[q + 1]]``, in any order."""

    offsets: Ids
    values: Ids


class Filter(NamedTuple):
    """What each query may return. Repeats in a list, and values that match nothing, are ignored."""

    # A bool for each row, or int64 row numbers, or row numbers for each query.
    allow: Array | RaggedArray | None = None
    exclude: RaggedArray | None = None  # Ids.
    # For each query, the worst score that may be returned. With it, NaN is never returned.
    thresholds: Scores | None = None
    # For each query, a score (perhaps NaN) and an id (perhaps -1). Only what comes strictly after
    # that pair in the ranking may be returned.
    cursor_scores: Scores | None = None
    cursor_ids: Ids | None = None
    # Any int64 for each row. Of the rows with one label that pass the other fields, only the best
    # may be returned.
    labels: Ids | None = None
    excluded_labels: RaggedArray | None = None


class QueryScanner(Protocol):
    """Searches one fixed set of rows. Short rows of results end in MISSING, with score NaN."""

    def search_top_k(
        self,
        queries: Array,
        k: int,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Scores, int]:
        """Returns ids, scores and status flags. Results are 1-D for a 1-D query."""

    def search_threshold(
        self,
        queries: Array,
        max_results: int,
        filter: Filter,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Ids, Scores, int]:
        """Returns offsets, ids, scores and status flags. ``filter`` must have thresholds."""

    def compute_ranks(
        self,
        queries: Array,
        ids: Ids,
        scores: Scores,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, int]:
        """Counts the rows that pass ``filter`` and rank before ``ids[m, c]`` with ``scores``.

        Returns the counts and status flags. The filter has only ``allow`` and ``exclude``. An id
        of MISSING gives MISSING.
        """

    def compute_scores(
        self, queries: Array, rows: Ids, progress_callback: ProgressCallback | None, /
    ) -> tuple[Scores, int]:
        """Returns the scores of ``rows[m, c]`` and status flags. A negative row gives NaN."""


class Scanner(QueryScanner, Protocol):
    """Also runs the searches whose queries are the rows themselves, and builds layouts."""

    def search_neighbors(
        self,
        rows: Ids,
        k: int,
        filter: Filter | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Scores]:
        """`search_top_k` for the vectors of live ``rows``, each excluded from its own result."""

    def find_pairs(
        self,
        threshold: float,
        max_results: int,
        allow: Array | None,
        progress_callback: ProgressCallback | None,
        /,
    ) -> tuple[Ids, Ids, Scores, int]:
        """Returns ids i < j, scores and status flags of the allowed pairs, sorted by (i, j)."""

    def find_components(
        self, threshold: float, allow: Array | None, progress_callback: ProgressCallback | None, /
    ) -> Ids:
        """For each row, the lowest id in its connected component of the graph of such pairs."""

    def build_layout(
        self,
        threads: int,
        progress_callback: ProgressCallback | None,
        previous: Layout | None = None,
        previous_rows: Ids | None = None,
        /,
    ) -> Layout | None:
        """A layout of all the rows, or None if it would not make searches faster.

        It may reuse the axes and codes of ``previous``, in whose matrix each row had the number in
        ``previous_rows``, by default its own.
        """

    def estimate_amortization(self, query_count: int, /) -> float:
        """The fraction of a layout's cost that one call with ``query_count`` queries amortizes.

        It is 0 if the existing layout covers all of the rows, or if none can be built.
        """


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def create_codes(self, sample: Array, measure: str, capacity: int, /) -> Codes:
        """Empty codes for ``capacity`` rows that resemble those of ``sample``."""

    def deserialize(
        self, parts: Sequence[Array], vectors: Array, measure: str, capacity: int, threads: int, /
    ) -> tuple[Codes, Layout] | None:
        """Reverses `Layout.serialize`, or returns None for a format that it does not know.

        ``parts`` are aligned to 64 bytes. The results may keep them, but never write to them.
        Invalid parts raise ``ValueError``.
        """

    def create_scanner(self, items: Items, *, threads: int) -> Scanner: ...
