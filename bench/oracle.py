"""The float64 ground truth that answers are checked against, and the filters that it depends on.

A *cost* orders the items of every measure with the smallest first: it is the squared distance for
l2, and the negated score otherwise.
"""

from collections.abc import Iterator

import numpy as np

from bench import arrays
from bench.cases import BenchmarkCase, DataSpec

CHECKED_QUERY_COUNT = 8  # Per case.
PAIR_COSINE_THRESHOLD = 0.95
PAIR_OPERATIONS = ("pairs", "build_and_pairs")
SELF_JOIN_OPERATIONS = ("fit_graph", "build_and_graph", *PAIR_OPERATIONS)  # Items are the queries.

type GroundTruth = dict[str, np.ndarray]


def compute_costs(items: np.ndarray, queries: np.ndarray, measure: str) -> np.ndarray:
    """The [queries, items] matrix of costs, by matrix products in the queries' dtype."""
    costs = np.empty((len(queries), len(items)), queries.dtype)
    query_squares = np.einsum("ij,ij->i", queries, queries)[:, None]
    for start in range(0, len(items), 4096):
        block = items[start : start + 4096].astype(queries.dtype)
        block_costs, item_squares = -(queries @ block.T), np.einsum("ij,ij->i", block, block)
        if measure == "cosine":
            block_costs /= np.sqrt(query_squares * item_squares)
        elif measure == "l2":
            block_costs = 2 * block_costs + query_squares + item_squares
        costs[:, start : start + 4096] = block_costs
    return costs


def _compute_precise_costs(items: np.ndarray, query: np.ndarray, measure: str) -> np.ndarray:
    """One query's costs by the direct formula in float64, which has no cancellation for l2."""
    items, query = items.astype(np.float64), query.astype(np.float64)
    if measure == "l2":
        return ((items - query) ** 2).sum(1)
    costs = -(items * query).sum(1)
    return costs if measure == "dot" else costs / np.sqrt((items**2).sum(1) * (query**2).sum())


def iterate_query_costs(data: DataSpec, dtype: type = np.float32) -> Iterator[np.ndarray]:
    """Yields the costs of each query, in bounded memory."""
    items, queries = arrays.load_mapped(data)
    for start in range(0, len(queries), 250):
        yield from compute_costs(items, queries[start : start + 250].astype(dtype), data.measure)


def convert_cost_to_score(cost: np.ndarray, measure: str) -> np.ndarray:
    return np.sqrt(cost) if measure == "l2" else -cost


def convert_score_to_cost(score: np.ndarray, measure: str) -> np.ndarray:
    return score**2 if measure == "l2" else -score


def find_rows_with_near_duplicates(data: DataSpec) -> np.ndarray:
    """The rows to check for pairs. Most rows are in no pair, and would check nothing."""
    items = arrays.load_mapped(data).items
    costs = compute_costs(items, np.array(items[:500]), data.measure)
    pair_counts = np.triu(costs <= -PAIR_COSINE_THRESHOLD, 1).sum(1)
    return np.argsort(-pair_counts, kind="stable")[:CHECKED_QUERY_COUNT]


def _load_items_and_queries(case: BenchmarkCase) -> tuple[np.ndarray, np.ndarray]:
    items, queries = arrays.load_mapped(case.data)
    return items, items if case.operation in SELF_JOIN_OPERATIONS else queries


def _make_search_options(case: BenchmarkCase) -> GroundTruth:
    """The checked ``rows``, and the case's ``max_cost``, ``allow`` or ``exclude``."""
    (items, queries), rng = _load_items_and_queries(case), np.random.default_rng(4)
    options, is_pairs = {"rows": np.arange(CHECKED_QUERY_COUNT)}, case.operation in PAIR_OPERATIONS
    if case.hit_count:  # Among millions of points, float32 would lose the small distances.
        sample = queries[-32:].astype(np.float64) if is_pairs else np.array(queries[:250])
        costs = compute_costs(items, sample, case.data.measure).ravel()
        rank = len(sample) * case.hit_count
        options["max_cost"] = np.float64(np.partition(costs, rank)[rank]) * (1 + 1e-9) + 1e-12
    elif is_pairs:
        options["rows"] = find_rows_with_near_duplicates(case.data)
        options["max_cost"] = np.float64(-PAIR_COSINE_THRESHOLD)
    if case.allow_fraction:
        options["allow"] = make_allow_mask(case, len(items))
    if case.exclude_count:  # Half are the query's best items, as in a user's history.
        best_count, id_lists = case.exclude_count // 2, []
        for costs in iterate_query_costs(case.data):
            order = np.argpartition(costs, best_count)
            others = rng.choice(order[best_count:], case.exclude_count - best_count, replace=False)
            id_lists.append(np.concatenate([order[:best_count], others]))
        options["exclude"] = np.array(id_lists)
    return options


