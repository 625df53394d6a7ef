"""The methods and settings of `Collection`."""

import pickle

import numpy as np
import pytest
from support import make_gaussian, run_isolated

from exactknn import Collection, Hit, NearestNeighbor


def get_keys(hits):
    return [hit.key for hit in hits]


@pytest.fixture(params=["memory", "file"])
def docs(request, tmp_path):
    with Collection(tmp_path / "docs.db" if request.param == "file" else None, "l2") as docs:
        yield docs


def test_sqlite_loads_on_first_use():
    code = "import sys, exactknn; assert 'sqlite3' not in sys.modules; exactknn.Collection()"
    run_isolated(exec, code)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint8"])
def test_reopened_collection_matches_index_bit_for_bit(tmp_path, measure, dtype):
    items, queries = np.abs(make_gaussian(50, 9)) * 20 + 1, make_gaussian(3, 9)
    items = items.round() if "int" in dtype else items
    with Collection(tmp_path / "docs.db", measure, dtype=dtype) as docs:
        docs.upsert(map(str, range(50)), items)
    index = NearestNeighbor(items, measure, dtype=dtype)
    with Collection(tmp_path / "docs.db") as docs:
        assert (docs.measure, docs.dim, docs.dtype, len(docs)) == (measure, 9, index.dtype, 50)
        results, expected = docs.search(queries), index.search(queries)
        assert [[int(hit.key) for hit in hits] for hits in results] == expected.ids.tolist()
        assert [[hit.score for hit in hits] for hits in results] == expected.scores.tolist()
        np.testing.assert_array_equal(docs.get("7").vector, index.get(7), strict=True)


def test_calls_work_before_first_upsert(docs):
    docs.upsert([], [])
    docs.optimize()
    assert (len(docs), docs.dim, docs.dtype, docs.keys({"a": 1})) == (0, None, None, [])
    assert docs.search([1, 2], where={"a": 1}, distinct="a") == []
    assert docs.search([[1], [2]]) == [[], []]
    assert docs.remove(where={"a": 1}) == 0
    with pytest.raises(ValueError, match="k must be"):
        docs.search([1], k=-1)


def test_upsert_get_and_remove(docs):
    docs.upsert(["a", "b", "c"], [[0], [1], [2]], [{"n": 0, "old": 1}, None, {"n": 2}])
    docs.upsert("a", [5], {"n": 5})
    assert [(i.key, i.vector.tolist(), i.metadata) for i in docs.get(["b", "a"])] == [
        ("b", [1], {}),
        ("a", [5], {"n": 5}),
    ]
    assert ("a" in docs, "z" in docs, 0 in docs) == (True, False, False)
    for call in (docs.get, docs.remove):
        with pytest.raises(KeyError, match="'z' is not in"):
            call(["a", "z"])
    assert docs.get(["z"], missing_ok=True) == [None]
    assert docs.remove(["b", "z", "b"], missing_ok=True) == 1
    assert docs.remove(where={"n": {"$ne": 5}}) == 1
    assert (list(docs), len(docs)) == (["a"], 1)
    assert docs.remove(docs.keys()) == 1
    assert (docs.search([0]), docs.search([0], where={"n": None}), docs.dim) == ([], [], 1)


@pytest.mark.parametrize("where", [{}, {"$and": [{}]}, {"$or": [{"n": 1}, {}]}])
def test_remove_rejects_filter_without_conditions(docs, where):
    docs.upsert("a", [1])
    with pytest.raises(ValueError, match="empty where"):
        docs.remove(where=where)
    for arguments in ({}, {"keys": ["a"], "where": {"n": 1}}):
        with pytest.raises(TypeError, match="either keys or where"):
            docs.remove(**arguments)
    assert get_keys(docs.search([0], where=where)) == ["a"]


def test_inputs_and_results_are_independent_copies(docs):
    metadata = {"tags": ["x"]}
    docs.upsert("a", [1], metadata)
    for caller_dict in (metadata, docs.search([0])[0].metadata, docs.get("a").metadata):
        caller_dict["tags"].append("y")
    docs.get("a").vector[:] = 9
    assert docs.search([0]) == [Hit("a", 1.0, {"tags": ["x"]}, 1)]


def test_ties_go_to_the_key_that_was_stored_first(docs):
    docs.upsert(list("dcba"), np.ones((4, 1)))
    assert get_keys(docs.search([0])) == list("dcba")
    docs.upsert(["e", "d"], [[1], [1]])
    docs.remove("c")
    docs.upsert("c", [1])
    assert (
        get_keys(docs.search([0])) == get_keys(docs.search([0], where={"n": None})) == list("dbaec")
    )
    assert docs.keys() == list("dbaec")


