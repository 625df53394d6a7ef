"""Re-entrancy, threads and memory use of the Numba backend's Python code.

Signal handlers and finalizers can run between any two of its lines.
"""

import contextlib
import faulthandler
import functools
import itertools
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from oracle import assert_same
from scanner_checks import Problem, make_problem, make_scanner
from support import (
    call_at_line,
    linux_only,
    lower_resource_limit,
    make_gaussian,
    read_memory_status,
    run_forked,
    run_isolated,
)

from exactknn._backends.numba import kernels, pool, scan
from exactknn._backends.numba.reductions import base, selection, top_k

DRIVER_FILES = [module.__file__ for module in (pool, scan, base, selection, top_k)]


def make_two_chunk_problem():
    """Large enough for a scan to use a worker."""
    return make_problem(2100, 64, 4, "l2", ties=False)


def search_top_3(scanner, problem):
    return scanner.search_top_k(problem.queries, 3, None, None)[:2]


def reenter_and_interrupt_at_every_line():
    faulthandler.dump_traceback_later(300, exit=True)
    problem, nested_results = make_two_chunk_problem(), []
    search = functools.partial(search_top_3, make_scanner("numba", problem), problem)

    def raise_interrupt():
        raise KeyboardInterrupt

    expected = search()
    for line_number in itertools.count(1):
        with call_at_line(line_number, lambda: nested_results.append(search()), *DRIVER_FILES):
            assert_same(search(), expected)
        if not nested_results:
            break
        assert_same(nested_results.pop(), expected)
    assert line_number > 50
    for line_number in range(1, 50):
        with (
            pytest.raises(KeyboardInterrupt),
            call_at_line(line_number, raise_interrupt, *DRIVER_FILES),
        ):
            search()
        assert_same(search(), expected)


def test_search_can_be_reentered_or_interrupted_at_any_line():
    run_isolated(reenter_and_interrupt_at_every_line)


def test_call_from_inside_the_compiler_uses_no_worker():
    thread_ids, worker_joined = set(), threading.Event()

    def record_thread(tasks):
        thread_ids.add(threading.get_ident())
        if len(thread_ids) > 1:
            worker_joined.set()
        worker_joined.wait(0.2)

    with global_compiler_lock:
        pool.run_tasks(record_thread, range(4), 2, None)
    assert thread_ids == {threading.get_ident()}


def search_with_address_space_for_only_a_stack():
    problem, stack_bytes = make_two_chunk_problem(), 2**21
    expected = search_top_3(make_scanner("numba", problem, threads=1), problem)
    scanner = make_scanner("numba", problem)
    threading.stack_size(stack_bytes)

    def search_under_limit(free_bytes):
        signal.alarm(60)
        with (
            lower_resource_limit("RLIMIT_AS", read_memory_status("VmSize") + free_bytes),
            contextlib.suppress(MemoryError),
        ):
            assert_same(search_top_3(scanner, problem), expected)
            time.sleep(0.01)  # Lets a worker that fails during startup write to stderr.
        assert_same(search_top_3(scanner, problem), expected)

    for free_bytes in range(stack_bytes, stack_bytes + 2**16, 2**12):
        assert run_forked(functools.partial(search_under_limit, free_bytes)) == 0


@linux_only
def test_search_succeeds_when_worker_start_fails():
    run_isolated(search_with_address_space_for_only_a_stack)


def create_scanner_of_duplicates(row_count):
    problem = Problem(np.ones((row_count, 2), np.float32), np.ones((1, 2)), "l2")
    return make_scanner("numba", problem)


def measure_peak_memory(function):
    """Returns the result of ``function()``, and its peak allocation in bytes."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_find_pairs_does_not_hold_its_results_twice():
    create_scanner_of_duplicates(3).find_pairs(0, 10, None, None)  # Compiles the kernels.
    (*columns, _), peak_bytes = measure_peak_memory(
        lambda: create_scanner_of_duplicates(2500).find_pairs(0, 10**7, None, None)
    )
    assert_same(columns[:2], np.triu_indices(2500, 1))
    assert peak_bytes < 1.5 * sum(column.nbytes for column in columns)


def test_compute_ranks_does_not_store_the_better_rows():
    scanner, queries = create_scanner_of_duplicates(50_000), make_gaussian(128, 2)
    last_ids = np.full((128, 1), 49_999)
    scores, _ = scanner.compute_scores(queries, last_ids, None)
    scanner.compute_ranks(queries[:1], last_ids[:1], scores[:1], None, None)  # Compiles.
    (ranks, _), peak_bytes = measure_peak_memory(
        lambda: scanner.compute_ranks(queries, last_ids, scores, None, None)
    )
    assert_same([ranks], [last_ids])
    assert peak_bytes < 8 * ranks.sum() / 1.5


def test_find_components_does_not_rescore_connected_duplicates(monkeypatch):
    scan_rows, candidate_counts = kernels.scan_rows, []

    def scan_and_count(*arguments):
        candidate_count = scan_rows(*arguments)
        candidate_counts.append(candidate_count)
        return candidate_count

    monkeypatch.setattr(kernels, "scan_rows", scan_and_count)
    lowest_ids = create_scanner_of_duplicates(5000).find_components(0, None, None)
    assert_same([lowest_ids], [np.zeros(5000, np.int64)])
    assert 5000 < sum(candidate_counts) <= 128 * 5000
