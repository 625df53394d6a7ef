"""Pickles round-trip at every protocol, and released ones open."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same
from support import (
    make_gaussian,
)

from exactknn import NearestNeighbor, available_backends, faiss

ITEMS = make_gaussian(20, 3)
each_protocol = pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))


def pickle_and_unpickle(original, protocol):
    return pickle.loads(pickle.dumps(original, protocol))


def test_version_1_pickle_of_protocol_5_opens():
    index = pickle.loads(
        (Path(__file__).parents[1] / "data/version1-protocol5.pickle").read_bytes()
    )
    vectors = np.arange(12, dtype=np.float32).reshape(4, 3)
    assert_same([index.ids, index.get(index.ids), index.labels], [[7, 3, 9, 5], vectors, range(4)])


@each_protocol
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_index_round_trips(protocol, dtype):
    index = NearestNeighbor(ITEMS, ids=np.arange(20) * 7, dtype=dtype)
    index.labels = np.arange(20)
    unpickled = pickle_and_unpickle(index, protocol)
    assert_same([*unpickled.search(ITEMS), unpickled.labels], [*index.search(ITEMS), index.labels])
    index.remove(index.ids)
    empty = pickle_and_unpickle(index, protocol)
    assert (len(empty), empty.dim) == (0, 3)


@each_protocol
def test_unpickled_faiss_index_is_editable(protocol):
    index = faiss.IndexIDMap(faiss.IndexFlatL2(3))
    index.add_with_ids(ITEMS, np.arange(20) + 100)
    index.remove_ids(np.array([103]))
    unpickled = pickle_and_unpickle(index, protocol)
    for each_index in (index, unpickled):
        each_index.add_with_ids(ITEMS[:1] * 2, np.array([5]))
        each_index.remove_ids(np.array([104]))
    np.testing.assert_equal(unpickled.search(ITEMS, 4), index.search(ITEMS, 4))


@each_protocol
@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("KNeighborsClassifier", list("ab") * 10),
        ("KNeighborsClassifier", (ITEMS > 0).astype(int)),
        ("KNeighborsRegressor", np.asfortranarray(ITEMS)),
    ],
    ids=["text", "labels", "columns"],
)
def test_estimator_round_trips(protocol, name, targets):
    pytest.importorskip("sklearn")
    estimator = getattr(pytest.importorskip("exactknn.sklearn"), name)(3).fit(ITEMS, targets)
    np.testing.assert_equal(
        pickle_and_unpickle(estimator, protocol).predict(ITEMS), estimator.predict(ITEMS)
    )


def test_vectors_use_out_of_band_buffers():
    index, buffers = NearestNeighbor(make_gaussian(1000, 8)), []
    data = pickle.dumps(index, 5, buffer_callback=buffers.append)
    assert len(data) < 1000
    query = make_gaussian(2, 8)
    assert_same(pickle.loads(data, buffers=buffers).search(query), index.search(query))


def test_newer_pickle_is_rejected_and_unavailable_backend_is_replaced(build):
    state, index = build([[1]]).__getstate__(), NearestNeighbor.__new__(NearestNeighbor)
    with pytest.raises(ValueError, match="newer"):
        index.__setstate__({**state, "version": 3})
    index.__setstate__({**state, "backend": "unavailable"})
    assert index.backend in available_backends()


class LabelledIndex(NearestNeighbor):
    def __init__(self, items, labels):
        super().__init__(items)
        self.labels = labels


def test_pickle_and_deepcopy_keep_the_attributes_of_a_subclass():
    index = LabelledIndex([[1, 0], [0, 1]], ["east", "north"])
    for other in (pickle.loads(pickle.dumps(index)), copy.deepcopy(index)):
        assert other.labels[other.find_nearest_neighbors([0, 2])[0]] == "north"
        assert other.labels is not index.labels
