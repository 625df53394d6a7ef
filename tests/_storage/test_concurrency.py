"""Threads that search and edit one index at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
from oracle import assert_same
from support import make_gaussian
from workload import Workload, run_repeatedly


def test_edits_are_atomic_and_the_writer_is_not_starved(build):
    workload = Workload(build)
    with run_repeatedly(*[workload.read] * 4):
        while workload.edits < 20 or next(workload.turns) < 200 + workload.edits:
            workload.write()
    workload.read()


def test_searches_are_exact_during_additions(build):
    items = make_gaussian(6000, 384)
    scores = oracle.compute_scores(items, items[-1], "dot")[0]
    index = build(items[:1000], "dot")

    def read():
        count_before, result, count_after = len(index), index.search(items[-1], 50), len(index)
        row_count = max(count_before, result.ids.max() // 50 * 50 + 50)
        best_ids = np.argsort(-scores[:row_count])[:50]
        assert row_count <= count_after
        assert_same(result, (best_ids, scores[best_ids]))

    with run_repeatedly(read, read, read):
        for start in range(1000, 6000, 50):
            index.add(items[start : start + 50])
    assert index.search(items[-1], 1).ids == [5999]


def test_concurrent_writers_lose_no_edit(build):
    index = build(np.empty((0, 1)))
    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate(list(pool.map(index.add, np.arange(600)[:, None])))
        list(pool.map(index.remove, ids[300:]))
    assert (sorted(ids), len(index)) == (list(range(600)), 300)
    assert index.get(ids[:300]).ravel().tolist() == list(range(300))
