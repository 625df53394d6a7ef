"""Checks of any scanner against the full ranking, one for each method of the backend protocol.

    problem = make_problem(rows=300, dim=8, queries=5, measure="l2", custom_ids=True)
    check_top_k(make_scanner(backend, problem), problem)

A check tries every combination of the filter's fields, or those in ``combinations``. The expected
results come from ``oracle.compute_scores`` and plain NumPy, and share no code with the engine.
"""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import oracle
from oracle import MISSING, assert_same

from exactknn._backends.choice import choose_backend
from exactknn._backends.protocol import (
    INVALID_ITEM,
    INVALID_QUERY,
    RESULT_LIMIT_EXCEEDED,
    ZERO_QUERY,
    Filter,
    Items,
    RaggedArray,
)
from exactknn._numeric.dtypes import STORAGE_DTYPES

ALLOW_FORMS = (None, "mask", "rows", "per_query_rows")
FIELDS = ("exclude", "thresholds", "cursors", "labels", "excluded_labels")


def _list_subsets(names):
    return [
        set(subset)
        for length in range(len(names) + 1)
        for subset in itertools.combinations(names, length)
    ]


# Each is a set of the names above. "excluded_labels" requires "labels".
FILTER_COMBINATIONS = [
    fields | ({allow} - {None})
    for allow in ALLOW_FORMS
    for fields in _list_subsets(FIELDS)
    if "labels" in fields or "excluded_labels" not in fields
]


@dataclass(frozen=True)
class Problem:
    vectors: np.ndarray  # As stored.
    queries: np.ndarray
    measure: str
    custom_ids: np.ndarray | None = None
    tombstones: np.ndarray | None = None
    removal_count: int = 0
    seed: int = 0

    @functools.cached_property
    def values(self):
        """The stored vectors in float64."""
        if self.vectors.dtype.names:  # The bits of bfloat16 are the top half of a float32.
            return np.float64((np.uint32(self.vectors.view(np.uint16)) << 16).view(np.float32))
        return np.float64(self.vectors)

    @functools.cached_property
    def ids(self):
        return np.arange(len(self.vectors)) if self.custom_ids is None else self.custom_ids

    @functools.cached_property
    def is_live(self):
        if self.tombstones is None:
            return np.full(len(self.vectors), True)
        return (self.tombstones == 0) | (self.tombstones > self.removal_count)

    @functools.cached_property
    def score_matrix(self):
        """The score of each query and row."""
        return oracle.compute_scores(self.values, self.queries, self.measure)

    @functools.cached_property
    def pair_score_matrix(self):
        return oracle.compute_scores(self.values, self.values, self.measure)

    def to_costs(self, scores):
        """``scores``, negated unless they are distances, so that lower is better."""
        return scores if self.measure == "l2" else -scores


