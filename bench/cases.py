"""The definition of a benchmark: its data, its cases, and the tables that set targets on them."""

from dataclasses import dataclass, replace

EXACTKNN_IMPLEMENTATIONS = ("exactknn", "numba", "dask")
APPROXIMATE_IMPLEMENTATIONS = ("hnsw", "ivf")
EDIT_OPERATIONS = ("add", "upsert", "remove")
OPERATIONS_WITHOUT_ORACLE = (*EDIT_OPERATIONS, "build", "import")
# These build their own index, with automatic optimization enabled as it is for a user.
INDEX_BUILDING_OPERATIONS = (
    *OPERATIONS_WITHOUT_ORACLE, "first_query", "build_and_search", "build_and_ten_queries",
    "build_and_graph", "build_and_pairs", "knn", "fit_graph", "optimize", "serve", "warm_up",
)  # fmt: skip
QUICK_ROW_COUNT, QUICK_BATCH_SIZE = 2500, 160


@dataclass(frozen=True)
class DataSpec:
    """Items and queries, from a data set in ``data.py`` or a generator in ``arrays.py``."""

    source: str
    measure: str
    row_count: int = 0  # The number of leading items that are used; 0 for all of a data set.
    dim: int = 0  # Only for a generator.
    dtype: str = "float32"
    query_count: int = 10_000  # Only for a generator.
    similar_queries: bool = False  # The queries differ, but are all close to the first.

    def __str__(self) -> str:
        count = self.row_count
        size = f"{count // 10**6}M" if count >= 10**6 else f"{count // 1000}k"
        parts = [
            self.source,
            count
            and (size if count >= 1000 else str(count)) + (f"x{self.dim}" if self.dim else ""),
            self.dtype != "float32" and self.dtype,
            self.similar_queries and "similar_queries",
            self.measure,
        ]
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class BenchmarkCase:
    """One workload, which is the same for every implementation."""

    data: DataSpec
    operation: str = "search"  # X names time_X in operations.py or query_type_operations.py.
    batch_size: int = 1  # Queries per call; 0 if the operation takes none.
    k: int | None = 10
    peers: tuple[str, ...] = ()  # The implementations that exactknn is compared with.
    threads: int = 0  # 0 lets each implementation use its fastest thread count.
    allow_fraction: float = 0  # The fraction of the items that pass the filter.
    exclude_count: int = 0  # Ids excluded per query.
    hit_count: int = 0  # The threshold is set to give this mean number of results.
    initial_rows: int = 0  # exactknn's index is built from this many rows, and the rest are added.
    optimized: bool = False  # optimize() is called before timing.
    cold: bool = False  # The CPU caches are evicted before each call.
    recall: float = 0  # The recall that an approximate peer must reach.
    top_fraction: float = 0  # For rank_of: items come from this leading fraction of each ranking.
    id_count: int = 0  # Ids passed per query, to score or as its only candidates.
    depth: int = 0  # The number of best items that are skipped, or that share one label.

    def __str__(self) -> str:
        parts = [
            str(self.data),
            self.operation != "search" and self.operation,
            self.batch_size and f"m={self.batch_size}",
            self.k != 10 and f"k={self.k}",
            self.threads and f"threads={self.threads}",
            self.allow_fraction and f"allow={self.allow_fraction:.1%}",
            self.exclude_count and f"exclude={self.exclude_count}",
            self.hit_count and f"hits={self.hit_count}",
            self.initial_rows and f"initial_rows={self.initial_rows}",
            self.top_fraction and f"top={self.top_fraction:.0%}",
            self.id_count and f"ids={self.id_count}",
            self.depth and f"depth={self.depth}",
            self.recall and f"recall={self.recall:.0%}",
            self.optimized and "optimized",
            self.cold and "cold",
        ]
        return " ".join(filter(None, parts))

    @property
    def builds_index(self) -> bool:
        return self.operation in INDEX_BUILDING_OPERATIONS

    @property
    def index_key(self) -> tuple[object, ...]:
        """Cases with equal keys can share an index."""
        return str(self.data), self.builds_index, self.threads, self.initial_rows, self.optimized

    def reduce_size(self) -> BenchmarkCase:
        """The same workload at a size that only tests the harness."""
        row_count = min(self.data.row_count or QUICK_ROW_COUNT, QUICK_ROW_COUNT)
        query_count = min(self.data.query_count, 10_000)
        return replace(
            self,
            data=replace(self.data, row_count=row_count, query_count=query_count),
            batch_size=min(self.batch_size, QUICK_BATCH_SIZE),
            k=self.k and min(self.k, row_count),
            id_count=min(self.id_count, row_count // 2),
            depth=min(self.depth, row_count // 2),
        )


@dataclass(frozen=True)
class Target:
    """A row of a table. It is met by either ``min_speedup`` or ``max_seconds``."""

    case: BenchmarkCase
    min_speedup: float | None = None  # The fastest peer's time divided by exactknn's.
    baseline: BenchmarkCase | None = None  # Compare with exactknn's time on this case, not a peer.
    max_seconds: float | None = None
    max_latency: float | None = None  # An additional limit, in seconds, on the slowest call.


@dataclass(frozen=True)
class Table:
    title: str
    targets: list[Target]
    min_mean_speedup: float | None = None  # The target for the geometric mean.
    subject: str = "exactknn"  # The implementation that the targets apply to.
    peers: tuple[str, ...] = ()  # Replaces each case's peers. A probe never eliminates these.
    internal: bool = False  # Omitted from the docs.


def group_cases_by_implementation(tables: list[Table]) -> dict[str, list[BenchmarkCase]]:
    """Each implementation's cases, sorted so that those which share an index are adjacent."""
    groups: dict[str, dict[BenchmarkCase, None]] = {}
    for table in tables:
        for target in table.targets:
            for case in filter(None, (target.baseline, target.case)):
                for name in (table.subject, *(table.peers or case.peers)):
                    groups.setdefault(name, {})[case] = None
    return {name: sorted(cases, key=lambda case: case.index_key) for name, cases in groups.items()}
