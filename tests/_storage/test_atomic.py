"""Atomic replacement of a file: failed saves, temporary files, ownership and permissions."""

import errno
import itertools
import os
import signal
import stat
import struct
import tempfile
from pathlib import Path

import pytest
from support import (
    call_at_line,
    linux_only,
    lower_resource_limit,
    make_gaussian,
    needs_fork,
    posix_only,
    run_forked,
    run_isolated,
)

from exactknn import NearestNeighbor, available_backends
from exactknn._storage import atomic, file_header, index_file
from exactknn._storage.atomic import replace_atomically

SAVE_FILES = [module.__file__ for module in (index_file, file_header, atomic)]

root_only = pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="acts as other users")
OWNER_UID, OTHER_UID, SHARED_GID = 4001, 4002, 4003


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.safetensors"


@posix_only("limit on the size of files")
def test_full_disk_leaves_only_the_old_file(build, path):
    build([[1]]).save(path)
    old_bytes, index = path.read_bytes(), build(make_gaussian(5000, 16))
    for max_file_size in (0, 100, 200_000):
        with (
            lower_resource_limit("RLIMIT_FSIZE", max_file_size),
            pytest.raises(OSError, match="large") as caught,
        ):
            index.save(path)
        assert caught.value.errno == errno.EFBIG
        assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], old_bytes)


def kill_save_at_every_line(path, backend):
    old, new = (
        NearestNeighbor(make_gaussian(row_count, 64), backend=backend) for row_count in (1, 500)
    )
    old.save(path)
    item_counts = []

    def kill_process():
        os.kill(os.getpid(), signal.SIGKILL)

    def save():
        with call_at_line(len(item_counts) + 1, kill_process, *SAVE_FILES):
            new.save(path)

    while (exit_code := run_forked(save)) == -signal.SIGKILL:
        item_counts.append(len(NearestNeighbor.load(path, backend=backend)))
        assert len(os.listdir(os.path.dirname(path))) <= 2  # The target and one temporary file.
    assert os.listdir(os.path.dirname(path)) == [os.path.basename(path)]
    assert (exit_code, [size for size, _ in itertools.groupby(item_counts)]) == (0, [1, 500])


@needs_fork
def test_killed_save_leaves_the_old_or_the_new_file(path):
    run_isolated(kill_save_at_every_line, str(path), available_backends()[0])


def test_save_removes_abandoned_temporary_files_but_not_those_in_use(path):
    for slot in (0, 5):
        path.with_name(f".{path.name}.{slot}.partial").write_bytes(b"abandoned")
    with replace_atomically(path) as concurrent_file:
        NearestNeighbor([[1]]).save(path)
        assert len(NearestNeighbor.load(path)) == 1
        concurrent_file.write(b"last")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"last")


@posix_only("file modes")
def test_save_preserves_symlinks_and_permissions(build, backend, path):
    link = path.with_name("link")
    path.touch(0o600)
    link.symlink_to(path)
    build([[1]]).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert len(NearestNeighbor.load(path, backend=backend)) == 1


def test_directory_or_missing_parent_is_rejected(build, path):
    with pytest.raises(IsADirectoryError):
        build([[1]]).save(path.parent)
    with pytest.raises(FileNotFoundError, match="no directory"):
        build([[1]]).save(path / "index")


def test_path_with_a_trailing_slash_is_rejected(tmp_path):
    with pytest.raises(IsADirectoryError):
        NearestNeighbor([[1]]).save(f"{tmp_path}/indexes/")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def shared_directory():
    with tempfile.TemporaryDirectory() as directory:  # Other users cannot enter tmp_path.
        os.chmod(directory, 0o733)
        yield Path(directory)


def save_as_user(user, groups, path):
    index = NearestNeighbor([[1], [2]])

    def save():
        os.setgroups(groups)
        os.setgid(user)
        os.setuid(user)
        index.save(path)

    assert run_forked(save) == 0
    assert len(NearestNeighbor.load(path)) == 2


@root_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("user", "groups", "expected"),
    [
        (0, [], (OWNER_UID, SHARED_GID, 0o640)),
        (OTHER_UID, [SHARED_GID], (OTHER_UID, SHARED_GID, 0o640)),
        (OTHER_UID, [], (OTHER_UID, OTHER_UID, 0o600)),
    ],
)
def test_save_preserves_owner_and_group_where_permitted(shared_directory, user, groups, expected):
    path = shared_directory / "index"
    path.touch(0o640)
    os.chown(path, OWNER_UID, SHARED_GID)
    save_as_user(user, groups, path)
    file_stat = path.stat()
    assert (file_stat.st_uid, file_stat.st_gid, stat.S_IMODE(file_stat.st_mode)) == expected


@linux_only
def test_save_preserves_the_access_control_list(tmp_path):
    path, name, undefined_id = tmp_path / "index", "system.posix_acl_access", 2**32 - 1
    # The kernel's form of user::rw-, user:OWNER_UID:r--, group::---, mask::r--, other::---.
    entries = [
        (1, 6, undefined_id),
        (2, 4, OWNER_UID),
        (4, 0, undefined_id),
        (16, 4, undefined_id),
        (32, 0, undefined_id),
    ]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    path.touch()
    try:
        os.setxattr(path, name, acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    NearestNeighbor([[1]]).save(path)
    assert os.getxattr(path, name) == acl


def test_save_succeeds_when_directory_sync_fails(tmp_path, monkeypatch):
    def sync_only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_only_files)
    NearestNeighbor([[1]]).save(tmp_path / "index")
    assert len(NearestNeighbor.load(tmp_path / "index")) == 1
