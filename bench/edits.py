"""Times queries and edits while an index changes: ``python -m bench.edits [options]``.

An optimized index has 30% of its rows replaced, or as many added, 50 at a time between single
queries. The targets: the queries average at most 1.5 times their steady time, and no edit takes
over 50 ms. Sampled answers are checked against a float64 search of the items at that moment.
"""

import argparse
import itertools
import statistics
from typing import NamedTuple

import numpy as np

from bench import data, machine, oracle
from bench.timing import time_call
from exactknn import NearestNeighbor

K, ROWS_PER_EDIT, EDITED_FRACTION = 10, 50, 0.3
MAX_SLOWDOWN, MAX_EDIT_SECONDS = 1.5, 0.05
STEADY_QUERY_COUNT, CHECKED_ANSWER_COUNT = 1000, 12


class Case(NamedTuple):
    name: str
    replaces_rows: bool
    id_stride: int  # 1 gives the default ids. A large one gives sparse ids, which are hashed.


CASES = (Case("replace", True, 1), Case("replace, own ids", True, 2**30), Case("add", False, 1))


def resample_rows(rows: np.ndarray, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct rows with about the spectrum of ``rows``: each is a row plus part of another."""
    resampled = rows[rng.integers(len(rows), size=row_count)]
    for chunk in np.array_split(resampled, 64):
        chunk += 0.5 * rows[rng.integers(len(rows), size=len(chunk))]
    return resampled


def check_answer(items: np.ndarray, query: np.ndarray, rows: np.ndarray) -> None:
    (costs,) = oracle.compute_costs(items, query[None].astype(np.float64), "cosine")
    np.testing.assert_allclose(costs[rows], np.sort(costs)[:K], rtol=0, atol=1e-12)


def run_case(case: Case, dataset: data.Dataset, row_count: int, queries_per_edit: int) -> str:
    rng, queries = np.random.default_rng(0), itertools.cycle(dataset.queries)
    edit_count = int(EDITED_FRACTION * row_count) // ROWS_PER_EDIT
    vectors = resample_rows(dataset.items, row_count + edit_count * ROWS_PER_EDIT, rng)
    new_vectors = np.split(vectors[row_count:], edit_count)
    rows = rng.permutation(row_count) if case.replaces_rows else np.arange(row_count, len(vectors))
    edited_rows = np.split(rows[: edit_count * ROWS_PER_EDIT], edit_count)
    index = NearestNeighbor(vectors[:row_count], ids=np.arange(row_count) * case.id_stride)
    index.optimize()
    steady_seconds = statistics.mean(
        time_call(index.search, next(queries), K).seconds for _ in range(STEADY_QUERY_COUNT)
    )

    edit_seconds, query_seconds, answers = [], [], []
    edit = index.upsert if case.replaces_rows else index.add
    for batch, batch_rows in zip(new_vectors, edited_rows, strict=True):
        edit_seconds.append(time_call(edit, batch, batch_rows * case.id_stride).seconds)
        for query in itertools.islice(queries, queries_per_edit):
            seconds, neighbors = time_call(index.search, query, K)
            query_seconds.append(seconds)
        answers.append((query, neighbors.ids // case.id_stride))

    item_count = row_count
    for step, (batch, batch_rows) in enumerate(zip(new_vectors, edited_rows, strict=True)):
        vectors[batch_rows], item_count = batch, max(item_count, batch_rows.max() + 1)
        if (edit_count - 1 - step) % max(edit_count // CHECKED_ANSWER_COUNT, 1) == 0:
            check_answer(vectors[:item_count], *answers[step])
    slowdown = statistics.mean(query_seconds) / steady_seconds
    is_met = slowdown <= MAX_SLOWDOWN and max(edit_seconds) <= MAX_EDIT_SECONDS
    return (
        f"| {case.name} | {1e3 * steady_seconds:.2f} ms | {slowdown:.2f}x "
        f"| {1e3 * max(query_seconds):.0f} ms | {1e3 * statistics.median(edit_seconds):.2f} ms "
        f"| {1e3 * max(edit_seconds):.0f} ms | {'met' if is_met else 'missed'} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="minilm", choices=data.BUILDERS)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--queries-per-edit", type=int, default=4)
    arguments = parser.parse_args()
    dataset = data.load_dataset(arguments.data)
    print(f"{machine.describe()}. {arguments.rows:,} rows resampled from {arguments.data}:\n")
    print("| Edits | Steady query | Mean query | Max query | Median edit | Max edit | Target |")
    print("|---" * 7 + "|")
    for case in CASES:
        print(run_case(case, dataset, arguments.rows, arguments.queries_per_edit), flush=True)


if __name__ == "__main__":
    main()
