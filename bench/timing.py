"""Times a single call."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Measurement(NamedTuple):
    seconds: float
    result: Any


def time_call(function: Callable[..., Any], *arguments: Any) -> Measurement:
    start = time.perf_counter()
    result = function(*arguments)
    return Measurement(time.perf_counter() - start, result)
