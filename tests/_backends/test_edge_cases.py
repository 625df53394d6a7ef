"""Numerical edge cases, ties, empty indexes and memory layouts.

A small input may bypass the screens, so each case also runs among many lower-ranked rows.
"""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import make_gaussian, repeat_result

from exactknn import MISSING

NAN = np.nan
DIM, DISTRACTOR_COUNT, BATCH_SIZE = 128, 20_000, 1_100
NOISE = make_gaussian(DISTRACTOR_COUNT, DIM)


class Case(NamedTuple):
    measure: str
    items: list
    query: list
    ids: list
    scores: list
    k: int = 3
    dtype: type = np.float32
    allow: list | None = None


CASES = {
    "cancellation": Case("l2", [[30002], [30001], [30000]], [30000], [2, 1, 0], [0, 1, 2]),
    "negative distance": Case("l2", [[4097.25]], [4097], [0], [0.25]),
    "cosine above 1": Case("cosine", [[2, 3], [-2, -3]], [2, 3], [0, 1], [1, -1]),
    "ties": Case("dot", [[i % 2] for i in range(100)], [1], [1, 3, 5, 7, 9], [1] * 5, k=5),
    "zero row": Case("cosine", [[0, 0], [-1, 0], [1, 0]], [1, 0], [2, 1, 0], [1, -1, NAN]),
    "NaN row": Case("dot", [[NAN, 0], [-1, 0], [1, 0]], [1, 0], [2, 1, 0], [1, -1, NAN]),
    "k above item query_count": Case("l2", [[5], [1]], [0], [1, 0], [1, 5], k=5000),
    "integer overflow": Case(
        "dot", [[100, 100], [1, 1], [-128, 0]], [2, 0], [0, 1, 2], [200, 2, -256], dtype=np.int8
    ),
    "fewer allowed than k": Case(
        "l2", [[10], [20], [30], [40], [50]], [11], [4, MISSING, MISSING], [39, NAN, NAN], allow=[4]
    ),
}


def pad_columns(values, dtype=np.float32):
    values = np.asarray(values, dtype)
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, DIM - values.shape[-1])])


def add_distractors(items, query, measure, dtype=np.float32):
    """Pads the items and the query to DIM columns, and appends rows that score worse."""
    query = pad_columns(query, dtype)
    distractors = query + 10 * NOISE if measure == "l2" else 3 * NOISE - 30.0 * query
    return np.concatenate([pad_columns(items, dtype), distractors.astype(dtype)]), query


def assert_single_and_batch_results(index, query, expected, k, **filters):
    assert_same(index.search(query, k, **filters), expected)
    batch = np.tile(query, (BATCH_SIZE, 1))
    assert_same(index.search(batch, k, **filters), repeat_result(expected, BATCH_SIZE))


def expect_nan_warning(items):
    return pytest.warns(RuntimeWarning, match="row 0") if np.isnan(items).any() else nullcontext()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_edge_case_gives_the_expected_result(build, case):
    for threads in (1, 2, 3):
        with expect_nan_warning(case.items):
            index = build(np.array(case.items, case.dtype), case.measure, threads=threads)
        result = index.search(np.array(case.query, case.dtype), case.k, allow=case.allow)
        assert_same(result, (case.ids, np.array(case.scores, float)))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_edge_case_among_distractors_matches_the_oracle(build, case):
    items, query = add_distractors(case.items, case.query, case.measure, case.dtype)
    with expect_nan_warning(case.items):
        index = build(items, case.measure, threads=3)
    ids, scores = oracle.search(items, query, None, case.measure, allow=case.allow)
    width = len(case.ids)
    assert ids[0] == case.ids[0]
    assert ids[ids < len(case.items)][:width].tolist() == case.ids
    assert_same(index.search(query, len(items) + 1, allow=case.allow), (ids, scores))
    expected = ids[:width], scores[:width]
    assert_single_and_batch_results(index, query, expected, width, allow=case.allow)


def test_threshold_search_is_exact_despite_cancellation(build):
    small_input = np.float32(CASES["cancellation"].items), np.float32([30000])
    for items, query in (small_input, add_distractors(*small_input, "l2")):
        index = build(items, "l2")
        for query_count in (1, BATCH_SIZE):
            assert_same(
                index.search_threshold(np.tile(query, (query_count, 1)), 1.5),
                (2 * np.arange(query_count + 1), [2, 1] * query_count, [0.0, 1.0] * query_count),
            )


def test_self_distance_is_zero(build):
    small_input = make_gaussian(BATCH_SIZE, 33) + 500
    for items in (small_input, add_distractors(small_input, small_input[0], "l2")[0]):
        index = build(items, "l2")
        assert_same(index.search(items[7], 1), ([7], [0.0]))
        assert_same(
            index.search(items[:BATCH_SIZE], 1),
            (np.arange(BATCH_SIZE)[:, None], np.zeros((BATCH_SIZE, 1))),
        )


@pytest.mark.parametrize("shape", [(3,), (1, 3), (64, 3), (BATCH_SIZE, DIM)])
def test_empty_index_returns_empty_results(build, measure, shape):
    result = build(np.empty((0, shape[-1]), np.float32), measure).search(np.ones(shape))
    assert_same(result, [np.empty((*shape[:-1], 0), dtype) for dtype in (np.int64, float)])


MEMORY_LAYOUTS = {
    "Fortran": np.asfortranarray,
    "strided": lambda values: values.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda values: np.flip(np.flip(values).copy()),
    "big-endian": lambda values: values.astype(">f4"),
    "unaligned": lambda values: np.ndarray(values.shape, "f4", b"." + values.tobytes(), 1),
}


@pytest.mark.parametrize("convert", MEMORY_LAYOUTS.values(), ids=MEMORY_LAYOUTS)
def test_memory_layout_does_not_change_results(build, convert):
    small_input = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([1, -2])
    expected = [0, 1, 2], [-3.0, -5.0, -7.0]
    for items, query in (small_input, add_distractors(*small_input, "dot")):
        index = build(convert(items), "dot")
        assert_same(index.search(convert(query), 3), expected)
        assert_same(
            index.search(convert(np.tile(query, (BATCH_SIZE, 1))), 3),
            repeat_result(expected, BATCH_SIZE),
        )


def test_search_returns_custom_ids_after_edits(build):
    small_input = np.float32([[1], [2], [3]]), np.float32([0])
    for items, query in (small_input, add_distractors(*small_input, "l2")):
        unit_vector = np.eye(1, len(query))
        index = build(items, "l2", ids=[7, 2**40, 3, *range(100, 97 + len(items))])
        index.remove(7)
        index.add(0 * unit_vector, [9])
        index.upsert(-5 * unit_vector, [3])
        assert_single_and_batch_results(index, query, ([9, 2**40, 3], [0.0, 2.0, 5.0]), 3)
