"""Detects that a file has changed, with one ``stat`` call and without opening it."""

import os
import time
from typing import NamedTuple

# Two changes within one tick of the file system's clock can get the same timestamp. A tick is at
# most 10 ms on Linux and 16 ms on Windows, or 2 s where timestamps are whole seconds.
_TICK_NS = 25_000_000
_SECOND_NS = 1_000_000_000


class FileSignature(NamedTuple):
    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int  # Unlike modified_ns, `cp -p` cannot set it to an earlier value.

    def is_same_file(self, other: FileSignature) -> bool:
        return (self.device, self.inode) == (other.device, other.inode)

    def has_same_content(self, other: FileSignature) -> bool:
        """Ignores ``changed_ns``, which ``chmod`` and new hard links also update."""
        return self._replace(changed_ns=other.changed_ns) == other


def get_signature(path: str) -> FileSignature:
    status = os.stat(path)
    return FileSignature(
        status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )


def get_stable_signature(path: str, start_ns: int) -> FileSignature | None:
    """The signature, or None unless the file has not changed since a tick before ``start_ns``.

    ``start_ns`` is an earlier value of `time.time_ns`. Any later change alters a stable signature.
    """
    signature = get_signature(path)
    now_ns = time.time_ns()
    for timestamp_ns in (signature.modified_ns, signature.changed_ns):
        tick_ns = _TICK_NS if timestamp_ns % _SECOND_NS else 2 * _SECOND_NS + _TICK_NS
        # A timestamp further in the future predates a correction of the clock.
        if start_ns - tick_ns < timestamp_ns < now_ns + tick_ns:
            return None
    return signature
