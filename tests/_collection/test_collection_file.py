"""A collection's file: its format, its growth, and the files that are rejected."""

import errno
import functools
import operator
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from collection_helpers import VERSION1_PATH, execute_sql, list_items
from support import lower_resource_limit, make_gaussian, posix_only
from xxhash import xxh3_64_intdigest as xxh3

from exactknn import Collection, NearestNeighbor
from exactknn._collection import reading, signature


@pytest.fixture
def path(tmp_path):
    return tmp_path / "docs.db"


def write_version1(path):
    """Writes the sample file's content. The sample was then vacuumed with ``page_size = 512``."""
    with Collection(path, "l2", dtype="float16") as docs:
        docs.upsert(["gone", "é", "b"], [[9, 9], [0, 0], [3, 4]], [{}, {}, {"n": 2**64}])
        docs.remove("gone")
        docs.upsert(["a", "é"], [[-3, 4], [0, -5]], [None, {"tags": ["ü", 1.5, True, None]}])


def test_version_1_opens_and_accepts_writes(path):
    shutil.copy(VERSION1_PATH, path)
    with Collection(path, "l2", dtype="float16") as docs:
        assert list_items(docs) == [
            ("é", [0, -5], {"tags": ["ü", 1.5, True, None]}),
            ("b", [3, 4], {"n": 2**64}),
            ("a", [-3, 4], {}),
        ]
        docs.upsert("c", [5, 0])
        assert [hit.key for hit in docs.search([0, 0])] == ["é", "b", "a", "c"]


def test_the_format_is_as_documented(path):
    write_version1(path)
    for table in ("header", "items", "changes"):
        shutil.copy(VERSION1_PATH, path.with_name("stored.db"))
        statement = f"SELECT * FROM {table}"
        assert execute_sql(path, statement) == execute_sql(path.with_name("stored.db"), statement)
    assert execute_sql(path, "PRAGMA application_id") == [(0x454B4E4E,)]
    assert execute_sql(path, "PRAGMA user_version") == [(1,)]
    assert execute_sql(path, "SELECT id FROM changes ORDER BY number") == [
        (n,) for n in (1, 2, 3, 1, 5, 2)
    ]
    items = execute_sql(path, "SELECT checksum, id, key, metadata, vector FROM items")
    for checksum, id, key, metadata, vector in items:
        assert checksum == xxh3(vector, xxh3(metadata.encode(), xxh3(key.encode(), id))) >> 1
    assert np.frombuffer(items[0][-1], "<f2").tolist() == [0, -5]
    digest = functools.reduce(operator.xor, [item[0] for item in items])
    checksum = xxh3(f"l2 float16 2 3 6 {digest}".encode()) >> 1
    assert execute_sql(path, "SELECT * FROM header") == [
        ("l2", "float16", 2, 3, 6, digest, checksum)
    ]


def assert_rejected(path, message):
    before = {file: file.read_bytes() for file in path.parent.iterdir() if "shm" not in file.name}
    with pytest.raises(ValueError, match=message):
        Collection(path)
    assert {f: f.read_bytes() for f in path.parent.iterdir() if "shm" not in f.name} == before


def test_foreign_files_are_rejected(path):
    for data in (b"\n", b"key,vector\n", bytes(8192)):
        path.write_bytes(data)
        assert_rejected(path, "is not an exactknn collection")
    NearestNeighbor([[1]]).save(path)
    assert_rejected(path, "is not an exactknn collection")
    path.unlink()
    execute_sql(path, "CREATE TABLE items (id)")
    assert_rejected(path, "another program's SQLite database")


def test_rejected_file_keeps_its_leftover_write_ahead_log(path, tmp_path_factory):
    original = tmp_path_factory.mktemp("live") / "docs.db"
    with closing(sqlite3.connect(original)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
        shutil.copy(original, path)
        shutil.copy(f"{original}-wal", f"{path}-wal")
    assert_rejected(path, "another program's")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "format version 2, .* upgrade"),
        ("DROP TABLE changes", "damaged: its tables"),
        ("UPDATE header SET measure = 'dot'", "damaged: its header"),
        ("DELETE FROM header", "damaged: its header"),
        ("DELETE FROM items WHERE key = 'a'", "damaged: its items do not match"),
        ("INSERT INTO changes VALUES (7, 7)", "damaged: its table of changes"),
        ("UPDATE items SET metadata = '{}'", "damaged: an item"),
        ("UPDATE items SET vector = 7", "damaged: an item"),
    ],
)
def test_newer_and_edited_files_are_rejected(path, statement, message):
    write_version1(path)
    execute_sql(path, statement)
    assert_rejected(path, message)


def test_bit_flip_or_truncation_is_rejected_or_harmless(path, monkeypatch):
    monkeypatch.setattr(signature, "_TICK_NS", 0)  # Do not wait for each copy to become stable.
    shutil.copy(VERSION1_PATH, path)
    with Collection(path) as docs:
        expected = list_items(docs)
    data, rejected_count = VERSION1_PATH.read_bytes(), 0
    # Every second byte of the parts that are not zero padding.
    offsets = [i for i in range(len(data)) if any(data[max(i - 2, 0) : i + 2])][::2]
    damaged = [
        data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]
        for offset in offsets
    ]
    for content in damaged:
        path.write_bytes(content)
        try:
            with Collection(path) as docs:
                assert list_items(docs) == expected
        except ValueError as error:
            rejected_count += str(path) in str(error) or pytest.fail(str(error))
            assert path.read_bytes() == content
    assert rejected_count > len(damaged) / 2
    for size in (50, 512, len(data) - 512, len(data) - 1):
        path.write_bytes(data[:size])
        assert_rejected(path, "is damaged|is not an exactknn collection")
    offset = data.rindex(b"b\x03")  # The key "b" and its id, in SQLite's index of the keys.
    path.write_bytes(data[:offset] + b"c" + data[offset + 1 :])
    assert_rejected(path, "index of keys")


