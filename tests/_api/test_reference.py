"""Changing the import is the whole migration from the reference NumPy class."""

import numpy as np
import pytest
from support import make_gaussian


def compute_reference_keys(items, query, measure):
    if measure == "l2":
        return np.square(items).sum(axis=1) - 2 * items @ query
    return -(items @ query) / (np.linalg.norm(items, axis=1) if measure == "cosine" else 1)


@pytest.mark.parametrize(("measure", "nearest_id"), [("l2", 0), ("dot", 1), ("cosine", 2)])
def test_published_example_returns_the_expected_id(build, measure, nearest_id):
    index = build(item_embeddings=np.array([[1, 2.2], [10, 21], [2, 4]]), measure=measure)
    result = index.find_nearest_neighbors(query_embedding=np.array([1, 2]), k=1)
    assert (result.tolist(), result.dtype, index.measure) == ([nearest_id], np.int64, measure)


@pytest.mark.parametrize("k", [0, 1, 10, 200, 201, None, np.int32(3)])
def test_ids_match_the_reference_on_well_separated_data(build, rng, measure, k):
    items, query = rng.normal(size=(200, 20)), rng.normal(size=20)
    result = build(items, measure).find_nearest_neighbors(query, k)
    np.testing.assert_array_equal(
        result, compute_reference_keys(items, query, measure).argsort()[:k]
    )


def test_default_batch_search_returns_each_query_row_first(build):
    items = make_gaussian(50, 8)
    index = build(items)
    result = index.find_nearest_neighbors(items[:3])
    assert (index.measure, result.shape, result[:, 0].tolist()) == ("cosine", (3, 10), [0, 1, 2])
    assert index.search(items[:0]).scores.shape == (0, 10)


def test_attributes_follow_the_ids_and_are_read_only(build, measure):
    items = make_gaussian(30, 5)
    index = build(items, measure)
    index.remove(3)
    index.upsert(items[0], 0)
    rows = items[index.ids]
    norms = np.linalg.norm(rows, axis=1)
    expected = {"item_embeddings": rows / norms[:, None] if measure == "cosine" else rows}
    if measure == "l2":
        expected["squared_item_embedding"] = norms**2
    assert hasattr(index, "squared_item_embedding") == (measure == "l2")
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(index, name), values, 1e-6)
        with pytest.raises(ValueError, match="read-only"):
            getattr(index, name)[0] = 0
        with pytest.raises(AttributeError):
            setattr(index, name, values)


def test_input_arrays_are_not_modified(build, measure):
    items, query = make_gaussian(30, 5), make_gaussian(5)
    build(items, measure).find_nearest_neighbors(query)
    assert (items.tobytes(), query.tobytes()) == (
        make_gaussian(30, 5).tobytes(),
        make_gaussian(5).tobytes(),
    )
    assert items.flags.writeable
    assert query.flags.writeable


def test_unknown_measure_is_rejected(build):
    with pytest.raises(ValueError, match="'manhattan'"):
        build([[1]], "manhattan")


@pytest.mark.parametrize(
    ("k", "error"), [(-1, ValueError), (1.0, TypeError), ("3", TypeError), (True, TypeError)]
)
def test_invalid_k_is_rejected(build, k, error):
    with pytest.raises(error, match="k must be"):
        build([[1]]).find_nearest_neighbors([1], k)
