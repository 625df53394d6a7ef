"""The stores that ``bench.collection`` times. Each loads the items and returns its configurations.

A configuration is a function from one query and one filter to the key and metadata of ten hits.
Peers use their indexes, their native filters and the cheapest result type that has the metadata.
"""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

K = 10


class Condition(NamedTuple):
    field: str
    operator_symbol: str
    value: Any
    selectivity: float  # The fraction of the items that pass.

    def to_mongo_filter(self) -> dict:
        return {self.field: {{"=": "$eq", ">=": "$gte"}[self.operator_symbol]: self.value}}

    def to_predicate(self) -> Callable[[dict], bool]:
        compare = {"=": operator.eq, ">=": operator.ge}[self.operator_symbol]
        field, value = self.field, self.value
        return lambda metadata: compare(metadata[field], value)


@dataclass
class Corpus:
    keys: list[str]
    vectors: np.ndarray
    metadata: list[dict]


type Configurations = dict[str, Callable[[np.ndarray, Condition | None], list[tuple[str, dict]]]]


def load_collection(corpus: Corpus, directory: Path) -> Configurations:
    from exactknn import Collection

    docs = Collection(directory / "docs.db", "cosine")
    docs.upsert(corpus.keys, corpus.vectors, corpus.metadata)
    docs.optimize()

    def search(query, where):
        hits = docs.search(query, K, where=where and where.to_mongo_filter())
        return [(hit.key, hit.metadata) for hit in hits]

    return {"exact": search}


def load_chroma(corpus: Corpus, directory: Path) -> Configurations:
    import chromadb

    client = chromadb.PersistentClient(directory, chromadb.Settings(anonymized_telemetry=False))
    docs = client.create_collection(
        "docs", configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
    )
    batch_size = client.get_max_batch_size()
    for start in range(0, len(corpus.keys), batch_size):
        batch = slice(start, start + batch_size)
        docs.add(corpus.keys[batch], corpus.vectors[batch], corpus.metadata[batch])

    def search(query, where):
        results = docs.query(
            query,
            n_results=K,
            where=where and where.to_mongo_filter(),
            include=["metadatas", "distances"],
        )
        return list(zip(results["ids"][0], results["metadatas"][0], strict=True))

    return {"HNSW": search}


def load_lancedb(corpus: Corpus, directory: Path) -> Configurations:
    import lancedb
    import pyarrow as pa
    from lancedb.index import Bitmap, IvfSq

    vectors = pa.FixedSizeListArray.from_arrays(corpus.vectors.ravel(), corpus.vectors.shape[1])
    data = pa.Table.from_pylist(corpus.metadata).append_column("key", pa.array(corpus.keys))
    docs = lancedb.connect(directory).create_table("docs", data.append_column("vector", vectors))
    for field in ("year", "tenant", "owner"):
        docs.create_index(field, config=Bitmap())
    partition_count = round(len(vectors) ** 0.5)
    docs.create_index(
        "vector", config=IvfSq(distance_type="cosine", num_partitions=partition_count)
    )

    def search(probe_count, query, where):
        request = docs.search(query).distance_type("cosine").limit(K)
        request = request.nprobes(probe_count) if probe_count else request.bypass_vector_index()
        if where:
            clause = f"{where.field} {where.operator_symbol} {where.value!r}"
            request = request.where(clause, prefilter=True)
        rows = request.select([*data.column_names, "_distance"]).to_list()
        return [(row["key"], row) for row in rows]

    configurations = {
        f"IVF-SQ, {probe_count} probes": partial(search, probe_count)
        for probe_count in (20, 50, 150)
    }
    return {**configurations, "flat": partial(search, 0)}


def _make_embeddings(corpus: Corpus) -> Any:
    from langchain_core.embeddings import Embeddings

    class PrecomputedEmbeddings(Embeddings):
        def embed_documents(self, texts):
            return list(corpus.vectors)  # A search converts arrays much faster than lists.

        def embed_query(self, text):
            raise NotImplementedError

    return PrecomputedEmbeddings()


