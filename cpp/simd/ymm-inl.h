// The 256-bit primitives that AVX2 and AVX-VNNI share: all except dot_bytes.
#pragma once

#include <immintrin.h>

#include <array>

#include "simd/types-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

static_assert(kLanes == 8);
constexpr size_t kRegisters = 16;
constexpr int kCodeZero = 128;

// For each lane mask, the indices of its lanes, in consecutive nibbles.
constexpr auto kCompressTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t lane_mask = 0; lane_mask < 256; ++lane_mask) {
    for (uint32_t lane = 8; lane-- > 0;) {
      if (lane_mask >> lane & 1) table[lane_mask] = table[lane_mask] << 4 | lane;
    }
  }
  return table;
}();

EXACTKNN_INLINE __m256i make_prefix_mask(size_t count) {
  return __m256i(I32{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count));
}

EXACTKNN_INLINE I32 dot_words(I32 sums, U32 a, U32 b) {
  // Inline assembly, so that the compiler cannot defer the additions and run out of registers.
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(__m256i(a), __m256i(b))));
  return sums;
}
EXACTKNN_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
EXACTKNN_INLINE F64 multiply_add(F64 a, F64 b, F64 c) { return _mm256_fmadd_pd(a, b, c); }
EXACTKNN_INLINE unsigned compare_ge(F32 a, F32 b) {
  return static_cast<unsigned>(_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ)));
}
EXACTKNN_INLINE void compress(void* out, U32 values, unsigned lane_mask) {
  const U32 lanes = splat<U32>(kCompressTable[lane_mask]) >> U32{0, 4, 8, 12, 16, 20, 24, 28};
  store(out, _mm256_permutevar8x32_epi32(__m256i(values), __m256i(lanes)));
}
EXACTKNN_INLINE F32 permute(F32 values, U32 lanes) {
  return _mm256_permutevar8x32_ps(values, __m256i(lanes));
}
EXACTKNN_INLINE F32 load_partial(const float* source, size_t count) {
  return _mm256_maskload_ps(source, make_prefix_mask(count));
}
EXACTKNN_INLINE F64 load_as_double(const float* source) {
  return _mm256_cvtps_pd(_mm_loadu_ps(source));
}
EXACTKNN_INLINE F64 load_as_double(const float* source, size_t count) {
  return _mm256_cvtps_pd(_mm_maskload_ps(source, _mm256_castsi256_si128(make_prefix_mask(count))));
}
EXACTKNN_INLINE F64 load_as_double(const double* source, size_t count) {
  return _mm256_maskload_pd(source, make_prefix_mask(2 * count));
}
EXACTKNN_INLINE F32 load_float16(const void* source) {
  return _mm256_cvtph_ps(load<__m128i>(source));
}
EXACTKNN_INLINE F32 narrow_to_float(F64 first, F64 second) {
  return _mm256_set_m128(_mm256_cvtpd_ps(second), _mm256_cvtpd_ps(first));
}
EXACTKNN_INLINE void store_bytes(int8_t* out, I32 values) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)),
                                        _mm256_extracti128_si256(__m256i(values), 1));
  store(out, _mm_cvtsi128_si64(_mm_packs_epi16(words, words)));
}
EXACTKNN_INLINE F32 vector_max(F32 a, F32 b) { return _mm256_max_ps(a, b); }
EXACTKNN_INLINE F32 vector_min(F32 a, F32 b) { return _mm256_min_ps(a, b); }
EXACTKNN_INLINE F32 vector_sqrt(F32 values) { return _mm256_sqrt_ps(values); }
EXACTKNN_INLINE F64 vector_sqrt(F64 values) { return _mm256_sqrt_pd(values); }

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
