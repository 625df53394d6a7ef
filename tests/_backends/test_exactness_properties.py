"""Exactness on generated inputs, with sizes on both sides of the tile edges."""

import numpy as np
import oracle
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same

from exactknn import ById, knn


def sizes_around(*edges):
    return st.sampled_from([edge + offset for edge in edges for offset in (-1, 0, 1)])


def make_vectors(rng, shape, dtype, distribution):
    if np.issubdtype(dtype, np.integer):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.normal(size=shape)
    max_exponent = {"float16": 2, "float32": 10, "float64": 50}[dtype]
    values_by_distribution = {
        "gaussian": values,
        "ties": np.rint(values).clip(0, 1),
        "offset": values + 1000,
        "varied_norms": values * 10 ** rng.uniform(-max_exponent, max_exponent, (shape[0], 1)),
    }
    return values_by_distribution[distribution].astype(dtype)


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(sizes_around(2, 16, 32, 256, 1024, 4096))
    dim = draw(sizes_around(2, 8, 14, 32, 64, 128))
    dtypes = st.sampled_from(["float32", "float64", "float16", "int8", "uint8"])
    distribution = draw(st.sampled_from(["gaussian", "ties", "offset", "varied_norms"]))
    items = make_vectors(rng, (row_count, dim), draw(dtypes), distribution)
    queries = make_vectors(rng, (draw(sizes_around(2, 5, 16)), dim), draw(dtypes), distribution)
    queries[~queries.any(axis=1)] = 1
    return items, queries, draw(st.sampled_from(["cosine", "dot", "l2"]))


k_values = st.sampled_from([10, 1, 2, 33, 300, None])


@given(problems(), k_values, st.integers(1, 3))
def test_search_and_knn_equal_the_oracle(build, backend, problem, k, threads):
    items, queries, measure = problem
    expected = oracle.search(items, queries, k, measure)
    assert_same(build(items, measure, threads=threads).search(queries, k), expected)
    assert_same(knn(items, queries, k, measure, threads=threads, backend=backend), expected)


@settings(max_examples=25)
@given(problems(), st.integers(0, 40), st.integers(0, 300))
def test_a_smaller_k_gives_a_prefix(build, problem, k, extra_count):
    items, queries, measure = problem
    index = build(items, measure)
    longer_result = index.search(queries, k + extra_count)
    assert_same(index.search(queries, k), [field[:, :k] for field in longer_result])


@settings(max_examples=25)
@given(problems(), k_values, st.integers(2, 5))
def test_results_are_independent_of_batch_size_threads_and_row_order(build, problem, k, threads):
    items, queries, measure = problem
    expected = build(items, measure, threads=1).search(queries, k)
    index = build(items[::-1], measure, ids=np.arange(len(items))[::-1], threads=threads)
    assert_same(index.search(queries, k), expected)
    for query_index, query in enumerate(queries):
        assert_same(index.search(query, k), [field[query_index] for field in expected])


@settings(max_examples=25)
@given(problems())
def test_scores_are_symmetric_and_a_row_matches_itself(build, problem):
    _, rows, measure = problem
    ids, scores = build(rows, measure).search(rows, None)
    score_matrix = np.take_along_axis(scores, ids.argsort(axis=1), axis=1)
    assert_same([score_matrix], [score_matrix.T])
    if measure != "dot":
        assert (score_matrix.diagonal() == (measure == "cosine")).all()


@settings(max_examples=40)
@given(problems(), k_values, st.sampled_from([0.5, 0.01, 1, 0]), st.booleans(), st.randoms())
def test_filters_and_thresholds_equal_the_oracle(
    build, problem, k, allowed_fraction, as_mask, random
):
    items, queries, measure = problem
    rng, id_limit = np.random.default_rng(random.getrandbits(32)), 2 * len(items)
    ids = rng.permutation(id_limit)[: len(items)] if rng.random() < 0.5 else np.arange(len(items))
    mask = rng.random(id_limit) < allowed_fraction
    allow = rng.permutation(np.flatnonzero(mask))
    best_ids, best_scores = oracle.search(items, queries, 20, measure, ids=ids, allow=allow)
    exclude = [[*row[rng.random(len(row)) < 0.5], id_limit] for row in best_ids]
    # The threshold equals a score, which tests that it is inclusive.
    threshold = rng.choice(np.nan_to_num(best_scores).ravel())

    index = build(items, measure, ids=ids)
    options = {"allow": ById(mask) if as_mask else allow, "exclude": exclude}
    filters = {"ids": ids, "allow": allow, "exclude": exclude}
    assert_same(
        index.search(queries, k, **options), oracle.search(items, queries, k, measure, **filters)
    )
    assert_same(
        index.search_threshold(queries, threshold, **options),
        oracle.search_threshold(items, queries, threshold, measure, **filters),
    )
