"""The base class of the indexes."""

import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from exactknn._faiss.conventions import as_float32, format_unsupported, get_measure
from exactknn._limits import check_count

# Faiss lets a program assign these, but they describe the stored vectors.
_READ_ONLY_ATTRIBUTES = frozenset({"d", "is_trained", "ntotal"})


class Index:
    """The base class. As in Faiss, searches may run concurrently, but an edit must be exclusive.

    Attributes
    ----------
    d : int
    metric_type : int
        As in Faiss, assigning it changes the metric of a flat index, and does not affect the
        searches of an id map.
    is_trained : bool
        Always True.
    verbose : bool
        Ignored.
    """

    # With slots, setting another index's parameter, such as nprobe, raises as it does in Faiss.
    __slots__ = ("__weakref__", "d", "metric_type", "verbose")
    d: int
    metric_type: int
    verbose: bool
    is_trained = True

    def __init__(self, d: int, metric: int) -> None:
        self._set_attributes({"d": check_count(d, "d", 1), "metric_type": metric, "verbose": False})

    def _set_attributes(self, attributes: dict[str, Any]) -> None:
        """Initializes attributes, bypassing the checks and side effects of `__setattr__`."""
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READ_ONLY_ATTRIBUTES:
            if value != (current := getattr(self, name)):
                raise AttributeError(f"{name} is read-only: it is {current!r}, got {value!r}")
            return
        if name == "metric_type":
            self._apply_measure(get_measure(value))
        super().__setattr__(name, value)

    def _apply_measure(self, measure: str) -> None:
        """Called before ``metric_type`` is assigned, for a subclass whose state depends on it."""

    def __copy__(self) -> Self:
        """As in Faiss, a copy shares nothing with the original."""
        return copy.deepcopy(self)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        subclass_attributes, slots = state
        # Arrays unpickled from out-of-band buffers may be read-only, or alias the original's.
        arrays = {name: v.copy() for name, v in slots.items() if isinstance(v, np.ndarray)}
        self._set_attributes((subclass_attributes or {}) | slots | arrays)

    def train(self, x: Any) -> None:
        """Check the shape of ``x``. A flat index needs no training."""
        as_float32(x, "x", self.d)

    if not TYPE_CHECKING:  # Hidden from type checkers, which would accept any misspelt name.

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(format_unsupported(f"{type(self).__name__}.{name}"))