def load_langchain_memory(corpus: Corpus, directory: Path) -> Configurations:
    from langchain_core.vectorstores import InMemoryVectorStore

    docs = InMemoryVectorStore(_make_embeddings(corpus))
    docs.add_texts([""] * len(corpus.keys), corpus.metadata, ids=corpus.keys)

    def search(query, where):
        predicate = where and where.to_predicate()
        passes_filter = where and (lambda document: predicate(document.metadata))
        results = docs.similarity_search_by_vector(query, K, filter=passes_filter)
        return [(document.id, document.metadata) for document in results]

    return {"exact": search}


def load_langchain_faiss(corpus: Corpus, directory: Path) -> Configurations:
    import faiss
    from langchain_community.docstore.in_memory import InMemoryDocstore
    from langchain_community.vectorstores import FAISS

    graph = faiss.IndexHNSWFlat(corpus.vectors.shape[1], 32)  # On unit vectors l2 ranks as cosine.
    docs = FAISS(_make_embeddings(corpus), graph, InMemoryDocstore(), {})
    docs.add_texts([""] * len(corpus.keys), corpus.metadata, ids=corpus.keys)
    flat = faiss.downcast_index(graph.storage)

    def search(ef_search, overfetch_factor, query, where):
        # This store filters after the search, so it must over-fetch enough for ten to pass.
        fetch_count = (
            min(round(overfetch_factor * K / where.selectivity), graph.ntotal) if where else K
        )
        docs.index, graph.hnsw.efSearch = graph if ef_search else flat, max(ef_search, fetch_count)
        results = docs.similarity_search_by_vector(
            query, K, where and where.to_predicate(), fetch_count
        )
        return [(document.id, document.metadata) for document in results]

    configurations = {f"HNSW, ef {ef}": partial(search, ef, 2) for ef in (16, 32, 64, 128)}
    return {
        **configurations,
        "flat": partial(search, 0, 2),
        "flat, fetching more": partial(search, 0, 5),
    }


def load_sqlite_vec(corpus: Corpus, directory: Path) -> Configurations:
    import apsw  # Many builds of Python's own sqlite3 cannot load extensions.
    import sqlite_vec

    database = apsw.Connection(str(directory / "docs.db"))
    database.enable_load_extension(True)
    sqlite_vec.load(database)
    database.execute(
        "PRAGMA journal_mode = WAL; PRAGMA mmap_size = 2000000000; CREATE VIRTUAL TABLE docs USING "
        f"vec0(vector float[{corpus.vectors.shape[1]}], tenant text partition key, year integer, "
        "owner text, +key text, +metadata text)"
    ).fetchall()
    rows = zip(corpus.vectors, corpus.metadata, corpus.keys, strict=True)
    with database:
        database.executemany(
            "INSERT INTO docs (vector, tenant, year, owner, key, metadata) VALUES (?,?,?,?,?,?)",
            (
                (
                    vector.tobytes(),
                    fields["tenant"],
                    fields["year"],
                    fields["owner"],
                    key,
                    json.dumps(fields),
                )
                for vector, fields, key in rows
            ),
        )

    def search(query, where):
        clause = f"AND {where.field} {where.operator_symbol} ?" if where else ""
        parameters = [query.tobytes(), where.value] if where else [query.tobytes()]
        select = f"SELECT key, metadata FROM docs WHERE vector MATCH ? AND k = {K} {clause}"
        return [(key, json.loads(fields)) for key, fields in database.execute(select, parameters)]

    return {"exact": search}


STORES = {
    "Collection": load_collection,
    "Chroma": load_chroma,
    "LangChain Faiss": load_langchain_faiss,
    "LanceDB": load_lancedb,
    "sqlite-vec": load_sqlite_vec,
    "LangChain in-memory": load_langchain_memory,
}
