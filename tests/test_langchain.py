"""The LangChain store: LangChain's standard suite, and the cases that it does not cover."""

import itertools
from unittest import mock

import pytest

from exactknn import Collection

pytest.importorskip("langchain_tests")

from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from exactknn.langchain import Document, ExactKNNVectorStore


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return ExactKNNVectorStore(self.get_embeddings())


class NumberEmbeddings(Embeddings):
    """Parses a text as its vector: "3 4" becomes [3, 4]."""

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return [float(word) for word in text.split()]


TEXTS = ["1 0", "10 1", "3 4", "-1 0"]


def make_store(collection=None):
    metadata = [{"n": n} for n in range(4)]
    ids = list("abcd")
    return ExactKNNVectorStore.from_texts(
        TEXTS, NumberEmbeddings(), metadata, ids=ids, collection=collection
    )


def join_ids(documents):
    return "".join(document.id for document in documents)


@pytest.mark.parametrize("search_type", ["similarity", "similarity_score_threshold", "mmr"])
@pytest.mark.anyio
async def test_every_search_type_applies_filter(search_type):
    options = {"filter": {"n": {"$in": [1, 2]}}}
    if "threshold" in search_type:
        options["score_threshold"] = 0.0
    retriever = make_store().as_retriever(search_type=search_type, search_kwargs=options)
    assert join_ids(retriever.invoke("1 0")) == join_ids(await retriever.ainvoke("1 0")) == "bc"


def test_misspelled_filter_argument_is_rejected():
    store = make_store()
    for search in (store.similarity_search, store.max_marginal_relevance_search):
        with pytest.raises(TypeError, match="filters"):
            search("1 0", filters={"n": 1})


@pytest.mark.parametrize(
    ("measure", "scores", "relevances"),
    [
        ("cosine", [1, 0.6, -1], [1, 0.6, 0]),
        ("dot", [3, 1, -1], [1 - 1e-4 / 2.02, 1 - 1e-4 / 0.02, 1e-4 / 1.02]),
        ("l2", [0, 2, 20**0.5], [1, 1 / 3, 1 / (1 + 20**0.5)]),
    ],
)
def test_scores_and_relevance(measure, scores, relevances):
    store, options = make_store(Collection(measure=measure)), {"filter": {"n": {"$ne": 1}}}
    assert [s for _, s in store.similarity_search_with_score("1 0", **options)] == scores
    results = store.similarity_search_with_relevance_scores("1 0", **options)
    assert [relevance for _, relevance in results] == relevances


def test_dot_product_relevance_is_ordered_and_bounded():
    scores = [1e9, 900, 9, 5, 1, 0.984375, 0.5, 0.015625, 0, -1, -5, -1e9]
    store = ExactKNNVectorStore(NumberEmbeddings(), Collection(measure="dot"))
    store.add_texts([str(score) for score in scores])
    results = store.similarity_search_with_relevance_scores("1", k=len(scores))
    relevances = [relevance for _, relevance in results]
    assert all(1 > higher > lower > 0 for higher, lower in itertools.pairwise(relevances))
    assert relevances[5:8] == scores[5:8]  # Thresholds for unit vectors keep their meaning.


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        *(
            (["1 0", text], {}, r"texts\[1\] must be a string")
            for text in (None, 7, float("nan"), b"1 0", ["1 0"])
        ),
        ("1 0", {}, "texts must be a list"),
        ({"1 0": "body"}, {}, "texts must be a flat sequence"),
        (["1 0", "0 1"], {"ids": "ab"}, "ids must be a list"),
        (["1 0"], {"ids": {"id": "a"}}, "ids must be a flat sequence"),
    ],
)
def test_invalid_texts_are_rejected_before_embedding(texts, options, message):
    embedding = mock.Mock(Embeddings)
    store = ExactKNNVectorStore(embedding)
    with pytest.raises(TypeError, match=message):
        store.add_texts(texts, **options)
    assert (embedding.mock_calls, len(store.collection)) == ([], 0)


def test_filter_passed_as_ids_is_rejected():
    store = make_store()
    for call in (store.delete, store.get_by_ids):
        with pytest.raises(TypeError, match="keys must be"):
            call({"a": 1})
    assert len(store.collection) == 4


def test_mmr_prefers_diverse_documents():
    store = make_store()
    assert join_ids(store.max_marginal_relevance_search("1 0", 2, 3, lambda_mult=1)) == "ab"
    assert join_ids(store.max_marginal_relevance_search("1 0", 2, 3, lambda_mult=0.3)) == "ac"
    assert store.max_marginal_relevance_search("1 0", filter={"n": 9}) == []


def test_documents_persist_in_file(tmp_path):
    store = make_store(tmp_path / "docs.db")
    store.delete(filter={"n": {"$gte": 2}})
    with pytest.raises(ValueError, match="either ids or filter"):
        store.delete()
    reopened = ExactKNNVectorStore(NumberEmbeddings(), tmp_path / "docs.db")
    assert reopened.get_by_ids(["d", "b"]) == [Document("10 1", id="b", metadata={"n": 1})]


def test_text_field_is_reserved_and_configurable():
    docs = Collection()
    docs.upsert("a", [1, 0], {"body": "text"})
    with pytest.raises(ValueError, match="no text in the field 'page_content'"):
        ExactKNNVectorStore(NumberEmbeddings(), docs).similarity_search("1 0")
    store = ExactKNNVectorStore(NumberEmbeddings(), docs, text_field="body")
    assert store.similarity_search("1 0") == [Document("text", id="a")]
    with pytest.raises(ValueError, match="another text_field"):
        store.add_texts(["1 1"], [{"body": "other"}])
    with pytest.raises(ValueError, match="got 1 ids for 2 texts"):
        store.add_texts(["1 1", "2 2"], ids=["b"])
    assert len(docs) == 1


def test_indexing_api_synchronizes_store():
    store, records = ExactKNNVectorStore(NumberEmbeddings()), InMemoryRecordManager("test")
    for texts in (TEXTS, TEXTS[1:3]):
        index(map(Document, texts), records, store, cleanup="full", key_encoder="sha256")
    assert [document.page_content for document in store.similarity_search("1 0")] == TEXTS[1:3]
