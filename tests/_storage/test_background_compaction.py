"""When a background compaction starts, and what may happen to the index or process meanwhile."""

import itertools
import sys
import threading
import time
import types
import weakref

import numpy as np
import oracle
import pytest
from background_support import (
    SteppedTasks,
    TaskThread,
    assert_holds,
    count_inline_compactions,
    get_snapshot,
    make_embeddings,
)
from oracle import assert_same
from support import call_at_line, core_and_numba, needs_fork, run_forked, run_isolated
from workload import Workload, run_repeatedly

from exactknn import NearestNeighbor
from exactknn._storage import background_compaction, compaction, maintenance

ITEMS, QUERIES = make_embeddings(260), make_embeddings(3, seed=1)
REMAINING = dict(enumerate(ITEMS[30:], 30))  # What `start_compaction` leaves.
STEPS = ["copy", "replay", "publish", "free"]


def start_compaction(index):
    index.remove(range(30))
    return index


def count_rows(index):
    return get_snapshot(index).row_table.row_count


def test_compaction_starts_once_one_row_in_13_is_removed(build, tasks):
    index = build(ITEMS, threads=2)
    index.remove(range(20))
    assert tasks.next_step is None
    index.remove(range(20, 30))
    assert (tasks.next_step, count_rows(index)) == ("copy", 260)
    index.threads = 3
    tasks.run_to_end()
    assert (count_rows(index), count_inline_compactions(index), index.threads) == (230, 0, 3)
    assert_holds(index, REMAINING, QUERIES)


def test_one_row_edits_start_a_compaction_at_the_next_check(tasks, monkeypatch):
    monkeypatch.setattr(maintenance, "_EDITED_ROW_STRIDE", 16)
    index = NearestNeighbor(ITEMS)
    for id in range(32):
        assert tasks.next_step is None
        index.remove(id)
    assert tasks.next_step == "copy"


def test_small_index_starts_no_thread(monkeypatch):
    monkeypatch.setattr(maintenance, "_start_daemon", pytest.fail)
    assert count_rows(start_compaction(NearestNeighbor(ITEMS))) == 230


def test_growth_never_compacts_inline_and_edits_build_no_lookup(build, tasks):
    items, ids = make_embeddings(2000), np.arange(2000) * 2**40
    index = build(items[:400], ids=ids[:400])
    for start in range(400, 2000, 10):
        index.add(items[start : start + 10], ids[start : start + 10])
        if tasks.next_step:
            tasks.run_step()
        assert get_snapshot(index).row_table.id_lookup is not None
    assert count_inline_compactions(index) == 0
    assert_holds(index, dict(zip(ids.tolist(), items, strict=True)), QUERIES)


@pytest.mark.parametrize("step", STEPS[:-1])
def test_edits_that_outrun_it_are_throttled_and_then_compact_inline(tasks, monkeypatch, step):
    index, delays = start_compaction(NearestNeighbor(ITEMS)), []
    tasks.run_until(step)
    clock = types.SimpleNamespace(**vars(time) | {"sleep": delays.append})
    monkeypatch.setattr(maintenance, "time", clock)
    index.remove(range(30, 70))
    assert not delays
    index.remove(range(70, 80))
    assert (len(delays), count_inline_compactions(index)) == (1, 0)
    index.remove(range(80, 90))
    snapshot = get_snapshot(index)
    tasks.run_to_end()
    assert (count_rows(index), count_inline_compactions(index)) == (170, 1)
    assert get_snapshot(index) is snapshot
    assert_holds(index, dict(enumerate(ITEMS[90:], 90)), QUERIES)


def test_another_compaction_follows_if_the_replayed_edits_need_one(tasks):
    index = start_compaction(NearestNeighbor(ITEMS))
    index.remove(range(30, 60))
    tasks.run_to_end()
    assert (len(tasks.threads), count_rows(index)) == (2, 200)


@pytest.mark.parametrize("event", ["cooldown ends", "more removals", "index is dropped"])
def test_next_compaction_waits_for_a_cooldown(tasks, monkeypatch, event):
    clock = types.SimpleNamespace(
        monotonic=lambda: 0,
        thread_time=itertools.count().__next__,
        sleep=lambda seconds: threading.current_thread().pause("cooldown"),
    )
    monkeypatch.setattr(maintenance, "time", clock)
    monkeypatch.setattr(maintenance, "_COOLDOWN_RATIO", 3)
    index = start_compaction(NearestNeighbor(ITEMS))
    tasks.run_to_end()
    index.remove(range(30, 60))
    tasks.run_step()
    assert tasks.next_step == "cooldown"
    if event == "cooldown ends":
        clock.monotonic = lambda: 3
    elif event == "more removals":
        index.remove(range(60, 80))
    else:
        del index
    tasks.run_step()
    assert tasks.next_step == (None if event == "index is dropped" else "copy")


