"""The process that times one version. It serves pickled method calls on stdin and stdout.

It runs on any version of exactknn, so it uses only public names and `set_automatic_optimization`.
"""

import hashlib
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import exactknn
from bench import arrays, machine, oracle
from bench.cases import EDIT_OPERATIONS, BenchmarkCase
from bench.internals import set_automatic_optimization
from bench.timing import Measurement


class Workload(NamedTuple):
    call: Callable[[Any], Any]  # The timed function.
    inputs: Sequence[Any] = (None,)  # Its arguments, which are used in rotation.
    get_answer: Callable[[Any], Sequence[Any]] = tuple  # From its result to the compared arrays.
    setup: Callable[[Any], Any] | None = None  # Untimed: from an input to the actual argument.


def _make_edit_workload(case: BenchmarkCase) -> Workload:
    """Single-row edits, with no id used twice."""
    items, queries = arrays.load_mapped(case.data)
    index = exactknn.NearestNeighbor(items, case.data.measure)
    ids = np.random.default_rng(5).permutation(len(items))[: len(queries), None]
    if case.operation == "add":
        ids = len(items) + np.arange(len(ids))[:, None]
    edits = {
        "add": lambda edit: index.add(*edit),
        "upsert": lambda edit: index.upsert(*edit),
        "remove": lambda edit: index.remove(edit[1]),
    }
    return Workload(
        edits[case.operation],
        list(zip(np.array(queries)[: len(ids), None], ids, strict=True)),
        lambda _: (np.sort(index.ids), *index.search(queries[:2])),
    )


class Worker:
    def __init__(self) -> None:
        self._index = self._index_data = self._workload = None
        self._is_optimized, self._call_count = False, 0

    def describe_install(self) -> tuple[str, str]:
        """The package's directory, and its default backend."""
        return exactknn.__path__[0], exactknn.NearestNeighbor([[1.0]]).backend

    def prepare_case(self, case: BenchmarkCase) -> None:
        self._workload = None  # Frees its index before the next is built.
        # Restores the default outside the timed calls, for a version whose flag is process-wide.
        set_automatic_optimization(exactknn.NearestNeighbor([[1.0]]), True)
        is_edit = case.operation in EDIT_OPERATIONS
        self._workload = _make_edit_workload(case) if is_edit else self._make_workload(case)
        self._call_count = 0

    def time_calls(self, call_count: int) -> Measurement:
        """The mean seconds of the workload's next calls, and a digest of the last one's answer."""
        call, inputs, get_answer, setup = self._workload
        seconds = 0.0
        for index in range(self._call_count, self._call_count + call_count):
            result = argument = None  # Frees the previous ones outside the timed region.
            argument = inputs[index % len(inputs)]
            if setup:
                argument = setup(argument)
            start = time.perf_counter()
            result = call(argument)
            seconds += time.perf_counter() - start
        self._call_count += call_count
        digest = hashlib.sha256()
        for array in get_answer(result):
            digest.update(f"{array.dtype} {array.shape}".encode() + array.tobytes())
        return Measurement(seconds / call_count, digest.hexdigest())

    def _get_shared_index(self, case: BenchmarkCase) -> exactknn.NearestNeighbor:
        """Reuses the previous case's index if it has the same data, optimizing it if needed."""
        if case.data != self._index_data or (self._is_optimized and not case.optimized):
            self._index = None  # So that only one exists at a time.
            items = arrays.load_mapped(case.data).items
            self._index = exactknn.NearestNeighbor(items, case.data.measure)
            self._index_data, self._is_optimized = case.data, False
        set_automatic_optimization(self._index, False)
        if case.optimized and not self._is_optimized:
            self._index.optimize()
            self._is_optimized = True
        return self._index

    def _make_workload(self, case: BenchmarkCase) -> Workload:
        items, queries = arrays.load_mapped(case.data)
        queries, measure, k, size = np.array(queries), case.data.measure, case.k, case.batch_size
        if size > 1:
            starts = range(0, len(queries) - size + 1, size)
            batches = [queries[start : start + size] for start in starts]
        else:
            batches = list(queries)

        def build_index(_=None):
            return exactknn.NearestNeighbor(items, measure)

        def search_sample(index):
            return index.search(queries[0], k)

        def optimize_index(index):
            index.optimize()
            return index

        def evict_caches(batch):
            machine.evict_caches()
            return batch

        match case.operation:
            case "find":
                find = self._get_shared_index(case).find_nearest_neighbors
                return Workload(lambda query: find(query, k), batches, lambda ids: [ids])
            case "search":
                search = self._get_shared_index(case).search
                allow = oracle.make_allow_mask(case, len(items)) if case.allow_fraction else None
                setup = evict_caches if case.cold else None
                return Workload(lambda batch: search(batch, k, allow=allow), batches, setup=setup)
            case "knn":
                return Workload(lambda batch: exactknn.knn(items, batch, k, measure), batches)
            case "build":
                return Workload(build_index, get_answer=search_sample)
            case "first_query":
                return Workload(search_sample, setup=build_index)
            case "optimize":
                return Workload(optimize_index, get_answer=search_sample, setup=build_index)
            case "build_and_search":
                return Workload(lambda batch: build_index().search(batch, k), batches)
            case "build_and_graph":
                return Workload(lambda _: build_index().neighbors_of(k=k))
        raise ValueError(f"operation {case.operation!r} has no workload")


def main() -> None:
    worker, requests, responses = Worker(), sys.stdin.buffer, sys.stdout.buffer
    while requests.peek(1):
        method_name, arguments = pickle.load(requests)
        pickle.dump(getattr(worker, method_name)(*arguments), responses)
        responses.flush()


if __name__ == "__main__":
    main()
