"""The data sets and peers that the suites share."""

from collections.abc import Iterable

from bench.cases import BenchmarkCase, DataSpec, Target

MINILM, FASHION = DataSpec("minilm", "cosine"), DataSpec("fashion", "l2")
XLMR, GAUSSIAN = DataSpec("xlmr", "dot"), DataSpec("gaussian", "l2")
REAL_DATA = (MINILM, FASHION, XLMR)
HEADLINE_DATA = (*REAL_DATA, GAUSSIAN)

MATMUL_PEERS = ("faiss", "numpy", "torch")


def make_targets(cases: Iterable[BenchmarkCase], min_speedup: float | None) -> list[Target]:
    return [Target(case, min_speedup) for case in cases]
