// Matrix multiplication, of float32 values or of int16 codes.
#pragma once

#include <type_traits>

#include "simd/lanes-inl.h"
#include "simd/matrix.h"
#include "simd/rows-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// What each 32-bit word of both operands holds. The result is always float32.
enum class Factors { kFloats, kInt16Pairs };

template <Factors kFactors, size_t kRows, size_t kVectors>
EXACTKNN_INLINE void multiply_tile(const float* left, size_t left_stride, const float* right,
                                   size_t depth, bool overwrite, float* out, size_t out_stride,
                                   const float* next_right) {
  constexpr bool kFloats = kFactors == Factors::kFloats;
  std::conditional_t<kFloats, F32, I32> sums[kRows][kVectors] = {};
  for (size_t j = 0; j < depth; ++j) {
    if constexpr (!kFloats) {
      // Long rows are not cached, so each tile prefetches its share of the next segment of both
      // operands, one cache line in each step.
      constexpr size_t kLines = PanelMatrix::kSegmentLength / kMaxLanes;
      const size_t line = j / 2;
      if (line < kRows * kLines) {
        prefetch_line(j % 2 ? next_right + line * kMaxLanes
                            : left + line / kLines * left_stride + PanelMatrix::kSegmentLength +
                                  line % kLines * kMaxLanes,
                      PrefetchHint::kLater);
      }
    }
    U32 values[kVectors];
    load_vectors(values, right + j * PanelMatrix::kWidth);
#pragma GCC unroll 8
    for (size_t i = 0; i < kRows; ++i) {
      const U32 factor = splat<U32>(load<uint32_t>(left + i * left_stride + j));
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) {
        if constexpr (kFloats) {
          sums[i][v] = multiply_add(F32(factor), F32(values[v]), sums[i][v]);
        } else {
          sums[i][v] = dot_words(sums[i][v], factor, values[v]);
        }
      }
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
    for (size_t v = 0; v < kVectors; ++v) {
      float* destination = out + i * out_stride + v * kLanes;
      const F32 sum = __builtin_convertvector(sums[i][v], F32);
      store(destination, overwrite ? sum : sum + load<F32>(destination));
    }
  }
}

// Multiplies one segment of every row of `left` by kVectors vectors of columns.
template <Factors kFactors, size_t kVectors>
__attribute__((noinline)) void multiply_strip(FloatMatrix left, const float* right, size_t depth,
                                              bool overwrite, FloatMatrix out) {
  size_t i = 0;
  for (; i + kTileQueries <= left.count; i += kTileQueries) {
    multiply_tile<kFactors, kTileQueries, kVectors>(
        left[i], left.stride, right, depth, overwrite, out[i], out.stride,
        right + (PanelMatrix::kSegmentLength + i) * PanelMatrix::kWidth);
  }
  for (; i + 2 <= left.count; i += 2) {
    multiply_tile<kFactors, 2, kVectors>(
        left[i], left.stride, right, depth, overwrite, out[i], out.stride,
        right + (PanelMatrix::kSegmentLength + i) * PanelMatrix::kWidth);
  }
  if (i < left.count)
    multiply_tile<kFactors, 1, kVectors>(
        left[i], left.stride, right, depth, overwrite, out[i], out.stride,
        right + (PanelMatrix::kSegmentLength + i) * PanelMatrix::kWidth);
}

template <Factors kFactors>
void multiply(FloatMatrix left, size_t depth, const PanelMatrix& right, size_t columns,
              FloatMatrix out) {
  constexpr size_t kCachedRows = 12 * kTileQueries, kStripWidth = kTileVectors * kLanes;
  for (size_t first_row = 0; first_row < left.count; first_row += kCachedRows) {
    const size_t count = std::min(kCachedRows, left.count - first_row);
    for (size_t panel = 0; panel < columns; panel += PanelMatrix::kWidth) {
      const size_t end = std::min(panel + PanelMatrix::kWidth, pad_dim(columns));
      for (size_t j = 0; j < depth; j += PanelMatrix::kSegmentLength) {
        const FloatMatrix rows{left[first_row] + j, count, left.stride};
        const size_t segment_length = std::min(PanelMatrix::kSegmentLength, depth - j);
        size_t column = panel;
        for (; column + kStripWidth <= end; column += kStripWidth) {
          multiply_strip<kFactors, kTileVectors>(rows, &right.at(j, column), segment_length, j == 0,
                                                 {out[first_row] + column, count, out.stride});
        }
        for (; column + 2 * kLanes <= end; column += 2 * kLanes) {
          multiply_strip<kFactors, 2>(rows, &right.at(j, column), segment_length, j == 0,
                                      {out[first_row] + column, count, out.stride});
        }
        if (column < end)
          multiply_strip<kFactors, 1>(rows, &right.at(j, column), segment_length, j == 0,
                                      {out[first_row] + column, count, out.stride});
      }
    }
  }
}

template <class T>
double compute_squared_norm(const T* values, size_t count) {
  F64 even{}, odd{};
  size_t j = 0;
  for (; j + kLanes <= count; j += kLanes) {
    const F64 a = load_as_double_at<false>(values, j, count),
              b = load_as_double_at<false>(values, j + kDoubleLanes, count);
    even = multiply_add(a, a, even), odd = multiply_add(b, b, odd);
  }
  for (; j < count; j += kDoubleLanes) {
    const F64 a = load_as_double_at<true>(values, j, count);
    even = multiply_add(a, a, even);
  }
  return reduce_sum(even + odd);
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
