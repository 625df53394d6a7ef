// Computes the norms and biases of centered rows, and packs them for the float32 screen. To pack
// rows is to center and transpose them. A strip is kLanes rows, and a panel is a packed block.
#pragma once

#include "codes/rounding.h"
#include "codes/transpose-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// The rows' side of the upper bound of a pair, for one block:
//
//     upper = sum * scale + query.weight * bias + query.error_coefficient * error
//
// The error is -inf for a row whose scores are NaN, and +inf for a row that cannot be bounded.
struct alignas(kCacheLine) RowTerms {
  float scale[kBlockRows];
  float bias[kBlockRows];
  float error[kBlockRows];
};

// A centered row with a larger squared norm cannot be bounded.
inline constexpr float kMaxSquaredNorm = 0x1p70f;

EXACTKNN_INLINE bool are_boundable(F32 squared_norms) {
  return compare_ge(splat<F32>(kMaxSquaredNorm), squared_norms) == (1u << kLanes) - 1;
}

inline float get_unbounded_error(Validity validity, const Metric& metric) {
  return metric.has_nan_score(validity) ? -kInfinity32 : kInfinity32;
}

// The statistics of kLanes centered rows, one in each lane. A row that cannot be bounded is zeroed.
struct RowStrip {
  F32 max_magnitude;  // The largest absolute value in the row.
  F32 squared_norm;
  F32 bias;            // The part of the approximate score that does not depend on the query.
  F32 infinite_error;  // The error term of a zeroed row, and 0 for any other.
  bool has_invalid_row;

  // An upper bound on each row's norm.
  EXACTKNN_INLINE F32 norm(size_t dim) const {
    return vector_sqrt(squared_norm) * (1 + bound_float32_error(dim)) + 0x1p-50f;
  }
};

// Packs the kLanes listed rows from `first` on, with dimension j at out[j * stride].
EXACTKNN_INLINE RowStrip pack_strip(const Vectors& items, const Centering& centering, RowList list,
                                    size_t first, float* out, size_t stride, float* scratch) {
  const size_t dim = items.dim;
  const bool is_float64 = items.format == Format::kFloat64;
  if (is_float64) {
    transpose_strip<double>(items, centering, list, first, out, stride, scratch);
  } else {
    transpose_strip<float>(items, centering, list, first, out, stride, scratch);
  }

  // Four accumulators of each kind hide the latency of the additions.
  F32 max_magnitude[4] = {}, squared_norms[4] = {}, axis_component[4] = {};
  const float* axis = centering.axis.data();
  for (size_t j = 0; j < dim; j += 4) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const F32 y = load<F32>(out + (j + i) * stride);
      max_magnitude[i] = vector_max(vector_abs(y), max_magnitude[i]);
      squared_norms[i] = multiply_add(y, y, squared_norms[i]);
      axis_component[i] = multiply_add(y, splat<F32>(axis[j + i]), axis_component[i]);
    }
  }
  for (size_t i = 0; i < 2; ++i) {
    max_magnitude[i] = vector_max(max_magnitude[i], max_magnitude[i + 2]);
    squared_norms[i] += squared_norms[i + 2];
    axis_component[i] += axis_component[i + 2];
  }

  const float relative_error = bound_float32_error(dim);
  const F32 squared_norm = squared_norms[0] + squared_norms[1];
  const I32 is_boundable = squared_norm <= kMaxSquaredNorm;  // False for NaN.
  const F32 bias = centering.metric.is_euclidean ? squared_norm * get_l2_bias_factor(relative_error)
                                                 : axis_component[0] + axis_component[1];
  RowStrip strip{is_boundable ? vector_max(max_magnitude[0], max_magnitude[1]) : F32{},
                 is_boundable ? squared_norm : F32{}, is_boundable ? bias : F32{}, F32{}, false};
  const bool are_all_boundable = are_boundable(squared_norm);
  if (are_all_boundable && !is_float64) return strip;  // Only float64 rows can be out of range.
  for (size_t i = 0; i < kLanes; ++i) {
    if (is_boundable[i] && !is_float64) continue;
    const Validity validity = validate_row(items, list.rows[std::min(first + i, list.count - 1)]);
    strip.has_invalid_row |= is_invalid(validity);
    if (!is_boundable[i]) strip.infinite_error[i] = get_unbounded_error(validity, centering.metric);
  }
  for (size_t j = 0; !are_all_boundable && j < round_up(dim, 8); ++j) {
    store(out + j * stride, is_boundable ? load<F32>(out + j * stride) : F32{});
  }
  return strip;
}

EXACTKNN_INLINE void write_terms(const RowStrip& strip, const Centering& centering, size_t first,
                                 RowTerms& terms) {
  // Except for dot, the float32 screen sums squared differences, which need no bias or norm.
  const bool is_product = centering.metric.is_inner_product;
  store(terms.scale + first, splat<F32>(is_product ? 1.0f : -1.0f));
  store(terms.bias + first, is_product ? strip.bias : F32{});
  store(terms.error + first,
        is_product ? strip.infinite_error + strip.norm(centering.dim) : strip.infinite_error);
}

inline bool pack_general(const Vectors& items, const Centering& centering, RowList list,
                         float* panel, RowTerms& terms, float* scratch) {
  bool has_invalid_row = false;
  for (size_t first = 0; first < kBlockRows; first += kLanes) {
    const RowStrip strip =
        pack_strip(items, centering, list, first, panel + first, kBlockRows, scratch);
    write_terms(strip, centering, first, terms);
    has_invalid_row |= strip.has_invalid_row;
  }
  return has_invalid_row;
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
