"""A collection with killed or concurrent writers, a full disk, forks and long scans."""

import ctypes
import errno
import itertools
import multiprocessing
import os
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from collection_helpers import PROCESS_CONTEXT, start_process
from support import lower_resource_limit, make_gaussian, needs_fork, posix_only, run_forked

from exactknn import Collection, NearestNeighbor
from exactknn._collection import file

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

KILLED_EXIT_CODE = -signal.SIGKILL if os.name == "posix" else -signal.SIGTERM


@pytest.fixture
def path(tmp_path):
    return tmp_path / "docs.db"


def write_version(docs, writer_name, version):
    """Replaces 30 items and adds one, in a write that spans many pages."""
    keys = [f"{writer_name}/{n}" for n in range(30)] + [f"{writer_name}+{version}"]
    docs.upsert(
        keys,
        np.full((31, 512), version, np.float32),
        [{"writer": writer_name, "version": version}] * 31,
    )


def get_last_version(docs, writer_name):
    """The last version that this writer stored. Asserts that no partial write is visible."""
    hits = docs.search(np.eye(512)[0], None, where={"writer": writer_name})
    last = int(hits[0].score) if hits else 0
    expected = [(f"{writer_name}/{n}", last) for n in range(30 if last else 0)]
    expected += [(f"{writer_name}+{version}", version) for version in range(1, last + 1)]
    assert sorted((hit.key, hit.score) for hit in hits) == sorted(expected)
    assert all(hit.score == hit.metadata["version"] for hit in hits)
    return last


def write_until_killed(path, writer_name, acknowledged):
    docs = Collection(path, "dot")
    for version in itertools.count(get_last_version(docs, writer_name) + 1):
        write_version(docs, writer_name, version)
        acknowledged.value = version


def test_killed_writers_lose_no_acknowledged_write(path, rng):
    Collection().search([1])  # Loads the backend once, for all forked children.
    acknowledged_versions = {writer_name: multiprocessing.RawValue("q") for writer_name in "ab"}
    for iteration in range(12):  # The first kills happen while the file is created.
        before = acknowledged_versions["a"].value
        writers = [
            start_process(write_until_killed, path, *pair) for pair in acknowledged_versions.items()
        ]
        while (
            iteration > 3 and acknowledged_versions["a"].value == before and writers[0].is_alive()
        ):
            time.sleep(0.001)
        for writer in writers:
            time.sleep(rng.uniform(0, 0.01))
            writer.kill()
            writer.join()
            assert writer.exitcode == KILLED_EXIT_CODE
        with Collection(path, "dot") as docs:
            for writer_name, acknowledged in acknowledged_versions.items():
                assert get_last_version(docs, writer_name) - acknowledged.value in (0, 1)
                acknowledged.value = get_last_version(docs, writer_name)


def write_concurrently(path, writer_name, barrier):
    barrier.wait()
    with Collection(path, "dot") as docs:
        for version in range(1, 9):
            write_version(docs, writer_name, version)
            last_versions = {other: get_last_version(docs, other) for other in "abcd"}
            assert last_versions[writer_name] == version


def test_processes_create_and_write_one_file_concurrently(path):
    barrier = PROCESS_CONTEXT.Barrier(4)
    writers = [
        start_process(write_concurrently, path, writer_name, barrier) for writer_name in "abcd"
    ]
    assert [writer.join() or writer.exitcode for writer in writers] == [0] * 4
    with Collection(path) as docs:
        assert [get_last_version(docs, writer_name) for writer_name in "abcd"] == [8] * 4


@posix_only("limit on the size of files")
def test_full_disk_fails_only_the_current_write(path, monkeypatch):
    with Collection(path, "dot") as docs:
        write_version(docs, "a", 1)
        write_version(docs, "a", 2)
        size_limit = os.path.getsize(path)
        with (
            lower_resource_limit("RLIMIT_FSIZE", size_limit),
            pytest.raises(OSError, match=r"docs\.db"),
        ):
            write_version(docs, "b", 1)
        assert (get_last_version(docs, "a"), get_last_version(docs, "b")) == (2, 0)
        pragmas = file._WRITER_PRAGMAS + "PRAGMA max_page_count = 1;"
        monkeypatch.setattr(file, "_WRITER_PRAGMAS", pragmas)
        with pytest.raises(OSError, match="full") as caught:
            write_version(docs, "b", 1)
        assert caught.value.errno == errno.ENOSPC
        assert docs.remove(where={"writer": "a"}) == 32
        write_version(docs, "b", 1)
    with Collection(path) as docs:
        assert (get_last_version(docs, "a"), get_last_version(docs, "b")) == (0, 1)


