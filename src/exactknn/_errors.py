"""Errors and warnings that carry their rows, for callers that search a larger input in chunks.

Each takes its message first, so that it pickles like the built-in class that it extends.
"""

import contextlib
import os
import warnings
from collections.abc import Sequence
from typing import Self

from exactknn._limits import MAX_EXPONENT
from exactknn._types import Ids

_MAX_ROWS_SHOWN = 10

# The wrapper of a decorated function is in contextlib. A prefix must be shorter than the path.
_INTERNAL_PATH_PREFIXES = os.path.dirname(__file__) + os.sep, contextlib.__file__[:-1]


def emit_warning(warning: str | RuntimeWarning) -> None:
    """Issues a RuntimeWarning at the user's line, however deep in the package it arose."""
    warnings.warn(warning, RuntimeWarning, skip_file_prefixes=_INTERNAL_PATH_PREFIXES)


def format_rows(rows: Sequence[int] | Ids, argument: str) -> str:
    """For example, "rows 3, 7 of queries"."""
    shown = ", ".join(map(str, rows[:_MAX_ROWS_SHOWN]))
    rest = f" and {len(rows) - _MAX_ROWS_SHOWN:,} more" if len(rows) > _MAX_ROWS_SHOWN else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {shown}{rest} of {argument}"


class MagnitudeError(ValueError):
    """The largest ``magnitude`` in ``row`` of ``argument`` is outside the supported range."""

    argument: str
    row: int
    magnitude: float

    @classmethod
    def create(cls, argument: str, row: int, magnitude: float) -> Self:
        error = cls(
            f"row {row} of {argument} has largest magnitude {magnitude:.3g}, outside the supported "
            f"range 2**-{MAX_EXPONENT} to 2**{MAX_EXPONENT}; rescale the vectors"
        )
        error.argument, error.row, error.magnitude = argument, row, magnitude
        return error


class NonFiniteItemsWarning(RuntimeWarning):
    """The items in ``rows`` hold NaN or inf."""

    rows: Ids


def warn_non_finite_items(rows: Ids, argument: str) -> None:
    """Does nothing if ``rows`` is empty."""
    if len(rows):
        warning = NonFiniteItemsWarning(
            f"NaN or inf in {format_rows(rows, argument)}: such items rank last, with score NaN"
        )
        warning.rows = rows
        emit_warning(warning)
