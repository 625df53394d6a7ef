"""The documented limits, and the slow tests of scale. EXACTKNN_SOAK_SECONDS sets the soak time."""

import os
import time

import numpy as np
import pytest
from oracle import assert_same
from support import (
    linux_only,
    lower_resource_limit,
    make_gaussian,
    read_memory_status,
    run_isolated,
)
from workload import Workload, run_repeatedly

from exactknn import NearestNeighbor, knn


def test_extreme_codes_do_not_overflow_at_the_maximum_dimension(build, rng, measure):
    items = np.repeat(rng.choice(np.int8([-128, 127]), (70, 64), p=[0.9, 0.1]), 2**10, axis=1)
    items[:2] = [[127], [-128]]
    # Integer sums are exact in any order, so matmul gives the oracle's scores.
    float_items = np.float64(items)
    dots, squared_norms = float_items[:5] @ float_items.T, np.square(float_items).sum(axis=1)
    scores = {
        "dot": dots,
        "cosine": dots / np.sqrt(squared_norms[:5, None] * squared_norms),
        "l2": np.sqrt(squared_norms[:5, None] + squared_norms - 2 * dots),
    }[measure]
    best_ids = np.argsort(scores if measure == "l2" else -scores, kind="stable")[:, :2]
    index = build(items, measure)
    assert_same(index.search(items[:5], 2), (best_ids, np.take_along_axis(scores, best_ids, 1)))
    assert_same(index.search(items[0], 2), (best_ids[0], scores[0, best_ids[0]]))


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 0), "65,536"), ((1, 2**16 + 1), "65,536"), ((2**31, 1), "at most")]
)
def test_shape_beyond_the_limits_is_rejected(build, backend, shape, message):
    items = np.broadcast_to(np.float32(1), shape)
    for call in (build, lambda items: knn(items, items[0], backend=backend)):
        with pytest.raises(ValueError, match=message):
            call(items)


def test_adding_beyond_the_row_limit_is_rejected_before_allocation(build):
    with pytest.raises(ValueError, match="at most 2,147,483,647 items"):
        build([[1.0]]).add(np.broadcast_to(1.0, (2**40, 1)))


def test_result_size_beyond_the_limit_is_rejected(build):
    items = np.ones((2**16, 1), np.float32)
    index = build(items)
    for call in (lambda: index.search(items, None), lambda: index.neighbors_of(k=None)):
        with pytest.raises(ValueError, match="past the limit"):
            call()


@pytest.mark.slow
def test_search_addresses_more_than_2_to_the_31_values(build, backend, tmp_path):
    items = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(2**21 + 1, 1024))
    items[-1] = 1
    index = build(items, "dot", copy=False)
    for queries in (items[-1], items[[-1] * 8]):
        for result in (index.search(queries, 1), knn(items, queries, 1, "dot", backend=backend)):
            assert (result.ids == 2**21).all()
            assert (result.scores == 1024).all()


def search_under_memory_limit(path, backend):
    queries = make_gaussian(2**14, 256, seed=63)[:16]
    NearestNeighbor(make_gaussian(2**14, 256), backend=backend, threads=2).search(queries)
    # RLIMIT_DATA counts private memory, but not the pages of a file, which can be evicted.
    with lower_resource_limit(
        "RLIMIT_DATA", read_memory_status("VmData") + os.path.getsize(path) // 2
    ):
        with pytest.raises(MemoryError):
            NearestNeighbor.load(path, backend=backend)
        index = NearestNeighbor.load(path, mmap=True, backend=backend, threads=2)
        assert index.backend == backend
        assert index.search(queries, 1).ids.ravel().tolist() == [63 * 2**14 + i for i in range(16)]
        assert_same(index.search(queries[0], 1), ([63 * 2**14], [1.0]))


@pytest.mark.slow
@linux_only
def test_mapped_vectors_can_be_twice_the_memory_limit(build, backend, tmp_path):
    items = np.concatenate([make_gaussian(2**14, 256, seed=seed) for seed in range(64)])
    build(items, copy=False).save(tmp_path / "index")
    run_isolated(search_under_memory_limit, str(tmp_path / "index"), backend)
    (tmp_path / "index").unlink()


@pytest.mark.slow
@linux_only
def test_memory_does_not_grow_under_sustained_reads_and_edits(build):
    workload, rss_samples = Workload(build), []
    deadline = time.monotonic() + float(os.environ.get("EXACTKNN_SOAK_SECONDS", 600))
    with run_repeatedly(*[workload.read] * 6, workload.write):
        while time.monotonic() < deadline:
            time.sleep(0.1)
            rss_samples.append(read_memory_status("VmRSS"))
    _, early_rss, _, late_rss = map(np.median, np.array_split(rss_samples, 4))
    print(f"{next(workload.turns)} reads, {workload.edits} edits")
    print(f"resident memory: {early_rss:,.0f} to {late_rss:,.0f} bytes")
    assert workload.edits > 100
    assert late_rss < early_rss + 2 * workload.index.nbytes  # Allows for compaction buffers.