def test_relative_special_and_invalid_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(IsADirectoryError):
        Collection(tmp_path)
    with pytest.raises(FileNotFoundError):
        Collection("no/docs.db")
    Path("empty").touch()
    names = ["empty", "file:a%20b?mode=memory#é" if os.name == "posix" else "file a%20b#é"]
    for name in [*names, ":memory:"]:
        with Collection(name) as docs:
            monkeypatch.chdir("/")
            docs.upsert("a", [1])
            monkeypatch.chdir(tmp_path)
    assert sorted(os.listdir()) == names
    assert [len(Collection(name)) for name in names] == [1, 1]
    assert Collection(names[0]).remove("a") == 1
    assert sorted(os.listdir()) == names  # Garbage collection cleans up as close() does.


@posix_only("limit of 504 bytes")
def test_long_path_error_names_the_cause(tmp_path):
    directory = tmp_path.resolve().joinpath(*["d" * 100] * 3)
    directory.mkdir(parents=True)
    longest_path = directory / ("f" * (503 - len(os.fsencode(directory))))
    with Collection(longest_path) as docs:
        docs.upsert("a", [1])
    for path, message in [
        (f"{longest_path}f", "has 505 bytes, and SQLite allows 504"),
        (tmp_path / ("f" * 250), "name too long"),  # Too long for the journal's suffix.
    ]:
        with pytest.raises(OSError, match=message) as caught:
            Collection(path)
        assert caught.value.errno == errno.ENAMETOOLONG
        assert not os.path.exists(path)
    with pytest.raises(NotADirectoryError):
        Collection(longest_path / "docs.db")


@posix_only("limit on open files")
def test_descriptor_limit_error_names_the_cause(path):
    Collection(path).close()
    with (
        lower_resource_limit("RLIMIT_NOFILE", 3),
        pytest.raises(OSError, match="Too many open files"),
    ):
        Collection(path)


def test_every_connection_enables_fullfsync(path, monkeypatch):
    class RecordingConnection(sqlite3.Connection):
        def close(self):
            settings.append(self.execute("PRAGMA fullfsync").fetchall())
            super().close()

    settings = []
    shutil.copy(VERSION1_PATH, path)
    connect = functools.partial(sqlite3.connect, factory=RecordingConnection)
    monkeypatch.setattr(sqlite3, "connect", connect)
    with Collection(path) as docs:
        docs.upsert("c", [5, 0])
    assert len(settings) > 1
    assert settings == [[(1,)]] * len(settings)


@pytest.fixture
def fetched_row_counts(monkeypatch):
    """The number of items that each query of the file has fetched."""
    counts, fetch_rows = [], reading._fetch_rows

    def count_rows(*arguments):
        counts.append(len((rows := fetch_rows(*arguments)).ids))
        return rows

    monkeypatch.setattr(reading, "_fetch_rows", count_rows)
    return counts


def test_reader_fetches_only_changed_items(path, fetched_row_counts):
    with Collection(path) as writer:
        writer.upsert(map(str, range(2000)), make_gaussian(2000, 4))
        with Collection(path) as reader:
            for batch in range(5):
                writer.upsert(["7", "new"], make_gaussian(2, 4, seed=batch))
            writer.remove(["8", "9"])
            assert reader.search(make_gaussian(2, 4, seed=4)[0], 1)[0].key == "7"
            assert len(reader.keys()) == 1999
    assert fetched_row_counts == [0, 2000, 2]


def test_repeated_replacement_grows_neither_file_nor_replica(path):
    sizes = []
    with Collection(path) as docs, Collection(path) as idle_reader:
        docs.upsert("first", [1, 0])
        assert idle_reader.keys() == ["first"]
        for batch in range(60):
            keys = [f"{batch}/{n}" for n in range(200)]
            docs.upsert(keys, np.ones((200, 2)), [{"batch": batch, "key": key} for key in keys])
            docs.remove(where={"batch": batch - 1})
            assert docs.keys({"key": keys[5]}) == [keys[5]]
            sizes.append(
                (execute_sql(path, "PRAGMA page_count")[0][0], len(docs._synchronizer._replica.ids))
            )
        assert idle_reader.keys() == ["first", *keys]  # Its pending changes have been trimmed.
    early, late = np.max(sizes[:30], axis=0), np.max(sizes[30:], axis=0)
    assert (late <= 1.2 * early).all()


@pytest.mark.parametrize("later_keys", ["", "d", "c", "cb", "bc"])
@pytest.mark.parametrize("removed_keys", ["", "b"])
def test_restored_backup_with_different_history_is_reloaded(path, later_keys, removed_keys):
    backup = path.with_name("backup.db")
    with Collection(path) as docs, Collection(backup) as other:
        docs.upsert(["a", "b"], [[1], [2]])
        docs.remove(list(removed_keys))
        assert "a" in docs
        other.upsert(["a", "c"], [[1], [4]])
        other.upsert(list(later_keys), np.ones((len(later_keys), 1)))
        with closing(sqlite3.connect(backup)) as source, closing(sqlite3.connect(path)) as target:
            source.backup(target)
        assert list_items(docs) == list_items(other)


def test_write_is_rejected_after_upgrade_of_format_version(path):
    with Collection(path) as docs:
        execute_sql(path, "PRAGMA user_version = 2")
        with pytest.raises(ValueError, match="format version 2"):
            docs.upsert("a", [1])
