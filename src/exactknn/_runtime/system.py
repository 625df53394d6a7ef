"""Everything that differs between operating systems. No other module asks which one this is."""

import contextlib
import ctypes
import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO

_Hook = Callable[[], None]

if sys.platform == "win32":
    _FLOAT_MODE_FIELDS = 0x03000300  # _MCW_DN and _MCW_RC, whose defaults are both zero.
    _DACL_SECURITY_INFORMATION = 4

    def register_fork_hooks(before: _Hook, in_parent: _Hook, in_child: _Hook) -> None:
        """Windows has no fork."""

    @contextlib.contextmanager
    def use_default_float_mode() -> Iterator[None]:
        control = ctypes.cdll.ucrtbase._controlfp
        saved = control(0, 0)
        try:
            control(0, _FLOAT_MODE_FIELDS)
            yield
        finally:
            control(saved, _FLOAT_MODE_FIELDS)

    def copy_access(target: str, new_path: str, descriptor: int) -> None:
        """Gives a new file the access list of ``target``, if that exists and has one."""
        api, size = ctypes.windll.advapi32, ctypes.c_uint32()
        access = ctypes.create_string_buffer(2**17)  # A list has at most 64 KiB.
        if api.GetFileSecurityW(
            target, _DACL_SECURITY_INFORMATION, access, len(access), ctypes.byref(size)
        ):
            api.SetFileSecurityW(new_path, _DACL_SECURITY_INFORMATION, access)

    def _create_in_use_error(target: str) -> PermissionError:
        return PermissionError(
            f"cannot write {target}: Windows does not replace a file that is open, mapped or "
            "read-only. It is unchanged. Close it wherever it is in use, which includes dropping "
            "any index loaded from it with mmap=True, or choose another path"
        )

    def lock_temporary_file(file: BinaryIO) -> bool:
        """An open file cannot be deleted, so it needs no lock."""
        return True

    def remove_unlocked_file(path: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)

    def replace_with_open_file(file: BinaryIO, target: str) -> None:
        file.close()  # An open file cannot be renamed.
        _replace(file.name, target)

    def _replace(new_path: str, target: str) -> None:
        try:
            os.replace(new_path, target)
        except PermissionError as error:
            raise _create_in_use_error(target) from error

    def check_replaceable(target: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if not os.stat(target).st_mode & stat.S_IWRITE:
                raise _create_in_use_error(target)
            _replace(target, target)  # It changes nothing, and fails if the file is in use.

    def is_broken_pipe(error: OSError) -> bool:
        """The C runtime reports a write to a pipe with no reader as an invalid argument."""
        if error.errno == errno.EINVAL and error.filename is None:
            return stat.S_ISFIFO(os.fstat(1).st_mode)
        return error.errno == errno.EPIPE

else:
    import fcntl

    _ACCESS_LIST = "system.posix_acl_access"

    def register_fork_hooks(before: _Hook, in_parent: _Hook, in_child: _Hook) -> None:
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)

    @contextlib.contextmanager
    def use_default_float_mode() -> Iterator[None]:
        libc = ctypes.CDLL(None)
        saved = ctypes.create_string_buffer(256)  # Larger than any platform's fenv_t.
        # FE_DFL_ENV is a macro: the address of a symbol on macOS, and -1 in glibc and musl.
        default = getattr(libc, "_FE_DFL_ENV", ctypes.c_void_p(-1))
        libc.fegetenv(saved)
        try:
            libc.fesetenv(default)
            yield
        finally:
            libc.fesetenv(saved)

    def copy_access(target: str, new_path: str, descriptor: int) -> None:
        """Gives a new file the owner, group and permissions of ``target``, as far as permitted."""
        old_stat = os.stat(target)
        for owner, group in ((-1, old_stat.st_gid), (old_stat.st_uid, -1)):
            with contextlib.suppress(OSError):  # Only root may chown, but members may chgrp.
                os.fchown(descriptor, owner, group)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # Most files have no access list.
                os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(target, _ACCESS_LIST))
        mode = stat.S_IMODE(old_stat.st_mode)
        if os.fstat(descriptor).st_gid != old_stat.st_gid:  # Give a new group the "other" bits.
            mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with contextlib.suppress(PermissionError):  # FAT and some network mounts have no modes.
            os.fchmod(descriptor, mode)

    def _lock_file(descriptor: int, path: str) -> bool:
        """Takes the file's lock without waiting. False if ``path`` no longer names that file."""
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))

    def lock_temporary_file(file: BinaryIO) -> bool:
        """Protects a new file from `remove_unlocked_file` until it is closed. False if too late."""
        try:
            return _lock_file(file.fileno(), file.name)
        except BlockingIOError, FileNotFoundError:
            return False
        except OSError:  # The file system has no locks, so nothing will remove the file either.
            return True

    def remove_unlocked_file(path: str) -> None:
        """Removes a temporary file unless a writer has it open. It never raises ``OSError``."""
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if _lock_file(descriptor, path):
                    os.unlink(path)
            finally:
                os.close(descriptor)

    def replace_with_open_file(file: BinaryIO, target: str) -> None:
        os.replace(file.name, target)

    def check_replaceable(target: str) -> None:
        """A file can be replaced while it is in use."""

    def is_broken_pipe(error: OSError) -> bool:
        return error.errno == errno.EPIPE


def sync_file(descriptor: int) -> None:
    """Waits until the data is on the disk. On macOS, fsync leaves it in the drive's cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        with contextlib.suppress(OSError):  # Network file systems may not support it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def describe_build_tools() -> str:
    """What a user has to install to build the core."""
    return {
        "win32": 'Visual Studio or its Build Tools, with the "C++ Clang tools"',
        "darwin": "Clang and Python's headers (xcode-select --install)",
    }.get(
        sys.platform, "GCC or Clang, and Python's headers (on Debian: apt install g++ python3-dev)"
    )
