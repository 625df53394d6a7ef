"""A signal handler or a finalizer can use an index between any two lines of its own thread."""

import itertools
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import call_at_line, core_and_numba, make_gaussian

import exactknn
from exactknn import NearestNeighbor
from exactknn._api import batching, engine
from exactknn._storage import (
    compaction,
    contents,
    id_lookup,
    maintenance,
    row_table,
    snapshot,
    store,
)

STORAGE_FILES = [
    module.__file__
    for module in (engine, store, compaction, contents, maintenance, snapshot, row_table, id_lookup)
]
ITEMS = make_gaussian(60, 4)
IDS = {"row numbers": np.arange(60), "dense": np.arange(60)[::-1], "sparse": np.arange(60) * 2**40}
each_id_kind = pytest.mark.parametrize("ids", IDS.values(), ids=IDS)


def has_items(index, expected_items):
    """Whether ``index`` holds ``expected_items``. Asserts that its reads are consistent."""
    ids = index.ids
    items = index.get(ids)
    assert len(set(ids)) == len(ids) == len(index)
    assert ids[0] in index
    expected = oracle.search(items, ITEMS[0], None, "l2", ids=ids)
    assert_same(index.search(ITEMS[0], None, allow=ids), expected)
    return ids.tolist() == list(expected_items) and np.array_equal(
        items, list(expected_items.values())
    )


def interrupt_at_every_line(create_index, call, action, files=STORAGE_FILES):
    """For each line that ``call(index)`` runs, yields the index and the result of ``action``."""
    for line_number in itertools.count(1):
        index, action_results = create_index(), []
        with call_at_line(line_number, lambda: action_results.append(action(index)), *files):  # noqa: B023
            call(index)
        if not action_results:
            assert line_number > 1, f"call ran no line of {files}"
            return
        yield index, action_results[0]


def iter_edits(ids):
    """Each kind of edit, and the expected items after it."""
    expected_items = dict(zip(ids.tolist(), ITEMS, strict=True))
    for upserted_ids in (ids[[5, 2]], ids[:30], np.array([10**6])):
        upserted = dict(zip(upserted_ids.tolist(), ITEMS + 1, strict=False))
        edit = operator.methodcaller("upsert", list(upserted.values()), list(upserted))
        yield edit, expected_items | upserted
    yield (lambda index: index.remove(ids[-1])), dict(list(expected_items.items())[:-1])


@each_id_kind
def test_read_at_any_line_of_an_edit_sees_the_old_or_the_new_state(ids):
    old_items = dict(zip(ids.tolist(), ITEMS, strict=True))
    for edit, new_items in iter_edits(ids):
        for index, is_consistent in interrupt_at_every_line(
            lambda: NearestNeighbor(ITEMS, "l2", ids=ids),
            edit,
            lambda index, new_items=new_items: (
                has_items(index, old_items) or has_items(index, new_items)
            ),
        ):
            assert is_consistent
            assert has_items(index, new_items)


@each_id_kind
def test_edit_at_any_line_of_an_edit_is_applied_or_rejected(ids):
    def add(index):
        try:
            return index.add(ITEMS[0], 77)
        except RuntimeError as error:
            return str(error)

    for edit, new_items in iter_edits(ids):
        outcomes = set()
        for index, add_result in interrupt_at_every_line(
            lambda: NearestNeighbor(ITEMS, "l2", ids=ids), edit, add
        ):
            is_rejected = "nothing was changed" in str(add_result)
            outcomes.add(is_rejected)
            assert (77 in index) != is_rejected
            index.remove(77, missing_ok=True)
            assert has_items(index, new_items)
        assert outcomes == {False, True}


@each_id_kind
def test_edits_at_any_line_of_a_read_do_not_change_its_snapshot(ids):
    def create_index():
        index = NearestNeighbor(ITEMS, "l2", ids=ids)
        if ids is IDS["row numbers"]:
            index.upsert(ITEMS[3], ids[3])
        return index

    def read(index):
        assert_same([index.get(ids)], [ITEMS])

    def edit(index):
        index.upsert(ITEMS[3] + 1, ids[3])
        index.upsert(ITEMS[3] + 2, ids[3])
        index.remove(ids[4])

    for index, _ in interrupt_at_every_line(
        create_index, read, edit, (row_table.__file__, id_lookup.__file__)
    ):
        assert ids[4] not in index
        assert_same([index.get(ids[3])], [ITEMS[3] + 2])


def test_reads_do_not_wait_for_a_compaction(monkeypatch):
    ids, compaction_started, read_finished = IDS["sparse"], threading.Event(), threading.Event()
    index, build = NearestNeighbor(ITEMS, "l2", ids=ids), compaction.build_buffers

    def build_after_read(*arguments):
        compaction_started.set()
        assert read_finished.wait(30)
        return build(*arguments)

    monkeypatch.setattr(compaction, "build_buffers", build_after_read)
    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(index.remove, ids[30:])
        assert compaction_started.wait(30)
        assert has_items(index, dict(zip(ids.tolist(), ITEMS, strict=True)))
        index.neighbors_of(ids[-1], allow=ids[:5])
        read_finished.set()
        removal.result()
    assert len(index) == 30


@pytest.fixture
def force_batching(monkeypatch):
    monkeypatch.setattr(batching, "MIN_BATCHED_VALUES", 0)
    monkeypatch.setattr(batching, "count_usable_cpus", lambda: 1)


@core_and_numba
def test_search_at_any_line_of_a_batched_search_succeeds(build, force_batching, monkeypatch):
    monkeypatch.setattr(batching, "_WAIT_TIMEOUT_SECONDS", None)
    index = build(ITEMS, "l2", threads=2)
    files = [str(path) for path in Path(exactknn.__file__).parent.rglob("*.py")]
    first, second = (oracle.search(ITEMS, query, 3, "l2") for query in ITEMS[:2])
    index.search(ITEMS[0], 3)  # Numba compiles here.
    for _, result in interrupt_at_every_line(
        lambda: index,
        lambda index: assert_same(index.search(ITEMS[0], 3), first),
        lambda index: index.search(ITEMS[1], 3),
        files,
    ):
        assert_same(result, second)


def test_handler_can_wait_for_a_search_on_another_thread(force_batching, monkeypatch):
    monkeypatch.setattr(batching, "_WAIT_TIMEOUT_SECONDS", 0.01)
    index, scan, result = NearestNeighbor(ITEMS, "l2"), batching.QueryBatcher._scan_batch, []

    def scan_after_another_thread(*arguments):
        if threading.current_thread() is threading.main_thread():
            with ThreadPoolExecutor(1) as pool:
                result.extend(pool.submit(index.find_nearest_neighbors, ITEMS[1], 1).result())
        return scan(*arguments)

    monkeypatch.setattr(batching.QueryBatcher, "_scan_batch", scan_after_another_thread)
    assert [*index.find_nearest_neighbors(ITEMS[2], 1), *result] == [2, 1]
