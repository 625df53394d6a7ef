"""Opening a collection after a crash, a restore, a torn copy, or use by an earlier release."""

import itertools
import os
import shutil
import signal
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from collection_helpers import (
    DATA_DIRECTORY,
    PROCESS_CONTEXT,
    REPLACE_FUNCTIONS,
    VERSION1_PATH,
    execute_sql,
    make_keys,
    read_keys,
    run_process,
    start_process,
    upsert_keys,
    write_keys,
)
from support import lower_resource_limit, needs_fork, run_forked

from exactknn import Collection

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

PAGE_SIZE = 8192


@pytest.fixture
def path(tmp_path):
    (tmp_path / "live").mkdir()
    return tmp_path / "live" / "docs.db"


def remove_keys_and_exit(path, keys):
    docs = Collection(path)
    docs.remove(keys)
    os._exit(0)


@pytest.mark.parametrize("restore", REPLACE_FUNCTIONS)
def test_backup_is_restored_after_writer_exits_without_closing(path, tmp_path, restore):
    keys = write_keys(path, make_keys("a", 50))
    shutil.copy(path, tmp_path / "backup.db")
    run_process(remove_keys_and_exit, path, keys[10:])
    restore(tmp_path / "backup.db", path)
    assert read_keys(path) == keys


def crash_during_commit(path):
    """Kills a writer when it first extends the file, after it has overwritten earlier pages."""

    def write():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        with (
            lower_resource_limit("RLIMIT_CORE", 0),
            lower_resource_limit("RLIMIT_FSIZE", len(content)),
        ):
            write_keys(path, make_keys("uncommitted", 200))

    content = path.read_bytes()
    assert run_forked(write) == -signal.SIGXFSZ
    assert path.read_bytes() != content
    assert path.with_name("docs.db-journal").read_bytes()[0]  # The journal is hot.


@needs_fork
@pytest.mark.parametrize("first_call", ["open", "read", "write"])
def test_hot_journal_is_rolled_back(path, first_call):
    keys = write_keys(path, make_keys("a", 50))
    with Collection(path) as docs:
        crash_during_commit(path)
        if first_call == "read":
            assert docs.keys() == keys
        elif first_call == "write":
            assert docs.remove(keys.pop()) == 1
    assert read_keys(path) == keys


@needs_fork
@pytest.mark.parametrize("first_call", ["open", "read", "write"])
@pytest.mark.parametrize("restore", REPLACE_FUNCTIONS)
def test_hot_journal_is_not_applied_to_restored_backup(path, tmp_path, restore, first_call):
    keys = write_keys(path, make_keys("a", 50))
    shutil.copy(path, tmp_path / "backup.db")
    with Collection(path) as docs:
        docs.remove(keys[10:])
        upsert_keys(docs, make_keys("b", 60))
        crash_during_commit(path)
        restore(tmp_path / "backup.db", path)
        if first_call == "read":
            assert docs.keys() == keys
        elif first_call == "write":
            assert docs.remove(keys.pop()) == 1
    assert read_keys(path) == keys
    assert execute_sql(path, "PRAGMA integrity_check") == [("ok",)]


@needs_fork
def test_hot_journal_is_not_applied_to_newer_format(path, tmp_path):
    write_keys(path, make_keys("a", 50))
    write_keys(tmp_path / "newer.db", ["b"])
    execute_sql(tmp_path / "newer.db", "PRAGMA user_version = 2")
    crash_during_commit(path)
    shutil.copy(tmp_path / "newer.db", path)
    with pytest.raises(ValueError, match="format version 2"):
        Collection(path)
    assert path.read_bytes() == (tmp_path / "newer.db").read_bytes()


