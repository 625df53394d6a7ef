"""When an index is optimized, and that optimizing changes no result."""

import itertools
import pickle
import sys
import threading
import time

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import call_at_line, get_scanner, make_gaussian, needs_fork, run_forked, run_isolated

from exactknn import NearestNeighbor, available_backends
from exactknn._storage import maintenance, row_table

pytestmark = pytest.mark.skipif(available_backends() == ("numba",), reason="Numba has no layout")


def make_embeddings(row_count, dim, seed=0):
    """Vectors whose variance decays along rotated axes, as that of real embeddings does."""
    axes = np.linalg.qr(make_gaussian(dim, dim))[0]
    return np.float32(
        (make_gaussian(row_count, dim, seed=seed) / (1 + np.arange(dim))) @ axes + 0.1
    )


ITEMS, QUERIES = make_embeddings(20_000, 128), make_embeddings(20, 128, seed=1)


def get_layout(index):
    return index._search_engine.store.snapshot.layout


def get_executed_plan(index, queries):
    scanner = get_scanner(index)._with_test_hooks()
    scanner.search_top_k(queries, 10, None, None)
    (executed,) = scanner._take_executed_plans()
    return executed


def search_until_optimized(index, query):
    deadline = time.monotonic() + 60
    while get_layout(index) is None:
        assert time.monotonic() < deadline
        index.search(query)


@pytest.mark.parametrize("tiny_row_count", [1, 3000])
def test_tiny_leading_rows_do_not_prevent_a_layout(tiny_row_count):
    items = ITEMS.copy()
    items[:tiny_row_count] *= 1e-10
    index = NearestNeighbor(items, "dot")
    index.optimize()
    assert get_layout(index) is not None


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8"])
def test_optimize_does_not_change_results(measure, dtype):
    index = NearestNeighbor(np.rint(ITEMS * 80), measure, dtype=dtype)
    expected = index.search(QUERIES * 80)
    assert (get_layout(index), index.optimize()) == (None, None)
    executed = get_executed_plan(index, QUERIES * 80)
    assert executed.plan.row_order.name == "LAYOUT"
    assert "LEVELS8" in {screen.name for _, screen in executed.scans}
    assert_same(index.search(QUERIES * 80), expected)
    assert_same(index.search(QUERIES[0] * 80), [field[0] for field in expected])


@pytest.mark.parametrize("dim", [64, 128, 600])
def test_optimized_index_stays_within_the_memory_limit(dim):
    items = make_embeddings(20_000, dim)
    index = NearestNeighbor(items)
    index.optimize()
    assert get_layout(index).row_count == len(items)
    assert 1.2 < index.nbytes / items.nbytes <= 1.45


@pytest.mark.parametrize(("row_count", "dim"), [(20_000, 128), (100, 3), (0, 3), (2100, 5000)])
def test_optimize_builds_no_unprofitable_layout(row_count, dim):
    index = NearestNeighbor(make_gaussian(row_count, dim))
    index.optimize()
    assert get_layout(index) is None


def test_edits_keep_the_layout_until_a_compaction(measure):
    index = NearestNeighbor(ITEMS[:19_000], measure)
    index.optimize()
    layout, items = get_layout(index), ITEMS.copy()
    index.add(items[19_000:])
    items[:5] = QUERIES[:5]
    index.upsert(items[:5], range(5))
    removed_ids = index.search(QUERIES[5:10], 3).ids.ravel()
    index.remove(np.unique(removed_ids))
    kept_ids = np.setdiff1d(np.arange(len(items)), removed_ids)
    expected = oracle.search(items[kept_ids], QUERIES, 10, measure, ids=kept_ids)
    assert get_layout(index) is layout
    assert_same(index.search(QUERIES), expected)
    index.optimize()
    assert get_layout(index).row_count == 20_005
    assert_same(index.search(QUERIES), expected)
    index.remove(kept_ids[-5000:])
    assert get_layout(index) is None


def test_publishing_encodes_later_rows_and_discards_a_stale_layout():
    index = NearestNeighbor(ITEMS[:19_000], "l2")
    buffer = index._search_engine.store.snapshot.vectors
    layout = get_scanner(index).build_layout(2, None)
    index.add(ITEMS[19_000:])
    index._search_engine.store.publish_layout(buffer, layout)
    assert get_layout(index) is layout
    assert_same(index.search(ITEMS[-20:]), oracle.search(ITEMS, ITEMS[-20:], 10, "l2"))
    index.remove(range(5000))
    index._search_engine.store.publish_layout(buffer, layout)
    assert get_layout(index) is None


def test_mapped_index_is_optimized_and_the_layout_is_not_pickled(tmp_path):
    NearestNeighbor(ITEMS).save(tmp_path / "unoptimized")
    index = NearestNeighbor.load(tmp_path / "unoptimized", mmap=True)
    index.optimize()
    assert get_executed_plan(index, QUERIES).plan.row_order.name == "LAYOUT"
    assert_same(index.search(QUERIES), oracle.search(ITEMS, QUERIES, 10, "cosine"))
    assert get_layout(pickle.loads(pickle.dumps(index))) is None


@pytest.mark.parametrize(
    ("call", "is_amortized"),
    [
        (lambda index, points: index.neighbors_of(k=3), True),
        (lambda index, points: index.search(points, 3), True),
        (lambda index, points: index.pairs(0.01), True),
        (lambda index, points: index.components(0.01), True),
        (lambda index, points: index.search(points[:100], 3), False),
        (lambda index, points: index.search(points, 3, allow=range(100)), False),
    ],
)
def test_only_a_call_that_amortizes_a_layout_builds_it(monkeypatch, call, is_amortized):
    points = make_gaussian(30_000, 3)
    index = NearestNeighbor(points, "l2")
    index._search_engine.scheduler.is_automatic = False
    expected = call(index, points)
    assert get_layout(index) is None
    index._search_engine.scheduler.is_automatic = True
    monkeypatch.setattr(maintenance, "_PUBLISH_TIMEOUT_SECONDS", 60)
    result = call(index, points)
    assert (get_layout(index) is not None) == is_amortized
    assert_same(*(([x] if isinstance(x, np.ndarray) else x) for x in (result, expected)))


