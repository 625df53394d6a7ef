// AVX-512 with VNNI: Cascade Lake, Zen 4 and later. portable.cpp documents the primitives.
#if defined(__x86_64__)
#define EXACTKNN_TARGET avx512
#define EXACTKNN_TARGET_LANES 16
#define EXACTKNN_TARGET_FEATURES "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,bmi,bmi2,popcnt"
#define EXACTKNN_TARGET_HAS_INT7

// GCC 12 warns about the deliberately uninitialized inputs of its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#if !defined(__clang__)
#pragma GCC diagnostic pop
#endif

#include "simd/types-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::avx512 {

constexpr size_t kRegisters = 32, kTileVectors = 4, kTileQueries = 6, kDotWords = 1;
constexpr int kCodeZero = 128, kMaxQueryCode = 127;

EXACTKNN_INLINE I32 dot_bytes(I32 sums, const U32* items, const U32* query) {
  // With the intrinsic, GCC copies every sum to another register and back in each step.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(*items), "v"(*query));
  return sums;
}
EXACTKNN_INLINE I32 dot_words(I32 sums, U32 a, U32 b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
EXACTKNN_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
EXACTKNN_INLINE F64 multiply_add(F64 a, F64 b, F64 c) { return _mm512_fmadd_pd(a, b, c); }
EXACTKNN_INLINE unsigned compare_ge(F32 a, F32 b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
EXACTKNN_INLINE void compress(void* out, U32 values, unsigned lane_mask) {
  store(out, _mm512_maskz_compress_epi32(static_cast<__mmask16>(lane_mask), __m512i(values)));
}
EXACTKNN_INLINE F32 permute(F32 values, U32 lanes) {
  return _mm512_permutexvar_ps(__m512i(lanes), values);
}
EXACTKNN_INLINE F32 load_partial(const float* source, size_t count) {
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), source);
}
EXACTKNN_INLINE F64 load_as_double(const float* source) {
  return _mm512_cvtps_pd(_mm256_loadu_ps(source));
}
EXACTKNN_INLINE F64 load_as_double(const float* source, size_t count) {
  return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(static_cast<__mmask8>((1u << count) - 1), source));
}
EXACTKNN_INLINE F64 load_as_double(const double* source, size_t count) {
  return _mm512_maskz_loadu_pd(static_cast<__mmask8>((1u << count) - 1), source);
}
EXACTKNN_INLINE F32 load_float16(const void* source) {
  return _mm512_cvtph_ps(load<__m256i>(source));
}
EXACTKNN_INLINE F32 narrow_to_float(F64 first, F64 second) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(first)), _mm512_cvtpd_ps(second),
                            1);
}
EXACTKNN_INLINE void store_bytes(int8_t* out, I32 values) {
  store(out, _mm512_cvtepi32_epi8(__m512i(values)));
}
EXACTKNN_INLINE U32 merge_nibbles(U32 high, U32 low) {
  // With the intrinsic, GCC overwrites a copy of the mask instead of an input, which costs a move.
  asm("vpternlogd $0xe2, %2, %1, %0" : "+v"(high) : "v"(splat<U32>(0xf0f0f0f0u)), "vm"(low));
  return high;
}
EXACTKNN_INLINE F32 vector_max(F32 a, F32 b) { return _mm512_max_ps(a, b); }
EXACTKNN_INLINE F32 vector_min(F32 a, F32 b) { return _mm512_min_ps(a, b); }
EXACTKNN_INLINE F32 vector_sqrt(F32 values) { return _mm512_sqrt_ps(values); }
EXACTKNN_INLINE F64 vector_sqrt(F64 values) { return _mm512_sqrt_pd(values); }

}  // namespace exactknn::avx512
EXACTKNN_END_TARGET

#include "targets/kernel_table-inl.h"
#endif
