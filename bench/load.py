"""Times a restart: ``python -m bench.load`` loads an optimized index, beside ``np.load``.

The items are synthetic, with a decaying spectrum like that of text embeddings. The time of a load
depends on the size of the file, and not on its values. All files are read from the page cache.
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path

import numpy as np

from bench import machine
from bench.cache import CACHE_DIRECTORY
from bench.formatting import format_duration, format_table, format_verdict
from bench.timing import time_call
from exactknn import NearestNeighbor

QUERY_COUNT, ROUND_COUNT = 50, 7
CHUNK_ROWS = 2**16
HEADER = ("Call", "Time", "Over np.load", "Target", "First queries, each", "Private memory")


def generate_vectors(row_count: int, dim: int, decay: float) -> np.ndarray:
    """Gaussian rows whose deviation along axis j is ``(1 + j) ** -decay``, randomly rotated."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
    transform = np.float32((1.0 + np.arange(dim))[:, None] ** -decay * axes)
    vectors = np.empty((row_count, dim), np.float32)
    for chunk in np.split(vectors, range(CHUNK_ROWS, row_count, CHUNK_ROWS)):
        np.matmul(rng.standard_normal(chunk.shape, np.float32), transform, out=chunk)
    return vectors


def search_each(index: NearestNeighbor, queries: np.ndarray) -> list[list[int]]:
    return [index.find_nearest_neighbors(query).tolist() for query in queries]


def measure_load(load, queries: np.ndarray, expected_ids) -> tuple[float, float, int]:
    """The time of ``load``, that of each of the first queries, and the private memory."""
    machine.reset_peak_memory()
    memory_before = machine.get_resident_bytes("RssAnon")
    load_seconds, loaded = time_call(load)
    private_bytes = machine.get_resident_bytes("RssAnon") - memory_before
    if isinstance(loaded, np.ndarray):
        return load_seconds, 0, private_bytes
    query_seconds, ids = time_call(search_each, loaded, queries)
    if ids != expected_ids:
        raise SystemExit("the loaded index gave other results than the saved one")
    return load_seconds, query_seconds / len(queries), private_bytes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.load", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=384)
    parser.add_argument("--decay", type=float, default=0.5, help="the exponent of the spectrum")
    arguments = parser.parse_args()
    vectors = generate_vectors(arguments.rows + QUERY_COUNT, arguments.dim, arguments.decay)
    queries, items = vectors[:QUERY_COUNT], vectors[QUERY_COUNT:]
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        npy_path, plain_path, path = (Path(directory, name) for name in ("a.npy", "b", "c"))
        np.save(npy_path, items)
        index = NearestNeighbor(items, copy=False)
        index.save(plain_path)
        index.optimize()
        index.save(path)
        expected_ids = search_each(index, queries)
        load_index = functools.partial(functools.partial, NearestNeighbor.load)
        cases = {  # The function, and its target as a multiple of the time of np.load.
            "`np.load`": (functools.partial(np.load, npy_path), None),
            "Optimized": (load_index(path), 2),
            "Optimized, `mmap=True`": (load_index(path, mmap=True), 1),
            "Not optimized": (load_index(plain_path), None),
            "Not optimized, `mmap=True`": (load_index(plain_path, mmap=True), None),
        }
        measurements, steady_times = {name: [] for name in cases}, []
        for _ in range(ROUND_COUNT):  # Interleaved, so that drift affects every case alike.
            steady_times.append(time_call(search_each, index, queries).seconds / QUERY_COUNT)
            for name, (load, _) in cases.items():
                measurements[name].append(measure_load(load, queries, expected_ids))
        size_ratio = path.stat().st_size / npy_path.stat().st_size
    medians = {name: np.median(values, axis=0) for name, values in measurements.items()}
    rows = []
    for name, (seconds, query_seconds, private_bytes) in medians.items():
        ratio, target = seconds / medians["`np.load`"][0], cases[name][1]
        rows.append(
            [
                name,
                format_duration(seconds),
                f"{ratio:.2f}x",
                f"{target}x: {format_verdict(ratio <= target)}" if target else "",
                format_duration(query_seconds) if query_seconds else "",
                f"{private_bytes / 1e6:,.0f} MB",
            ]
        )
    print(f"{machine.describe()}, {index.backend}. {len(index):,} x {index.dim} synthetic rows.")
    print(f"The optimized file is {size_ratio:.2f} times the size of the .npy file.")
    print(f"A query took {format_duration(statistics.median(steady_times))} before the save.\n")
    print(format_table(HEADER, rows))


if __name__ == "__main__":
    main()
