"""Concurrent single queries share one scan."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn._api import batching

ITEMS, QUERIES = make_gaussian(2000, 16), make_gaussian(6, 16)


class BlockingScanner:
    """Blocks scans until ``resume`` is set, and records how many queries each scan has."""

    def __init__(self, scanner):
        self.scanner, self.resume, self.batch_sizes = scanner, threading.Event(), []

    def search_top_k(self, queries, *args):
        self.batch_sizes.append(len(np.atleast_2d(queries)))
        self.resume.wait()
        return self.scanner.search_top_k(queries, *args)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def search_during_scan(build, monkeypatch):
    """Searches for query i with k = i + 1. All but the first arrive while the first is scanned."""
    monkeypatch.setattr(batching, "MIN_BATCHED_VALUES", 0)
    monkeypatch.setattr(batching, "_WAIT_TIMEOUT_SECONDS", None)
    monkeypatch.setattr(batching, "count_usable_cpus", lambda: 1)
    index = build(ITEMS)
    scanner = index._search_engine.store.snapshot.scanner = BlockingScanner(
        index._search_engine.store.snapshot.scanner
    )

    def search(queries):
        with ThreadPoolExecutor(len(queries)) as pool:
            try:
                futures = [pool.submit(index.search, queries[0], 1)]
                wait_until(lambda: scanner.batch_sizes)
                futures += [pool.submit(index.search, q, k) for k, q in enumerate(queries[1:], 2)]
                wait_until(lambda: len(index._search_engine.batcher._waiting) == len(queries) - 1)
            finally:
                scanner.resume.set()
        return futures, scanner.batch_sizes

    return search


def test_waiting_queries_of_one_dtype_are_batched(search_during_scan):
    queries = [*QUERIES[:4], QUERIES[4:5], np.float64(QUERIES[5]) / 3]
    futures, batch_sizes = search_during_scan(queries)
    assert sorted(batch_sizes) == [1, 1, 4]
    for k, (future, query) in enumerate(zip(futures, queries, strict=True), 1):
        assert_same(future.result(), oracle.search(ITEMS, query, k, "cosine"))


def test_invalid_query_in_a_batch_fails_only_its_own_caller(search_during_scan):
    futures, _ = search_during_scan([*QUERIES, QUERIES[0] * np.nan])
    with pytest.raises(ValueError, match="row 0 of queries"):
        futures.pop().result()
    for k, (future, query) in enumerate(zip(futures, QUERIES, strict=True), 1):
        assert_same(future.result(), oracle.search(ITEMS, query, k, "cosine"))
