"""``exactknn compare``."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from exactknn._cli.baseline import NumpySearch, count_correct_results
from exactknn._cli.sources import open_files
from exactknn._cli.sources.base import Columns
from exactknn._index import NearestNeighbor
from exactknn._limits import check_count
from exactknn._numeric.dtypes import widen_bfloat16
from exactknn._numeric.metrics import get_metric
from exactknn._numeric.validation import compute_magnitudes
from exactknn._types import Array

_GENERATED_SHAPE = (100_000, 256)
_BATCH_SIZE = 200
_MIN_TIMING_SECONDS = 0.3  # Each timing repeats for this long, and at least three times.


def run_compare(
    items: Path | None, k: int, columns: Columns, measure: str | None, backend: str | None
) -> None:
    measure, k = measure or "cosine", check_count(k, "k", 1)
    vectors, queries = (
        _generate_vectors() if items is None else _load_and_sample_queries(items, columns)
    )
    k = min(k, len(vectors))
    index = NearestNeighbor(vectors, measure, backend=backend)
    origin = "generated" if items is None else f"from {items}"
    print(f"{len(index):,} x {index.dim} {vectors.dtype.name} items ({origin}), {measure}, k={k}")
    print(f"backend: {index.backend}, threads: {index.threads}\n", flush=True)

    # One query repeated would hit the CPU cache, so cycle through the single queries.
    workloads = [np.split(queries, len(queries)), [queries]][: len(queries)]
    # Time exactknn first: BLAS threads keep spinning for a while after a matmul.
    index_times = [_measure_median_time(index.search, batches, k) for batches in workloads]
    with np.errstate(all="ignore"):  # Zero or non-finite items produce NaN.
        baseline = NumpySearch(vectors, get_metric(measure))
        baseline_times = [
            _measure_median_time(baseline.search, batches, k) for batches in workloads
        ]
        del baseline
        batch_results, single_result = index.search(queries, k), index.search(queries[0], k)
        correct_count = count_correct_results(vectors, queries, get_metric(measure), batch_results)

    print(f"{'queries':>7} {'plain NumPy':>13} {'exactknn':>13} {'speed-up':>9}")
    for (batch, *_), baseline_time, index_time in zip(
        workloads, baseline_times, index_times, strict=True
    ):
        print(
            f"{len(batch):>7} {baseline_time * 1e3:>10.3f} ms {index_time * 1e3:>10.3f} ms "
            f"{baseline_time / index_time:>8.1f}x"
        )
    print("\nTimes are medians in a loop. The baseline is plain NumPy: matmul and argpartition.")
    print("Tuned libraries can be faster than it, and a query is slower when the caches are cold.")
    print(f"\n{correct_count} of {len(queries)} answers match float64 NumPy")
    if correct_count < len(queries) or not np.array_equal(single_result.ids, batch_results.ids[0]):
        raise ValueError(
            "results differ from float64 NumPy; report it with `exactknn info`'s output"
        )


def _generate_vectors() -> tuple[Array, Array]:
    """Items and queries from one mixture of Gaussians, since embeddings form clusters."""
    row_count, dim = _GENERATED_SHAPE
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((row_count + _BATCH_SIZE, dim), np.float32)
    vectors += rng.standard_normal((1000, dim), np.float32)[rng.integers(1000, size=len(vectors))]
    return vectors[:row_count], vectors[row_count:]


def _load_and_sample_queries(path: Path, columns: Columns) -> tuple[Array, Array]:
    """The file's items, and a random sample of the finite, non-zero ones as queries."""
    items = widen_bfloat16(open_files([path], columns, None)[0].read_all())
    largest = compute_magnitudes(items)
    usable_rows = np.flatnonzero(np.isfinite(largest) & (largest > 0))
    if not len(usable_rows):
        raise ValueError(f"{path} has no finite, non-zero row to use as a query")
    return items, items[np.random.default_rng(0).permutation(usable_rows)[:_BATCH_SIZE]]


def _measure_median_time(
    search: Callable[[Array, int], object], batches: Sequence[Array], k: int
) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + _MIN_TIMING_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        batch, start = batches[len(times) % len(batches)], time.perf_counter()
        search(batch, k)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
