"""Fork, idle CPU use, exit and resource exhaustion, each tested in a new interpreter."""

import ctypes
import faulthandler
import functools
import os
import platform
import signal
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import (
    core_and_numba,
    linux_only,
    lower_resource_limit,
    make_gaussian,
    needs_fork,
    read_memory_status,
    run_forked,
    run_isolated,
)
from workload import Workload, run_repeatedly

from exactknn import NearestNeighbor, available_backends


def make_index_factory(backend, threads=2):
    return functools.partial(NearestNeighbor, backend=backend, threads=threads)


def fork_while_threads_run(backend):
    workload = Workload(make_index_factory(backend))
    index = workload.index

    def run_child():
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(30)  # A hang becomes a traceback and an exit code.
        workload.read()
        index.upsert(workload.versions[0], workload.ids)
        assert_same(index.search(workload.queries), workload.answers[1])
        index.remove(workload.ids)
        assert_same(index.search(workload.queries), workload.answers[0])

    workload.read()
    assert (run_forked(run_child), index.backend) == (0, backend)
    with run_repeatedly(workload.read, workload.read, workload.write):
        for _ in range(8):
            assert run_forked(run_child) == 0


@needs_fork
def test_fork_after_a_search_and_during_searches_and_edits(backend):
    run_isolated(fork_while_threads_run, backend)


def assert_calls_import_no_modules(backend, path):
    index = make_index_factory(backend)(make_gaussian(600, 4))
    modules_before = set(sys.modules)
    index.search(np.ones(4), allow=[1, 2], exclude=[1])
    index.pairs(-1)
    index.remove(index.add(make_gaussian(600, 4)))
    index.save(path)
    NearestNeighbor.load(path, backend=backend).neighbors_of()
    assert set(sys.modules) == modules_before


def test_no_call_imports_a_module_whose_lock_a_forked_child_could_inherit(tmp_path):
    run_isolated(assert_calls_import_no_modules, available_backends()[0], str(tmp_path / "index"))


def search_from_many_threads_then_idle(backend):
    index, queries = (
        make_index_factory(backend, 3)(make_gaussian(20_000, 64)),
        make_gaussian(64, 64),
    )
    with run_repeatedly(*[lambda: index.search(queries)] * 6):
        index.search(queries)
        time.sleep(0.1)
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.02
    assert 2 <= len(os.listdir("/proc/self/task")) <= 3


@linux_only
def test_callers_share_one_pool_which_idles_without_cpu(backend):
    run_isolated(search_from_many_threads_then_idle, backend)


class SlowFinalizer:
    """Prolongs finalization, in which Python stops any other thread that requests the GIL."""

    def __init__(self):
        # During finalization, waiting for a lock raises PythonFinalizationError, and time.sleep
        # fails on Windows. The C library's sleep still works, and ctypes releases the GIL for it.
        if sys.platform == "win32":
            self.sleep = functools.partial(ctypes.windll.kernel32.Sleep, 300)
        else:
            self.sleep = functools.partial(ctypes.CDLL(None).usleep, 300_000)

    def __del__(self):
        self.sleep()


def leave_searches_running(backend):
    sys.modules["slow_finalizer"] = SlowFinalizer()
    items = make_gaussian(50_000, 128)
    index, started = make_index_factory(backend)(items), threading.Barrier(4)

    def search_forever(queries):
        index.search(items[0])
        started.wait()
        while True:
            index.search(queries)

    def search_after_the_main_thread_exits():
        threading.main_thread().join()
        print(index.search(items[7], 1).ids[0], index.backend)

    for queries in (items[0], items[:16], items):
        threading.Thread(target=search_forever, args=[queries], daemon=True).start()
    started.wait()
    threading.Thread(target=search_after_the_main_thread_exits).start()


def test_the_interpreter_exits_cleanly_with_searches_in_flight(backend):
    assert run_isolated(leave_searches_running, backend) == f"7 {backend}\n"


