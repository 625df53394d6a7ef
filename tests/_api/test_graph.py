"""``neighbors_of`` and ``pairs``, and the limits that ``pairs`` shares with threshold searches."""

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian

from exactknn import NearestNeighbor


@pytest.fixture
def edited_index(build, rng, measure):
    """An edited index with duplicates and a zero row, with its items and ids."""
    items, ids = make_gaussian(700, 20), rng.permutation(2000)[:700]
    items[100:130], items[50] = items[99], 0
    index = build(items, measure, ids=ids)
    index.remove(ids[:20])
    return index, items[20:], ids[20:]


def test_neighbors_of_excludes_the_item_but_not_its_duplicates(edited_index, measure):
    index, items, ids = edited_index
    expected = oracle.search(items, items, 10, measure, ids=ids, exclude=ids[:, None])
    assert_same(index.neighbors_of(), expected)
    for rows in ([90, 3, 90], 90, slice(0)):
        assert_same(index.neighbors_of(ids[rows]), [field[rows] for field in expected])
    assert_same(
        index.neighbors_of(ids[:9], allow=ids[:5]),
        oracle.search(items, items[:9], 10, measure, ids=ids, allow=ids[:5], exclude=ids[:, None]),
    )


@pytest.mark.parametrize(("row_count", "shape"), [(0, (0, 0)), (1, (1, 0)), (4, (4, 3))])
def test_empty_and_tiny_indexes_give_the_expected_shapes(build, row_count, shape):
    index = build(np.ones((row_count, 2)))
    assert index.neighbors_of().ids.shape == shape
    assert len(index.pairs(1).i) == row_count * (row_count - 1) // 2


def test_thresholds_are_inclusive_and_bit_exact(edited_index, measure):
    index, items, ids = edited_index
    boundary_score, stricter = (
        index.search(items[0], 40).scores[-1],
        -np.inf if measure == "l2" else np.inf,
    )
    for threshold in (
        boundary_score,
        np.nextafter(boundary_score, stricter),
        stricter,
        -stricter,
        0,
        -1,
        1,
    ):
        assert_same(
            index.search_threshold(items[:25], threshold),
            oracle.search_threshold(items, items[:25], threshold, measure, ids=ids),
        )
        if threshold in (boundary_score, 0):
            assert_same(index.pairs(threshold), oracle.find_pairs(items, threshold, measure, ids))


def test_pairs_are_sorted_across_several_sort_runs(build, rng):
    items, ids = make_gaussian(1100, 2), rng.permutation(1100)
    result = build(items, "l2", ids=ids).pairs(np.inf)
    assert_same(result, oracle.find_pairs(items, np.inf, "l2", ids))


def test_max_results_is_inclusive(edited_index):
    index, items, _ = edited_index
    for search in (
        index.pairs,
        lambda *args, **options: index.search_threshold(items[:25], *args, **options),
    ):
        count = len(search(0.5).scores)
        assert len(search(0.5, max_results=count).scores) == count
        with pytest.raises(ValueError, match="max_results"):
            search(0.5, max_results=count - 1)


def test_max_results_raises_before_memory_runs_out(build):
    items = np.ones((300_000, 2), np.float32)
    index = build(items)
    with pytest.raises(ValueError, match="max_results=1,000"):
        index.pairs(0, max_results=1000)
    with pytest.raises(ValueError, match="max_results=1,000"):
        index.search_threshold(items, 0, max_results=1000)


def shift_into_two_clusters(items):
    return items + np.where(np.arange(len(items)) % 2, 1000, -1000)[:, None].astype(np.float32)


def insert_duplicates_and_zero_rows(items):
    items[1000:1300], items[::97] = items[5], 0
    return items


@pytest.mark.parametrize(
    "transform",
    [
        np.asarray,
        shift_into_two_clusters,
        insert_duplicates_and_zero_rows,
        lambda items: items[:, :3],
        lambda items: items * np.geomspace(1e6, 1e-6, len(items), dtype=np.float32)[:, None],
    ],
    ids=["gaussian", "clusters", "duplicates", "three dimensions", "decreasing norms"],
)
@pytest.mark.filterwarnings("ignore:all zeros")
def test_full_graph_equals_a_search_for_every_item(build, rng, measure, transform):
    items, ids = transform(make_gaussian(2411, 20)), rng.permutation(5000)[:2411]
    index = build(items, measure, ids=ids)
    result = index.neighbors_of(k=3)
    assert_same(result, index.search(items, 3, exclude=ids[:, None]))
    sample = slice(None, None, 97)
    expected = oracle.search(items, items[sample], 3, measure, ids=ids, exclude=ids[sample, None])
    assert_same([field[sample] for field in result], expected)


@pytest.fixture
def index():
    return NearestNeighbor([[0], [1], [2], [3]], "l2")


def test_pair_limit_error_suggests_components(index):
    with pytest.raises(ValueError, match="components"):
        index.pairs(9, max_results=1)
