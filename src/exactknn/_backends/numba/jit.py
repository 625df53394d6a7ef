"""The decorators that compile the kernels."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from exactknn._runtime.fork import block_fork_while_held

block_fork_while_held(global_compiler_lock)


def is_compiling_on_this_thread() -> bool:
    """True in a signal handler or a finalizer that has interrupted Numba's compiler."""
    lock: Any = global_compiler_lock
    return bool(lock.is_locked())


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    njit: Any = numba.njit
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, njit(cache=True, **options)(function))
    except RuntimeError:  # No cache directory is writable.
        return cast(Function, njit(**options)(function))


def jit_strict[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles ``function`` so that every operation is rounded as written."""
    return _compile(function, fastmath=False)


def jit_reassociated[Function: Callable[..., Any]](function: Function) -> Function:
    """Allows any summation order and fused multiply-adds, so that sums vectorize.

    It is for the screen, whose error bound holds for every order, and never for a score.
    """
    return _compile(function, fastmath={"reassoc", "contract"})
