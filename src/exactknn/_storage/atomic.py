"""Writes a file so that readers, and a crash, see either the earlier file or the whole new one."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from typing import BinaryIO

from exactknn._runtime import system

_SYNC_BYTES = 2**24
# A slot is the number in a temporary file's name. Writers that finish free their slots, so an
# abandoned file may follow free ones. The cleanup stops at the first free slot from this one on.
_MIN_CHECKED_SLOTS = 16


def check_target(path: str | os.PathLike[str]) -> str:
    """The file that writing to ``path`` replaces. A symbolic link keeps pointing at it."""
    target = os.path.realpath(path)
    prefix = f"cannot write {os.fspath(path)}"
    if os.path.isdir(target) or not os.path.basename(path):
        raise IsADirectoryError(f"{prefix}: it is a directory")
    if os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"{prefix}: it is not a regular file")
    directory = os.path.dirname(target)
    if not os.path.isdir(directory):
        raise FileNotFoundError(f"{prefix}: there is no directory {directory}")
    if not os.access(directory, os.W_OK):
        raise PermissionError(f"{prefix}: the directory {directory} is not writable")
    system.check_replaceable(target)
    return target


def write_and_sync(file: BinaryIO, data: bytes) -> None:
    """Syncs as the file grows, so that no single sync delays Ctrl-C for long."""
    file.write(data)
    if file.tell() % _SYNC_BYTES < len(data):
        os.fsync(file.fileno())


def _generate_temporary_paths(target: str) -> Iterator[str]:
    """The names are fixed, so that abandoned files are found without listing the directory."""
    directory, name = os.path.split(target)
    return (os.path.join(directory, f".{name[:48]}.{slot}.partial") for slot in itertools.count())


def _remove_abandoned_files(target: str) -> None:
    """Removes the temporary files of writers that failed or were killed."""
    for slot, path in enumerate(_generate_temporary_paths(target)):
        if os.path.lexists(path):
            system.remove_unlocked_file(path)
        elif slot >= _MIN_CHECKED_SLOTS:
            return


def _create_temporary_file(target: str) -> BinaryIO:
    """Creates and locks the first temporary file that no concurrent writer is using."""
    # Other users must not open the replacement of a private file before it has its permissions.
    opener = functools.partial(os.open, mode=0o600 if os.path.exists(target) else 0o666)
    paths = _generate_temporary_paths(target)
    while True:
        with contextlib.suppress(FileExistsError), contextlib.ExitStack() as cleanup:
            file = cleanup.enter_context(open(next(paths), "xb", opener=opener))
            if system.lock_temporary_file(file):
                cleanup.pop_all()
                return file


@contextlib.contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file beside ``path``, renamed over it once the block has ended without an error."""
    target = check_target(path)
    directory = os.path.dirname(target)
    try:
        _remove_abandoned_files(target)
        with _create_temporary_file(target) as file:
            with contextlib.suppress(FileNotFoundError):
                system.copy_access(target, file.name, file.fileno())
            yield file
            file.flush()
            system.sync_file(file.fileno())
            system.replace_with_open_file(file, target)
    except BaseException:
        _remove_abandoned_files(target)
        raise
    # The rename has succeeded, so a directory that cannot be read or synced is not an error.
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            system.sync_file(descriptor)
        finally:
            os.close(descriptor)
