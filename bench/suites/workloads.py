"""Workloads other than an unfiltered top-k search."""

from dataclasses import replace

from bench.cases import EDIT_OPERATIONS, BenchmarkCase, DataSpec, Table, Target
from bench.suites.common import FASHION, GAUSSIAN, MINILM, REAL_DATA, make_targets

PEERS = ("faiss", "numpy")
MINILM_50K = replace(MINILM, row_count=50_000)  # On more rows, the peers take minutes for pairs.


def make_query_type_tables() -> list[Table]:
    def make_cases(
        operation: str, peers: tuple[str, ...], similar_queries: bool = False, **options
    ) -> list[BenchmarkCase]:
        return [
            BenchmarkCase(
                replace(data, similar_queries=similar_queries),
                operation,
                batch_size,
                peers=peers,
                optimized=True,
                **options,
            )
            for data in REAL_DATA
            for batch_size in (1, 1000)
        ]

    def make_slowdown_targets(cases: list[BenchmarkCase], max_slowdown: float) -> list[Target]:
        return [
            Target(
                case,
                1 / max_slowdown,
                BenchmarkCase(case.data, batch_size=case.batch_size, optimized=True),
            )
            for case in cases
        ]

    numpy_only = ("numpy",)
    ranks = make_targets(make_cases("rank_of", numpy_only, top_fraction=0.01), 3)
    ranks += make_targets(make_cases("rank_of", numpy_only), 1)
    scores = [
        BenchmarkCase(
            data, "score", batch_size, peers=PEERS, id_count=20_000 // batch_size, optimized=True
        )
        for data in (DataSpec("normal", "dot", 100_000, 32, query_count=1000), MINILM)
        for batch_size in (1, 1000)
    ]
    labels = make_cases("distinct", PEERS)
    labels += make_cases("distinct", numpy_only, similar_queries=True, depth=5000)
    deep_pages = make_cases("page", PEERS, depth=490)
    deep_pages += make_cases("skip_better_than", numpy_only, depth=1000)
    candidates = make_cases("candidates", PEERS, id_count=100)
    candidates += make_cases("candidates", PEERS, id_count=5000)
    components = BenchmarkCase(
        MINILM_50K, "components", batch_size=0, peers=numpy_only, optimized=True
    )
    with_duplicates, without_duplicates = (
        BenchmarkCase(
            DataSpec(source, "cosine", 200_000, 64), "components", batch_size=0, optimized=True
        )
        for source in ("half_duplicates", "normal")
    )
    component_targets = [
        Target(components, 1, replace(components, operation="pairs", peers=())),
        Target(with_duplicates, 0.5, without_duplicates),
    ]
    return [
        Table("The rank of an item", ranks),
        Table("Scoring 20,000 pairs", make_targets(scores, None)),
        Table("Scoring against NumPy", make_targets(scores, 1), peers=numpy_only, internal=True),
        Table("The best item of each label", make_targets(labels, None)),
        Table("Page 50, and skipping the best 1000", make_targets(deep_pages, None)),
        Table(
            "Against a search without options",
            make_slowdown_targets(labels, 1.5) + make_slowdown_targets(deep_pages, 2),
            internal=True,
        ),
        Table("Each query's own candidates", make_targets(candidates, 2)),
        Table("Components of near-duplicates", [Target(components)]),
        Table(
            "Components against pairs, and with duplicates against without",
            component_targets,
            internal=True,
        ),
    ]


def make_operation_tables() -> list[Table]:
    unfiltered = [
        BenchmarkCase(data, batch_size=batch_size, optimized=True)
        for data in (MINILM, FASHION)
        for batch_size in (1, 1000)
    ]
    filters = [{"allow_fraction": 0.5}, {"allow_fraction": 0.05}, {"exclude_count": 200}]
    filtered = {
        replace(case, peers=PEERS, **options): case for case in unfiltered for options in filters
    }
    thresholds = [
        replace(case, operation="threshold", hit_count=hit_count, peers=PEERS)
        for case in unfiltered
        for hit_count in (10, 1000)
    ]
    all_pairs = [
        BenchmarkCase(MINILM_50K, "build_and_graph", batch_size=0, peers=("faiss",)),
        # NumPy is the peer here, since it can skip the tiles below the diagonal.
        BenchmarkCase(MINILM_50K, "build_and_pairs", batch_size=0, peers=("numpy",)),
    ]
    small, large = (
        [
            BenchmarkCase(
                replace(GAUSSIAN, row_count=row_count), edit, batch_size=0, peers=("faiss",)
            )
            for edit in EDIT_OPERATIONS
        ]
        for row_count in (100_000, 1_000_000)
    )
    grown = [
        Target(
            BenchmarkCase(data, batch_size=batch_size, initial_rows=initial_rows),
            1 / 1.3,
            BenchmarkCase(data, batch_size=batch_size),
        )
        for data, initial_rows in ((MINILM, 1), (DataSpec("drifting", "cosine"), 1000))
        for batch_size in (1, 1000)
    ]
    return [
        Table("Filters", make_targets(filtered, 3)),
        Table(
            "Filtered against unfiltered",
            [Target(case, 1 / 1.3, baseline) for case, baseline in filtered.items()],
            internal=True,
        ),
        Table("Thresholds", make_targets(thresholds, 3)),
        Table("Every item against every item, including the build", make_targets(all_pairs, 5)),
        Table(
            "Edits",
            [Target(case, 50 if case.operation == "remove" else None) for case in small + large],
        ),
        # Ten times the rows: 1.5x allows for cache misses, but not for linear growth.
        Table(
            "Edits at 1M rows against 100k",
            [Target(case, 1 / 1.5, baseline) for case, baseline in zip(large, small, strict=True)],
            internal=True,
        ),
        Table("A grown index against one built at once", grown, internal=True),
    ]


def make_service_tables() -> list[Table]:
    serving = BenchmarkCase(MINILM, "serve", peers=("faiss",), optimized=True)
    # Optimizing takes far longer than 25 ms, so a search that waited for it would miss the target.
    warm_up = [
        Target(
            BenchmarkCase(data, "warm_up"),
            1 / 1.2,
            BenchmarkCase(data, optimized=True),
            max_latency=0.025,
        )
        for data in (MINILM, FASHION)
    ]
    return [
        Table("Eight readers and a writer", [Target(serving, 5)]),
        Table("With no call of optimize(), against an optimized index", warm_up),
        Table(
            "Loading against np.load",
            make_targets(
                (
                    BenchmarkCase(data, "load", batch_size=0, peers=("numpy",))
                    for data in (MINILM, GAUSSIAN)
                ),
                0.5,
            ),
        ),
    ]


def make_ecosystem_tables() -> list[Table]:
    graph = BenchmarkCase(
        replace(FASHION, row_count=30_000), "fit_graph", batch_size=0, peers=("sklearn",)
    )
    sharded = Target(
        BenchmarkCase(DataSpec("normal", "l2", 2_000_000, 128), batch_size=1000), 1 / 1.25
    )
    importing = BenchmarkCase(DataSpec("normal", "l2", 100, 32), "import", batch_size=0)
    return [
        Table("scikit-learn's neighbour graph, including the fit", [Target(graph, 4)]),
        Table("Dask against one index", [sharded], subject="dask", peers=("exactknn",)),
        Table("Importing, after NumPy", [Target(importing, max_seconds=0.03)], internal=True),
    ]
