"""The items and queries of a `DataSpec`, which are built once and then mapped from the cache."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.cache import CACHE_DIRECTORY, write_atomically
from bench.cases import DataSpec
from bench.data import Dataset, load_dataset

DERIVED_DIRECTORY = CACHE_DIRECTORY / "derived"


def _generate_arrays(data: DataSpec) -> Dataset:
    source, row_count, rng = data.source, data.row_count, np.random.default_rng(2)
    sample = rng.random if source == "uniform" else rng.standard_normal
    vectors = sample((data.query_count + row_count, data.dim), np.float32)
    queries, items = vectors[: data.query_count], vectors[data.query_count :]
    if source == "far_clusters":
        vectors *= 0.1
        vectors += rng.choice([-1000, 1000], (len(vectors), 1))
    elif source == "huge_column":
        vectors[:, 0] *= 10_000
    elif source == "duplicates":
        items = items[rng.integers(max(row_count // 2000, 2), size=row_count)]
    elif source == "zero_rows":  # In high dimensions, they tie as every query's nearest items.
        items[rng.random(row_count) < 0.5] = 0
    elif source == "half_duplicates":
        items[rng.random(row_count) < 0.5] = items[0]
    elif source == "clustered":  # 100 clusters of unequal widths in the unit cube.
        cluster = rng.integers(100, size=len(vectors))
        vectors *= rng.uniform(0.01, 0.04, (100, 1))[cluster]
        vectors += rng.random((100, data.dim))[cluster]
    elif source in ("sorted", "shuffled"):
        # The queries differ, but so little that one item order is the worst case for all of them.
        queries = queries[0] + 0.001 * queries
        if source == "sorted":
            items = items[np.argsort(items @ queries[0])]
    elif source not in ("normal", "uniform"):
        raise ValueError(f"source {source!r} is not the name of a generator")
    return Dataset(items, queries)


def _round_to_dtype(vectors: np.ndarray, dtype: str) -> np.ndarray:
    """Values that ``dtype`` represents exactly, stored as floats so that any peer accepts them."""
    if dtype == "bfloat16":
        return (vectors.view(np.uint32) & 0xFFFF0000).view(np.float32)
    if dtype == "int8":  # The components of a MiniLM vector stay within about ±0.3.
        vectors = np.clip(np.rint(vectors * 400), -127, 127)
    if dtype == "float64":  # Randomize the low bits, so that float32 cannot represent the values.
        return vectors * (1 + 1e-8 * np.random.default_rng(3).random(vectors.shape))
    return vectors.astype(dtype, copy=False).astype(np.float32, copy=False)


def _build_arrays(data: DataSpec) -> Dataset:
    if data.dim:
        items, queries = _generate_arrays(data)
    elif data.similar_queries:
        items, queries = load_mapped(replace(data, similar_queries=False))
        queries = queries[0] + 0.01 * (queries - queries[0])
    elif data.source == "fashion_pca50":
        items, queries = load_mapped(replace(data, source="fashion"))
        mean = items.mean(0)
        axes = np.linalg.eigh(np.cov(items[::5].T))[1][:, :-51:-1].astype(np.float32)
        items, queries = (items - mean) @ axes, (queries - mean) @ axes
    elif data.source == "drifting":
        items, queries = map(np.array, load_mapped(replace(data, source="minilm")))
        items[:1000] += 1  # Their norm becomes twenty times that of the later rows.
    elif data.dtype != "float32":
        items, queries = load_mapped(replace(data, dtype="float32"))
    elif data.row_count:
        items, queries = load_mapped(replace(data, row_count=0))
        items = items[: data.row_count]
    else:
        items, queries = load_dataset(data.source)
    return Dataset(_round_to_dtype(items, data.dtype), _round_to_dtype(queries, data.dtype))


def _format_file_stem(data: DataSpec) -> str:
    stem = f"{data.source}-{data.row_count}-{data.dim}-{data.dtype}-{data.query_count}"
    return stem + "-similar" * data.similar_queries


def get_paths(data: DataSpec) -> list[Path]:
    """The cache files of the items and of the queries."""
    return [DERIVED_DIRECTORY / f"{_format_file_stem(data)}-{part}.npy" for part in Dataset._fields]


def load_mapped(data: DataSpec) -> Dataset:
    paths = get_paths(data)
    if not all(path.exists() for path in paths):
        for path, array in zip(paths, _build_arrays(data), strict=True):
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, array)
    return Dataset(*(np.asarray(np.load(path, mmap_mode="r")) for path in paths))


@functools.lru_cache(maxsize=1)
def load_resident(data: DataSpec) -> Dataset:
    """Copies in anonymous memory. A mapped file's small pages would slow a peer that borrows it."""
    return Dataset(*map(np.array, load_mapped(data)))


def load_or_compute(
    data: DataSpec, name: str, compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The arrays that ``compute`` returns, cached on disk under ``data`` and ``name``."""
    file_name = f"{_format_file_stem(data)} {data.measure} {name}.npz".replace(" ", "-")
    path = DERIVED_DIRECTORY / file_name
    if not path.exists():
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, **compute())
    with np.load(path) as archive:
        return dict(archive)