def make_problem(
    rows,
    dim,
    queries,
    measure,
    dtype="float32",
    *,
    custom_ids=False,
    tombstones=False,
    ties=True,
    seed=0,
):
    """A random problem of ``rows`` items and ``queries`` queries.

    With ``ties``, the values are small integers, and there are duplicates, zero rows, rows with a
    NaN score and a zero query.
    """
    rng = np.random.default_rng([seed, rows, dim])
    if ties:
        values = np.float32(rng.integers(-2, 3, (rows, dim)))
        values[rng.random(rows) < 0.2] = values[rng.integers(rows)] if rows else 0
        values[rng.random(rows) < 0.03] = 0
        query_vectors = np.float32(rng.integers(-3, 4, (queries, dim)))
        query_vectors[:, 0] += np.arange(queries) * 7  # Makes the queries distinct.
        query_vectors[2:3] = 0
    else:
        values = rng.standard_normal((rows, dim), np.float32) * 20
        query_vectors = rng.standard_normal((queries, dim)) * 20
    if dtype.endswith("int8"):
        values = np.clip(np.abs(values) if dtype == "uint8" else values, -127, 127)
    elif ties:
        values[rng.random(rows) < 0.03, -1] = np.nan
        values[rng.random(rows) < 0.02, 0] = np.inf
    if dtype == "bfloat16":
        values = np.uint16(values.view(np.uint32) >> 16).view(STORAGE_DTYPES[dtype])
    ids = rng.permutation(3 * rows)[:rows] * (2**40 if seed % 2 else 1) if custom_ids else None
    tombstone_values, removal_count = None, 0
    if tombstones:  # A third of the tombstones exceed the removal count, so their rows are live.
        tombstone_values, removal_count = np.zeros(rows, np.uint32), rows // 5
        tombstone_values[rng.permutation(rows)[: 3 * rows // 10]] = 1 + np.arange(3 * rows // 10)
    return Problem(
        values.astype(STORAGE_DTYPES[dtype]),
        query_vectors,
        measure,
        ids,
        tombstone_values,
        removal_count,
        seed,
    )


def make_items(backend, problem, codes=True):
    vectors, stored_codes = problem.vectors, None
    if codes:
        stored_codes = choose_backend(backend).create_codes(
            vectors[:256], problem.measure, len(vectors)
        )
        stored_codes.store(vectors, vectors, 0, 1)
    return Items(
        vectors,
        problem.measure,
        stored_codes,
        problem.custom_ids,
        problem.tombstones,
        problem.removal_count,
    )


def make_scanner(backend, problem, codes=True, threads=2):
    return choose_backend(backend).create_scanner(
        make_items(backend, problem, codes), threads=threads
    )


def _make_ragged_array(lists):
    offsets = np.cumsum([0, *map(len, lists)])
    return RaggedArray(offsets, np.concatenate([np.empty(0, np.int64), *lists]))


def _get_query_list(ragged, query_index):
    return ragged.values[ragged.offsets[query_index] : ragged.offsets[query_index + 1]]


def _rank_rows(problem, scores):
    return np.lexsort((problem.ids, problem.to_costs(scores)))  # NaN sorts last.


def make_filter(problem, table, fields):
    """A filter that rejects some of each query's best rows, and whose boundaries fall in ties."""
    rng = np.random.default_rng([problem.seed, *sorted(map(len, fields))])
    query_count, row_count = table.shape
    orders = [_rank_rows(problem, scores) for scores in table]
    out_of_range = np.array([-1, MISSING, row_count, 2**62])

    def sample_values(values, max_count):
        """A sample of ``values`` with repeats and out-of-range values. It may be empty."""
        return rng.choice(
            np.append(values, out_of_range), rng.choice([0, max_count // 8, max_count, max_count])
        )

    def sample_boundaries(depth):
        """For each query a score and id from its ranking, mostly within the best ``depth``."""
        scores, ids = np.zeros(query_count), np.zeros(query_count, np.int64)
        for query_index, order in enumerate(orders if row_count else ()):
            row = order[rng.integers(row_count if rng.random() < 0.3 else min(row_count, depth))]
            scores[query_index], ids[query_index] = table[query_index, row], problem.ids[row]
        scores[rng.random(query_count) < 0.05] = np.inf
        scores[rng.random(query_count) < 0.05] = -np.inf
        return scores, ids

    arguments = {}
    if "mask" in fields:
        arguments["allow"] = rng.random(row_count) < rng.choice([0.1, 0.7])
    if "rows" in fields:
        arguments["allow"] = rng.choice(
            np.append(np.arange(row_count), out_of_range), row_count // 2 + 2
        )
    if "per_query_rows" in fields:
        arguments["allow"] = _make_ragged_array(
            [sample_values(np.arange(row_count), row_count // 2 + 2) for _ in orders]
        )
    if "exclude" in fields:
        arguments["exclude"] = _make_ragged_array(
            [sample_values(problem.ids[order[:30]], 24) for order in orders]
        )
    if "thresholds" in fields:
        scores = sample_boundaries(80)[0]
        arguments["thresholds"] = np.where(np.isnan(scores), problem.to_costs(np.inf), scores)
    if "cursors" in fields:
        scores, ids = sample_boundaries(20)
        scores[rng.random(query_count) < 0.05] = np.nan
        ids[rng.random(query_count) < 0.2] = -1
        arguments.update(cursor_scores=scores, cursor_ids=ids)
    if "labels" in fields:
        labels = rng.integers(-2, rng.choice([3, row_count // 4 + 1]), row_count) * (2**40 + 1)
        for order in orders[:1]:
            labels[order[: row_count // 4]] = MISSING  # One label holds all of a query's best rows.
        arguments["labels"] = labels
    if "excluded_labels" in fields:
        arguments["excluded_labels"] = _make_ragged_array(
            [sample_values(labels[order[:12]], 8) for order in orders]
        )
    return Filter(**arguments) if arguments else None


def _make_allowed_mask(problem, allow):
    if allow is None:
        return problem.is_live.copy()
    rows = np.arange(len(problem.is_live))
    return problem.is_live & (allow if allow.dtype == bool else np.isin(rows, allow))


def iter_passing_rows(problem, table, filter, own_rows=None):
    """For each query, the rows that it may return, best first."""
    allow, exclude, thresholds, cursor_scores, cursor_ids, labels, excluded_labels = (
        filter or Filter()
    )
    for query_index, scores in enumerate(table):
        costs = problem.to_costs(scores)
        passes = _make_allowed_mask(
            problem,
            _get_query_list(allow, query_index) if isinstance(allow, RaggedArray) else allow,
        )
        if own_rows is not None:
            passes[own_rows[query_index]] = False
        if exclude is not None:
            passes &= ~np.isin(problem.ids, _get_query_list(exclude, query_index))
        if thresholds is not None:
            passes &= costs <= problem.to_costs(thresholds[query_index])
        if cursor_scores is not None:
            cursor = problem.to_costs(cursor_scores[query_index])
            has_higher_id = problem.ids > cursor_ids[query_index]
            if np.isnan(cursor):
                passes &= np.isnan(costs) & has_higher_id
            else:
                passes &= np.isnan(costs) | (costs > cursor) | ((costs == cursor) & has_higher_id)
        if excluded_labels is not None:
            passes &= ~np.isin(labels, _get_query_list(excluded_labels, query_index))
        order = _rank_rows(problem, scores)
        rows = order[passes[order]]
        if labels is not None:
            rows = rows[np.sort(np.unique(labels[rows], return_index=True)[1])]
        yield rows


def _select_top_k(problem, table, rankings, k):
    ids, scores = np.full((len(table), k), MISSING), np.full((len(table), k), np.nan)
    for query_index, rows in enumerate(rankings):
        ids[query_index, : len(rows)] = problem.ids[rows[:k]]
        scores[query_index, : len(rows)] = table[query_index, rows[:k]]
    return ids, scores


def _assert_same_with_context(result, expected, *context):
    try:
        assert_same(result, expected)
    except AssertionError as error:
        error.add_note(f"with {context}")
        raise


def _check_status_flags(status_flags, problem, exceeds_limit=False):
    """A scanner without codes may also set INVALID_ITEM, if a row is not finite."""
    has_zero_query = problem.measure == "cosine" and not problem.queries.any(axis=1).all()
    has_invalid_query = not np.isfinite(problem.queries).all()
    optional_flags = INVALID_ITEM * (not np.isfinite(problem.values).all())
    expected = (
        ZERO_QUERY * has_zero_query
        | INVALID_QUERY * has_invalid_query
        | RESULT_LIMIT_EXCEEDED * exceeds_limit
    )
    assert status_flags & ~optional_flags == expected


def _choose_k_values(max_k, combination_index):
    """Every combination gets k=5, and one of 0, 1, 70 and ``max_k`` in rotation."""
    return sorted({min(k, max_k) for k in (5, (0, 1, 70, max_k)[combination_index % 4])})


def check_top_k(scanner, problem, combinations=FILTER_COMBINATIONS):
    for combination_index, fields in enumerate(combinations):
        filter = make_filter(problem, problem.score_matrix, fields)
        rankings = list(iter_passing_rows(problem, problem.score_matrix, filter))
        for k in _choose_k_values(int(problem.is_live.sum()), combination_index):
            *result, status_flags = scanner.search_top_k(problem.queries, k, filter, None)
            _assert_same_with_context(
                result, _select_top_k(problem, problem.score_matrix, rankings, k), fields, k
            )
            _check_status_flags(status_flags, problem)


def check_neighbors(scanner, problem, combinations=FILTER_COMBINATIONS, all_rows=False):
    """Searches from one random live row for each query, or with ``all_rows`` from all live rows."""
    rows = np.flatnonzero(problem.is_live)
    max_k = max(0, len(rows) - 1)
    if len(rows) and not all_rows:
        rows = np.random.default_rng(problem.seed).choice(rows, len(problem.queries))
    table = oracle.compute_scores(problem.values, problem.values[rows], problem.measure)
    for combination_index, fields in enumerate(combinations):
        filter = make_filter(problem, table, fields)
        rankings = list(iter_passing_rows(problem, table, filter, rows))
        for k in _choose_k_values(max_k, combination_index):
            result = scanner.search_neighbors(rows, k, filter, None)
            _assert_same_with_context(result, _select_top_k(problem, table, rankings, k), fields, k)


def check_threshold_search(scanner, problem, combinations=FILTER_COMBINATIONS):
    for fields in combinations:
        if "thresholds" not in fields:
            continue
        filter = make_filter(problem, problem.score_matrix, fields)
        offsets, rows = _make_ragged_array(
            list(iter_passing_rows(problem, problem.score_matrix, filter))
        )
        query_indices = np.repeat(np.arange(len(problem.queries)), np.diff(offsets))
        *result, status_flags = scanner.search_threshold(problem.queries, len(rows), filter, None)
        _assert_same_with_context(
            result, (offsets, problem.ids[rows], problem.score_matrix[query_indices, rows]), fields
        )
        _check_status_flags(status_flags, problem)
        if len(rows):
            _, ids, scores, status_flags = scanner.search_threshold(
                problem.queries, len(rows) - 1, filter, None
            )
            assert (len(ids), len(scores)) == (0, 0), fields
            _check_status_flags(status_flags, problem, exceeds_limit=True)


def _sample_target_rows(problem, column_count):
    """Live rows for each query: some of its best, some at random, and some negative."""
    rng = np.random.default_rng([problem.seed, column_count])
    rows = np.full((len(problem.queries), column_count), MISSING)
    for targets, scores in zip(rows, problem.score_matrix, strict=True):
        order = _rank_rows(problem, scores)
        order = order[problem.is_live[order]]
        if len(order):
            targets[:] = rng.choice(order[: rng.choice([10, len(order)])], column_count)
    rows[rng.random(rows.shape) < 0.1] = -1
    return rows


def _get_target_scores(problem, rows):
    scores = np.full(rows.shape, np.nan)
    scores[rows >= 0] = problem.score_matrix[(rows >= 0).nonzero()[0], rows[rows >= 0]]
    return scores


def check_ranks(scanner, problem, combinations=FILTER_COMBINATIONS):
    for fields, column_count in itertools.product(combinations, (0, 1, 7)):
        if fields - {*ALLOW_FORMS, "exclude"}:
            continue
        filter = make_filter(problem, problem.score_matrix, fields)
        rows = _sample_target_rows(problem, column_count)
        expected = np.full(rows.shape, MISSING)
        rankings = iter_passing_rows(problem, problem.score_matrix, filter)
        for query_index, passing_rows in enumerate(rankings):
            positions = np.argsort(_rank_rows(problem, problem.score_matrix[query_index]))
            is_target = rows[query_index] >= 0
            targets = rows[query_index, is_target]
            ranks = positions[passing_rows].searchsorted(positions[targets])
            expected[query_index, is_target] = ranks
        ids = np.where(rows < 0, MISSING, problem.ids[rows] if len(problem.ids) else rows)
        ranks, status_flags = scanner.compute_ranks(
            problem.queries, ids, _get_target_scores(problem, rows), filter, None
        )
        _assert_same_with_context([ranks], [expected], fields, column_count)
        _check_status_flags(status_flags, problem)


def check_scores(scanner, problem):
    for column_count in (0, 1, 70):
        rows = _sample_target_rows(problem, column_count)
        scores, status_flags = scanner.compute_scores(problem.queries, rows, None)
        _assert_same_with_context([scores], [_get_target_scores(problem, rows)], column_count)
        _check_status_flags(status_flags, problem)


def _iter_graph_cases(problem, degrees):
    """Yields a threshold, an ``allow`` and the two arrays of rows of the expected pairs.

    Each threshold equals the score of a pair, which tests that it is inclusive.
    """
    row_count, costs = len(problem.ids), problem.to_costs(problem.pair_score_matrix)
    is_ascending = problem.ids[:, None] < problem.ids
    sorted_costs = np.sort(costs[is_ascending & ~np.isnan(costs)])
    for degree, allow_form in itertools.product(degrees, ALLOW_FORMS[:3]):
        pair_count = int(degree * row_count)
        cost = sorted_costs[pair_count] if pair_count < len(sorted_costs) else np.inf
        filter = make_filter(problem, np.empty((0, row_count)), {allow_form} - {None}) or Filter()
        allowed = _make_allowed_mask(problem, filter.allow)
        is_pair = is_ascending & (costs <= cost) & allowed & allowed[:, None]
        yield float(problem.to_costs(cost)), filter.allow, *is_pair.nonzero()


def check_pairs(scanner, problem, degrees=(0.3, 40)):
    """Each of ``degrees`` is the approximate number of pairs per row that a threshold selects."""
    for threshold, allow, rows_i, rows_j in _iter_graph_cases(problem, degrees):
        i, j = problem.ids[rows_i], problem.ids[rows_j]
        order = np.lexsort((j, i))
        *result, status_flags = scanner.find_pairs(threshold, len(i), allow, None)
        _assert_same_with_context(
            result,
            (i[order], j[order], problem.pair_score_matrix[rows_i, rows_j][order]),
            threshold,
        )
        assert not status_flags & RESULT_LIMIT_EXCEEDED
        if len(i):
            *result, status_flags = scanner.find_pairs(threshold, len(i) - 1, allow, None)
            assert status_flags & RESULT_LIMIT_EXCEEDED
            assert [len(field) for field in result] == [0, 0, 0]


def check_components(scanner, problem, degrees=(0.3, 1, 40)):
    for threshold, allow, rows_i, rows_j in _iter_graph_cases(problem, degrees):
        lowest_ids = problem.ids.copy()
        while (lowest_ids[rows_i] != lowest_ids[rows_j]).any():
            np.minimum.at(lowest_ids, rows_i, lowest_ids[rows_j])
            np.minimum.at(lowest_ids, rows_j, lowest_ids[rows_i])
        _assert_same_with_context(
            [scanner.find_components(threshold, allow, None)], [lowest_ids], threshold
        )


FILTERED_CHECKS = (check_top_k, check_neighbors, check_threshold_search, check_ranks)
CHECKS = (*FILTERED_CHECKS, check_scores, check_pairs, check_components)
