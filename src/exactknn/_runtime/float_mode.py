"""Protects arithmetic outside the C++ core from a floating-point mode set by another library."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from exactknn._runtime.system import use_default_float_mode


def _is_default_mode() -> bool:
    """Whether this thread keeps subnormal numbers and rounds to nearest."""
    tiny = sys.float_info.min  # A literal would let the compiler do this arithmetic.
    return tiny / 2 * 2 == tiny and 1 + tiny == 1 - tiny


@contextmanager
def use_ieee_arithmetic() -> Iterator[None]:
    """Rounds to nearest and keeps subnormal numbers, then restores the thread's own mode.

    It also serves as a decorator.
    """
    if _is_default_mode():
        yield
    else:
        with use_default_float_mode():
            yield
