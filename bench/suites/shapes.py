"""Sizes, dimensions, dtypes and data distributions."""

import math
from dataclasses import replace

from bench.cases import BenchmarkCase, DataSpec, Table, Target
from bench.suites.common import FASHION, GAUSSIAN, MATMUL_PEERS, MINILM, XLMR, make_targets

ALL_EXACT_PEERS = (*MATMUL_PEERS, "usearch", "sklearn")

GRAPH_SHAPES = [  # source, row_count, dim
    ("uniform", 1_000_000, 2),
    ("uniform", 60_000, 3),
    ("uniform", 300_000, 3),
    ("uniform", 2_000_000, 3),
    ("clustered", 300_000, 3),
    ("clustered", 200_000, 6),
    ("uniform", 60_000, 10),
    ("clustered", 100_000, 10),
    ("uniform", 60_000, 12),  # In 16 dimensions each tree takes over 20 s.
    ("clustered", 100_000, 16),
]
PAIR_SHAPES = [
    ("uniform", 1_000_000, 2),
    ("clustered", 300_000, 3),
    ("uniform", 60_000, 10),
    ("clustered", 100_000, 16),
]


def make_graph_tables() -> list[Table]:
    def make_tree_targets(
        operation: str, shapes: list[tuple[str, int, int]], hit_count: int = 0
    ) -> list[Target]:
        trees = ("pykdtree", "scipy")
        return [
            Target(
                BenchmarkCase(
                    DataSpec(source, "l2", row_count, dim),
                    operation,
                    batch_size=0,
                    peers=trees,
                    hit_count=hit_count,
                ),
                3 if dim >= 10 else 1,
            )
            for source, row_count, dim in shapes
        ]

    def compute_n_log_n(case: BenchmarkCase) -> float:
        return case.data.row_count * math.log(case.data.row_count)

    graph = make_tree_targets("build_and_graph", GRAPH_SHAPES)
    first, *larger = (
        target.case
        for target in graph
        if target.case.data.source == "uniform" and target.case.data.dim == 3
    )
    growth = [
        Target(case, compute_n_log_n(first) / (1.3 * compute_n_log_n(case)), first)
        for case in larger
    ]
    return [
        Table("The neighbour graph in low dimensions, including the build", graph),
        Table(
            "Pairs in low dimensions, including the build",
            make_tree_targets("build_and_pairs", PAIR_SHAPES, 10),
        ),
        Table("Growth in 3-D: n log n, within 1.3x", growth, internal=True),
    ]


def make_hard_tables() -> list[Table]:
    distributions = [
        BenchmarkCase(
            DataSpec(source, "l2", 100_000, 128),
            batch_size=batch_size,
            peers=MATMUL_PEERS,
            optimized=True,
        )
        for source in ("far_clusters", "huge_column", "duplicates", "zero_rows")
        for batch_size in (1, 256)
    ]
    long_rows = [
        BenchmarkCase(
            DataSpec("normal", measure, row_count, dim, query_count=512),
            batch_size=256,
            peers=MATMUL_PEERS,
        )
        for measure, row_count, dim in (("cosine", 4000, 16_384), ("l2", 1000, 65_536))
    ]
    many_queries = [
        BenchmarkCase(
            DataSpec("normal", measure, 256, dim, query_count=10**6),
            batch_size=10**6,
            k=1,
            peers=MATMUL_PEERS,
        )
        for measure, dim in (("l2", 8), ("dot", 32))
    ]
    data_sets = (MINILM, FASHION)
    full_rankings = [
        BenchmarkCase(data, "find", k=None, peers=("reference",)) for data in data_sets
    ]
    large_k = [
        BenchmarkCase(
            replace(MINILM, row_count=5000), batch_size=batch_size, k=4500, peers=MATMUL_PEERS
        )
        for batch_size in (1, 256)
    ]
    small_filters = [
        BenchmarkCase(data, batch_size=batch_size, allow_fraction=0.001, peers=("faiss", "numpy"))
        for data in data_sets
        for batch_size in (1, 1000)
    ]
    return [
        Table(
            "Far clusters, a huge column, duplicates and zero rows",
            make_targets(distributions, 2),
            min_mean_speedup=5,
        ),
        Table(
            "Very long rows, and very many short queries",
            make_targets(long_rows + many_queries, 1.5),
        ),
        Table(
            "Ranking all or most items, and allowing about 100",
            make_targets(full_rankings + large_k + small_filters, 1),
        ),
    ]


def make_scaling_tables() -> list[Table]:
    def make_case(millions: int, operation: str, batch_size: int) -> BenchmarkCase:
        return BenchmarkCase(DataSpec("normal", "l2", millions * 10**6, 128), operation, batch_size)

    growth = [
        Target(make_case(millions, *workload), 1 / (1.3 * millions), make_case(1, *workload))
        for workload in (("build", 0), ("search", 1), ("search", 128))
        for millions in (3, 10)
    ]
    return [Table("Growth from 1M rows: linear, within 1.3x", growth, internal=True)]