def test_open_write_transaction_allows_reads_and_times_out_writes(path):
    with Collection(path, timeout=0.05) as docs, closing(sqlite3.connect(path)) as blocker:
        docs.upsert("a", [1])
        blocker.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError, match="stayed locked"):
            docs.upsert("b", [1])
        assert docs.keys() == Collection(path).keys() == ["a"]


@pytest.mark.parametrize("reopens", [False, True])
@needs_fork
def test_child_writes_persist_when_parent_closes_first(path, reopens):
    """Closing removes the journal and the lock file, which the child must then recreate."""

    def run_child():
        child_docs = Collection(path) if reopens else docs
        child_docs.upsert("early", [1])
        barrier.wait()
        barrier.wait()
        child_docs.upsert("late", [1])
        os.kill(os.getpid(), signal.SIGKILL)

    barrier = PROCESS_CONTEXT.Barrier(2, timeout=60)
    docs = Collection(path)
    docs.upsert("parent", [1])
    process = start_process(run_child)
    barrier.wait()
    assert docs.keys() == ["parent", "early"]
    docs.close()
    barrier.wait()
    process.join()
    assert Collection(path).keys() == ["parent", "early", "late"]


@pytest.mark.parametrize("in_memory", [False, True])
@needs_fork
def test_fork_while_other_threads_write_and_search(path, in_memory):
    def write_and_search(writer_name):
        for version in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            write_version(docs, writer_name, version)
            assert get_last_version(docs, writer_name) == version

    def run_child(version):
        signal.alarm(60)
        get_last_version(docs, "a")
        write_version(docs, "child", version)
        assert get_last_version(docs, "child") == version

    docs, done = Collection(None if in_memory else path, "dot"), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(write_and_search, writer_name) for writer_name in "ab"]
        try:
            for version in range(1, 6):
                assert (
                    run_forked(lambda version=version: run_child(1 if in_memory else version)) == 0
                )
        finally:
            done.set()
        assert [worker.result() for worker in workers] == [None, None]
    assert get_last_version(docs, "child") == (0 if in_memory else 5)


@needs_fork
def test_collection_survives_fork_without_python_hooks(path):
    """Servers such as uWSGI call the C library's fork directly."""
    with Collection(path) as docs:
        docs.upsert("parent", [1])
        if not (child_pid := ctypes.PyDLL(None).fork()):
            try:
                docs.upsert("child", [1])
            finally:
                os._exit(0)
        os.waitpid(child_pid, 0)
        assert docs.keys() == ["parent", "child"]


def test_long_scan_blocks_no_call_and_keeps_its_snapshot(path, monkeypatch):
    def block_batch_search(index, queries, *arguments, **options):
        if queries.ndim == 2:
            scanning.set()
            assert finish.wait(60)
        return real_search(index, queries, *arguments, **options)

    scanning, finish, real_search = threading.Event(), threading.Event(), NearestNeighbor.search
    monkeypatch.setattr(NearestNeighbor, "search", block_batch_search)
    docs, query = Collection(path), make_gaussian(4)
    docs.upsert(["a", "b"], [query, -query], [{"tenant": 1}] * 2)
    with ThreadPoolExecutor(1) as pool:
        slow_search = pool.submit(docs.search, [query], where={"tenant": 1})
        try:
            assert scanning.wait(60)
            before = docs.search(query, where={"tenant": 1})
            docs.upsert("a", -query, {"tenant": 2})
            assert [hit.key for hit in docs.search(query, where={"tenant": 1})] == ["b"]
        finally:
            finish.set()
        assert slow_search.result() == [before]
