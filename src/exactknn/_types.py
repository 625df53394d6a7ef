"""Type aliases and the padding id, which every layer of the package shares."""

from collections.abc import Callable
from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type Ids = np.ndarray[Any, np.dtype[np.int64]]  # Ids or row numbers.
type Scores = np.ndarray[Any, np.dtype[np.float64]]
type DType = np.dtype[Any]

# Receives the completed fraction of a long call, on the calling thread. It may raise to cancel.
type ProgressCallback = Callable[[float], None]

# The id that pads a result row with fewer than k items. It is out of range as an array index, also
# after a cast to int32.
MISSING = -(2**63) + 2**31

# Creates a named tuple from all of its fields. The class's own constructor is a Python function,
# which takes a measurable share of a search on a tiny index.
create_tuple = tuple.__new__