GRID = [  # row_count, dim, batch_size, k, measure, threads
    (3_000, 4, 1, 1, "l2", 1),
    (3_000, 25, 10_000, 2000, "cosine", 0),
    (3_000, 100, 10_000, 1, "dot", 0),
    (3_000, 384, 4, 2000, "l2", 0),
    (3_000, 1000, 1, 100, "cosine", 1),
    (3_000, 3072, 128, 1, "dot", 1),
    (30_000, 4, 10_000, 100, "l2", 0),
    (30_000, 25, 4, 1, "dot", 1),
    (30_000, 100, 128, 2000, "cosine", 0),
    (30_000, 384, 10_000, 1, "cosine", 0),
    (30_000, 1000, 128, 100, "l2", 1),
    (30_000, 3072, 1, 100, "cosine", 0),
    (100_000, 1000, 4, 2000, "dot", 0),
    (300_000, 4, 128, 1, "dot", 0),
    (300_000, 25, 1, 2000, "l2", 0),
    (300_000, 100, 4, 100, "cosine", 1),
    (300_000, 100, 128, 1, "l2", 1),
    (300_000, 384, 1, 1, "dot", 1),
    (300_000, 384, 128, 100, "dot", 0),
    (1_000_000, 25, 128, 2000, "dot", 0),
    (1_000_000, 100, 1, 100, "dot", 0),
    (5_000_000, 4, 4, 100, "cosine", 0),
    (5_000_000, 25, 1, 1, "l2", 0),
    (5_000_000, 25, 128, 100, "l2", 0),
]


def make_grid_tables() -> list[Table]:
    cases = [
        BenchmarkCase(
            DataSpec("normal", measure, row_count, dim),
            batch_size=batch_size,
            k=k,
            threads=threads,
            peers=ALL_EXACT_PEERS,
        )
        for row_count, dim, batch_size, k, measure, threads in GRID
    ]
    return [
        Table(
            "Gaussian data from 3k x 4 to 5M x 25, k up to 2000",
            make_targets(cases, 2),
            min_mean_speedup=4,
        )
    ]


def make_shape_tables() -> list[Table]:
    # float32 represents values of the 8- and 16-bit dtypes exactly, so its peers run too.
    narrow_dtype_peers = (*MATMUL_PEERS, "faiss_sq", "usearch")
    dtypes = [
        BenchmarkCase(replace(data, dtype=dtype), batch_size=batch_size, peers=peers)
        for data, dtype, peers in (
            (MINILM, "float64", ("numpy", "torch", "usearch", "sklearn")),
            (replace(MINILM, measure="dot"), "float16", narrow_dtype_peers),
            (replace(MINILM, measure="dot"), "bfloat16", narrow_dtype_peers),
            (replace(MINILM, measure="dot"), "int8", narrow_dtype_peers),
            (FASHION, "uint8", narrow_dtype_peers),
        )
        for batch_size in (1, 256)
    ]
    reference = ("reference",)
    tiny = [
        Target(
            BenchmarkCase(DataSpec("normal", measure, row_count, 32), "find", peers=reference),
            min_speedup,
            max_seconds=max_seconds,
        )
        for row_count, min_speedup, max_seconds in ((100, 0.5, 5e-6), (1000, 1, None))
        for measure in ("cosine", "dot", "l2")
    ]
    builds = [
        BenchmarkCase(MINILM, "build", batch_size=0, peers=reference),
        BenchmarkCase(replace(GAUSSIAN, measure="cosine"), "build", batch_size=0, peers=reference),
        BenchmarkCase(XLMR, "build_and_ten_queries", batch_size=0, peers=("numpy", "reference")),
    ]
    without_index = [
        Target(BenchmarkCase(data, "knn", batch_size=batch_size, peers=peers), min_speedup)
        for data in (MINILM, FASHION, XLMR)
        for batch_size, peers, min_speedup in ((1, ("numpy",), 1), (1000, MATMUL_PEERS, 3))
    ]
    ascending, shuffled = (
        DataSpec(source, "dot", 300_000, 128) for source in ("sorted", "shuffled")
    )
    sorted_targets = [
        Target(
            BenchmarkCase(ascending, batch_size=batch_size),
            0.5,
            BenchmarkCase(shuffled, batch_size=batch_size),
        )
        for batch_size in (1, 256)
    ]
    return [
        Table("Other dtypes", make_targets(dtypes, 2)),
        Table("Tiny indexes", tiny),
        Table("Building", make_targets(builds, 1)),
        Table("One search, with no index", without_index),
        Table("Items sorted worst to best against shuffled", sorted_targets, internal=True),
    ]
