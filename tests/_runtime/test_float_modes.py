"""Results do not depend on the rounding mode or the flush-to-zero flag of the calling thread.

Another library in the process may have changed_fenv either.
"""

import ctypes
import platform
import sys
from contextlib import contextmanager

import numpy as np
import oracle
import pytest
from oracle import assert_same
from support import core_and_numba, make_gaussian, run_isolated

from exactknn import NearestNeighbor, faiss, knn
from exactknn._numeric.dtypes import STORAGE_DTYPES

pytestmark = pytest.mark.skipif(
    sys.platform != "win32"
    and (sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64")),
    reason="the layout of fenv_t is unknown",
)

IS_X86 = platform.machine() == "x86_64"
ROUNDING_MODES = {
    "upward": 0x800 if IS_X86 else 0x400000,
    "downward": 0x400 if IS_X86 else 0x800000,
    "toward zero": 0xC00 if IS_X86 else 0xC00000,
}
FLOAT_MODES = [*ROUNDING_MODES, "flush to zero"]


def probe_float_mode():
    """Returns bytes that differ from the default mode's in each of FLOAT_MODES."""
    return np.float32(np.array([0.1, -0.1, 0.7, 1e-41])).tobytes()


@contextmanager
def set_linux_float_mode(mode):
    libc, saved_fenv = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
    libc.fegetenv(saved_fenv)
    try:
        if mode in ROUNDING_MODES:
            libc.fesetround(ROUNDING_MODES[mode])
        else:
            changed_fenv = (ctypes.c_uint32 * 8)(*saved_fenv)
            changed_fenv[7 if IS_X86 else 0] |= 0x8040 if IS_X86 else 1 << 24
            libc.fesetenv(changed_fenv)
        yield
    finally:
        libc.fesetenv(saved_fenv)


@contextmanager
def set_windows_float_mode(mode):
    bits = {"downward": 0x100, "upward": 0x200, "toward zero": 0x300, "flush to zero": 1 << 24}
    controlfp, mask = ctypes.cdll.ucrtbase._controlfp, 0x03000300
    controlfp(bits[mode], mask)
    try:
        yield
    finally:
        controlfp(0, mask)


@contextmanager
def set_float_mode(mode):
    """Sets the mode for the block, and asserts that it took effect and is still set afterwards."""
    default_bytes = probe_float_mode()
    with (set_windows_float_mode if sys.platform == "win32" else set_linux_float_mode)(mode):
        mode_bytes = probe_float_mode()
        yield
        assert probe_float_mode() == mode_bytes != default_bytes


def search_in_float_mode(mode, backend):
    scale = 1 / 3 if mode in ROUNDING_MODES else 1e-41  # Inexact or subnormal in float32.
    float64_items = np.float64(make_gaussian(20_000, 32)) * scale
    items = np.float32(float64_items)
    for measure in ("cosine", "dot", "l2"):
        expected = oracle.search(items, items[:8], 10, measure)
        with set_float_mode(mode):  # The threads start here, and inherit the mode.
            index = NearestNeighbor(
                float64_items, measure, dtype="float32", backend=backend, threads=2
            )
            index_result = index.search(items[:8])
            knn_result = knn(items, items[:8], 10, measure, backend=backend)
        for result in (index_result, knn_result, index.search(items[:8])):
            assert_same(result, expected)
        assert index.backend == backend


@pytest.mark.parametrize("mode", ["upward", "flush to zero"])
def test_results_are_exact_during_and_after_a_float_mode(backend, mode):
    run_isolated(search_in_float_mode, mode, backend)


@pytest.mark.parametrize("mode", FLOAT_MODES)
@pytest.mark.parametrize("dtype", [name for name in STORAGE_DTYPES if "float" in name])
def test_stored_values_are_independent_of_the_float_mode(mode, dtype):
    subnormal = np.float32(1e-41)
    for items in (
        np.float64(make_gaussian(50, 8)) / 3,
        [[subnormal, 1.0]],
        np.array([[subnormal, 1]], object),
    ):
        expected = NearestNeighbor(items, "dot", dtype=dtype).item_embeddings
        with set_float_mode(mode):
            index = NearestNeighbor(items, "dot", dtype=dtype)
        assert_same([index.item_embeddings], [expected])


@pytest.mark.parametrize("mode", FLOAT_MODES)
def test_magnitude_limits_are_independent_of_the_float_mode(mode):
    items = np.array([[2.0**200], [2.0**-200], [np.nan]])
    with pytest.warns(RuntimeWarning, match="row 2 of"), set_float_mode(mode):
        NearestNeighbor(items)


@core_and_numba
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_subnormal_threshold_is_not_zero(build, dtype):
    index, threshold = build([[0, 1], [1, 0]], "dot"), np.nextafter(dtype(0), dtype(1))
    with set_float_mode("flush to zero"):
        matches, pairs = index.search_threshold([1, 0], threshold), index.pairs(threshold)
    assert (matches.ids.tolist(), pairs.i.tolist()) == ([1], [])


def normalize_with_faiss(items):
    faiss.normalize_L2(items := items.copy())
    return [items]


def search_with_faiss(items):
    index = faiss.IndexFlatL2(items.shape[1])
    index.add(items)
    return [*index.search(items, 5), *index.range_search(items, 3.3)]


def search_with_sklearn(items):
    pytest.importorskip("sklearn")
    from exactknn.sklearn import NearestNeighbors

    estimator = NearestNeighbors(metric="cosine").fit(items)
    return [
        *estimator.kneighbors(items),
        estimator.radius_neighbors_graph(items, 0.9, "distance").data,
    ]


def compute_derived_attributes(items):
    squared_norms = NearestNeighbor(items, "l2").squared_item_embedding
    return [NearestNeighbor(items).item_embeddings, squared_norms]


@pytest.mark.parametrize("mode", FLOAT_MODES)
@pytest.mark.parametrize(
    "compute",
    [normalize_with_faiss, search_with_faiss, search_with_sklearn, compute_derived_attributes],
)
def test_derived_values_are_independent_of_the_float_mode(mode, compute):
    items = make_gaussian(40, 8) * np.float32([1] * 37 + [1e-41] * 3)[:, None]
    expected = compute(items)
    with set_float_mode(mode):
        result = compute(items)
    assert_same(result, expected)
