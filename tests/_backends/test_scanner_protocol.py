"""On every backend, each method of the scanner protocol agrees with the full ranking."""

import dataclasses

import numpy as np
import pytest
import scanner_checks
from oracle import assert_same
from scanner_checks import CHECKS, FILTER_COMBINATIONS, FILTERED_CHECKS, make_problem, make_scanner
from support import core_and_numba

from exactknn._backends.protocol import INVALID_ITEM, INVALID_QUERY, Filter
from exactknn._numeric.dtypes import STORAGE_DTYPES
from exactknn._numeric.metrics import MEASURES

every_check = pytest.mark.parametrize("check", CHECKS)


def run_check_on_sampled_filters(check, scanner, problem, step):
    """Runs ``check`` with no filter, with a threshold, and with every ``step``-th combination."""
    if check in FILTERED_CHECKS:
        check(
            scanner,
            problem,
            [set(), {"thresholds"}, *FILTER_COMBINATIONS[problem.seed % step :: step]],
        )
    else:
        check(scanner, problem)


@core_and_numba
@every_check
def test_every_filter_combination_matches_the_oracle(backend, measure, check):
    problem = make_problem(200, 5, 6, measure, custom_ids=True, tombstones=True)
    check(make_scanner(backend, problem), problem)


@every_check
def test_row_counts_around_block_boundaries_in_every_dtype(backend, check):
    for seed, row_count in enumerate([0, 1, 2, 63, 64, 65, 127, 128, 129, 191, 192, 193]):
        problem = make_problem(
            row_count,
            dim=(1, 3, 8, 17, 40)[seed % 5],
            queries=(1, 4, 7)[seed // 4],
            measure=MEASURES[seed // 2 % len(MEASURES)],
            dtype=list(STORAGE_DTYPES)[seed % 6],
            custom_ids=seed % 4 < 2,
            tombstones=seed % 3 == 1,
            seed=seed,
        )
        run_check_on_sampled_filters(
            check, make_scanner(backend, problem, codes=seed % 5 % 2 == 0), problem, 12
        )


@core_and_numba
@pytest.mark.parametrize("check", [*FILTERED_CHECKS, scanner_checks.check_scores])
@pytest.mark.parametrize(
    ("seed", "row_count", "dim", "query_count", "ties"),
    [(0, 3000, 24, 20, True), (1, 5000, 130, 3, False), (2, 600, 33, 131, False)],
)
def test_many_rows_or_several_query_batches(
    backend, check, seed, row_count, dim, query_count, ties
):
    problem = make_problem(
        row_count,
        dim,
        query_count,
        MEASURES[seed],
        custom_ids=seed > 0,
        tombstones=seed < 2,
        ties=ties,
        seed=seed,
    )
    run_check_on_sampled_filters(
        check, make_scanner(backend, problem, codes=seed != 2), problem, 11
    )


@core_and_numba
@pytest.mark.parametrize(("measure", "ties"), [("cosine", True), ("l2", False)])
def test_neighbors_pairs_and_components_of_many_rows(backend, measure, ties):
    problem = make_problem(1100, 12, 0, measure, custom_ids=ties, tombstones=ties, ties=ties)
    scanner = make_scanner(backend, problem)
    scanner_checks.check_neighbors(scanner, problem, [set()], all_rows=True)
    scanner_checks.check_pairs(scanner, problem, degrees=[2])
    scanner_checks.check_components(scanner, problem, degrees=[0.6, 40])


def test_1d_query_returns_1d_results(backend, measure):
    problem = make_problem(100, 4, 1, measure)
    scanner = make_scanner(backend, problem)
    ids, scores, _ = scanner.search_top_k(problem.queries, 5, None, None)
    assert_same(scanner.search_top_k(problem.queries[0], 5, None, None)[:2], (ids[0], scores[0]))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e100])
def test_invalid_query_sets_a_status_flag_and_scores_nan(backend, measure, value):
    problem = make_problem(100, 4, 2, measure, ties=False)
    problem.queries[1, 2] = value
    ids, scores, status_flags = make_scanner(backend, problem).search_top_k(
        problem.queries, 3, None, None
    )
    assert_same((ids[1], scores[1]), ([0, 1, 2], [np.nan] * 3))
    assert status_flags == INVALID_QUERY
    assert np.isfinite(scores[0]).all()


@pytest.mark.parametrize("codes", [False, True])
def test_only_a_scanner_without_codes_flags_an_invalid_item(backend, codes):
    problem = make_problem(100, 4, 2, "dot", ties=False)
    problem.vectors[70, 1] = np.nan
    status_flags = make_scanner(backend, problem, codes).search_top_k(
        problem.queries, 3, None, None
    )[2]
    assert status_flags == (0 if codes else INVALID_ITEM)


def test_ranks_among_rows_one_ulp_apart(backend, measure, rng):
    problem = make_problem(400, 16, 5, measure, ties=False)
    perturbations = 1 + 2.0**-23 * rng.integers(-2, 3, problem.vectors.shape)
    problem = dataclasses.replace(problem, vectors=np.float32(problem.queries[0] * perturbations))
    scanner_checks.check_ranks(make_scanner(backend, problem), problem, [set()])


@core_and_numba
def test_results_that_exceed_the_scratch_buffer_with_a_long_allow_list(backend):
    problem = make_problem(5000, 2, 130, "dot", ties=False)
    allow = np.arange(-5, 300_000) % 5003
    pass_all_filter = Filter(allow, thresholds=np.full(130, -np.inf))
    result = make_scanner(backend, problem).search_threshold(
        problem.queries, 10**6, pass_all_filter, None
    )
    ids = np.argsort(-problem.score_matrix, kind="stable")
    scores = np.take_along_axis(problem.score_matrix, ids, axis=1)
    assert_same(result[:3], (np.arange(131) * 5000, ids.ravel(), scores.ravel()))
