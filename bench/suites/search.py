"""Unfiltered searches of the headline data sets, against exact and approximate peers."""

from dataclasses import replace

from bench.cases import APPROXIMATE_IMPLEMENTATIONS, BenchmarkCase, Table, Target
from bench.suites.common import (
    FASHION,
    GAUSSIAN,
    HEADLINE_DATA,
    MATMUL_PEERS,
    MINILM,
    REAL_DATA,
    make_targets,
)

HOT_CASES = [
    BenchmarkCase(data, batch_size=batch_size, peers=(*MATMUL_PEERS, "panorama"), optimized=True)
    for data in HEADLINE_DATA
    for batch_size in (1, 16, 1000)
]
COLD_CASES = [replace(case, cold=True) for case in HOT_CASES if case.batch_size == 1]


def make_headline_tables() -> list[Table]:
    def select_real(cases: list[BenchmarkCase], batch_size: int) -> list[BenchmarkCase]:
        return [case for case in cases if case.data in REAL_DATA and case.batch_size == batch_size]

    gaussian = [case for case in HOT_CASES + COLD_CASES if case.data == GAUSSIAN]
    hot, cold = select_real(HOT_CASES, 1), select_real(COLD_CASES, 1)
    return [
        Table("One query, in a loop", make_targets(hot, 7), min_mean_speedup=12),
        Table("One query, with cold caches", make_targets(cold, 7), min_mean_speedup=12),
        Table("16 queries", make_targets(select_real(HOT_CASES, 16), 4), min_mean_speedup=5),
        Table("1000 queries", make_targets(select_real(HOT_CASES, 1000), 6), min_mean_speedup=10),
        Table("Gaussian data, where nothing can be pruned", make_targets(gaussian, 3)),
        Table(
            "The Numba backend",
            make_targets(HOT_CASES, 0.6),
            min_mean_speedup=0.9,
            subject="numba",
            peers=("numpy",),
            internal=True,
        ),
    ]


def make_approximate_tables() -> list[Table]:
    def make_table(recall: float) -> Table:
        options = {"peers": APPROXIMATE_IMPLEMENTATIONS, "optimized": True, "recall": recall}
        targets = [
            Target(
                BenchmarkCase(data, batch_size=batch_size, cold=cold, **options),
                min_speedup if (data, recall) == (MINILM, 0.99) else None,
            )
            for data in (MINILM, FASHION)
            for batch_size, cold, min_speedup in ((1, False, 1), (1, True, 1), (1000, False, 2))
        ]
        return Table(f"Peers at {recall:.0%} recall", targets)

    return [make_table(0.99), make_table(0.95)]


def make_avx2_tables() -> list[Table]:
    single = [case for case in HOT_CASES if case.batch_size == 1]
    batches = [case for case in HOT_CASES if case.batch_size > 1]
    return [
        Table("AVX2, one query", make_targets(single, 3), min_mean_speedup=3),
        Table("AVX2, batches", make_targets(batches, 1.8), min_mean_speedup=1.8),
    ]
