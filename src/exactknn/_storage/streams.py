"""Binary file objects, which may be unseekable and may transfer fewer bytes than requested."""

import errno
import io
import os
from typing import Any, BinaryIO, TypeGuard

type PathOrFile = str | os.PathLike[str] | BinaryIO | io.IOBase


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def check_stream(value: Any, method: str) -> BinaryIO:
    if isinstance(value, io.TextIOBase) or not hasattr(value, method):
        raise TypeError(
            f"expected a path, or a binary file object with {method}(), got {type(value).__name__}"
        )
    stream: BinaryIO = value
    return stream


def _check_transferred(count: int | None) -> int:
    if count is None:
        raise BlockingIOError(errno.EAGAIN, "the file object must be in blocking mode")
    return count


def read_into(file: Any, target: memoryview) -> int:
    """Fills ``target`` unless the file ends first, and returns the number of bytes read."""
    read_count = 0
    while read_count < len(target) and (
        count := _check_transferred(file.readinto(target[read_count:]))
    ):
        read_count += count
    return read_count


def read_up_to(file: BinaryIO, size: int) -> bytes:
    target = memoryview(bytearray(size))
    return bytes(target[: read_into(file, target)])


def write_all(file: BinaryIO, data: bytes) -> None:
    if not isinstance(file, io.RawIOBase):  # Only an unbuffered file may take part of the data.
        file.write(data)
        return
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[_check_transferred(file.write(remaining)) :]