def test_borrowed_and_mapped_vectors_are_left_unchanged(build, backend, tasks, tmp_path):
    borrowed, path = ITEMS.copy(), tmp_path / "index"
    build(ITEMS).save(path)
    saved_bytes = path.read_bytes()
    mapped_index = NearestNeighbor.load(path, mmap=True, backend=backend)
    for index in (build(borrowed, copy=False), mapped_index):
        index.remove(0)
        assert tasks.next_step is None
        index.remove(range(1, 30))
        tasks.run_to_end()
        index.upsert(QUERIES[0], 30)
        assert count_inline_compactions(index) == 0
        assert_holds(index, REMAINING | {30: QUERIES[0]}, QUERIES)
    assert np.array_equal(borrowed, ITEMS)
    assert path.read_bytes() == saved_bytes


def test_old_buffers_are_freed_by_the_task(tasks):
    index, freeing_threads = start_compaction(NearestNeighbor(ITEMS)), []
    for buffer in (get_snapshot(index).vectors, get_snapshot(index).codes):
        weakref.finalize(buffer, lambda: freeing_threads.append(threading.current_thread()))
    del buffer
    tasks.run_to_end()
    assert freeing_threads == tasks.threads * 2


@pytest.mark.parametrize("get_vectors", [lambda rows: rows, lambda rows: rows[:]])
def test_old_buffer_stays_intact_while_anything_refers_to_it(tasks, get_vectors):
    index = start_compaction(NearestNeighbor(ITEMS))
    vectors = get_vectors(get_snapshot(index).vectors)
    tasks.run_to_end()
    assert np.array_equal(vectors[:260], ITEMS)


@pytest.mark.parametrize("step", STEPS[:2])
def test_dropping_the_index_cancels_it(tasks, step):
    index = start_compaction(NearestNeighbor(ITEMS))
    tasks.run_until(step)
    get_store = weakref.ref(index._search_engine.store)
    get_vectors = weakref.ref(get_snapshot(index).vectors)
    del index
    assert get_store() is None
    tasks.run_step()
    assert (tasks.next_step, get_vectors()) == (None, None)


@pytest.mark.parametrize("failing_function", ["copy_live_rows", "replay_edits"])
def test_memory_error_changes_nothing_and_is_retried_later(tasks, monkeypatch, failing_function):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(maintenance, "_BACKOFF_EDIT_COUNT", 1)
    index = start_compaction(NearestNeighbor(ITEMS))
    with monkeypatch.context() as patches:
        patches.setattr(background_compaction, failing_function, raise_memory_error)
        tasks.run_to_end()
    assert_holds(index, REMAINING, QUERIES)
    index.remove(30)
    assert (tasks.next_step, count_rows(index)) == (None, 260)
    index.remove(31)
    tasks.run_to_end()
    assert count_rows(index) == 228


def test_edits_compact_inline_if_no_thread_starts(monkeypatch):
    def fail_to_start(*arguments):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(compaction, "_MIN_BACKGROUND_BYTES", 0)
    monkeypatch.setattr(maintenance._thread, "start_new_thread", fail_to_start)
    index = NearestNeighbor(ITEMS)
    for id in range(200):
        index.remove(id)
        assert count_rows(index) <= 1.5 * len(index)