def test_small_calls_trigger_one_background_build_and_do_not_wait(monkeypatch):
    index, build_started, resume = NearestNeighbor(ITEMS), threading.Event(), threading.Event()
    build_layout, thread_ids = maintenance.MaintenanceScheduler._try_build_layout, []

    def build_when_resumed(*arguments):
        thread_ids.append(threading.get_ident())
        build_started.set()
        resume.wait()
        return build_layout(*arguments)

    monkeypatch.setattr(maintenance.MaintenanceScheduler, "_try_build_layout", build_when_resumed)
    expected = index.search(QUERIES)
    for _ in range(5000):  # Amortizes several layouts while the first build is blocked.
        index.search(QUERIES[0])
    assert build_started.wait(60)
    resume.set()
    search_until_optimized(index, QUERIES[0])
    assert len(thread_ids) == 1
    assert thread_ids != [threading.get_ident()]
    assert_same(index.search(QUERIES), expected)


def test_declined_layout_is_not_retried(monkeypatch):
    index = NearestNeighbor(make_gaussian(4000, 64))
    index.optimize()
    monkeypatch.setattr(maintenance.MaintenanceScheduler, "_try_build_layout", pytest.fail)
    assert len(index.search(make_gaussian(60_000, 64), 1).ids) == 60_000


@pytest.mark.parametrize("trigger", ["optimize", "large search"])
def test_declined_layout_is_reconsidered_only_after_a_compaction(monkeypatch, trigger):
    index, queries = NearestNeighbor(make_gaussian(4000, 64)), make_gaussian(60_000, 64)
    engine, build_count = index._search_engine, 0

    def decline_layout(*arguments):
        nonlocal build_count
        build_count += 1

    monkeypatch.setattr(maintenance.MaintenanceScheduler, "_try_build_layout", decline_layout)
    if trigger == "optimize":
        index.optimize()  # The backend itself declines: Gaussian rows have no structure.
    else:
        index.search(queries, 1)
    initial_count = build_count
    assert initial_count == (trigger == "large search")
    buffer = engine.store.snapshot.vectors  # Kept alive, as by a search that is still running.

    index.remove(0)
    index.search(queries, 1)
    assert engine.store.snapshot.vectors is buffer
    assert build_count == initial_count

    index.remove(range(1, 500))
    index.search(queries, 1)
    assert engine.store.snapshot.vectors is not buffer
    assert build_count == initial_count + 1


def test_search_can_optimize_inside_an_edit_of_its_own_thread():
    points = make_gaussian(20_000, 3)
    index, result = NearestNeighbor(points, "l2"), []

    def search_inside_edit():
        assert index._search_engine.store._last_edit.gi_running
        result.append(index.search(points, 1).ids)

    with call_at_line(1, search_inside_edit, row_table.__file__):
        index.add(points[:1] + 50)
    assert_same(result, [np.arange(20_000)[:, None]])
    search_until_optimized(index, points[0])
    assert index.search(points[0] + 50, 1).ids == [20_000]


def test_ctrl_c_stops_optimize_and_changes_nothing():
    index = NearestNeighbor(make_embeddings(60_000, 400), threads=1)

    def interrupt(fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index._search_engine.scheduler.optimize(interrupt)
    assert get_layout(index) is None


def fork_and_exit_while_optimizing():
    items = make_embeddings(60_000, 256)
    index = NearestNeighbor(items)
    expected = index.search(items[0])

    def search_in_child():
        search_until_optimized(index, items[0])
        assert_same(index.search(items[0]), expected)

    def start_background_build(index):
        while not index._search_engine.scheduler._background_lock.locked():
            index.search(items[:8])

    start_background_build(index)
    assert run_forked(search_in_child) == 0
    start_background_build(NearestNeighbor(items))
    sys.exit(0)


@needs_fork
def test_fork_and_exit_succeed_during_a_background_build():
    run_isolated(fork_and_exit_while_optimizing)


def test_duplicates_are_scored_once_and_tie_by_id(measure, rng):
    items = make_gaussian(4, 24)[rng.integers(4, size=6000)]
    ids, queries = rng.permutation(6000), make_gaussian(30, 24)
    index = NearestNeighbor(items, measure, ids=ids)
    index.optimize()
    assert get_executed_plan(index, queries).used_duplicate_blocks
    for options in ({}, {"allow": ids[::3], "exclude": [np.arange(40)] * 30}):
        expected = oracle.search(items, queries, 70, measure, ids=ids, **options)
        assert_same(index.search(queries, 70, **options), expected)
    best_ids = oracle.search(items, queries[0], 2000, measure, ids=ids)[0]
    assert index.rank_of(queries[0], best_ids).tolist() == list(range(2000))


def test_compaction_at_any_line_of_optimize_leaves_automatic_optimization_on():
    points = make_gaussian(4000, 3)
    for line_number in itertools.count(1):
        index = NearestNeighbor(points, "l2")
        with call_at_line(line_number, lambda: index.remove(range(1000)), "maintenance.py"):  # noqa: B023
            index.optimize()
        if len(index) == len(points):
            break
        assert get_layout(index) or index._search_engine.scheduler.may_need_layout
    assert line_number > 5
