"""Assignment to the attributes that Faiss lets a program assign."""

from pathlib import Path

import numpy as np
import pytest
from faiss_support import (
    ITEMS,
    QUERIES,
    add_vectors,
    assert_equivalent_indexes,
    assert_same_results,
    build_index,
    each_index_type,
)

import exactknn.faiss as exact_faiss


@each_index_type
@pytest.mark.parametrize("item_count", [0, 60])
def test_assigning_metric_type_matches_faiss(real_faiss, index_type, item_count):
    index, reference = (
        build_index(module, index_type, ITEMS[:item_count]) for module in (exact_faiss, real_faiss)
    )
    for step in range(3):
        for each in (index, reference):
            each.remove_ids(np.array([2, 5]))
            each.metric_type = 1 - each.metric_type
            if index_type[1]:
                each.index.metric_type = each.metric_type
            add_vectors(each, QUERIES * (step + 2), np.arange(5))
        assert_equivalent_indexes(index, reference)


@pytest.mark.parametrize("assign_inner", [False, True])
def test_id_map_whose_metric_type_differs_from_its_inner_index(real_faiss, assign_inner):
    results = []
    for module in (exact_faiss, real_faiss):
        index = build_index(module, ("IndexFlatL2", "IndexIDMap"))
        (index.index if assign_inner else index).metric_type = module.METRIC_INNER_PRODUCT
        results.append(index.search(QUERIES, 62))
        module.write_index(index, module.__name__)
    assert_same_results(*results)
    assert Path("exactknn.faiss").read_bytes() == Path("faiss").read_bytes()
    loaded = exact_faiss.read_index("faiss")
    assert (loaded.metric_type, loaded.index.metric_type) == (
        index.metric_type,
        index.index.metric_type,
    )
    assert_same_results(loaded.search(QUERIES, 62), results[1])


@each_index_type
@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("d", 4, AttributeError, "d is read-only: it is 8, got 4"),
        ("ntotal", 0, AttributeError, "ntotal is read-only: it is 60, got 0"),
        ("is_trained", False, AttributeError, "is_trained is read-only"),
        ("metric_type", 2, NotImplementedError, "no metric 2"),
    ],
)
def test_invalid_assignment_raises_and_changes_nothing(index_type, name, value, error, message):
    index = build_index(exact_faiss, index_type)
    with pytest.raises(error, match=message):
        setattr(index, name, value)
    setattr(index, name, getattr(index, name))
    assert_equivalent_indexes(index, build_index(exact_faiss, index_type))


def test_replacing_the_inner_index_of_an_id_map_is_validated():
    index = build_index(exact_faiss, ("IndexFlatL2", "IndexIDMap"))
    with pytest.raises(RuntimeError, match=r"index.d \(4\) differs from the id map's d \(8\)"):
        index.index = exact_faiss.IndexFlatL2(4)
    with pytest.raises(TypeError, match="no id map over"):
        index.index = None
    index.index = build_index(exact_faiss, ("IndexFlatIP", ""))
    expected = build_index(exact_faiss, ("IndexFlatIP", "IndexIDMap")).search(QUERIES, 3)
    assert_same_results(index.search(QUERIES, 3), expected)
