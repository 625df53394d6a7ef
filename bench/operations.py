"""The timed operations. Each returns the ids that it found for the checked queries, if any."""

import itertools
import math
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench import arrays, oracle
from bench.case_timer import CaseTimer
from bench.oracle import CHECKED_QUERY_COUNT
from bench.timing import time_call

READER_COUNT = 8
WRITE_INTERVAL_SECONDS = 0.01


def _split_queries(timer: CaseTimer, batch_size: int) -> list[slice | int]:
    """Consecutive batches of the queries, as indexes into the query array."""
    batch_count = min(len(timer.queries) // batch_size, 1000)
    if timer.case.batch_size == 1 and timer.implementation.accepts_1d_query:
        return list(range(batch_count))
    return [slice(batch * batch_size, (batch + 1) * batch_size) for batch in range(batch_count)]


def time_query_batches(timer: CaseTimer, call, make_input=None, split_result=np.atleast_2d):
    """Times ``call(make_input(batch))``, where ``batch`` indexes the queries.

    The input is by default the queries themselves. ``split_result`` gives one answer per query.
    """
    batch_size, make_input = timer.case.batch_size, make_input or timer.queries.__getitem__
    probe_size = timer.implementation.probe_batch_size or max(batch_size // 8, 128)
    # A probe scores at least 2**18 pairs, so that a call's fixed cost cannot inflate the estimate.
    probe_size = min(batch_size, max(probe_size, 2**18 // len(timer.items)))
    inputs, probe_inputs = (
        [make_input(batch) for batch in _split_queries(timer, size)]
        for size in (batch_size, probe_size)
    )
    first_result = timer.time_repeatedly(call, inputs, probe_inputs, batch_size / probe_size)
    if first_result is None:
        return None
    results = [first_result, *map(call, inputs[1 : math.ceil(CHECKED_QUERY_COUNT / batch_size)])]
    return [answer for result in results for answer in split_result(result)[:CHECKED_QUERY_COUNT]]


def time_search(timer: CaseTimer):
    case, search, k = timer.case, timer.implementation.search, timer.case.k
    truth = oracle.load_ground_truth(case)
    if case.exclude_count:
        return time_query_batches(
            timer,
            lambda arguments: search(arguments[0], k, exclude=arguments[1]),
            lambda batch: (timer.queries[batch], truth["exclude"][batch]),
        )
    filters = {"allow": truth["allow"]} if case.allow_fraction else {}
    return time_query_batches(timer, lambda queries: search(queries, k, **filters))


def time_find(timer: CaseTimer):
    """``find_nearest_neighbors``, without the adapter's own call in the timed region."""
    find, k = timer.implementation.find_nearest_neighbors, timer.case.k
    return time_query_batches(timer, lambda query: find(query, k))


def time_knn(timer: CaseTimer):
    search = timer.implementation.search_without_index
    return time_query_batches(timer, lambda queries: search(timer.items, timer.case, queries))


def _get_threshold(timer: CaseTimer) -> float:
    max_cost = oracle.load_ground_truth(timer.case)["max_cost"]
    return float(oracle.convert_cost_to_score(max_cost, timer.case.data.measure))


def time_threshold(timer: CaseTimer):
    threshold = _get_threshold(timer)
    return time_query_batches(
        timer,
        lambda queries: timer.implementation.search_threshold(queries, threshold),
        split_result=lambda result: np.split(result[1], result[0][1:-1].astype(np.int64)),
    )


def _get_paired_ids(timer: CaseTimer, pairs):
    """For each checked row, the second ids of the pairs in which it is first."""
    rows = oracle.load_ground_truth(timer.case)["rows"]
    return pairs and [pairs[1][pairs[0] == row] for row in rows]


def time_pairs(timer: CaseTimer):
    threshold = _get_threshold(timer)
    pairs = timer.time_once(lambda: timer.implementation.find_pairs(threshold))
    return _get_paired_ids(timer, tuple(pairs))


def _time_build_and_call(timer: CaseTimer, function):
    """Times the build plus ``function(index)``.

    Configurations are probed on a sample. Its time is scaled linearly, which is a lower bound.
    """
    sample = timer.items[: min(len(timer.items) // 12, 30_000)]
    return timer.time_repeatedly(
        lambda items: function(timer.implementation.rebuild(items, timer.case)),
        inputs=[timer.items],
        probe_inputs=[sample],
        scale=len(timer.items) / len(sample),
        single_call_seconds=0.15,
    )


def time_build_and_graph(timer: CaseTimer):
    return _time_build_and_call(timer, lambda index: index.compute_graph(timer.case.k))


def time_build_and_pairs(timer: CaseTimer):
    threshold = _get_threshold(timer)
    pairs = _time_build_and_call(timer, lambda index: tuple(index.find_pairs(threshold)))
    return _get_paired_ids(timer, pairs)


def time_fit_graph(timer: CaseTimer):
    estimator = timer.implementation.make_estimator(n_neighbors=timer.case.k)
    graph = timer.time_once(lambda: estimator.fit(timer.items).kneighbors_graph(mode="distance"))
    return graph.indices.reshape(len(timer.items), -1)


def _build_index(timer: CaseTimer):
    return timer.implementation.rebuild(timer.items, timer.case)


def time_build(timer: CaseTimer):
    """Each index is freed inside the timed call, so that only one exists at a time."""
    _build_index(timer).close()  # So that at every size the timed builds reuse freed memory.
    timer.time_repeatedly(lambda _: _build_index(timer).close())


def time_build_and_ten_queries(timer: CaseTimer):
    accepts_1d_query = timer.implementation.accepts_1d_query
    queries = timer.queries[:10] if accepts_1d_query else timer.queries[:10, None]

    def build_and_search(_):
        index = _build_index(timer)
        return [np.ravel(index.search(query, timer.case.k)) for query in queries]

    return timer.time_repeatedly(build_and_search)


def _time_edits(timer: CaseTimer, edit, use_new_ids: bool):
    """The mean time of ``row_count / 7`` edits, which always include one rebuild by exactknn."""
    row_count, index = len(timer.items), _build_index(timer)
    if use_new_ids:
        ids = np.arange(row_count, 2 * row_count)
    else:
        ids = np.random.default_rng(5).permutation(row_count)
    edits = list(zip(itertools.cycle(timer.queries[:, None]), ids[: row_count // 7, None]))
    is_exactknn = index.package == "exactknn"
    is_linear_time = not (is_exactknn or use_new_ids)  # Faiss's removal is O(n): stop it early.

    def apply_edits():
        deadline = time.perf_counter() + timer.budget_seconds
        for edit_count, (vector, id_) in enumerate(edits, 1):
            edit(index, vector, id_)
            if is_linear_time and time.perf_counter() > deadline:
                return edit_count
        return len(edits)

    edit_count = timer.time_once(apply_edits)
    timer.record["seconds"] /= edit_count
    if is_exactknn:
        vector, id_ = edits[-1]
        nearest = index.search(vector[0], len(edits) // len(timer.queries) + 1)
        assert (id_[0] in nearest) == (id_[0] in index.index) == (timer.case.operation != "remove")


def time_add(timer: CaseTimer):
    _time_edits(timer, lambda index, vector, ids: index.add(vector, ids), use_new_ids=True)


def time_upsert(timer: CaseTimer):
    _time_edits(timer, lambda index, vector, ids: index.upsert(vector, ids), use_new_ids=False)


def time_remove(timer: CaseTimer):
    _time_edits(timer, lambda index, _, ids: index.remove(ids), use_new_ids=False)


def time_serve(timer: CaseTimer):
    """Seconds per query, over all readers, while a writer adds rows that no query should return."""
    queries, k = [timer.queries[batch] for batch in _split_queries(timer, 1)], timer.case.k
    distant_row = -timer.queries[:CHECKED_QUERY_COUNT].mean(0, keepdims=True)
    index, stop, answers = _build_index(timer).make_thread_safe(), threading.Event(), {}
    index.add(distant_row)  # The first add reallocates the storage.
    index.search(queries[0], k)

    def run_reader(first_row):
        latencies = []
        for row in itertools.cycle(range(first_row, len(queries), READER_COUNT)):
            seconds, answers[row] = time_call(index.search, queries[row], k)
            latencies.append(seconds)
            if stop.is_set():
                return latencies

    def run_service():
        with ThreadPoolExecutor(READER_COUNT) as pool:
            readers = [pool.submit(run_reader, first_row) for first_row in range(READER_COUNT)]
            deadline = time.perf_counter() + 10 * timer.budget_seconds
            try:
                while time.perf_counter() < deadline:
                    index.add(distant_row)
                    time.sleep(WRITE_INTERVAL_SECONDS)
            finally:
                stop.set()
        return np.concatenate([reader.result() for reader in readers])

    latencies = timer.time_once(run_service)
    timer.record["seconds"] /= len(latencies)
    timer.record["p99"] = float(np.quantile(latencies, 0.99))
    return [np.ravel(answers[row]) for row in range(CHECKED_QUERY_COUNT)]


def time_warm_up(timer: CaseTimer):
    """Sends sequential queries to a new index, which optimizes itself in the background.

    Records the steady-state latency, the time until within 1.2x of it, and the maximum latency.
    """
    index = _build_index(timer)

    def run_queries():
        latencies, deadline = [], time.perf_counter() + 25 * timer.budget_seconds
        for query in itertools.cycle(timer.queries):
            if time.perf_counter() > deadline:
                return np.array(latencies)
            latencies.append(time_call(index.search, query, timer.case.k).seconds)

    latencies = timer.time_once(run_queries)
    # Each window includes every query, so that the medians are comparable.
    windows = np.array_split(latencies, max(len(latencies) // len(timer.queries), 1))
    medians = np.array([np.median(window) for window in windows])
    slow_windows = windows[: np.argmax(medians <= 1.2 * medians[-1])]
    timer.record |= {
        "seconds": medians[-1],
        "max_latency": latencies.max(),
        "warm_up_seconds": float(sum(window.sum() for window in slow_windows)),
    }
    return index.search(timer.queries[:CHECKED_QUERY_COUNT], timer.case.k)


def time_load(timer: CaseTimer):
    """Loads from the page cache, so that disk reads do not hide the cost of validation."""
    with tempfile.TemporaryDirectory(dir=arrays.DERIVED_DIRECTORY) as directory:
        path = Path(directory) / "saved"
        timer.implementation.save(path)
        loaded = timer.time_repeatedly(lambda _: timer.implementation.load(path))
    if hasattr(loaded, "search"):
        return loaded.search(timer.queries[:CHECKED_QUERY_COUNT], timer.case.k).ids
    return None


def time_import(timer: CaseTimer):
    code = (
        "import numpy, time; start = time.perf_counter(); import exactknn; "
        "print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", code]
    times = timer.time_once(lambda: [float(subprocess.check_output(command)) for _ in range(5)])
    timer.record["seconds"] = float(np.median(times))
