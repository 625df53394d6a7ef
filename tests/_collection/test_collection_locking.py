"""How reads and writes of a collection's file wait for each other."""

import _thread
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from collection_helpers import (
    PROCESS_CONTEXT,
    call_before_statement,
    make_keys,
    read_keys,
    start_process,
    upsert_keys,
    wait_until,
    write_keys,
)

from exactknn import Collection
from exactknn._collection import database

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

READ_LOCK, COMMIT_LOCK = "BEGIN; SELECT * FROM header", "BEGIN EXCLUSIVE"


@pytest.fixture
def path(tmp_path):
    write_keys(tmp_path / "docs.db", ["a"])
    return tmp_path / "docs.db"


@contextmanager
def hold_lock(path, script):
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.executescript(script)
        yield connection


@contextmanager
def pause_write(monkeypatch, docs, keys):
    """Another thread's write has changed its items, and commits after the block."""
    paused, resume = threading.Event(), threading.Event()
    call_before_statement(monkeypatch, "UPDATE header", lambda: paused.set() or resume.wait(60))
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(upsert_keys, docs, keys)
        try:
            assert paused.wait(60)
            yield
        finally:
            resume.set()
        write.result()


def test_large_write_blocks_no_read_before_its_commit(path, monkeypatch):
    keys = make_keys("b", 3000)  # Three times SQLite's default page cache.
    with Collection(path) as docs, pause_write(monkeypatch, docs, keys):
        assert docs.keys() == read_keys(path) == ["a"]
    assert read_keys(path) == ["a", *keys]


def test_write_times_out_behind_another_thread(path, monkeypatch):
    with (
        Collection(path, timeout=0.05) as docs,
        pause_write(monkeypatch, docs, ["b"]),
        pytest.raises(TimeoutError, match=r"locked by a writer for 0\.05 s"),
    ):
        upsert_keys(docs, ["c"])
    assert read_keys(path) == ["a", "b"]


@pytest.mark.parametrize("lock", [READ_LOCK, COMMIT_LOCK])
def test_zero_timeout_applies_only_between_writers(path, lock):
    with hold_lock(path, lock) as connection:
        (timer := threading.Timer(0.1, connection.rollback)).start()
        with Collection(path, timeout=0) as docs:
            upsert_keys(docs, ["b"])
        timer.join()
    assert read_keys(path) == ["a", "b"]


@pytest.mark.parametrize(("lock", "holder"), [(READ_LOCK, "reader"), (COMMIT_LOCK, "writer")])
def test_stuck_reader_or_commit_causes_timeout(path, monkeypatch, lock, holder):
    monkeypatch.setattr(database, "_MIN_READ_TIMEOUT_SECONDS", 0)
    with hold_lock(path, lock), pytest.raises(TimeoutError, match=f"by a {holder} for 0.05 s"):
        upsert_keys(Collection(path, timeout=0.05), ["b"])
    assert read_keys(path) == ["a"]


@pytest.mark.parametrize("lock", [READ_LOCK, COMMIT_LOCK])
def test_ctrl_c_interrupts_wait_and_releases_locks(path, lock, request):
    # A process that a shell starts in the background ignores SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    with Collection(path) as docs:
        with hold_lock(path, lock), pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(0.1, _thread.interrupt_main).start()
            upsert_keys(docs, ["interrupted"])
        with Collection(path, timeout=0) as other:
            upsert_keys(other, ["b"])
        assert docs.keys() == ["a", "b"]


def write_repeatedly(path, stop_flag):
    with Collection(path) as docs:
        while not stop_flag.value:
            upsert_keys(docs, ["busy"])


def open_repeatedly(path, stop_flag):
    while not stop_flag.value:
        assert read_keys(path)[0] == "a"


def test_continuous_readers_and_writer_starve_no_call(path):
    stop_flag = PROCESS_CONTEXT.RawValue("b")
    workloads = (write_repeatedly, open_repeatedly, open_repeatedly)
    processes = [start_process(workload, path, stop_flag) for workload in workloads]
    try:
        with Collection(path) as docs:
            wait_until(lambda: "busy" in docs)
            for key in make_keys("b", 5):
                upsert_keys(docs, [key])
                assert docs.keys()[-1] == key
    finally:
        stop_flag.value = True
    assert [process.join() or process.exitcode for process in processes] == [0, 0, 0]
