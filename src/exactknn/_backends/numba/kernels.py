"""The compiled kernels: the float64 score, the float32 screen with its bound, and the scan.

Kernels that call each other must stay in one file. Numba's cache only notices edits to the file
that defines a kernel, so a caller in another file would keep running the old code.

No kernel returns an array: Numba runs Python code to wrap one, and a Ctrl-C that is handled there
is raised as SystemError.

Arguments that several kernels share:

- ``raw_vectors`` is a matrix of any storage dtype, viewed as bytes. ``value_size`` is the size of
  that dtype, and ``decode_table`` maps the bits of an 8- or 16-bit value to its number.
- ``is_euclidean`` and ``normalizes`` are the fields of ``KernelMetric``.
- ``queries``, ``squared_norms`` and ``unit_queries`` are the fields of ``QueryBatch``.
"""

import math

import numpy as np

from exactknn._backends.numba.jit import jit_reassociated, jit_strict
from exactknn._limits import MAX_EXPONENT
from exactknn._types import Array

# Sentinels that replace the norm of a row that the screen cannot bound. It is always rescored.
INVALID_NORM = -1.0  # The row holds NaN or inf, or is of unsupported magnitude.
UNSCREENED_NORM = -2.0  # The row is valid, but its products could overflow or underflow float32.

_BLOCK_ROWS = 64  # Few enough that a block's products stay in the L1 cache.


@jit_strict
def _decode_row(
    raw_vectors: Array, value_size: int, decode_table: Array, row: int, out: Array
) -> None:
    if value_size == 4:
        float32_values = raw_vectors[row].view(np.float32)
        for j in range(len(float32_values)):
            out[j] = float32_values[j]
    elif value_size == 8:
        float64_values = raw_vectors[row].view(np.float64)
        for j in range(len(float64_values)):
            out[j] = float64_values[j]
    elif value_size == 2:
        bit_patterns = raw_vectors[row].view(np.uint16)
        for j in range(len(bit_patterns)):
            out[j] = decode_table[bit_patterns[j]]
    else:
        for j in range(raw_vectors.shape[1]):
            out[j] = decode_table[raw_vectors[row, j]]


# The score, as docs/exactness.md defines it.


@jit_strict
def _compute_term(a: float, b: float, is_euclidean: bool) -> float:
    return (a - b) * (a - b) if is_euclidean else a * b


@jit_strict
def _sum_terms(a: Array, b: Array, is_euclidean: bool) -> float:
    """The squared distance or the inner product, in the summation order that every backend uses.

    Both vectors are zero-padded to a multiple of 8.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
    for group in range(len(a) // 8):
        j = 8 * group
        s0 += _compute_term(a[j], b[j], is_euclidean)
        s1 += _compute_term(a[j + 1], b[j + 1], is_euclidean)
        s2 += _compute_term(a[j + 2], b[j + 2], is_euclidean)
        s3 += _compute_term(a[j + 3], b[j + 3], is_euclidean)
        s4 += _compute_term(a[j + 4], b[j + 4], is_euclidean)
        s5 += _compute_term(a[j + 5], b[j + 5], is_euclidean)
        s6 += _compute_term(a[j + 6], b[j + 6], is_euclidean)
        s7 += _compute_term(a[j + 7], b[j + 7], is_euclidean)
    return ((s0 + s4) + (s2 + s6)) + ((s1 + s5) + (s3 + s7))


@jit_strict
def _compute_signed_score(
    query: Array, query_squared_norm: float, item: Array, is_euclidean: bool, normalizes: bool
) -> float:
    """Returns -inf for a pair that has no score."""
    signed_score = _sum_terms(query, item, is_euclidean)
    if is_euclidean:
        signed_score = -math.sqrt(signed_score)
    elif normalizes:
        signed_score /= math.sqrt(query_squared_norm * _sum_terms(item, item, False))
    if not math.isfinite(signed_score):
        return -math.inf
    return min(max(signed_score, -1.0), 1.0) if normalizes else signed_score


@jit_strict
def score_rows(
    raw_vectors: Array,
    value_size: int,
    decode_table: Array,
    is_euclidean: bool,
    normalizes: bool,
    queries: Array,
    squared_norms: Array,
    rows: Array,
    out: Array,
) -> None:
    """Sets ``out[q, c]`` to query q's signed score for ``rows[q, c]``: -inf for a negative row."""
    item = np.zeros(queries.shape[1])
    for q in range(len(rows)):
        for c in range(rows.shape[1]):
            out[q, c] = -math.inf
            if rows[q, c] >= 0:
                _decode_row(raw_vectors, value_size, decode_table, rows[q, c], item)
                out[q, c] = _compute_signed_score(
                    queries[q], squared_norms[q], item, is_euclidean, normalizes
                )


