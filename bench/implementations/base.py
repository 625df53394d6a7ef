"""The interface that the runner needs of an implementation, and functions that the peers share."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from bench.cases import BenchmarkCase
from bench.machine import CORES


@functools.cache
def _get_thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def describe_blas(directory_name: str) -> str:
    """The BLAS whose path contains ``directory_name``, and the kernel that it selected."""
    pools = [pool for pool in _get_thread_pools().info() if pool["user_api"] == "blas"]
    bundled = [pool for pool in pools if directory_name in pool["filepath"]] or pools
    return ", ".join(
        f"{pool['internal_api']} {pool['version']} {pool.get('architecture')}" for pool in bundled
    )


def compute_squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def select_smallest(costs: np.ndarray, k: int) -> np.ndarray:
    """The column indexes of each row's ``k`` smallest costs, in ascending order of cost."""
    if k == 1:
        return costs.argmin(1)[:, None]
    if 2 * k > costs.shape[1]:
        return costs.argsort(1)[:, :k]
    if costs.shape[1] > 10_000:  # Row by row, argpartition's output stays in the cache.
        ids = np.array([row.argpartition(k - 1)[:k].copy() for row in costs])
    else:
        ids = costs.argpartition(k - 1)[:, :k]
    rows = np.arange(len(costs))[:, None]
    return ids[rows, costs[rows, ids].argsort()]


def select_first_per_label(ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return ids[np.sort(np.unique(labels[ids], return_index=True)[1])]


class Implementation:
    """An adapter for one library's index. The constructor is timed only by the build operations.

    ``search(queries, k)`` returns ids, best first. An implementation needs the other methods that
    the operations call only if a case of that operation names it.
    """

    package = "numpy"
    probe_batch_size = 0  # If larger batches are no faster per query, the size at which to probe.
    accepts_1d_query = False  # A single query is passed as [d], not [1, d].

    def __init__(self, items: np.ndarray, case: BenchmarkCase) -> None:
        self.items, self.measure = items, case.data.measure
        self.method = ""

    def normalize_if_cosine(self, vectors: np.ndarray) -> np.ndarray:
        if self.measure != "cosine":
            return vectors
        return vectors / np.sqrt(compute_squared_norms(vectors))[:, None]

    def list_methods(self, case: BenchmarkCase) -> list[str]:
        """The algorithm variants for ``case``. The runner probes each, and times the fastest."""
        return [""]

    def list_configurations(self, case: BenchmarkCase) -> list[tuple[str, int]]:
        """Each (method, thread count) to probe."""
        thread_counts = [case.threads or CORES]
        # One thread can be faster only for a small batch, where waking threads is significant.
        if not case.threads and CORES > 1 and 0 < case.batch_size <= 16:
            thread_counts.append(1)
        return [(method, count) for count in thread_counts for method in self.list_methods(case)]

    def configure(self, method: str, threads: int) -> None:
        self.method, self.threads = method, threads
        _get_thread_pools().limit(limits=threads)

    def rebuild(self, items: np.ndarray, case: BenchmarkCase) -> Self:
        """Returns a new index of ``items`` that uses the same method."""
        index = type(self)(items, case)
        index.method = self.method
        return index

    def search_without_index(
        self, items: np.ndarray, case: BenchmarkCase, queries: np.ndarray
    ) -> Any:
        return self.rebuild(items, case).search(queries, case.k)

    def prepare_cursors(self, queries: np.ndarray, depth: int, k: int) -> Callable[[Any], Any]:
        """Returns a function from a batch's index to the cursor after its best ``depth`` items."""
        return lambda _: depth

    def search_page(self, queries: np.ndarray, cursor: Any, k: int) -> Any:
        return self.search(queries, cursor + k)[:, cursor:]

    def describe_kernel(self) -> str:
        """The instruction set and BLAS kernel in use, as the library itself reports them."""
        return describe_blas("numpy")

    def describe_library(self) -> str:
        return f"{self.package} {version(self.package)}: {self.describe_kernel()}"

    def close(self) -> None:
        """Releases the processes and caches that the index owns."""