def test_ctrl_c_at_any_line_of_an_edit_does_not_stop_compactions(tasks):
    def interrupt():
        raise KeyboardInterrupt

    for line in itertools.count(1):
        index = start_compaction(NearestNeighbor(ITEMS)) if line % 2 else NearestNeighbor(ITEMS)
        try:
            with call_at_line(line // 2 + 1, interrupt, "maintenance.py", "row_table.py"):
                index.upsert(ITEMS[30:55], range(30, 55))
            break
        except KeyboardInterrupt:
            tasks.run_to_end()
        index.remove(range(30), missing_ok=True)
        index.upsert(ITEMS[30:55], range(30, 55))
        tasks.run_to_end()
        assert count_rows(index) == 230
        assert_holds(index, REMAINING, QUERIES)
    assert line > 40


def test_finalizer_may_search_and_edit_at_any_line_of_the_task(tasks, monkeypatch):
    run_task = TaskThread.run

    def run_finalizer():
        answers.append(index.find_nearest_neighbors(ITEMS[40], 1).tolist())
        index.upsert(QUERIES[:2], [40, 999])

    def run_traced_task(thread):
        # `row_table.py` and `snapshot.py` only work on private buffers here.
        with call_at_line(line, run_finalizer, "store.py", "background_compaction.py", "replay.py"):
            run_task(thread)

    monkeypatch.setattr(TaskThread, "run", run_traced_task)
    for line in itertools.count(1):  # noqa: B007
        answers, index = [], NearestNeighbor(ITEMS)
        start_compaction(index)
        tasks.run_to_end()
        if not answers:
            break
        assert answers == [[40]]
        assert count_rows(index) <= 232
        assert_holds(index, REMAINING | {40: QUERIES[0], 999: QUERIES[1]}, QUERIES)
    assert line > 50


def test_reads_do_not_wait_for_the_last_replay(tasks, monkeypatch):
    index = start_compaction(NearestNeighbor(ITEMS))
    tasks.run_until("publish")
    pause_with_the_edit_lock_held(tasks, monkeypatch)
    assert_holds(index, REMAINING, QUERIES)


def pause_with_the_edit_lock_held(tasks, monkeypatch):
    """Advances a task from the step "publish" into the last replay."""
    replay_edits = background_compaction.replay_edits

    def pause_and_replay(*arguments):
        monkeypatch.setattr(background_compaction, "replay_edits", replay_edits)
        threading.current_thread().pause("last replay")
        return replay_edits(*arguments)

    monkeypatch.setattr(background_compaction, "replay_edits", pause_and_replay)
    tasks.run_until("last replay")


@core_and_numba
def test_concurrent_readers_and_a_writer_with_real_threads(build, monkeypatch):
    monkeypatch.setattr(compaction, "_MIN_BACKGROUND_BYTES", 0)
    workload, published_count = Workload(build), 0
    with run_repeatedly(workload.read, workload.read):
        while published_count < 3:
            rows, inline_count = (
                count_rows(workload.index),
                count_inline_compactions(workload.index),
            )
            workload.write()
            workload.read()
            is_inline = count_inline_compactions(workload.index) > inline_count
            published_count += count_rows(workload.index) < rows and not is_inline


def fork_at_each_step(backend):
    monkeypatch = pytest.MonkeyPatch()
    tasks = SteppedTasks(monkeypatch)

    def edit_and_compact():
        index.upsert(ITEMS[30:55] + 1, range(30, 55))
        tasks.run_to_end()
        assert (count_rows(index), count_inline_compactions(index)) == (230, 0)
        assert_holds(index, REMAINING | dict(enumerate(ITEMS[30:55] + 1, 30)), QUERIES)

    for step in STEPS:
        index = start_compaction(NearestNeighbor(ITEMS, backend=backend))
        tasks.run_until(step)
        assert run_forked(edit_and_compact) == 0
        if step == "publish":
            pause_with_the_edit_lock_held(tasks, monkeypatch)
            assert run_forked(edit_and_compact) == 0
            tasks.run_step()
        edit_and_compact()


@needs_fork
@core_and_numba
def test_parent_and_child_both_compact_after_a_fork_at_any_step(backend):
    run_isolated(fork_at_each_step, backend)


class EditingFinalizer:
    def __init__(self, index):
        self.index, self.stdout = index, sys.stdout

    def __del__(self):
        self.index.remove(30)
        self.stdout.write(str(len(self.index)))
        self.stdout.flush()


def exit_with_the_edit_lock_held():
    monkeypatch = pytest.MonkeyPatch()
    tasks, index = SteppedTasks(monkeypatch), NearestNeighbor(ITEMS)
    sys.modules["editing_finalizer"] = EditingFinalizer(start_compaction(index))
    tasks.run_until("publish")
    pause_with_the_edit_lock_held(tasks, monkeypatch)


def test_exit_does_not_wait_for_the_task_and_a_finalizer_may_still_edit():
    assert run_isolated(exit_with_the_edit_lock_held) == "229"


def exit_while_compacting(backend):
    items = make_embeddings(100_000)
    index = NearestNeighbor(items, backend=backend)
    index.optimize()
    index.remove(range(10_000))
    while count_rows(index) == 100_000:
        time.sleep(0.001)
    assert count_inline_compactions(index) == 0
    expected = oracle.search(items[10_000:], QUERIES, 10, "cosine", ids=np.arange(10_000, 100_000))
    assert_same(index.search(QUERIES), expected)
    index.remove(range(10_000, 20_000))


@core_and_numba
def test_large_index_compacts_in_the_background_by_default_and_exits_cleanly(backend):
    run_isolated(exit_while_compacting, backend)
