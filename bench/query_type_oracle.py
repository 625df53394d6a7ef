"""The inputs of ``query_type_operations.py``, and float64 checks of its answers."""

import numpy as np

from bench import arrays, oracle
from bench.cases import BenchmarkCase, DataSpec
from bench.oracle import CHECKED_QUERY_COUNT, GroundTruth

OPERATIONS = (
    "rank_of", "score", "candidates", "skip_better_than", "distinct", "page", "components",
)  # fmt: skip
ITEMS_PER_LABEL = 10
_ARGUMENT_COUNT = 1000  # The number of queries that get random ids as their argument.


def _find_component(data: DataSpec, row: int) -> np.ndarray:
    """The connected component of ``row`` among near-duplicates, by breadth-first search."""
    items = arrays.load_mapped(data).items
    visited = frontier = np.arange(len(items)) == row
    while frontier.any():
        unique_vectors = {vector.tobytes(): vector for vector in items[frontier]}.values()
        costs = oracle.compute_costs(items, np.array([*unique_vectors], float), data.measure)
        frontier = (costs <= -oracle.PAIR_COSINE_THRESHOLD).any(0) & ~visited
        visited = visited | frontier
    return np.flatnonzero(visited)


def _make_query_arguments(case: BenchmarkCase, row_count: int, query_count: int) -> np.ndarray:
    """For each query, the ids or the score that the operation takes."""
    data, depth, rng = case.data, case.depth, np.random.default_rng(6)
    if case.id_count:
        return np.array(
            [rng.choice(row_count, case.id_count, replace=False) for _ in range(_ARGUMENT_COUNT)]
        )
    if case.operation == "skip_better_than":  # Halfway between two items, and shifted off any tie.
        best = [np.partition(row, depth)[: depth + 1] for row in oracle.iterate_query_costs(data)]
        midpoints = [(float(costs[:-1].max()) + float(costs[-1])) / 2 for costs in best]
        return oracle.convert_cost_to_score(np.array(midpoints) * (1 + 1e-9), data.measure)
    if case.top_fraction:
        ranks = rng.integers(round(case.top_fraction * row_count), size=query_count)
        pairs = zip(oracle.iterate_query_costs(data), ranks, strict=True)
        return np.array([costs.argpartition(rank)[rank] for costs, rank in pairs])
    return rng.integers(row_count, size=_ARGUMENT_COUNT)


def _compute_ground_truth(case: BenchmarkCase) -> GroundTruth:
    items, queries = arrays.load_mapped(case.data)
    if case.operation == "components":
        rows = oracle.find_rows_with_near_duplicates(case.data)
        return {"rows": rows} | {
            f"component{index}": _find_component(case.data, row) for index, row in enumerate(rows)
        }
    checked_queries = queries[:CHECKED_QUERY_COUNT].astype(float)
    truth = {"costs": oracle.compute_costs(items, checked_queries, case.data.measure)}
    if case.operation == "distinct":
        truth["labels"] = np.arange(len(items)) // ITEMS_PER_LABEL
        truth["labels"][np.argsort(truth["costs"][0])[: case.depth]] = len(items)
    elif case.operation != "page":
        truth["query_arguments"] = _make_query_arguments(case, len(items), len(queries))
    return truth


def load_ground_truth(case: BenchmarkCase) -> GroundTruth:
    name = f"{case.operation} {case.top_fraction} {case.id_count} {case.depth}"
    return arrays.load_or_compute(case.data, name, lambda: _compute_ground_truth(case))


def _check_answer(
    case: BenchmarkCase, truth: GroundTruth, query_index: int, answer, relative_tolerance: float
):
    """Whether each element of one query's answer is correct. Tied items may be in any order."""
    if case.operation == "components":
        return np.array_equal(answer, truth[f"component{query_index}"])
    costs, measure = truth["costs"][query_index], case.data.measure
    tolerance = relative_tolerance * np.abs(costs).max()
    argument = truth["query_arguments"][query_index] if "query_arguments" in truth else None
    if case.operation == "rank_of":
        cost = costs[argument]
        return np.sum(costs < cost - tolerance) <= answer < np.sum(costs <= cost + tolerance)
    if case.operation == "score":
        return np.abs(oracle.convert_score_to_cost(answer, measure) - costs[argument]) <= tolerance
    labels, allowed = answer, np.ones(len(costs), bool)
    if case.operation == "candidates":
        allowed = np.isin(np.arange(len(costs)), argument)
    elif case.operation == "skip_better_than":
        allowed = costs >= oracle.convert_score_to_cost(argument, measure)
    ranking = np.flatnonzero(allowed)[np.argsort(costs[allowed])]
    if case.operation == "distinct":
        labels = truth["labels"][answer]
        ranking = ranking[np.sort(np.unique(truth["labels"][ranking], return_index=True)[1])]
    expected = ranking[case.depth if case.operation == "page" else 0 :][: case.k]
    is_unique = len(set(labels)) == case.k
    return (np.abs(costs[answer] - costs[expected]) <= tolerance) & allowed[answer] & is_unique


def check_answers(case: BenchmarkCase, answers: list[np.ndarray]) -> tuple[float, bool]:
    """The fraction that is correct within float32 rounding, and whether all is within float64's."""
    truth, indexes = load_ground_truth(case), range(CHECKED_QUERY_COUNT)
    float32_agreement, float64_agreement = (
        np.mean([_check_answer(case, truth, index, answers[index], tolerance) for index in indexes])
        for tolerance in (1e-5, 1e-12)
    )
    return float(float32_agreement), bool(float64_agreement == 1)