# The inputs of the screen.


@jit_reassociated
def _sum_squares(values: Array) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j] * values[j]
    return total


@jit_strict
def _compute_norm(values: Array) -> float:
    """The norm of a float64 vector, or ``INVALID_NORM`` or ``UNSCREENED_NORM``."""
    norm = math.sqrt(_sum_squares(values))
    if 2.0**-50 <= norm <= 2.0**50:  # Far inside the range of float32, which is about 2^±126.
        return norm
    magnitude = 0.0
    for value in values:
        if not math.isfinite(value):
            return INVALID_NORM
        magnitude = max(magnitude, abs(value))
    if magnitude == 0:
        return 0.0
    is_supported = 2.0**-MAX_EXPONENT <= magnitude <= 2.0**MAX_EXPONENT
    return UNSCREENED_NORM if is_supported else INVALID_NORM


@jit_strict
def compute_row_norms(
    raw_vectors: Array, value_size: int, decode_table: Array, rows: Array, out: Array
) -> None:
    values = np.empty(raw_vectors.shape[1] // value_size)
    for i in range(len(rows)):
        _decode_row(raw_vectors, value_size, decode_table, rows[i], values)
        out[i] = _compute_norm(values)


@jit_strict
def prepare_queries(
    raw_vectors: Array,
    value_size: int,
    decode_table: Array,
    queries: Array,
    squared_norms: Array,
    unit_queries: Array,
) -> None:
    """Fills the last three arguments. ``queries`` and ``unit_queries`` must start as zeros."""
    for q in range(len(raw_vectors)):
        _decode_row(raw_vectors, value_size, decode_table, q, queries[q])
        if _compute_norm(queries[q]) == INVALID_NORM:
            queries[q, 0] = math.nan
        squared_norms[q] = _sum_terms(queries[q], queries[q], False)
        if 0 < squared_norms[q] < math.inf:
            norm = math.sqrt(squared_norms[q])
            for j in range(unit_queries.shape[1]):
                unit_queries[q, j] = queries[q, j] / norm


@jit_reassociated
def _compute_products(items: Array, rows: Array, unit_queries: Array, out: Array) -> None:
    """Sets ``out[q, i] = unit_queries[q] @ items[rows[i]]``, in float32.

    Tiles have 4 rows and 4 queries (a to d), or 4 rows and one query. A partial tile repeats the
    last row, so ``out`` needs ``len(rows)`` columns, rounded up to a multiple of 4.
    """
    dim, last, zero = unit_queries.shape[1], len(rows) - 1, np.float32(0)
    tiled_query_count = len(unit_queries) // 4 * 4
    for q in range(0, tiled_query_count, 4):
        for i in range(0, len(rows), 4):
            r0, r1 = rows[i], rows[min(i + 1, last)]
            r2, r3 = rows[min(i + 2, last)], rows[min(i + 3, last)]
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = zero
            for j in range(dim):
                x0, x1, x2, x3 = items[r0, j], items[r1, j], items[r2, j], items[r3, j]
                a, b = unit_queries[q, j], unit_queries[q + 1, j]
                c, d = unit_queries[q + 2, j], unit_queries[q + 3, j]
                a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
                c0, c1, c2, c3 = c0 + c * x0, c1 + c * x1, c2 + c * x2, c3 + c * x3
                d0, d1, d2, d3 = d0 + d * x0, d1 + d * x1, d2 + d * x2, d3 + d * x3
            for query_offset, sums in enumerate(
                ((a0, a1, a2, a3), (b0, b1, b2, b3), (c0, c1, c2, c3), (d0, d1, d2, d3))
            ):
                for row_offset in range(4):
                    out[q + query_offset, i + row_offset] = sums[row_offset]
    # A single query is memory-bound. Its 4 rows come from the 4 quarters of the block, because
    # the hardware prefetches 4 long sequential streams better than 4 adjacent rows.
    stride = (len(rows) + 3) // 4
    for q in range(tiled_query_count, len(unit_queries)):
        for i in range(stride):
            r0, r1 = rows[i], rows[min(i + stride, last)]
            r2, r3 = rows[min(i + 2 * stride, last)], rows[min(i + 3 * stride, last)]
            a0 = a1 = a2 = a3 = zero
            for j in range(dim):
                a = unit_queries[q, j]
                a0, a1 = a0 + a * items[r0, j], a1 + a * items[r1, j]
                a2, a3 = a2 + a * items[r2, j], a3 + a * items[r3, j]
            out[q, i], out[q, i + stride] = a0, a1
            out[q, i + 2 * stride], out[q, i + 3 * stride] = a2, a3


# The bound.
#
# For a query q and a row x, the screen computes product ≈ (q / ‖q‖)·x in float32, and knows the
# row's float32 norm ≈ ‖x‖. From these it bounds a quantity that grows with the signed score s:
#
#   metric  quantity                           query_scale  scale     error   bias
#   dot     q·x = s                            ‖q‖          1         c norm  0
#   cosine  q·x / (‖q‖ ‖x‖) = s                1            1 / norm  c       0
#   l2      q·x - ‖x‖² / 2 = (‖q‖² - s²) / 2   ‖q‖          1         c norm  -norm² / 2
#
#   quantity ≤ upper_bound = query_scale (scale product + error) + bias
#
# A row is pruned if upper_bound is below the approximate threshold, which is the quantity at
# s = pruning_threshold. The margins, with u = 2⁻²⁴ as the relative error of a float32 rounding:
#
# - The error coefficient is c = 2 (dim + 8) u. In any summation order, a term of the product is
#   rounded at most dim + 2 times: once for each factor, once in the multiplication, and in dim - 1
#   additions. The terms' magnitudes sum to at most ‖x‖ (Cauchy-Schwarz), so to first order the
#   product is within (dim + 2) u ‖x‖. Rounding the norm adds u. The other half of c covers the
#   higher orders (dim u ≤ 2⁻⁸), underflow (about 2⁻¹⁴⁹ for each term, with ‖x‖ ≥ 2⁻⁵⁰), and the
#   float64 roundings in the bound and in the score.
# - norm² is within 2u of ‖x‖². So the bias is 8u smaller in magnitude for the upper bound, and
#   32u larger than that for the lower bound.
# - ‖q‖² and s² are float64 sums with at most 2¹³ + 3 additions for each term, so their relative
#   error is about 2⁻⁴⁰.
_UPPER_BIAS_MARGIN = 2.0**-21
_LOWER_BIAS_MARGIN = 2.0**-19
_FLOAT64_MARGIN = 2.0**-36


@jit_strict
def compute_bound_terms(
    norm: float, dim: int, is_euclidean: bool, normalizes: bool
) -> tuple[float, float, float]:
    """Returns ``(scale, error, bias)`` for a row with this ``norm``."""
    if norm < 0:  # A sentinel. Every comparison with a NaN bound is false, so nothing prunes it.
        return math.nan, 0.0, 0.0
    error_coefficient = (dim + 8) * 2.0**-23
    if normalizes:  # A zero row has no score.
        return (1 / norm, error_coefficient, 0.0) if norm else (0.0, 0.0, -math.inf)
    bias = -0.5 * norm * norm * (1 - _UPPER_BIAS_MARGIN) if is_euclidean else 0.0
    return 1.0, error_coefficient * norm, bias


@jit_strict
def compute_approximate_threshold(
    pruning_threshold: float, query_squared_norm: float, is_euclidean: bool
) -> float:
    """A row whose upper bound is below the result scores below ``pruning_threshold``."""
    if is_euclidean and math.isfinite(pruning_threshold):
        max_squared_distance = pruning_threshold * pruning_threshold * (1 + _FLOAT64_MARGIN)
        return 0.5 * (query_squared_norm * (1 - _FLOAT64_MARGIN) - max_squared_distance)
    return pruning_threshold


@jit_strict
def is_proven_above(
    upper_bound: float,
    error_margin: float,
    bias: float,
    upper_threshold: float,
    query_squared_norm: float,
    is_euclidean: bool,
) -> bool:
    """Whether the lower bound proves that a row's signed score exceeds ``upper_threshold``.

    This is the pruning test with every margin reversed. ``upper_bound`` includes ``bias`` and
    ``error_margin``, which is ``query_scale * error``.
    """
    lower_bound = upper_bound - 2 * error_margin + bias * _LOWER_BIAS_MARGIN
    # Exceeding -inf means having a score, and the bound does not show whether the query has any.
    if not math.isfinite(upper_threshold):
        return False
    if is_euclidean:
        min_squared_distance = upper_threshold * upper_threshold * (1 - _FLOAT64_MARGIN)
        return lower_bound > 0.5 * (
            query_squared_norm * (1 + _FLOAT64_MARGIN) - min_squared_distance
        )
    return lower_bound > upper_threshold


# The scan.


@jit_strict
def _replace_heap_min(heap: Array, value: float) -> None:
    parent = 0
    while 2 * parent + 1 < len(heap):
        child = 2 * parent + 1
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = value


@jit_strict
def scan_rows(
    raw_vectors: Array,
    value_size: int,
    decode_table: Array,
    is_euclidean: bool,
    normalizes: bool,
    rows: Array,
    norms: Array,
    queries: Array,
    squared_norms: Array,
    unit_queries: Array,
    threshold_heaps: Array,
    updates_heaps: bool,
    upper_thresholds: Array | None,
    is_skipped: Array,
    out: tuple[Array, Array, Array],
) -> int:
    """Finds the candidates: the pairs whose signed score reaches their query's pruning threshold.

    Returns their count, and writes each one's query index, index in ``rows`` and signed score to
    the three arrays of ``out``.

    ``threshold_heaps[q, 0]`` is the pruning threshold of query q. With ``updates_heaps``,
    ``threshold_heaps[q]`` is a min-heap of the k best signed scores so far.
    A pair that is proven to exceed ``upper_thresholds[q]`` gets +inf without being rescored. Numba
    compiles that branch only for a call in which the argument is not None.
    ``is_skipped[q, i]``, unless it is empty, marks the pairs that the filter rejects.
    """
    query_count, dim = unit_queries.shape
    out_query_indices, out_row_indices, out_signed_scores = out
    candidate_count = 0
    products = np.empty((query_count, _BLOCK_ROWS), np.float32)
    decoded_block, decoded_rows = np.empty((_BLOCK_ROWS, dim), np.float32), np.arange(_BLOCK_ROWS)
    scales, errors, biases = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS)
    upper_bounds, item = np.empty(_BLOCK_ROWS), np.zeros(queries.shape[1])
    query_scales = np.ones(query_count) if normalizes else np.sqrt(squared_norms)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        if value_size == 4:
            _compute_products(raw_vectors.view(np.float32), block, unit_queries, products)
        else:
            for i in range(len(block)):
                _decode_row(raw_vectors, value_size, decode_table, block[i], decoded_block[i])
            _compute_products(decoded_block, decoded_rows[: len(block)], unit_queries, products)
        for i in range(len(block)):
            scales[i], errors[i], biases[i] = compute_bound_terms(
                norms[start + i], dim, is_euclidean, normalizes
            )
        for q in range(query_count):
            approximate_threshold = compute_approximate_threshold(
                threshold_heaps[q, 0], squared_norms[q], is_euclidean
            )
            query_scale, pruned_count = query_scales[q], 0
            for i in range(len(block)):  # It has no branch, so that it vectorizes.
                upper_bounds[i] = query_scale * (scales[i] * products[q, i] + errors[i]) + biases[i]
                pruned_count += upper_bounds[i] < approximate_threshold
            if pruned_count == len(block):
                continue
            for i in range(len(block)):
                if upper_bounds[i] < approximate_threshold or (
                    is_skipped.size and is_skipped[q, start + i]
                ):
                    continue
                if upper_thresholds is not None and is_proven_above(
                    upper_bounds[i],
                    query_scale * errors[i],
                    biases[i],
                    upper_thresholds[q],
                    squared_norms[q],
                    is_euclidean,
                ):
                    signed_score = math.inf
                else:
                    _decode_row(raw_vectors, value_size, decode_table, block[i], item)
                    signed_score = _compute_signed_score(
                        queries[q], squared_norms[q], item, is_euclidean, normalizes
                    )
                if signed_score >= threshold_heaps[q, 0]:
                    out_query_indices[candidate_count] = q
                    out_row_indices[candidate_count] = start + i
                    out_signed_scores[candidate_count] = signed_score
                    candidate_count += 1
                    if updates_heaps:
                        _replace_heap_min(threshold_heaps[q], signed_score)
                        approximate_threshold = compute_approximate_threshold(
                            threshold_heaps[q, 0], squared_norms[q], is_euclidean
                        )
    return candidate_count
