"""A collection whose file is copied, replaced or deleted while it is open."""

import errno
import os
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from collection_helpers import (
    PROCESS_CONTEXT,
    REPLACE_FUNCTIONS,
    call_before_statement,
    make_keys,
    read_keys,
    start_process,
    upsert_keys,
    wait_until,
    write_keys,
)
from support import posix_only

from exactknn import Collection

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "live").mkdir()
    return tmp_path / "live" / "docs.db"


def wait_until_reads_are_cached(docs):
    """Reads use only a stat call once the file's timestamps are older than one clock tick."""
    time.sleep(0.05)
    assert len(docs) == len(docs.keys())


def test_copy_of_idle_collection_is_complete(path, tmp_path):
    with Collection(path) as docs:
        upsert_keys(docs, keys := make_keys("a", 50))
        shutil.copy(path, tmp_path / "copy.db")
        shutil.copytree(path.parent, tmp_path / "tree")
        assert read_keys(tmp_path / "copy.db") == read_keys(tmp_path / "tree" / "docs.db") == keys


def serve_writes(path, pipe):
    docs = Collection(path)
    while keys := pipe.recv():
        upsert_keys(docs, keys)
        pipe.send(docs.keys())
    docs.close()


@pytest.mark.parametrize("replace", REPLACE_FUNCTIONS)
def test_server_process_follows_replaced_file(path, tmp_path, replace):
    pipe, server_pipe = PROCESS_CONTEXT.Pipe()
    server = start_process(serve_writes, path, server_pipe)
    server_pipe.close()
    try:
        pipe.send(["old"])
        assert pipe.recv() == ["old"]
        keys = write_keys(tmp_path / "rebuilt.db", make_keys("new", 500))
        replace(tmp_path / "rebuilt.db", path)
        assert read_keys(path) == keys
        pipe.send(["later"])
        assert pipe.recv() == [*keys, "later"]
    finally:
        pipe.send([])
        server.join()
    assert read_keys(path) == [*keys, "later"]


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("replace", REPLACE_FUNCTIONS)
def test_reads_follow_file_with_same_size_and_change_counter(path, tmp_path, replace, is_cached):
    write_keys(path, ["a"])
    write_keys(other_path := tmp_path / "other.db", ["b"])
    assert path.read_bytes()[:100] == other_path.read_bytes()[:100]
    shutil.copystat(path, other_path)  # Even the modification times are equal.
    with Collection(path) as docs:
        if is_cached:
            wait_until_reads_are_cached(docs)
        replace(other_path, path)
        if os.name == "nt":  # It has no change time, and a real backup has another mtime.
            path.touch()
        assert docs.keys() == ["b"]
        upsert_keys(docs, ["c"])
    assert read_keys(path) == ["b", "c"]


def test_reads_see_writes_within_one_timestamp_tick(path, monkeypatch):
    def stat_with_coarse_clock(*arguments, **options):
        status = real_stat(*arguments, **options)
        return os.stat_result(status, {"st_mtime_ns": second_ns, "st_ctime_ns": second_ns})

    real_stat, second_ns = os.stat, 1_700_000_000 * 10**9
    with Collection(path) as writer, Collection(path) as reader, monkeypatch.context() as patch:
        patch.setattr(os, "stat", stat_with_coarse_clock)
        patch.setattr(time, "time_ns", lambda: second_ns + 1_900_000_000)
        for value in range(3):
            writer.upsert("a", [value])
            assert reader.get("a").vector == [value]


def test_unchanged_file_is_not_opened(path, monkeypatch):
    write_keys(path, ["a"])
    with Collection(path) as docs, monkeypatch.context() as patch:
        wait_until_reads_are_cached(docs)
        patch.delattr(sqlite3, "connect")
        assert (len(docs), docs.keys(), docs.search(np.ones(512))[0].key) == (1, ["a"], "a")


@posix_only("unprivileged symbolic links")
def test_collection_follows_changed_symbolic_link(path, tmp_path):
    write_keys(path, ["old"])
    (tmp_path / "next").mkdir()
    write_keys(tmp_path / "next" / "docs.db", ["new"])
    (link := tmp_path / "current").symlink_to(path.parent)
    with Collection(link / "docs.db") as docs:
        link.unlink()
        link.symlink_to(tmp_path / "next")
        upsert_keys(docs, ["later"])
        assert docs.keys() == ["new", "later"]
    assert read_keys(path) == ["old"]


def test_replacement_with_other_settings_is_rejected(path, tmp_path):
    write_keys(tmp_path / "cosine.db", ["a"])
    with Collection(path, "dot") as docs:
        os.replace(tmp_path / "cosine.db", path)
        for call in (docs.keys, lambda: upsert_keys(docs, ["b"])):
            with pytest.raises(ValueError, match="has measure 'cosine', not 'dot'"):
                call()
    assert read_keys(path) == ["a"]


def remove_directory(path):
    shutil.rmtree(path.parent)


@pytest.mark.parametrize("delete", [os.unlink, remove_directory])
def test_deleted_file_raises_and_is_not_recreated(path, delete):
    with Collection(path) as docs:
        upsert_keys(docs, ["a"])
        wait_until_reads_are_cached(docs)
        delete(path)
        for call in (
            lambda: upsert_keys(docs, ["b"]),
            lambda: docs.remove("a"),
            lambda: docs.search(np.ones(512)),
            lambda: len(docs),
        ):
            with pytest.raises(FileNotFoundError):
                call()
    assert not path.exists()


