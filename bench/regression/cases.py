"""The cases that are compared between two versions. Those that share an index are adjacent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench.cases import EDIT_OPERATIONS, BenchmarkCase, DataSpec
from bench.suites.common import HEADLINE_DATA, MINILM

DATA_BY_NAME = {
    data.source: data for data in (*HEADLINE_DATA, replace(MINILM, source="minilm_sample"))
}
UNOPTIMIZED_BATCH_SIZE = 256  # 1000 queries would take a quarter of each round.
SUBSET_ROW_COUNT = 10_000  # For the operations that take seconds on a whole data set.


def _iterate_generated_cases() -> Iterator[BenchmarkCase]:
    for row_count in (100, 1000):
        for measure in ("cosine", "dot", "l2"):
            yield BenchmarkCase(DataSpec("normal", measure, row_count, 32), "find")
    tiny = DataSpec("normal", "l2", 100, 32)
    yield BenchmarkCase(tiny)
    yield BenchmarkCase(tiny, allow_fraction=0.5)
    yield BenchmarkCase(tiny, "knn")
    yield BenchmarkCase(tiny, "build", batch_size=0)
    for operation in EDIT_OPERATIONS:
        yield BenchmarkCase(DataSpec("normal", "l2", 100_000, 128), operation, batch_size=0)
    yield BenchmarkCase(DataSpec("uniform", "l2", 60_000, 3), "build_and_graph", batch_size=0)


def _iterate_dataset_cases(data: DataSpec, k_values: Sequence[int]) -> Iterator[BenchmarkCase]:
    is_real = data.source != "gaussian"
    yield BenchmarkCase(data, "build", batch_size=0)
    # A layout prunes nothing on Gaussian data, so only its headline cases are compared.
    for optimized in (False, True) if is_real else (True,):
        single = BenchmarkCase(data, optimized=optimized)
        yield replace(single, batch_size=16)
        for k in k_values if is_real else (10,):
            yield replace(single, k=k)
            yield replace(single, k=k, batch_size=1000 if optimized else UNOPTIMIZED_BATCH_SIZE)
    yield replace(single, cold=True)
    if is_real:
        yield replace(single, allow_fraction=0.05)
        yield replace(single, allow_fraction=0.05, batch_size=1000)
        subset = replace(data, row_count=SUBSET_ROW_COUNT)
        yield BenchmarkCase(subset, "first_query")
        yield BenchmarkCase(subset, "build_and_search", batch_size=1000)
        yield BenchmarkCase(subset, "optimize", batch_size=0)
        yield BenchmarkCase(subset, "build_and_graph", batch_size=0)


def list_cases(data_names: Sequence[str], k_values: Sequence[int]) -> list[BenchmarkCase]:
    cases = list(_iterate_generated_cases())
    for name in data_names:
        cases += _iterate_dataset_cases(DATA_BY_NAME[name], k_values)
    return cases