def test_threshold_and_distinct(docs):
    labels = [1, 1.0, True, "1", None, None, [1, 2], [1, 2], [2, 1], {"a": 1}]
    docs.upsert(list("abcdefghij"), np.arange(10)[:, None], [{"doc": doc} for doc in labels])
    docs.upsert("k", [10])
    assert "".join(get_keys(docs.search([0], None, distinct="doc"))) == "acdefgijk"
    assert "".join(get_keys(docs.search([1], threshold=2, distinct="doc"))) == "bcd"
    docs.upsert("c", [2], {"doc": 1})
    results = docs.search([[0], [9]], threshold=[3, 0], distinct="doc")
    assert list(map(get_keys, results)) == [["a", "d"], ["j"]]


@pytest.mark.parametrize("options", [{}, {"distinct": "doc"}, {"where": {"doc": {"$lt": 9}}}])
def test_concatenated_pages_equal_full_ranking(docs, options):
    rows = np.arange(40)
    docs.upsert(map(str, rows), rows[:, None] % 3, [{"doc": row % 13} for row in rows])
    queries, pages, all_hits = [[0], [2]], None, [[], []]
    while any(pages := docs.search(queries, 3, after=pages, **options)):
        all_hits = [before + page for before, page in zip(all_hits, pages, strict=True)]
    assert all_hits == docs.search(queries, None, **options)
    assert docs.search([0], after=[]) == []
    with pytest.raises(TypeError, match="previous page"):
        docs.search([0], after=all_hits[0][-1])


@pytest.mark.parametrize("distinct", [None, "doc"])
@pytest.mark.parametrize("value", [0, 1])  # Under cosine, a zero vector has score NaN.
@pytest.mark.parametrize("k", [2, 3])
def test_paging_continues_after_last_hit_is_removed_and_after_reopening(
    tmp_path, measure, k, value, distinct
):
    with Collection(tmp_path / "docs.db", measure) as docs:
        docs.upsert([*"abcd", "best"], [[value, -value]] * 4 + [[2, 1]])
        page = pickle.loads(pickle.dumps(docs.search([2, 1], k)))
        docs.remove(page[-1].key)
        assert get_keys(docs.search([2, 1], after=page, distinct=distinct)) == [*"abcd"[k - 1 :]]
    with Collection(tmp_path / "docs.db") as docs:
        assert get_keys(docs.search([2, 1], after=page, distinct=distinct)) == [*"abcd"[k - 1 :]]


@pytest.mark.parametrize(
    ("vectors", "dtype"),
    [
        ([[0.1]], "float32"),
        ([[1]], "float32"),
        (np.array([[0.1]]), "float64"),
        ([np.ones(1, np.int8)], "float32"),
        (np.ones((1, 1), np.uint8), "float32"),
        (np.ones((1, 1), np.int32), "float64"),
        (np.ones((1, 1), ">f2"), "float32"),
    ],
)
def test_first_upsert_sets_dtype(docs, vectors, dtype):
    docs.upsert(["a"], vectors)
    docs.upsert(["b"], np.ones((1, 1)))
    assert docs.dtype == docs.get("b").vector.dtype == dtype


@pytest.mark.parametrize("first_dtype", ["float16", "int8", "uint8"])
def test_narrow_first_upsert_does_not_round_later_vectors(docs, first_dtype):
    docs.upsert("a", np.ones(2, first_dtype))
    docs.upsert("b", vector := np.array([0.1234567, 1e-9], np.float32))
    np.testing.assert_array_equal(docs.get("b").vector, vector, strict=True)


def test_invalid_or_conflicting_settings_are_rejected(tmp_path):
    path = tmp_path / "docs.db"
    for options in ({"measure": "cos"}, {"dtype": "int32"}, {"threads": 0}, {"timeout": -1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            Collection(path, **options)
    assert not path.exists()
    with Collection(path, "dot") as docs, Collection(path, dtype="int8") as other:
        docs.upsert("a", [1, 2])
        with pytest.raises(ValueError, match="has dtype float32, not int8"):
            other.upsert("b", [1, 2])
        with pytest.raises(ValueError, match="has 2 dimensions, but vectors has 1"):
            docs.upsert("b", [1])
    with pytest.raises(ValueError, match="has measure 'dot', not 'cosine'"):
        Collection(path, "cosine")


def test_closed_collection_rejects_calls(docs):
    docs.close()
    docs.close()
    for call in (docs.keys, docs.__len__, lambda: docs.search([1]), lambda: docs.upsert("a", [1])):
        with pytest.raises(ValueError, match="closed"):
            call()
    with pytest.raises(TypeError, match="open its file again"):
        pickle.dumps(docs)
