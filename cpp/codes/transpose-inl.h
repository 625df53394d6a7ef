// Centers rows and transposes them, kLanes at a time, so that each lane holds one row. Norms, codes
// and products then need no horizontal operations.
#pragma once

#include "codes/centering.h"
#include "metrics/score_rows-inl.h"
#include "simd/lanes-inl.h"
#include "simd/rows-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

template <bool kTail>
EXACTKNN_INLINE F32 load_centered(const float* row, float multiplier, const Centering& centering,
                                  size_t j) {
  const F32 x = kTail ? load_partial(row + j, centering.dim - j) : load<F32>(row + j);
  return multiply_add(x, splat<F32>(multiplier), -load<F32>(&centering.center32[j]));
}

template <bool kTail>
EXACTKNN_INLINE F32 load_centered(const double* row, double multiplier, const Centering& centering,
                                  size_t j) {
  const size_t upper = j + kDoubleLanes;
  return narrow_to_float(load_as_double_at<kTail>(row, j, centering.dim) * multiplier -
                             load<F64>(&centering.center[j]),
                         load_as_double_at<kTail>(row, upper, centering.dim) * multiplier -
                             load<F64>(&centering.center[upper]));
}

// The factors that normalize and scale rows with these squared norms. A factor is NaN if T cannot
// represent it at full precision.
template <class T>
EXACTKNN_INLINE F64 compute_normalizers(const Centering& centering, F64 squared_norms) {
  constexpr double kMaxMultiplier = std::is_same_v<T, float> ? 0x1p120 : 0x1p1000;
  const F64 multiplier = centering.scale / vector_sqrt(squared_norms);
  return multiplier > 1 / kMaxMultiplier && multiplier < kMaxMultiplier ? multiplier
                                                                        : splat<F64>(std::nan(""));
}

template <class T>
EXACTKNN_INLINE void compute_row_multipliers(const T* const* rows, const Centering& centering,
                                             T* multipliers) {
  for (size_t i = 0; i < kLanes; ++i) multipliers[i] = static_cast<T>(centering.scale);
  if (!centering.metric.normalizes) return;
  for (size_t first = 0; first < kLanes; first += kDoubleLanes) {
    F64 squared_norms;
    RowSums<T, Term::kProduct, 0, true>::run(rows + first, nullptr, centering.dim, &squared_norms,
                                             nullptr, 0);
    const F64 multiplier = compute_normalizers<T>(centering, squared_norms);
    for (size_t i = 0; i < kDoubleLanes; ++i)
      multipliers[first + i] = static_cast<T>(multiplier[i]);
  }
}

// Centers the kLanes listed rows from `first` on, and writes their dimension j to out[j * stride].
// The dimensions are zero-padded to a multiple of 8.
template <class T>
void transpose_strip(const Vectors& items, const Centering& centering, RowList list, size_t first,
                     float* out, size_t stride, float* scratch) {
  const size_t dim = items.dim, value_size = get_value_size(items.format);
  const T* rows[kLanes];
  for (size_t i = 0; i < kLanes; ++i) {
    const size_t row = list.rows[std::min(first + i, list.count - 1)];
    rows[i] = read_row<T>(items, row, scratch + i * pad_dim(dim));
  }
  T multipliers[kLanes];
  compute_row_multipliers(rows, centering, multipliers);

  const RowPrefetcher<kLanes> prefetcher(items, list, first + kLanes);
  for (size_t j = 0; j < round_up(dim, 8); j += kLanes) {
    for (size_t offset = round_up(j * value_size, kCacheLine); offset < (j + kLanes) * value_size;
         offset += kCacheLine) {
      prefetcher.prefetch(offset, PrefetchHint::kLater);
    }
    F32 tile[kLanes] = {};
    if (j + kLanes <= dim) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i)
        tile[i] = load_centered<false>(rows[i], multipliers[i], centering, j);
    } else if (j < dim) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i)
        tile[i] = load_centered<true>(rows[i], multipliers[i], centering, j);
    }
    transpose(tile);
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) store(out + (j + i) * stride, tile[i]);
  }
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
