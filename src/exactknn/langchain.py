"""A LangChain vector store backed by a `Collection`."""

import math
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, assert_never

import numpy as np

from exactknn._collection import Collection, Hit, Item
from exactknn._collection.inputs import reject_mapping_or_frame
from exactknn._numeric.metrics import Metric, get_metric
from exactknn._runtime.extras import require_extra

with require_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

__all__ = ["ExactKNNVectorStore"]

Where = dict[str, Any] | None

# The part of [0, 1], at each end, that holds the relevance of all dot products beyond that end.
_TAIL_WIDTH = 0.01


def _compress_dot_product(score: float) -> float:
    """Maps the real line into [0, 1], in order.

    It is the identity except in the tails, so for unit vectors a ``score_threshold`` is a cosine.
    """
    if score < _TAIL_WIDTH:
        return _TAIL_WIDTH**2 / (2 * _TAIL_WIDTH - score)
    if score > 1 - _TAIL_WIDTH:
        return 1 - _compress_dot_product(1 - score)
    return score


def _compute_relevance(score: float, metric: Metric) -> float:
    """Maps a score into [0, 1], where higher is better."""
    if math.isnan(score):
        return 0.0
    match metric:
        case Metric.COSINE:
            return min(max(score, 0.0), 1.0)
        case Metric.DOT:
            return _compress_dot_product(score)
        case Metric.L2:
            return 1 / (1 + score)
        case _:
            assert_never(metric)


class ExactKNNVectorStore(VectorStore):
    """Exact search over documents, which are stored in a `Collection`.

    Each search takes ``filter``, which is the ``where`` of `Collection.search`, and forwards other
    keyword arguments to that method.

    Parameters
    ----------
    embedding : Embeddings
    collection : Collection or path-like, optional
        A collection, or the path of one. By default a new in-memory collection with cosine.
    text_field : str
        The metadata field of the collection that holds each document's text.

    Examples
    --------
    >>> from langchain_core.embeddings import DeterministicFakeEmbedding
    >>> store = ExactKNNVectorStore(DeterministicFakeEmbedding(size=8))
    >>> store.add_texts(["apple", "slate"], [{"kind": "fruit"}, {"kind": "rock"}], ids=["a", "s"])
    ['a', 's']
    >>> store.similarity_search("apple", filter={"kind": "rock"})
    [Document(id='s', metadata={'kind': 'rock'}, page_content='slate')]
    """

    def __init__(
        self,
        embedding: Embeddings,
        collection: Collection | str | os.PathLike[str] | None = None,
        *,
        text_field: str = "page_content",
    ) -> None:
        self.embedding = embedding
        self.collection = (
            collection if isinstance(collection, Collection) else Collection(collection)
        )
        self.text_field = text_field

    @property
    def embeddings(self) -> Embeddings:
        return self.embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Create a store that holds ``texts``. Other keyword arguments go to the constructor."""
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Store texts in one atomic write, and return their ids. Missing ids become UUIDs."""
        for name, values in (("texts", texts), ("ids", ids)):
            if isinstance(values, str):
                raise TypeError(f"{name} must be a list of strings, got one string")
            reject_mapping_or_frame(values, name)
        texts = list(texts)
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(
                    f"texts[{index}] must be a string, got {type(text).__name__} {text!r:.40}"
                )
        for name, sequence in (("metadatas", metadatas), ("ids", ids)):
            if sequence is not None and len(sequence) != len(texts):
                raise ValueError(f"got {len(sequence)} {name} for {len(texts)} texts")
        defaults: list[Any] = [None] * len(texts)
        keys = [str(uuid.uuid4()) if id is None else id for id in ids or defaults]
        entries = [dict(metadata or {}) for metadata in metadatas or defaults]
        for entry, text in zip(entries, texts, strict=True):
            if self.text_field in entry:
                raise ValueError(
                    f"the metadata field {self.text_field!r} is reserved for the text; "
                    "rename it, or choose another text_field"
                )
            entry[self.text_field] = text
        if texts:
            self.collection.upsert(keys, self.embedding.embed_documents(texts), entries)
        return keys

    def delete(self, ids: list[str] | None = None, filter: Where = None, **kwargs: Any) -> bool:
        """Remove the documents that have ``ids``, or those that match ``filter``."""
        if (ids is None) == (filter is None):
            raise ValueError("delete takes either ids or filter")
        self.collection.remove(ids, where=filter, missing_ok=True, **kwargs)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [
            self._make_document(item) for item in self.collection.get(ids, missing_ok=True) if item
        ]

    def _make_document(self, item: Hit | Item) -> Document:
        metadata = dict(item.metadata)
        if not isinstance(text := metadata.pop(self.text_field, None), str):
            raise ValueError(
                f"item {item.key!r} has no text in the field {self.text_field!r}; "
                "pass the field that has it as text_field, or delete the item"
            )
        return Document(text, id=item.key, metadata=metadata)

    def similarity_search(
        self, query: str, k: int = 4, filter: Where = None, **kwargs: Any
    ) -> list[Document]:
        vector = self.embedding.embed_query(query)
        return self.similarity_search_by_vector(vector, k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where = None, **kwargs: Any
    ) -> list[Document]:
        results = self.similarity_search_with_score_by_vector(embedding, k, filter, **kwargs)
        return [document for document, _ in results]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Where = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Return documents and their scores under the collection's measure, best first."""
        vector = self.embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(vector, k, filter, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Where = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        hits = self.collection.search(embedding, k, where=filter, **kwargs)
        return [(self._make_document(hit), hit.score) for hit in hits]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        metric = get_metric(self.collection.measure)
        return lambda score: _compute_relevance(score, metric)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        vector = self.embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, **kwargs
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Where = None,
        **kwargs: Any,
    ) -> list[Document]:
        """Select ``k`` of the best ``fetch_k`` documents, for relevance and cosine diversity."""
        hits = self.collection.search(embedding, max(fetch_k, k), where=filter, **kwargs)
        items = self.collection.get([hit.key for hit in hits], missing_ok=True)
        # Another thread or process may have removed an item since the search.
        candidates = [(hit, item) for hit, item in zip(hits, items, strict=True) if item]
        vectors = [item.vector.astype(np.float64) for _, item in candidates]
        selected = maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        return [self._make_document(candidates[index][0]) for index in selected]