@posix_only("way to replace an open file")
@pytest.mark.parametrize("statement", ["UPDATE header", "COMMIT"])
@pytest.mark.parametrize("delete", [os.unlink, remove_directory])
def test_write_that_races_deletion_raises(path, monkeypatch, delete, statement):
    write_keys(path, ["a"])
    call_before_statement(monkeypatch, statement, lambda: delete(path))
    with Collection(path) as docs, pytest.raises(FileNotFoundError):
        upsert_keys(docs, ["lost"])


@posix_only("way to replace an open file")
@pytest.mark.parametrize(
    ("replace", "statement"),
    [(os.replace, "COMMIT"), *((replace, "UPDATE header") for replace in REPLACE_FUNCTIONS)],
)
def test_write_that_races_replacement_raises(path, tmp_path, monkeypatch, replace, statement):
    write_keys(path, ["a"])
    keys = write_keys(tmp_path / "rebuilt.db", make_keys("new", 50))
    call_before_statement(monkeypatch, statement, lambda: replace(tmp_path / "rebuilt.db", path))
    with Collection(path) as docs:
        with pytest.raises(OSError, match="replaced during the write") as caught:
            upsert_keys(docs, ["lost"])
        assert caught.value.errno == errno.ESTALE
        assert docs.keys() == read_keys(path) == keys


@posix_only("way to overwrite a locked file")
def test_overwrite_within_commit_is_reported(path, tmp_path, monkeypatch):
    write_keys(path, ["a"])
    write_keys(tmp_path / "rebuilt.db", make_keys("new", 50))
    call_before_statement(monkeypatch, "COMMIT", lambda: shutil.copy(tmp_path / "rebuilt.db", path))
    with Collection(path) as docs, pytest.raises(OSError, match="overwritten during a commit"):
        upsert_keys(docs, ["lost"])


def open_close_and_write(path, barrier):
    barrier.wait()
    assert read_keys(path) == ["first"]
    barrier.wait()
    barrier.wait()
    write_keys(path, ["third"])


def test_copytree_does_not_let_another_process_discard_writes(path, tmp_path):
    barrier = PROCESS_CONTEXT.Barrier(2, timeout=60)
    other = start_process(open_close_and_write, path, barrier)
    with Collection(path) as docs:
        upsert_keys(docs, ["first"])
        shutil.copytree(path.parent, tmp_path / "backup")
        barrier.wait()
        barrier.wait()  # The other process has opened and closed the collection.
        upsert_keys(docs, ["second"])
        barrier.wait()
        other.join()
    assert other.exitcode == 0
    assert read_keys(path) == ["first", "second", "third"]


def attempt_write(path, start_event, timed_out):
    assert start_event.wait(60)
    try:
        with Collection(path, timeout=0) as docs:
            upsert_keys(docs, ["other"])
    except TimeoutError:
        timed_out.set()


@posix_only("POSIX locks")
def test_copy_during_transaction_keeps_other_writers_out(path, tmp_path, monkeypatch):
    def copy_and_start_other_writer():
        shutil.copytree(path.parent, tmp_path / "backup")  # Drops this process's POSIX locks.
        start_event.set()
        other.join()

    write_keys(path, ["a"])
    start_event, timed_out = PROCESS_CONTEXT.Event(), PROCESS_CONTEXT.Event()
    other = start_process(attempt_write, path, start_event, timed_out)
    call_before_statement(monkeypatch, "UPDATE header", copy_and_start_other_writer)
    write_keys(path, ["b"])
    assert timed_out.is_set()
    assert read_keys(path) == ["a", "b"]
    assert read_keys(tmp_path / "backup" / "docs.db") == ["a"]


BATCH_COUNT, BATCH_SIZE = 25, 8


def write_batches_and_exit(path, writer_name):
    """Exits without closing, which would remove the journal while copytree is listing it."""
    docs = Collection(path)
    for batch in range(BATCH_COUNT):
        upsert_keys(docs, keys := make_keys(f"{writer_name}/{batch}/", BATCH_SIZE))
        assert keys[-1] in docs
    os._exit(0)


def copy_file(path, directory):
    directory.mkdir()
    shutil.copy(path, directory)


def copy_tree(path, directory):
    shutil.copytree(path.parent, directory)


@posix_only("POSIX locks")
@pytest.mark.parametrize("copy", [copy_file, copy_tree])
def test_copying_thread_loses_no_write_of_either_process(path, tmp_path, copy):
    def copy_repeatedly():
        while not done.is_set():
            path.read_bytes()  # Drops the locks as a copy does, but more often.
            if len(copies) < 40 and path.stat().st_size > len(copies) * 20_000:
                copy(path, directory := tmp_path / str(len(copies)))
                copies.append(directory / "docs.db")
            time.sleep(0.0002)

    done, copies = threading.Event(), []
    with Collection(path) as docs, ThreadPoolExecutor(1) as pool:
        other = start_process(write_batches_and_exit, path, "other")
        wait_until(lambda: len(docs))
        copier = pool.submit(copy_repeatedly)
        try:
            for batch in range(BATCH_COUNT):
                upsert_keys(docs, make_keys(f"this/{batch}/", BATCH_SIZE))
                assert len(docs.keys()) % BATCH_SIZE == 0
            other.join()
        finally:
            done.set()
        copier.result()
    assert other.exitcode == 0
    keys = read_keys(path)
    assert len(keys) == 2 * BATCH_COUNT * BATCH_SIZE
    assert copies
    for copy_path in copies:
        try:
            copied_keys = read_keys(copy_path)
        except ValueError as error:
            assert "is damaged" in str(error)  # noqa: PT017
        else:
            assert copied_keys == keys[: len(copied_keys)]
            assert len(copied_keys) in range(BATCH_SIZE, len(keys) + 1, BATCH_SIZE)
