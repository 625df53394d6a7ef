"""Fast, provably exact nearest-neighbour search for embeddings on a CPU."""

import typing as _typing

from exactknn._api.by_id import ById
from exactknn._api.knn import knn
from exactknn._api.results import Matches, Neighbors, Pairs
from exactknn._backends.choice import available_backends
from exactknn._index import NearestNeighbor
from exactknn._types import MISSING

if _typing.TYPE_CHECKING:
    from exactknn import dask as dask
    from exactknn import faiss as faiss
    from exactknn import langchain as langchain
    from exactknn import models as models
    from exactknn import sklearn as sklearn
    from exactknn._collection import Collection, Hit, Item
else:  # Hidden from type checkers, which would accept any misspelt name.
    from exactknn._runtime.extras import get_lazy_attribute as __getattr__  # noqa: F401

__version__ = "0.1.0"

__all__ = [
    "MISSING",
    "ById",
    "Collection",
    "Hit",
    "Item",
    "Matches",
    "NearestNeighbor",
    "Neighbors",
    "Pairs",
    "available_backends",
    "knn",
]
