"""Fork safety. A child has only one thread, so it must not inherit a lock that another held."""

import importlib
import threading
import weakref
from types import ModuleType
from typing import Any, Protocol

from exactknn._runtime.system import register_fork_hooks


class _LockOwner(Protocol):
    def reset_locks(self) -> None: ...


_lock_owners: weakref.WeakSet[_LockOwner] = weakref.WeakSet()
_import_lock = threading.RLock()
_fork_blocking_locks: list[Any] = [_import_lock]


def import_lazily(name: str) -> ModuleType:
    """Imports a module on first use. A fork waits, as a child cannot finish a partial import."""
    with _import_lock:
        return importlib.import_module(name)


def block_fork_while_held(lock: Any) -> None:
    """Makes a fork wait for a re-entrant lock, which guards work that a child could not resume."""
    _fork_blocking_locks.append(lock)


def register_lock_owner(owner: _LockOwner) -> None:
    """Calls ``owner.reset_locks()`` now, and in every forked child.

    The rest of the owner's state must be valid at any moment.
    """
    owner.reset_locks()
    _lock_owners.add(owner)


def _acquire_locks() -> None:
    for lock in _fork_blocking_locks:
        lock.acquire()


def _release_locks() -> None:
    for lock in reversed(_fork_blocking_locks):
        lock.release()


def _initialize_child() -> None:
    _release_locks()
    for owner in list(_lock_owners):
        owner.reset_locks()


register_fork_hooks(before=_acquire_locks, in_parent=_release_locks, in_child=_initialize_child)