def make_allow_mask(case: BenchmarkCase, row_count: int) -> np.ndarray:
    allowed_count = max(round(case.allow_fraction * row_count), 2 * case.k)
    return np.random.default_rng(4).permutation(row_count) < allowed_count


def _compute_ground_truth(case: BenchmarkCase) -> GroundTruth:
    (items, queries), measure = _load_items_and_queries(case), case.data.measure
    truth = _make_search_options(case)
    queries, max_cost = queries[truth["rows"]].astype(np.float64), truth.get("max_cost")
    for query_index, costs in enumerate(compute_costs(items, queries, measure)):
        costs[~_passes_filter(case, truth, query_index, np.arange(len(items)))] = np.inf
        if max_cost is None:
            candidate_count = min((case.k or len(costs)) + 100, len(costs))
            candidates = np.argpartition(costs, candidate_count - 1)[:candidate_count]
            candidates = candidates[np.isfinite(costs[candidates])]
        else:
            candidates = np.flatnonzero(costs <= max_cost + 1e-6)
        best = np.sort(_compute_precise_costs(items[candidates], queries[query_index], measure))
        truth[f"costs{query_index}"] = (
            best[: case.k] if max_cost is None else best[best <= max_cost]
        )
    return truth


def _passes_filter(
    case: BenchmarkCase, truth: GroundTruth, query_index: int, ids: np.ndarray
) -> np.ndarray:
    if case.allow_fraction:
        return truth["allow"][ids]
    if case.exclude_count:
        return ~np.isin(ids, truth["exclude"][query_index])
    if case.operation in SELF_JOIN_OPERATIONS:
        row = truth["rows"][query_index]
        return ids > row if case.operation in PAIR_OPERATIONS else ids != row
    return np.ones(len(ids), bool)


def load_ground_truth(case: BenchmarkCase) -> GroundTruth:
    """The case's filter or threshold, and the sorted costs of each checked query's results."""
    kind = case.operation if case.operation in SELF_JOIN_OPERATIONS else "queries"
    name = f"{kind} {case.k} {case.allow_fraction} {case.exclude_count} {case.hit_count}"
    return arrays.load_or_compute(case.data, name, lambda: _compute_ground_truth(case))


def compute_recall(case: BenchmarkCase, answers: np.ndarray) -> float:
    """The recall over all queries. An item that ties with the k-th counts as correct."""

    def compute_kth_costs():
        rows = iterate_query_costs(case.data, float)
        return {"costs": np.array([np.partition(row, case.k - 1)[case.k - 1] for row in rows])}

    (items, queries), measure = arrays.load_mapped(case.data), case.data.measure
    kth_costs = arrays.load_or_compute(case.data, f"kth {case.k}", compute_kth_costs)["costs"]
    correct_count = sum(
        np.sum(_compute_precise_costs(items[ids[ids >= 0]], query, measure) <= kth_cost + 1e-9)
        for query, ids, kth_cost in zip(queries, answers, kth_costs, strict=True)
    )
    return float(correct_count / answers.size)


def check_answers(case: BenchmarkCase, answers: list[np.ndarray]) -> tuple[float, bool]:
    """The fraction of the expected ids that were returned, and whether all are in the right order.

    Ids are compared by their float64 costs, so any choice among tied items is correct.
    """
    (items, queries), truth = _load_items_and_queries(case), load_ground_truth(case)
    checked = zip(queries[truth["rows"]], answers[:CHECKED_QUERY_COUNT], strict=True)
    correct_count, total_count, is_exact = 0, 0, True
    for query_index, (query, ids) in enumerate(checked):
        expected, ids = truth[f"costs{query_index}"], np.asarray(ids, np.int64)
        costs = _compute_precise_costs(items[ids], query, case.data.measure)
        costs[~_passes_filter(case, truth, query_index, ids)] = np.inf
        if case.operation in PAIR_OPERATIONS:  # Pairs are returned in id order.
            costs.sort()
        tolerance = 1e-13 * np.abs(expected).max(initial=0)
        match_count = len(np.unique(ids[costs <= expected.max(initial=-np.inf) + tolerance]))
        correct_count += min(match_count, len(expected))
        total_count += max(len(expected), len(ids))
        is_complete = match_count == len(ids) == len(expected)
        is_exact &= is_complete and bool(np.all(np.abs(costs - expected) <= tolerance))
    return correct_count / total_count if total_count else 1.0, is_exact
