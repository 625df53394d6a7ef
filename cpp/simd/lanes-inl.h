// Horizontal and generic SIMD operations, built on the compiler's shuffles.
#pragma once

#include <bit>
#include <utility>

#include "simd/types-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

template <class Vector>
inline constexpr size_t kLanesOf = sizeof(Vector) / sizeof(Vector{}[0]);

template <size_t kPowerOfTwo>
inline constexpr int kLog2 = std::countr_zero(kPowerOfTwo);

// Both return b if either argument is NaN. An instruction set may overload them.
template <class Vector>
EXACTKNN_INLINE Vector vector_max(Vector a, Vector b) {
  return a > b ? a : b;
}

template <class Vector>
EXACTKNN_INLINE Vector vector_min(Vector a, Vector b) {
  return a < b ? a : b;
}

EXACTKNN_INLINE F32 vector_abs(F32 values) { return F32(U32(values) & 0x7fffffffu); }
EXACTKNN_INLINE F32 to_float(U32 values) { return __builtin_convertvector(I32(values), F32); }

template <size_t... kLane>
EXACTKNN_INLINE U32 get_lane_indices(std::index_sequence<kLane...>) {
  return U32{kLane...};
}
EXACTKNN_INLINE U32 get_lane_indices() {
  return get_lane_indices(std::make_index_sequence<kLanes>{});
}

// Interleaves the first (kHalf = 0) or second halves of two vectors.
template <size_t kHalf, class Vector, size_t... kLane>
EXACTKNN_INLINE Vector zip(Vector a, Vector b, std::index_sequence<kLane...>) {
  constexpr size_t n = sizeof...(kLane);
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (kHalf * n / 2 + kLane / 2 + kLane % 2 * n)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){(kHalf * n / 2 + kLane / 2 + kLane % 2 * n)...});
#endif
}

template <size_t kHalf, class Vector>
EXACTKNN_INLINE Vector zip(Vector a, Vector b) {
  return zip<kHalf>(a, b, std::make_index_sequence<kLanesOf<Vector>>{});
}

EXACTKNN_INLINE void transpose(F32 (&tile)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 0; round < kLog2<kLanes>; ++round) {
    F32 next[kLanes];
#pragma GCC unroll 8
    for (size_t i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = zip<0>(tile[i], tile[i + kLanes / 2]);
      next[2 * i + 1] = zip<1>(tile[i], tile[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) tile[i] = next[i];
  }
}

// Both reductions combine the two halves of the vector repeatedly, in a fixed order.
template <class Vector>
EXACTKNN_INLINE auto reduce_sum(Vector values) {
#pragma GCC unroll 4
  for (int round = 0; round < kLog2<kLanesOf<Vector>>; ++round) {
    values = zip<0>(values, values) + zip<1>(values, values);
  }
  return values[0];
}

template <class Vector>
EXACTKNN_INLINE auto reduce_max(Vector values) {
#pragma GCC unroll 4
  for (int round = 0; round < kLog2<kLanesOf<Vector>>; ++round) {
    values = vector_max(zip<0>(values, values), zip<1>(values, values));
  }
  return values[0];
}

// Adds to each lane of `sums` the dot product of the two signed 16-bit halves of that lane of `a`
// and `b`. An instruction set may overload it.
template <class Vector>
EXACTKNN_INLINE I32 dot_words(I32 sums, Vector a, Vector b) {
  return sums + (I32(a << 16) >> 16) * (I32(b << 16) >> 16) + (I32(a) >> 16) * (I32(b) >> 16);
}

// Combines the high nibble of each byte of `high` with the low nibble of that byte of `low`.
template <class Vector>
EXACTKNN_INLINE Vector merge_nibbles(Vector high, Vector low) {
  return low ^ ((high ^ low) & 0xf0f0f0f0u);
}

template <class Vector, size_t kCount>
EXACTKNN_INLINE void load_vectors(Vector (&vectors)[kCount], const void* source) {
#pragma GCC unroll 8
  for (size_t v = 0; v < kCount; ++v) {
    vectors[v] = load<Vector>(static_cast<const char*>(source) + v * sizeof(Vector));
  }
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
