"""The thread locks of each open collection, and their safety under signals and ``fork``."""

import threading
import weakref
from contextlib import ExitStack

from exactknn._runtime.system import register_fork_hooks


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.reentry_guard = threading.Lock()
        self.locks_held_for_fork = ExitStack()


_thread_state = _ThreadState()
_registry: weakref.WeakSet[CollectionLocks] = weakref.WeakSet()
_registry_lock = threading.Lock()


def get_reentry_guard() -> threading.Lock:
    """The lock that a thread holds along with any lock of any collection.

    If it is already held, the caller is a signal handler or finalizer that interrupted such a
    section. It could see inconsistent state, or deadlock with the code that it interrupted.
    """
    if _thread_state.reentry_guard.locked():
        raise RuntimeError(
            "a signal handler or finalizer cannot use a collection while it interrupts "
            "a call to one; nothing was changed"
        )
    return _thread_state.reentry_guard


class CollectionLocks:
    """``write`` serializes writes, and ``read`` guards the replica. ``write`` is acquired first."""

    def __init__(self, *, reads_wait_for_writes: bool) -> None:
        self.write = threading.RLock()
        self.read = self.write if reads_wait_for_writes else threading.RLock()
        with get_reentry_guard(), _registry_lock:
            _registry.add(self)


def _acquire_all_locks() -> None:
    """Waits for calls in progress, so that a child inherits no connection and no file lock."""
    held_locks = _thread_state.locks_held_for_fork
    held_locks.enter_context(get_reentry_guard())
    held_locks.enter_context(_registry_lock)
    for locks in list(_registry):
        held_locks.enter_context(locks.write)
        held_locks.enter_context(locks.read)


def _release_all_locks() -> None:
    _thread_state.locks_held_for_fork.close()


register_fork_hooks(
    before=_acquire_all_locks, in_parent=_release_all_locks, in_child=_release_all_locks
)
