"""The array-likes that are accepted as vectors, and who owns their memory."""

import numpy as np
import oracle
import pytest
import scipy.sparse
from oracle import assert_same
from support import make_gaussian

from exactknn import knn

ITEMS = np.array([[1.0, 2, 0], [3, 0, 4], [0, 6, 5], [7, 1, 1]])

FORMS = {
    "list": np.ndarray.tolist,
    "tuple of arrays": tuple,
    "objects": lambda x: x.astype(object),
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "unmasked": np.ma.array,
    **{name: lambda x, name=name: x.astype(name) for name in [">i2", "u4", "i8", "u8", ">f2", "g"]},
    "pandas frame": lambda x: pytest.importorskip("pandas").DataFrame(x),
    "pandas nullable": lambda x: pytest.importorskip("pandas").DataFrame(x).convert_dtypes(),
    "pandas column": lambda x: pytest.importorskip("pandas").Series(
        list(x), index=range(9, 9 + len(x))
    ),
    "polars frame": lambda x: pytest.importorskip("polars").DataFrame(x),
    "polars array column": lambda x: pytest.importorskip("polars").Series(x),
    "polars list column": lambda x: pytest.importorskip("polars").Series(x.tolist()),
    "torch": lambda x: pytest.importorskip("torch").tensor(x).T.contiguous().T,
    "torch grad": lambda x: pytest.importorskip("torch").tensor(x, requires_grad=True),
    "torch bfloat16": lambda x: pytest.importorskip("torch").tensor(x).bfloat16().requires_grad_(),
    "torch rows": lambda x: list(
        pytest.importorskip("torch").tensor(x, requires_grad=True).bfloat16()
    ),
    "ml_dtypes": lambda x: x.astype(pytest.importorskip("ml_dtypes").bfloat16),
    "ml_dtypes float8": lambda x: x.astype(pytest.importorskip("ml_dtypes").float8_e4m3fn),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_is_accepted_as_items_queries_and_additions(build, backend, form):
    expected = oracle.search(ITEMS, ITEMS, 3, "cosine")
    index = build(form(ITEMS[:2]))
    index.add(form(ITEMS[2:]))
    assert_same(index.search(form(ITEMS), 3), expected)
    assert_same(knn(form(ITEMS), form(ITEMS), 3, backend=backend), expected)


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (ITEMS + 1j, TypeError, "complex"),
        ([["1", "2", "3"]], TypeError, "text"),
        ([[1, None, 3]], TypeError, "NoneType"),
        (scipy.sparse.csr_array(ITEMS), TypeError, "sparse"),
        ([[1, 2, 3], [4]], ValueError, "ragged"),
        (np.ma.masked_equal(ITEMS, 0), ValueError, "masked"),
        (ITEMS[None], ValueError, r"\(1, 4, 3\)"),
        (5.0, ValueError, "shape"),
        ([[0, 0, 0], [2**53 + 1, 0, 0]], ValueError, "row 1.*float64 cannot hold"),
        ([[0, 0, 0], [2**63 - 1, 0, 0]], ValueError, "row 1.*float64 cannot hold"),
        ([[0, 0, 0], [2**70 + 1, 0, 0]], ValueError, "row 1.*float64 cannot hold"),
    ],
)
def test_invalid_input_error_names_the_cause(build, values, error, message):
    index = build(ITEMS)
    for call in (build, index.search, index.add):
        with pytest.raises(error, match=message):
            call(values)


def test_query_of_the_wrong_dimension_is_rejected(build):
    with pytest.raises(ValueError, match=r"\(3,\).*\(4,\)"):
        build(ITEMS).search(np.ones(4))


def test_index_copies_its_inputs_and_outputs(build):
    items, ids = make_gaussian(100, 8), np.arange(100) + 5
    index = build(items, ids=ids)
    expected = oracle.search(items, np.ones(8), 10, "cosine", ids=ids)
    for array in (items, ids, index.ids, index.get(ids.copy())):
        array[:] = 0
    assert_same(index.search(np.ones(8)), expected)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_borrowed_memory_is_used_in_place_and_never_written(build, tmp_path, mode):
    items = make_gaussian(100, 8)
    np.save(tmp_path / "items.npy", items)
    mapped = np.load(tmp_path / "items.npy", mmap_mode=mode)
    index = build(mapped[:90], "l2", copy=False)
    assert np.shares_memory(index.item_embeddings, mapped)
    index.remove(89)
    index.upsert(np.ones(8), 0)
    assert_same(index.search(np.ones(8), 1), ([0], [0.0]))
    np.testing.assert_array_equal(mapped, items)


@pytest.mark.parametrize(
    ("items", "dtype"),
    [(ITEMS.tolist(), None), (ITEMS.T, None), (ITEMS.astype(int), None), (ITEMS, "float32")],
)
def test_copy_false_rejects_input_that_needs_conversion(build, items, dtype):
    with pytest.raises(ValueError, match="copy=False"):
        build(items, dtype=dtype, copy=False)


def test_large_integer_among_floats_is_not_rounded(build):
    with pytest.raises(ValueError, match=r"row 1 .* float64 cannot hold"):
        build([[0.5, 1], [2**53 + 1, 0.5]], "dot")
    assert build([[2**60, 0.5]], "dot").get(0).tolist() == [2**60, 0.5]


@pytest.mark.parametrize("module_name", ["numpy", "torch"])
def test_0d_array_or_tensor_is_accepted_as_a_scalar(build, module_name):
    as_array = pytest.importorskip(module_name).asarray
    index = build([[0], [1], [2]], "l2")
    assert as_array(2) in index
    assert as_array(3) not in index
    assert index.search([0], as_array(2)).ids.tolist() == [0, 1]
    assert index.search_threshold([0], as_array(1.5)).ids.tolist() == [0, 1]
    with pytest.raises(TypeError, match="k must be an integer"):
        index.search([0], as_array(True))
