"""Ctrl-C and progress bars.

Latency is measured in CPU time of the calling thread, which excludes other processes' load.
"""

import itertools
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import call_at_line, core_and_numba, get_scanner, make_gaussian

from exactknn import NearestNeighbor, knn
from exactknn._inputs import ids as id_inputs

MAX_LATENCY_SECONDS = 0.2
EDIT_FILES = [f"_storage/{name}.py" for name in ("store", "compaction", "row_table", "id_lookup")]


@contextmanager
def send_sigint_repeatedly(handler):
    """Sends SIGINT every 10 ms during the block."""
    stop = threading.Event()

    def send_signals():
        while not stop.wait(0.01):
            signal.raise_signal(signal.SIGINT)

    previous_handler, sender = (
        signal.signal(signal.SIGINT, handler),
        threading.Thread(target=send_signals),
    )
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()
        signal.signal(signal.SIGINT, previous_handler)


def measure_max_signal_latency(call, interrupt_after=np.inf):
    """The longest that ``call`` delays a signal handler, or takes to return once interrupted."""
    times, should_interrupt = [time.thread_time()], True

    def handler(*_):
        nonlocal should_interrupt
        times.append(time.thread_time())
        if should_interrupt and times[-1] - times[0] > interrupt_after:
            should_interrupt = False
            raise KeyboardInterrupt

    with send_sigint_repeatedly(handler):
        if interrupt_after == np.inf:
            call()
        else:
            with pytest.raises(KeyboardInterrupt):
                call()
        times.append(time.thread_time())
    return np.diff(times).max()


ITEMS = make_gaussian(100_000, 64)

SEARCHES = {
    "search": lambda index, items, **options: index.search(items, **options),
    "search_threshold": lambda index, items, **options: index.search_threshold(
        items, 0.9, **options
    ),
    "neighbors_of": lambda index, items, **options: index.neighbors_of(**options),
    "pairs": lambda index, items, **options: index.pairs(0.9, **options),
    "components": lambda index, items, **options: [index.components(0.9, **options)],
    "rank_of": lambda index, items, **options: [index.rank_of(items, index.ids[::-1], **options)],
    "knn": lambda index, items, **options: knn(items, items, backend=index.backend, **options),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_ctrl_c_stops_a_search_and_the_index_still_works(build, search):
    index = build(ITEMS, threads=2)
    search(build(ITEMS[:9]), ITEMS[:9])  # Compiles before the measurement.
    expected = index.search(ITEMS[:3])
    latency = measure_max_signal_latency(lambda: search(index, ITEMS), interrupt_after=0.1)
    assert latency < MAX_LATENCY_SECONDS
    assert_same(index.search(ITEMS[:3]), expected)


@core_and_numba
def test_signals_are_handled_while_one_query_ranks_millions_of_items(build):
    index = build(make_gaussian(2_000_000, 2), threads=2)
    index.search([1, 2])
    assert measure_max_signal_latency(lambda: index.search([1, 2], None)) < MAX_LATENCY_SECONDS


@core_and_numba
def test_signals_are_handled_during_builds_edits_saves_and_loads(build, backend, tmp_path):
    items = np.broadcast_to(np.float64(ITEMS[0]), (400_000, 64))
    index = build(ITEMS[:1], dtype="bfloat16")
    for call in (
        lambda: build(items, dtype="bfloat16"),
        lambda: index.add(items),
        lambda: index.remove(np.arange(100_000)),
        lambda: index.save(tmp_path / "index"),
        lambda: NearestNeighbor.load(tmp_path / "index", backend=backend),
    ):
        assert measure_max_signal_latency(call) < MAX_LATENCY_SECONDS


def test_id_validation_sorts_in_interruptible_chunks(monkeypatch):
    """Checks the chunk sizes, because with a SIMD sort even one unchunked call is fast enough."""
    chunk_sizes, sort = [], id_inputs._sort_in_chunks
    monkeypatch.setattr(id_inputs, "_CHUNK_SIZE", 1000)
    monkeypatch.setattr(
        id_inputs, "_sort_in_chunks", lambda ids: (chunk_sizes.append(len(ids)), sort(ids))
    )
    ids = np.random.default_rng(0).permutation(10_000) * 2**40
    assert_same([NearestNeighbor(ITEMS[:10_000], ids=ids).ids], [ids])
    assert sum(size for size in chunk_sizes if size <= 1000) == 10_000
    ids[ids == 5000 * 2**40] = 4999 * 2**40  # The equal ids straddle the first partition.
    with pytest.raises(ValueError, match="distinct"):
        NearestNeighbor(ITEMS[:10_000], ids=ids)


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("upsert_count", [2, 30], ids=["in_place", "with_compaction"])
@pytest.mark.parametrize("ids", [np.arange(60), np.arange(60)[::-1]], ids=["row_numbers", "custom"])
def test_edit_interrupted_at_any_line_is_atomic(build, ids, upsert_count):
    old_items, removed_positions, outcomes = make_gaussian(60, 4), [-3, -2], set()
    new_items = np.concatenate([make_gaussian(upsert_count, 4), old_items[upsert_count:]])
    for line_number in itertools.count(1):
        index = build(old_items, "l2", ids=ids)
        index.remove(ids[-1])
        try:
            with call_at_line(line_number, raise_keyboard_interrupt, *EDIT_FILES):
                index.upsert(new_items[:upsert_count], ids[:upsert_count])
            break
        except KeyboardInterrupt:
            is_applied = bool((index.get(ids[0]) == new_items[0]).all())
        outcomes.add(is_applied)
        # Partial writes of the interrupted edit must not become visible in later edits.
        index.remove(ids[removed_positions])
        index.add(old_items[-1], ids[-1])
        items = np.delete(new_items if is_applied else old_items, removed_positions, axis=0)
        remaining_ids = np.delete(ids, removed_positions)
        assert_same([index.get(remaining_ids)], [items])
        assert_same(
            index.search(old_items[0], None),
            oracle.search(items, old_items[0], None, "l2", ids=remaining_ids),
        )
    assert outcomes == {False, True}


def test_interrupted_save_leaves_only_the_original_file(build, tmp_path):
    path = tmp_path / "index"
    build([[1]]).save(path)
    original_bytes, index = path.read_bytes(), build(ITEMS[:100])
    with (
        pytest.raises(KeyboardInterrupt),
        call_at_line(1, raise_keyboard_interrupt, "_numeric/dtypes.py"),
    ):
        index.save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], original_bytes)


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_search_shows_a_progress_bar_only_when_requested(build, capsys, search):
    items = ITEMS[:300]
    expected = search(build(items), items)
    assert capsys.readouterr() == ("", "")
    assert_same(search(build(items), items, progress=True), expected)
    assert "300/300" in capsys.readouterr().err


def test_build_save_and_load_show_a_progress_bar(build, backend, capsys, tmp_path):
    build(ITEMS[:300], progress=True).save(tmp_path / "index", progress=True)
    NearestNeighbor.load(tmp_path / "index", backend=backend, progress=True)
    bars = capsys.readouterr().err.split("\n")[:-1]
    assert ["100%" in bar for bar in bars] == [True] * 3


def test_progress_increases_during_a_scan(build):
    fractions = []

    def progress_callback(fraction):
        fractions.append(fraction)
        if len(set(fractions)) == 3:
            raise_keyboard_interrupt()

    with pytest.raises(KeyboardInterrupt):
        get_scanner(build(ITEMS)).search_top_k(ITEMS, 10, None, progress_callback)
    assert fractions == sorted(fractions)
    assert 0 <= fractions[0] < fractions[-1] < 1
