"""The forms of ``allow`` and ``exclude``."""

import numpy as np
import oracle
import pytest
import scipy.sparse
from oracle import assert_same
from support import make_gaussian

from exactknn import MISSING, ById, NearestNeighbor

LINE = [[0], [1], [2], [3]]
TWO_QUERIES = [[0], [3]]


@pytest.mark.parametrize("allowed_fraction", [0.5, 0.05, 0.0003])
@pytest.mark.parametrize("query_count", [1, 20])
def test_filters_match_the_oracle_on_a_large_edited_index(
    build, rng, measure, allowed_fraction, query_count
):
    items, queries, ids = (
        make_gaussian(20_000, 32),
        make_gaussian(query_count, 32),
        rng.permutation(20_000),
    )
    index = build(items, measure, ids=ids)
    index.remove(ids[:500])
    items, ids, mask = items[500:], ids[500:], rng.random(20_000) < allowed_fraction
    allow = np.flatnonzero(mask)
    exclude = oracle.search(items, queries, 400, measure, ids=ids, allow=allow)[0][:, ::2]
    expected = oracle.search(items, queries, 10, measure, ids=ids, allow=allow, exclude=exclude)
    for argument in (ById(mask), allow):
        assert_same(index.search(queries, allow=argument, exclude=exclude), expected)


@pytest.mark.parametrize("ids", [None, [0, 1, 2, 4]])
@pytest.mark.parametrize(
    ("allow", "expected"),
    [
        ([2, 1, 2, -1, 99, MISSING, 2**32], [1, 2]),
        ({2, 1}, [1, 2]),
        (range(1, 3), [1, 2]),
        (np.uint8([1, 0, 1]), [0, 1]),
        (ById([False, True, True, False, False, True]), [1, 2]),
        (2, [2]),
        ([], []),
        (set(), []),
        (ById(np.zeros(5, bool)), []),
    ],
)
def test_allow_accepts_each_form(build, ids, allow, expected):
    result = build(LINE, "l2", ids=ids).search([0], 3, allow=allow)
    padding_count = 3 - len(expected)
    assert_same(result, (expected + [MISSING] * padding_count, expected + [np.nan] * padding_count))


SPARSE_EXCLUDE = scipy.sparse.coo_array(([1, 5, 0, -1, 1], ([0, 0, 1, 1, 1], [0, 1, 0, 1, 9])))


@pytest.mark.parametrize(
    "exclude",
    [
        [[1, 0, 1], [1]],
        ({0, 1}, np.uint8([1, 77])),
        np.array([[0, 1], [1, MISSING]]),
        SPARSE_EXCLUDE,
        SPARSE_EXCLUDE.tocsc(),
        scipy.sparse.csr_matrix(SPARSE_EXCLUDE),
    ],
)
def test_exclude_accepts_each_form(build, exclude):
    result = build(LINE, "l2").search([[0], [0]], 3, exclude=exclude)
    assert result.ids.tolist() == [[2, 3, MISSING], [0, 2, 3]]


@pytest.mark.parametrize("exclude", [[0, 1], {0, 1}, scipy.sparse.csr_matrix(SPARSE_EXCLUDE)[0]])
def test_exclude_is_flat_for_one_query(build, exclude):
    assert build(LINE, "l2").search([0], 1, exclude=exclude).ids.tolist() == [2]


@pytest.mark.parametrize(
    ("filters", "error", "message"),
    [
        ({"allow": [0.5]}, TypeError, "integers"),
        ({"allow": [[0], [1], [2]]}, ValueError, "each of the 2 queries"),
        ({"allow": np.ones((2, 4), bool)}, ValueError, "one mask"),
        ({"exclude": [[0], 1]}, TypeError, "row 1 of exclude must be a list of ids"),
        ({"exclude": [0, [1]]}, ValueError, "mix ids with lists"),
        ({"exclude": [[0], None]}, TypeError, "row 1 of exclude"),
        ({"exclude": {0: [1], 1: [2]}}, TypeError, "mapping"),
        ({"exclude": {(0, 1), (2, 3)}}, TypeError, "order of the queries"),
        ({"allow": [SPARSE_EXCLUDE.tocsr()[[0]]] * 2}, TypeError, "row 0 of allow"),
        ({"allow": "01"}, TypeError, "Collection"),
        ({"exclude": [[0]]}, ValueError, "each of the 2 queries"),
        ({"exclude": np.ones((2, 4), bool)}, TypeError, "integers"),
    ],
)
def test_invalid_filters_are_rejected(build, filters, error, message):
    with pytest.raises(error, match=message):
        build(LINE, "l2").search([[0], [0]], **filters)


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_indexing_with_missing_raises(dtype):
    with pytest.raises(IndexError):
        np.arange(10)[np.array([MISSING]).astype(dtype)]


