"""The documented limits, and the checks of integer arguments against them."""

import math
import numbers
import operator
from typing import Any

MAX_DIM = 2**16  # The int32 sums of the integer kernels cannot overflow up to this dimension.
MAX_ROWS = 2**31 - 1  # Row numbers are 32 bits wide.
MAX_ID = 2**63 - 1
MAX_RESULTS = 2**30  # 16 GiB of ids and scores from one call.
DEFAULT_MAX_RESULTS = 50_000_000
MAX_THREADS = 1024
MAX_EXPONENT = 200  # Within 2**±200 no float64 score overflows or loses its leading terms.


def as_scalar(value: Any) -> Any:
    """The Python number in a 0-D array or tensor, such as ``scores.max()``; else ``value``."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def check_count(value: Any, name: str, minimum: int = 0, maximum: float = math.inf) -> int:
    """Returns the argument ``name`` as an int. Both bounds are inclusive."""
    value = as_scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    count = operator.index(value)
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {count}")
    if count > maximum:
        raise ValueError(f"{name} must be at most {maximum}, got {count}")
    return count


def check_result_width(k: int | None, item_count: int, query_count: int) -> int:
    """Returns the number of result columns: ``min(k, item_count)``, where None means all items."""
    if k is None:
        k = item_count
    elif type(k) is not int or k < 0:
        k = check_count(k, "k")
    width = k if k < item_count else item_count
    if width * query_count > MAX_RESULTS:
        raise ValueError(
            f"{query_count:,} queries x {width:,} neighbours is past the limit of {MAX_RESULTS:,} "
            "results per call; lower k or search in batches"
        )
    return width


def check_shape(row_count: int, dim: int) -> None:
    if not 1 <= dim <= MAX_DIM:
        raise ValueError(f"vectors must have 1 to {MAX_DIM:,} dimensions, got {dim:,}")
    if row_count > MAX_ROWS:
        raise ValueError(f"an index holds at most {MAX_ROWS:,} items, got {row_count:,}")