@needs_fork
def test_recovery_waits_for_restore_in_progress(path, tmp_path, monkeypatch):
    def finish_copy(seconds):
        contents_at_retry.append(path.read_bytes())
        path.write_bytes(backup)

    keys = write_keys(tmp_path / "backup.db", make_keys("b", 20))
    backup, contents_at_retry = (tmp_path / "backup.db").read_bytes(), []
    write_keys(path, make_keys("a", 50))
    crash_during_commit(path)
    path.write_bytes(half := backup[: len(backup) // 2])
    monkeypatch.setattr(time, "time_ns", lambda: path.stat().st_mtime_ns)  # It is being written.
    monkeypatch.setattr(time, "sleep", finish_copy)
    assert read_keys(path) == keys
    assert contents_at_retry == [half]


def test_any_mix_of_old_and_new_pages_is_complete_or_rejected(path, monkeypatch):
    """A copy that overlaps a commit can have either version of each page."""
    old_keys = write_keys(path, make_keys("a", 12))[:4]
    with Collection(path) as docs:
        docs.remove(make_keys("a", 12)[4:])  # The next write reuses the freed pages.
    old_content = path.read_bytes()
    new_keys = old_keys + write_keys(path, make_keys("b", 3))
    new_content = path.read_bytes()
    page_versions = [
        dict.fromkeys(content[start : start + PAGE_SIZE] for content in (old_content, new_content))
        for start in range(0, len(new_content), PAGE_SIZE)
    ]
    monkeypatch.setattr(time, "time_ns", lambda: 0)  # Do not wait for each copy to become stable.
    rejected_count = 0
    for pages in itertools.product(*page_versions):
        path.write_bytes(b"".join(pages))
        try:
            keys = read_keys(path)
        except ValueError:
            rejected_count += 1
            continue
        assert keys in (old_keys, new_keys)
        assert execute_sql(path, "PRAGMA integrity_check") == [("ok",)]
        later_keys = write_keys(path, make_keys("c", 12))
        assert read_keys(path) == keys + later_keys
    assert rejected_count > 16


def copy_released_file(path, *, with_log):
    """Returns its keys. The released writer of the log added "logged", removed "b" and died."""
    shutil.copy(VERSION1_PATH, path)
    if with_log:
        shutil.copy(DATA_DIRECTORY / "version1-leftover.wal", f"{path}-wal")
    return ["é", "a", "logged"] if with_log else ["é", "b", "a"]


@pytest.mark.parametrize("with_log", [False, True])
def test_opening_makes_released_file_self_contained(path, tmp_path, with_log):
    keys = copy_released_file(path, with_log=with_log)
    with Collection(path) as docs:
        assert docs.keys() == keys
        assert os.listdir(path.parent) == ["docs.db"]
        assert execute_sql(path, "PRAGMA journal_mode") == [("delete",)]
        docs.upsert("new", [1, 1])
        shutil.copy(path, tmp_path / "copy.db")
    assert read_keys(tmp_path / "copy.db") == [*keys, "new"]


def test_write_follows_replacement_by_released_file(path):
    with Collection(path) as docs:
        keys = copy_released_file(path, with_log=True)
        docs.upsert("new", [1, 1])
        assert not os.path.exists(f"{path}-wal")
        assert docs.keys() == [*keys, "new"]


@pytest.mark.parametrize("restore", REPLACE_FUNCTIONS)
def test_stale_log_is_not_applied_to_restored_backup(path, tmp_path, restore):
    keys = copy_released_file(path, with_log=False)
    execute_sql(path, f"VACUUM INTO '{tmp_path / 'backup.db'}'")
    copy_released_file(path, with_log=True)
    restore(tmp_path / "backup.db", path)
    assert read_keys(path) == keys
    assert os.listdir(path.parent) == ["docs.db"]


def test_stale_log_is_not_applied_to_new_file(path):
    copy_released_file(path, with_log=True)
    path.unlink()
    assert read_keys(path) == []


def hold_in_wal_mode(path, opened, may_close):
    """Uses the file as an earlier release does."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("SELECT * FROM header").fetchall()
        opened.set()
        assert may_close.wait(60)


def test_file_open_in_earlier_release_is_readable_and_writes_wait(path):
    keys = copy_released_file(path, with_log=True)
    opened, may_close = PROCESS_CONTEXT.Event(), PROCESS_CONTEXT.Event()
    holder = start_process(hold_in_wal_mode, path, opened, may_close)
    try:
        assert opened.wait(60)
        with Collection(path, timeout=0.05) as docs:
            assert docs.keys() == keys
            with pytest.raises(TimeoutError, match=r"earlier release .* WAL mode"):
                docs.upsert("new", [1, 1])
        with Collection(path) as docs:
            threading.Timer(0.05, may_close.set).start()
            docs.upsert("new", [1, 1])
    finally:
        may_close.set()
        holder.join()
    assert read_keys(path) == [*keys, "new"]


def test_reads_see_commits_that_only_reach_the_log(path, tmp_path):
    write_keys(path, ["a"])
    keys = write_keys(tmp_path / "next.db", ["b"])
    script = f"""
        ATTACH '{tmp_path / "next.db"}' AS next;
        BEGIN;
        DELETE FROM items; INSERT INTO items SELECT * FROM next.items;
        DELETE FROM header; INSERT INTO header SELECT * FROM next.header;
        COMMIT;
    """
    with Collection(path) as docs, closing(sqlite3.connect(path)) as released:
        released.executescript("PRAGMA journal_mode = WAL; SELECT * FROM header")
        time.sleep(0.05)  # The main file's timestamps are now stable.
        assert docs.keys() == ["a"]
        released.executescript(script)
        assert docs.keys() == keys


@needs_fork
@pytest.mark.parametrize("kind", ["current", "released", "released with log"])
def test_read_only_directory_opens_or_names_the_cause(kind):
    def check():
        if os.getuid() == 0:  # Root ignores permissions.
            os.setuid(65534)
        if kind != "current":  # SQLite must create the log's index to read a file in WAL mode.
            with pytest.raises(PermissionError, match="directory must be writable"):
                Collection(path)
            return
        with Collection(path) as docs:
            assert docs.keys() == ["a"]
            with pytest.raises(PermissionError):
                docs.remove("a")

    with tempfile.TemporaryDirectory() as directory:  # Other users cannot reach tmp_path.
        write_keys(path := Path(directory, "docs.db"), ["a"])
        if kind != "current":
            copy_released_file(path, with_log="log" in kind)
        for file in path.parent.iterdir():
            file.chmod(0o444)
        path.parent.chmod(0o555)
        assert run_forked(check) == 0
