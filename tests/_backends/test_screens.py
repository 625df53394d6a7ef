"""The planner selects each screen, and data that defeats the screens changes no result."""

import functools
import importlib

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import force_layout, get_scanner, make_gaussian

from exactknn import knn

ROW_COUNT, DIM, QUERY_COUNT = 12_000, 64, 12


@pytest.fixture
def core(backend):
    """The compiled module. It skips the test on Numba, which has no planner."""
    if backend == "numba":
        pytest.skip("the Numba backend has only one screen")
    return importlib.import_module("exactknn._core")


def search_and_record(index, queries, k):
    """Returns (ids, scores) and the plans that ran, with no overrides."""
    scanner = get_scanner(index)._with_test_hooks()
    return scanner.search_top_k(queries, k, None, None)[:2], scanner._take_executed_plans()


@pytest.mark.parametrize(
    ("row_count", "dim", "query_count", "screen"),
    [
        (60_000, 128, 1, "INT4"),
        (160_000, 64, 7, "INT4"),
        (20_000, 64, 14, "INT8"),
        (20_000, 64, 32, "INT8"),
        (400, 16_384, 32, "INT16"),
        (20_000, 8, 32, "FLOAT32"),
        (12, 8, 1, "FLOAT64"),
    ],
)
def test_planner_selects_each_screen(core, build, measure, row_count, dim, query_count, screen):
    items, queries = make_gaussian(row_count, dim), make_gaussian(query_count, dim)
    (ids, scores), (executed,) = search_and_record(build(items, measure), queries, 10)
    assert executed.scans[0] == (core.RowSourceKind.SEQUENTIAL, core.ScreenId[screen])
    assert_same((ids[-1], scores[-1]), oracle.search(items, queries[-1], 10, measure))


@pytest.mark.parametrize(("rank", "screen"), [(30, "INT4"), (1000, "INT8")])
def test_planner_avoids_int4_at_a_high_effective_dimension(core, build, rank, screen):
    rows = make_gaussian(8001, rank) @ np.linalg.qr(make_gaussian(1000, rank))[0].T
    _, (executed,) = search_and_record(build(rows[1:], "cosine"), rows[0], 1)
    assert executed.scans == [(core.RowSourceKind.SEQUENTIAL, core.ScreenId[screen])]


def round_to_adjacent_floats(x, dtype):
    base = x[0].astype(dtype)
    return np.where(x > 0, base, np.nextafter(base, dtype(np.inf)))


def draw_row_scales(x, decades):
    return 10 ** np.random.default_rng(0).uniform(-decades, decades, (len(x), 1))


ADVERSARIAL_DATA = {
    "identical": lambda x: np.tile(x[0], (len(x), 1)),
    "one ulp apart": lambda x: round_to_adjacent_floats(x, np.float32),
    "one float64 ulp apart": lambda x: round_to_adjacent_floats(x, np.float64),
    "far from the origin": lambda x: x + 30_000,
    "two far clusters": lambda x: x + 10_000 * np.sign(x[:, :1]),
    "one huge column": lambda x: x * np.float32([1e6] + [1] * (x.shape[1] - 1)),
    "one huge row": lambda x: np.concatenate([1e30 * x[:1], x[1:]]),
    "norms over 20 decades": lambda x: np.float32(x * draw_row_scales(x, 10)),
    "norms past float32": lambda x: x * draw_row_scales(x, 58),
    "squares overflow float32": lambda x: x * np.float32(5e37),
    "squares underflow float32": lambda x: x * np.float32(1e-25),
    "subnormal": lambda x: x * np.float32(1e-42),
    "parallel": lambda x: np.float32(x[0] * draw_row_scales(x, 1)),
    "sorted by distance": lambda x: x[-1] + x * np.linspace(9, 0, len(x), dtype="f4")[:, None],
    "one-hot": lambda x: np.eye(x.shape[1], dtype="f4")[x.argmax(axis=1)],
    "mostly zero rows": lambda x: x * (np.arange(len(x)) > ROW_COUNT - 5)[:, None],
    "heavy tails": lambda x: x / x[::-1],
    "saturated bytes": lambda x: np.where(x > -2, -128, 127).astype(np.int8),
}


