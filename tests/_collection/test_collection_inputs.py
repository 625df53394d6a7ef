"""The keys, vectors and metadata that a collection accepts or rejects."""

import datetime
import enum
import functools

import numpy as np
import pytest

from exactknn import Collection


@pytest.fixture(params=["memory", "file"])
def docs(request, tmp_path):
    with Collection(tmp_path / "docs.db" if request.param == "file" else None, "l2") as docs:
        yield docs


@pytest.mark.parametrize(
    ("module_name", "constructor"),
    [
        ("builtins", "dict"),
        ("types", "MappingProxyType"),
        ("pandas", "DataFrame"),
        ("polars", "DataFrame"),
        ("pyarrow", "table"),
    ],
)
def test_mapping_or_frame_is_rejected_as_keys(docs, module_name, constructor):
    table = getattr(pytest.importorskip(module_name), constructor)({"tenant": ["x"]})
    docs.upsert(["tenant", "x"], [[1], [2]])
    for call in (docs.remove, docs.get, lambda keys: docs.upsert(keys, [[3]])):
        with pytest.raises(TypeError, match=r"keys must be .* got a"):
            call(table)
    assert [item.vector for item in docs.get(["tenant", "x"])] == [1, 2]
    assert docs.remove(table["tenant"]) == 1


def test_keys_and_metadata_are_never_interpreted_as_sql(docs):
    texts = [
        "'); DROP TABLE items; --",
        "a\0b",
        "a\0c",
        "",
        " ",
        "007",
        "7",
        "é",
        "e\u0301",
        "😀\n",
    ]
    docs.upsert(texts, np.ones((len(texts), 1)), [{text: text} for text in texts])
    assert docs.keys() == texts
    for text in texts:
        assert [(h.key, h.metadata) for h in docs.search([0], where={text: text})] == [
            (text, {text: text})
        ]
        assert docs.remove(text) == 1


def test_numpy_values_and_enums_are_stored_as_json(docs):
    Kind = enum.Enum("Kind", {"A": "a"}, type=str)
    values = [np.int64(2**62 + 1), np.float32(0.5), np.bool_(True), np.str_("s"), Kind.A, (1,)]
    docs.upsert(np.array(["k"]), [[1]], [{"v": values, "w": np.arange(2)}])
    [hit] = docs.search([0], where={"v": {"$in": np.array([2**62 + 1])}, "w": np.int8(1)})
    assert repr(hit.metadata) == repr({"v": [2**62 + 1, 0.5, True, "s", "a", [1]], "w": [0, 1]})
    assert type(hit.key) is str


def make_nested_list(levels, width=1):
    return functools.reduce(lambda inner, _: [inner] * width, range(levels), 0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"keys": ["b", 2]}, TypeError, "must be strings, got int 2"),
        ({"keys": {"b", "c"}}, TypeError, "got a set"),
        ({"keys": ["b", "b"]}, ValueError, "'b' more than once"),
        ({"keys": ["b", "é" * 2049]}, ValueError, "4,096 bytes"),
        ({"keys": ["b", "\ud800"]}, ValueError, "lone surrogate"),
        ({"keys": "bc"}, ValueError, r"shape \(2, 1\) for 1 keys"),
        ({"vectors": [[1], [np.nan]]}, ValueError, "NaN or inf in the vector of 'c'"),
        ({"vectors": [[1], [1e300]]}, ValueError, "row 1 .* supported range"),
        ({"vectors": np.ones((2, 0))}, ValueError, "1 to 65,536 dimensions"),
        ({"metadata": [{}]}, ValueError, "1 metadata dicts for 2 keys"),
        ({"metadata": [{}, "text"]}, TypeError, "of 'c' must be a dict"),
        ({"metadata": [{}, {1: 1}]}, TypeError, "field name 1, not a string"),
        ({"metadata": [{}, {"f" * 1025: 1}]}, ValueError, "1,024 characters"),
        ({"metadata": [{}, {"f": np.nan}]}, ValueError, "of 'c' contains nan"),
        ({"metadata": [{}, {"f": datetime.date.min}]}, TypeError, "contains a date"),
        ({"metadata": [{}, {"f": np.timedelta64(1, "s")}]}, TypeError, "contains a timedelta64"),
        ({"metadata": [{}, {"f": 2**1024}]}, ValueError, "1,024 bits"),
        ({"metadata": [{}, {"f": "\udc80"}]}, ValueError, "lone surrogate"),
        ({"metadata": [{}, {"f": ["x" * 2**20] * 10**5}]}, ValueError, "16,777,216 bytes"),
        ({"metadata": [{}, {"f": ["é" * 2**20] * 9}]}, ValueError, "16,777,216 bytes"),
        ({"metadata": [{}, {"f": make_nested_list(32)}]}, ValueError, "32 levels"),
        ({"metadata": [{}, {"f": make_nested_list(9, 1000)}]}, ValueError, "250,000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejected_upsert_changes_nothing(arguments, error, message):
    docs = Collection(dtype="float64")
    with pytest.raises(error, match=message):
        docs.upsert(**{"keys": ["b", "c"], "vectors": [[1], [2]], **arguments})
    assert (len(docs), docs.dim) == (0, None)
