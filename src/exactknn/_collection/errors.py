"""The internal errors of a collection, and the public exceptions that callers get."""

import errno
import os
import sqlite3

# SQLite's Unix VFS allows 512 bytes for an absolute path, including the suffix "-journal".
_MAX_PATH_BYTES = 504

_ACCESS_CODES = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY)
_ERRNO_BY_CODE = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_PROTOCOL: errno.EIO,
}


class IncompatibleFileError(Exception):
    """A foreign or newer file, or one with other settings. The message follows the file's path."""


class DamagedFileError(Exception):
    """The file fails a checksum or a structural check. The message says which."""


class BusyError(Exception):
    """The attempt changed nothing and should be repeated. The message follows the file's path."""


class WriterBusyError(BusyError):
    """Another writer holds the lock."""

    def __init__(self, message: str = "stayed locked by a writer") -> None:
        super().__init__(message)


# What reading or writing a file can raise. The sqlite3 module raises UnicodeDecodeError if
# SQLite's error message quotes damaged text.
FILE_ERRORS = (sqlite3.Error, UnicodeDecodeError, IncompatibleFileError, DamagedFileError)


def make_unknown_key_error(key: str) -> KeyError:
    return KeyError(f"key {key!r} is not in the collection")


def get_extended_code(error: Exception) -> int:
    """SQLite's extended result code, or 0 for an error that SQLite did not report."""
    return getattr(error, "sqlite_errorcode", 0)


def _get_primary_code(error: Exception) -> int:
    return get_extended_code(error) & 0xFF


def is_busy(error: Exception) -> bool:
    return _get_primary_code(error) == sqlite3.SQLITE_BUSY


def is_damage(error: Exception) -> bool:
    """Whether one of `FILE_ERRORS` shows invalid content, as opposed to a failure to access it."""
    is_access_failure = _get_primary_code(error) in (*_ACCESS_CODES, *_ERRNO_BY_CODE)
    return not (is_access_failure or is_busy(error) or isinstance(error, IncompatibleFileError))


def translate_error(error: Exception, path: str | None) -> Exception:
    """The public exception for one of `FILE_ERRORS`."""
    code = _get_primary_code(error)
    if isinstance(error, IncompatibleFileError):
        return ValueError(f"{path or 'the collection'} {error}")
    if path and code in _ACCESS_CODES:
        return _diagnose_access_failure(error, path)
    if code in _ERRNO_BY_CODE:
        return OSError(_ERRNO_BY_CODE[code], str(error), path)
    if code == sqlite3.SQLITE_NOTADB:
        return ValueError(f"{path} is not an exactknn collection: {error}")
    return ValueError(f"{path} is damaged: {error}")


def _diagnose_access_failure(error: Exception, path: str) -> OSError:
    """SQLite reports "unable to open database file" for every cause, so look for the real one."""
    real_path = os.path.realpath(path)
    if os.path.isdir(path):
        return IsADirectoryError(errno.EISDIR, "a collection is a file, not a directory", path)
    try:
        os.stat(os.path.join(os.path.dirname(real_path), os.curdir))
        os.close(os.open(os.devnull, os.O_RDONLY))  # Fails if no file descriptor is free.
    except OSError as cause:
        return OSError(cause.errno, cause.strerror, path)
    if (byte_count := len(os.fsencode(real_path))) > _MAX_PATH_BYTES:
        message = f"the absolute path has {byte_count} bytes, and SQLite allows {_MAX_PATH_BYTES}"
        return OSError(errno.ENAMETOOLONG, message, path)
    if not os.path.exists(path) and os.access(os.path.dirname(real_path), os.W_OK):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    message = f"{error}; the file, its journal and its directory must be writable"
    return PermissionError(errno.EACCES, message, path)
