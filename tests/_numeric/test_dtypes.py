"""The storage dtypes, and conversion into them."""

import numpy as np
import oracle
import pytest
from oracle import assert_same

ITEMS = np.array([[1.0, 2, 0], [3, 0, 4], [0, 6, 5], [7, 1, 1]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint8"])
def test_each_storage_dtype_is_exact_and_does_not_round_the_query(build, rng, measure, dtype):
    items, queries = rng.integers(0, 128, (3000, 40)), rng.normal(64, 30, (9, 40))
    index = build(items, measure, dtype=dtype)
    assert index.dtype == dtype
    assert index.get([5]).dtype == dtype.replace("bfloat16", "float32")
    np.testing.assert_array_equal(index.get(5), items[5])
    assert_same(index.search(queries), oracle.search(items, queries, 10, measure))


def test_every_finite_16_bit_value_is_read_exactly(build):
    bits = np.arange(2**16, dtype=np.uint32)
    for dtype, values in [("float16", np.uint16(bits).view("f2")), ("bfloat16", bits << 16)]:
        items = values.view(f"f{values.itemsize}")
        items = items[np.isfinite(items)].reshape(-1, 16)
        queries = np.eye(16)
        result = build(items, "dot", dtype=dtype).search(queries, None)
        assert_same(result, oracle.search(items, queries, None, "dot"))


def test_default_storage_dtype_follows_the_input(build):
    expected_dtypes = {
        "f2": "f2",
        ">f4": "f4",
        "i1": "i1",
        "u1": "u1",
        "i2": "f8",
        "u8": "f8",
        "?": "f8",
    }
    assert {
        name: build(ITEMS.astype(name)).dtype.str[1:] for name in expected_dtypes
    } == expected_dtypes
    with pytest.raises(ValueError, match=r"dtype must be one of.*int32"):
        build(ITEMS, dtype=np.int32)


@pytest.mark.parametrize(("dtype", "bits"), [("bfloat16", 8), ("float16", 11), ("float32", 24)])
def test_added_vectors_are_rounded_once_to_nearest_even(build, dtype, bits):
    half_ulp = 2.0**-bits
    index = build(np.empty((0, 3)), dtype=dtype)
    index.add([1 + half_ulp, 1 + half_ulp + 2.0**-50, 1 + 3 * half_ulp])
    assert index.get(0).tolist() == [1, 1 + 2 * half_ulp, 1 + 4 * half_ulp]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", 65520),
        ("bfloat16", 3.4e38),
        ("float32", 1e39),
        ("int8", 128),
        ("int8", 0.5),
        ("int8", np.nan),
        ("uint8", -1),
    ],
)
def test_unrepresentable_value_is_rejected(build, dtype, value):
    index = build([[1]], dtype=dtype)
    with pytest.raises(ValueError, match=f"row 1 of vectors.*{dtype}"):
        index.add([[1], [value]])
    assert len(index) == 1
