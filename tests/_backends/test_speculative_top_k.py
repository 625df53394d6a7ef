"""Batches with a large k guess their pruning thresholds. No guess may change a result."""

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import force_layout, get_scanner, make_gaussian

from exactknn import NearestNeighbor

core = pytest.importorskip("exactknn._core", exc_type=ImportError)

SPECULATIVE, PROVEN = core.ReductionKind.SPECULATIVE_TOP_K, core.ReductionKind.TOP_K
pytestmark = pytest.mark.parametrize("backend", core.list_instruction_sets())


def search_and_list_reductions(index, queries, k, **overrides):
    scanner = get_scanner(index)._with_test_hooks(core.PlanOverrides(**overrides))
    result = scanner.search_top_k(queries, k, None, None)[:2]
    return result, [executed.plan.reduction for executed in scanner._take_executed_plans()]


@pytest.mark.parametrize("is_optimized", [False, True])
@pytest.mark.parametrize("k", [40, 400])
def test_large_k_with_ties_edits_and_filters(build, measure, rng, k, is_optimized):
    items = np.float32(np.rint(2 * make_gaussian(4000, 40) * 0.95 ** np.arange(40)))
    items[rng.random(4000) < 0.3] = items[7]
    queries, index = np.float32(np.rint(2 * make_gaussian(40, 40))), build(items, measure)
    if is_optimized:
        force_layout(index)
    index.remove(range(200))
    items, ids = items[200:], np.arange(200, 4000)
    expected = oracle.search(items, queries, k, measure, ids=ids)
    result, reductions = search_and_list_reductions(index, queries, k)
    assert SPECULATIVE in reductions
    assert_same(result, expected)
    mask, exclude = rng.random(4000) < 0.6, expected[0][:, ::3]
    filters = {"ids": ids, "allow": np.flatnonzero(mask), "exclude": exclude}
    expected = oracle.search(items, queries, k, measure, **filters)
    assert_same(index.search(queries, k, allow=mask, exclude=exclude), expected)
    assert_same(index.search(queries, k, allow=filters["allow"], exclude=exclude), expected)


def test_query_is_searched_again_when_its_errors_all_point_one_way(backend):
    # One large value sets each row's step, so the small ones round up together, by 0.45 of it.
    # Every other row is negated, which keeps the centre of the codes near zero.
    rng, dim = np.random.default_rng(0), 64
    items = rng.integers(0, 3, (200, dim)) + 0.55
    items[:, 0] = 127
    items = np.float32(np.stack([items, -items], axis=1).reshape(-1, dim))
    queries = np.ones((20, dim), np.float32)
    queries[:, 0] = 0
    index = NearestNeighbor(items, "dot", backend=backend, threads=1)
    result, reductions = search_and_list_reductions(index, queries, 40, screen=core.ScreenId.INT8)
    assert reductions == [SPECULATIVE, PROVEN]
    assert_same(result, oracle.search(items, queries, 40, "dot"))