def run_out_of_memory_and_threads(backend):
    items = make_gaussian(40_000, 64)
    expected = oracle.search(items, items[:16], 10, "l2")
    index, many_threads_index = (
        make_index_factory(backend, threads)(items, "l2") for threads in (1, 64)
    )
    index.search(items[:16])
    with lower_resource_limit("RLIMIT_AS", read_memory_status("VmSize") + 2**25):
        for call in (
            lambda: index.add(np.broadcast_to(items[0], (10**6, 64))),
            lambda: index.search(items[:1000], None),
            lambda: index.search_threshold(items[:1000], np.inf),
        ):
            with pytest.raises(MemoryError):
                call()
        try:  # Stacks for 64 threads do not fit. The search may use fewer threads, or raise.
            result = many_threads_index.search(items[:16])
        except MemoryError, RuntimeError:
            result = None
    assert_same(result or many_threads_index.search(items[:16]), expected)
    assert_same(index.search(items[:16]), expected)
    assert index.add(items[0]).tolist() == [40_000]


@linux_only
def test_running_out_of_memory_or_threads_leaves_the_index_intact(backend):
    run_isolated(run_out_of_memory_and_threads, backend)


def search_a_large_batch(backend):
    items, queries = make_gaussian(100_000, 32), make_gaussian(2000, 32)
    index, tied_index = (
        make_index_factory(backend)(items),
        make_index_factory(backend)(np.ones((100_000, 2), np.float32)),
    )
    index.search(queries[:16])
    resident_before = read_memory_status("VmRSS")
    index.search(queries)
    tied_index.search(np.ones((64, 2)))
    assert read_memory_status("VmHWM") - resident_before < 64 * 2**20


@linux_only
@core_and_numba
def test_scratch_memory_is_bounded(backend):
    run_isolated(search_a_large_batch, backend)


def start_workers_under_an_address_space_limit(backend):
    import resource  # Not available on Windows.

    items = make_gaussian(40_000, 64)
    index, stack_size = (
        make_index_factory(backend)(items, "l2"),
        resource.getrlimit(resource.RLIMIT_STACK)[0],
    )
    expected = index.search(items[:16])

    def search_under_limit(free_bytes):
        with (
            lower_resource_limit("RLIMIT_AS", read_memory_status("VmSize") + free_bytes),
            suppress(MemoryError),
        ):
            assert_same(index.search(items[:16]), expected)

    for free_bytes in range(
        0, 2 * stack_size, stack_size // 16
    ):  # Each child starts its own workers.
        assert run_forked(functools.partial(search_under_limit, free_bytes)) == 0


@linux_only
@core_and_numba
def test_search_survives_a_worker_that_starts_with_no_free_address_space(backend):
    run_isolated(start_workers_under_an_address_space_limit, backend)


def find_pairs_of_duplicates(backend):
    index = make_index_factory(backend)(np.ones((4000, 8), np.float32), "l2")
    make_index_factory(backend)(make_gaussian(100, 8), "l2").pairs(1)
    resident_before = read_memory_status("VmRSS")
    pairs = index.pairs(0)
    assert len(pairs[0]) == 4000 * 3999 // 2
    assert (
        read_memory_status("VmHWM") - resident_before
        < 1.5 * sum(field.nbytes for field in pairs) + 2**25
    )


@linux_only
@core_and_numba
def test_pairs_need_little_more_memory_than_their_result(backend):
    run_isolated(find_pairs_of_duplicates, backend)


def allocate_after_a_search(backend):
    make_index_factory(backend)(make_gaussian(1000, 8)).search(make_gaussian(8))
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)
    is_mmapped_flag = 2  # glibc's IS_MMAPPED bit, in the size field that precedes a block.
    assert libc.malloc(2**23)[-1] & is_mmapped_flag


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="inspects glibc's allocator")
def test_a_search_does_not_raise_the_mmap_threshold_of_malloc():
    run_isolated(allocate_after_a_search, available_backends()[0])
