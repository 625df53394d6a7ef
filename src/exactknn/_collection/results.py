"""The result types of a collection. Pickles refer to this module by name."""

from dataclasses import dataclass
from typing import Any

from exactknn._types import Array


@dataclass(slots=True)
class Hit:
    """An item that a search found. ``order`` increases with each new key, and breaks ties."""

    key: str
    score: float
    metadata: dict[str, Any]
    order: int


@dataclass(slots=True, eq=False)
class Item:
    """A stored item. Its vector is not normalised, and bfloat16 is returned as float32."""

    key: str
    vector: Array
    metadata: dict[str, Any]