@pytest.mark.parametrize("step", [1, 3, 2**40])
def test_long_allow_list_works_after_edits_with_dense_and_sparse_ids(build, step):
    index = build(np.arange(100.0)[:, None], "l2", ids=np.arange(100) * step)
    index.upsert([[-1], [-2]], [4 * step, 5 * step])
    index.remove([2 * step, 99 * step])
    allow = [*range(0, 100 * step, 2 * step), 99 * step, 100 * step, -1, MISSING, 2**63 - 1]
    expected = [id * step for id in (4, 0, *range(6, 100, 2))]
    assert index.search([-3], 50, allow=allow).ids.tolist() == [*expected, MISSING]


@pytest.mark.parametrize(
    "allow", [range(9, -9, -2), range(3, 3), range(1, 2**62 + 2, 2**61), {7: 1, 8: 3}.values()]
)
def test_ranges_and_dict_views_are_equivalent_to_lists(build, allow):
    index = build(LINE, "l2", ids=[0, 1, 3, 2**62 + 1])
    assert_same(index.search([0], allow=allow), index.search([0], allow=list(allow)))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frame_excludes_one_row_of_ids_for_each_query(build, library):
    frame = pytest.importorskip(library).DataFrame({"first": [0, 2], "second": [1, 3]})
    assert build(LINE, "l2").search([[0], [0]], 1, exclude=frame).ids.tolist() == [[2], [0]]


@pytest.fixture
def index():
    return NearestNeighbor([[0], [1], [2], [3]], "l2")


@pytest.mark.parametrize(
    "flat_ids",
    [[0, 3], {0, 3}, np.array([0, 3]), range(0, 4, 3), scipy.sparse.coo_array([1, 0, 0, 1])],
)
def test_flat_filter_is_shared_even_with_one_id_for_each_query(index, flat_ids):
    assert index.search(TWO_QUERIES, 2, exclude=flat_ids).ids.tolist() == [[1, 2], [2, 1]]
    assert index.search(TWO_QUERIES, 2, allow=flat_ids).ids.tolist() == [[0, 3], [3, 0]]


def test_filters_accept_list_columns_and_their_cells(index):
    pa, pd, pl = map(pytest.importorskip, ["pyarrow", "pandas", "polars"])
    for lists in ([[0, 1], []], [[0, 1], [3, 2]]):
        column = pa.array([[2], *lists], pa.list_(pa.int32()))[1:]
        forms = [column, pa.chunked_array([column[:1], column[1:]]), list(column)]
        forms += [pd.Series(lists, [1, 0]), pl.Series(lists), column.to_pandas()]
        for name in ("allow", "exclude"):
            for argument in [*forms, iter(lists)]:
                result = index.search(TWO_QUERIES, **{name: argument})
                assert_same(result, index.search(TWO_QUERIES, **{name: lists}))
            for cell in (column[0], column[0].values, list(column[0])):
                assert_same(index.search([0], **{name: cell}), index.search([0], **{name: [0, 1]}))
    assert index.get(column[0][1]).tolist() == [1]
    with pytest.raises(TypeError, match="row 1 of exclude"):
        index.search(TWO_QUERIES, exclude=pa.array([[0], None]))


def test_pairs_and_components_reject_a_per_query_allow(index):
    for call in (index.pairs, index.components):
        with pytest.raises(ValueError, match="flat"):
            call(1, allow=[[0, 1]] * 4)
