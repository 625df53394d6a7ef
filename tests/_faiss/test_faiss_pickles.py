"""Pickles and copies of the indexes."""

import copy
import pickle
from pathlib import Path

import pytest
from faiss_support import (
    FLAT_CLASSES,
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
def test_pickles_and_copies_are_independent(index_type):
    index, reference = (build_index(exact_faiss, index_type) for _ in range(2))
    for each in (index, reference):
        each.remove_ids([2])
    for other in (pickle.loads(pickle.dumps(index)), copy.deepcopy(index), copy.copy(index)):
        assert_equivalent_indexes(index, other)
        add_vectors(other, QUERIES, range(5))
        assert (index.ntotal, other.ntotal) == (59, 64)
        assert other.remove_ids([5, 8]) == 2
        assert_equivalent_indexes(index, reference)


@each_index_type
@pytest.mark.parametrize("buffer_type", [bytes, memoryview], ids=["read-only", "shared"])
def test_index_unpickled_from_out_of_band_buffers_is_editable(index_type, buffer_type):
    index, reference = (build_index(exact_faiss, index_type) for _ in range(2))
    for each in (index, reference):
        add_vectors(each, ITEMS[:1] / 2, [500])  # An id map now has unused capacity.
    buffers = []
    data = pickle.dumps(index, 5, buffer_callback=buffers.append)
    restored = pickle.loads(data, buffers=map(buffer_type, buffers))
    for each in (restored, reference):
        add_vectors(each, QUERIES, range(600, 605))
    add_vectors(index, QUERIES, range(700, 705))
    assert_equivalent_indexes(restored, reference)


class NamedIndex(exact_faiss.IndexFlatL2):
    pass


def test_subclass_attributes_survive_pickle_and_copy():
    index = NamedIndex(8)
    index.name = "items"
    assert pickle.loads(pickle.dumps(index)).name == copy.copy(index).name == "items"


def load_released_index(name):
    return pickle.loads((Path(__file__).parents[1] / "data/version1-faiss.pickle").read_bytes())[
        name
    ]


@pytest.mark.parametrize("name", [*FLAT_CLASSES, "IndexIDMap", "IndexIDMap2"])
def test_released_pickle_can_be_searched_and_edited(name):
    index = load_released_index(name)
    assert type(index) is getattr(exact_faiss, name)
    index_class = type(index)
    reference = index_class(2) if name in FLAT_CLASSES else index_class(exact_faiss.IndexFlatL2(2))
    add_vectors(reference, [[1, 0], [3, 4], [0, 2], [5, 5]], [10, 12, 13, 14])
    assert_same_results(index.search([[1, 2]], 6), reference.search([[1, 2]], 6))
    for each in (index, reference):
        add_vectors(each, [[2, 2]], [15])
        assert each.remove_ids([1, 12]) == 1
    assert_same_results(index.search([[1, 2]], 6), reference.search([[1, 2]], 6))
    if name == "IndexIDMap2":
        assert index.reconstruct_n(13, 3).tolist() == [[0, 2], [5, 5], [2, 2]]


def test_released_pickle_with_assigned_metric_type_uses_that_metric():
    distances, labels = load_released_index("metric_type assigned").search([[1, 2]], 4)
    assert (distances.tolist(), labels.tolist()) == ([[15, 11, 4, 1]], [[3, 1, 2, 0]])