@functools.lru_cache(1)
def create_adversarial_problem(kind, measure, dim):
    rows = ADVERSARIAL_DATA[kind](make_gaussian(ROW_COUNT + QUERY_COUNT, dim))
    items, queries = rows[:ROW_COUNT], rows[ROW_COUNT:]
    return items, queries, oracle.search(items, queries, 10, measure)


@pytest.fixture(scope="module", params=ADVERSARIAL_DATA)
def kind(request):
    return request.param


@pytest.mark.parametrize("measure", ["cosine", "dot", "l2"], scope="module")
@pytest.mark.parametrize("dim", [DIM, 12, 4], scope="module")  # 12 and 4 have no codes.
def test_search_is_exact_on_adversarial_data(build, backend, kind, measure, dim):
    items, queries, expected = create_adversarial_problem(kind, measure, dim)
    index = build(items, measure)
    assert_same(index.search(queries), expected)
    # Five queries with k=1 select the int4 screen.
    assert_same(index.search(queries[:5], 1), [field[:5, :1] for field in expected])
    assert_same(knn(items, queries, 10, measure, backend=backend), expected)
    ids, scores = (field[-1] for field in expected)
    assert_same(index.search(queries[-1]), (ids, scores))
    has_score = ~np.isnan(scores)
    matches = index.search_threshold(queries[-1], scores[has_score][-1])
    assert_same(
        [field[: has_score.sum()] for field in matches[1:]], (ids[has_score], scores[has_score])
    )
    if backend != "numba":
        assert_same(force_layout(index).search(queries), expected)
        assert_same(index.search(queries[-1]), (ids, scores))


def test_search_is_exact_for_rows_far_from_the_centering_sample(build, measure):
    items = make_gaussian(ROW_COUNT, DIM)
    items[-500:] = 1e4 + 1e-2 * items[-500:]
    index = build(items[:-500], measure)
    index.add(items[-500:])
    assert_same(index.search(items[-8:]), oracle.search(items, items[-8:], 10, measure))


@pytest.mark.parametrize("dim", [3, 40])
@pytest.mark.parametrize(
    "data_name", ["heavy tails", "far from the origin", "one ulp apart", "one-hot"]
)
def test_assignment_is_exact_on_near_ties(core, build, measure, data_name, dim):
    rows = ADVERSARIAL_DATA[data_name](make_gaussian(1500, dim))
    items, queries = rows[:50], rows[50:].copy()
    queries[:49] = (items[1:] + items[:-1]) / 2  # Under l2 these are ties, or nearly so.
    queries[50], queries[51], queries[52] = 0, 1e-25 * queries[51], 1e25 * queries[52]
    index = build(items, measure)
    for batch in (queries, queries.astype(np.float64) * (1 + 2.0**-30)):
        result, executed_plans = search_and_record(index, batch, 1)
        assert executed_plans[0].plan.reduction == core.ReductionKind.ASSIGN
        assert_same(result, oracle.search(items, batch, 1, measure))


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
def test_assignment_accepts_each_small_query_dtype(core, build, measure, dtype):
    items, queries = make_gaussian(50, 17), (1 + 20 * np.abs(make_gaussian(161, 17))).astype(dtype)
    result, executed_plans = search_and_record(build(items, measure), queries, 1)
    assert executed_plans[0].plan.reduction == core.ReductionKind.ASSIGN
    assert_same(result, oracle.search(items, queries, 1, measure))


@pytest.mark.parametrize("dim", [4097, 20_001])
def test_search_is_exact_in_high_dimensions(build, measure, dim):
    items, queries = make_gaussian(150, dim), make_gaussian(40, dim)
    assert_same(build(items, measure).search(queries), oracle.search(items, queries, 10, measure))


def test_duplicates_may_differ_in_the_signs_of_their_zeros(build, measure):
    items = np.where(make_gaussian(3000, 4) > 0, 0.0, -0.0).astype(np.float32)
    items[::2, 0] = 1
    queries = np.float32([[1, 2, 3, 4], [-1, -2, -3, -4], [0, -1, 0, 0]])
    index = force_layout(build(items, measure))
    assert_same(index.search(queries, 2000), oracle.search(items, queries, 2000, measure))
