// A fast path for packing rows of up to kMaxLowDim dimensions. Most such rows have no stored codes,
// so every search packs them again, and pack_general's setup for each row would dominate its time.
#pragma once

#include "codes/pack-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// Transposes kLanes contiguous rows. If kDim > 0, it permutes them straight from kDim vectors,
// because a square kLanes x kLanes transpose would mostly move padding.
template <size_t kDim>
EXACTKNN_INLINE void transpose_low_dim(const float* rows, size_t dim, float* out) {
  if constexpr (kDim > 0) {
    F32 packed[kDim];
    load_vectors(packed, rows);
#pragma GCC unroll 8
    for (size_t j = 0; j < kDim; ++j) {
      const U32 element = get_lane_indices() * uint32_t{kDim} + static_cast<uint32_t>(j);
      F32 x = permute(packed[0], element);
#pragma GCC unroll 8
      for (size_t v = 1; v < kDim; ++v)
        x = element / uint32_t{kLanes} == static_cast<uint32_t>(v) ? permute(packed[v], element)
                                                                   : x;
      store(out + j * kBlockRows, x);
    }
    return;
  }
  for (size_t j = 0; j < dim; j += kLanes) {
    F32 tile[kLanes];
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i)
      tile[i] = load_partial(rows + i * dim + j, std::min(dim - j, kLanes));
    transpose(tile);
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) store(out + (j + i) * kBlockRows, tile[i]);
  }
}

// Returns false if a row cannot be bounded. kDim is the dimension, or 0 to read it at run time.
template <size_t kDim>
bool pack_low_dim(const float* rows, bool is_centered, const Centering& centering,
                  float* __restrict panel, RowTerms& __restrict terms) {
  const size_t dim = kDim ? kDim : centering.dim;
  F32 total_squared_norms{};
  for (size_t first = 0; first < kBlockRows; first += kLanes, rows += kLanes * dim) {
    float* columns = panel + first;
    transpose_low_dim<kDim>(rows, dim, columns);
    F32 multiplier = splat<F32>(static_cast<float>(centering.scale));
    if (centering.metric.normalizes && !is_centered) {
      // codes/rounding.h bounds the error of this float32 normalization.
      F32 squared_norms{};
      for (size_t j = 0; j < dim; ++j) {
        const F32 x = load<F32>(columns + j * kBlockRows);
        squared_norms = multiply_add(x, x, squared_norms);
      }
      multiplier = squared_norms > 0x1p-100f && squared_norms < 0x1p100f
                       ? multiplier / vector_sqrt(squared_norms)
                       : splat<F32>(std::nanf(""));
    }
    RowStrip strip{};
    for (size_t j = 0; j < dim; ++j) {
      prefetch_line(rows + 2048 + j * kLanes, PrefetchHint::kLater);  // Several blocks ahead.
      const F32 x = load<F32>(columns + j * kBlockRows);
      const F32 y =
          is_centered ? x : multiply_add(x, multiplier, splat<F32>(-centering.center32[j]));
      store(columns + j * kBlockRows, y);
      strip.squared_norm = multiply_add(y, y, strip.squared_norm);
      strip.bias = multiply_add(y, splat<F32>(centering.axis[j]), strip.bias);
    }
    write_terms(strip, centering, first, terms);
    total_squared_norms += strip.squared_norm;
  }
  return are_boundable(total_squared_norms);
}

template <size_t kDim = kLanes / 2>
EXACTKNN_INLINE bool pack_by_dim(const float* rows, bool is_centered, const Centering& centering,
                                 float* panel, RowTerms& terms) {
  if constexpr (kDim > 0) {
    if (centering.dim != kDim)
      return pack_by_dim<kDim - 1>(rows, is_centered, centering, panel, terms);
  }
  return pack_low_dim<kDim>(rows, is_centered, centering, panel, terms);
}

// Copies the listed rows into one contiguous block of float32. Float64 rows are centered first, so
// that rounding loses less.
template <class T>
void gather_low_dim(const Vectors& items, const Centering& centering, RowList list, float* out) {
  const size_t dim = items.dim;
  for (size_t i = 0; i < kBlockRows; ++i, out += dim) {
    if (list.count + i < list.listed_count)
      prefetch_line(items.row(list.rows[list.count + i]), PrefetchHint::kSoon);
    const T* row = read_row<T>(items, list.rows[std::min(i, list.count - 1)], nullptr);
    for (size_t j = 0; j < dim; j += kLanes) {
      if constexpr (std::is_same_v<T, float>) {
        store(out + j, load_partial(row + j, std::min(dim - j, kLanes)));
      } else {
        store(out + j, load_centered<true>(row, centering.scale, centering, j));
      }
    }
  }
}

// Writes the centered rows to `panel` as [pad_dim(dim)][kBlockRows]. Returns whether a row is
// invalid, though it may miss a float64 row whose magnitude is too small.
inline bool pack_block(const Vectors& items, const Centering& centering, RowList list, float* panel,
                       RowTerms& terms, float* scratch) {
  if (is_low_dimensional(items, centering.metric)) {
    const bool is_float64 = items.format == Format::kFloat64;
    const bool is_in_place = !is_float64 && list.is_contiguous && list.count == kBlockRows;
    if (is_float64) gather_low_dim<double>(items, centering, list, scratch);
    if (!is_float64 && !is_in_place) gather_low_dim<float>(items, centering, list, scratch);
    const float* packed = is_in_place ? read_row<float>(items, list.rows[0], nullptr) : scratch;
    if (pack_by_dim(packed, is_float64, centering, panel, terms)) return false;
  }
  return pack_general(items, centering, list, panel, terms, scratch);
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
