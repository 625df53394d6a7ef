// AVX2 with FMA: Haswell, Zen and later. portable.cpp documents the primitives.
#if defined(__x86_64__)
#define EXACTKNN_TARGET avx2
#define EXACTKNN_TARGET_LANES 8
#define EXACTKNN_TARGET_FEATURES "avx2,fma,f16c,bmi,bmi2,popcnt"

#include "simd/ymm-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::avx2 {

// The multipliers are the bottleneck. Adding four products in 16 bits before widening them takes
// three multiplications instead of four, and 4 * 255 * 32 just fits in an int16.
constexpr size_t kTileVectors = 2, kTileQueries = 4, kDotWords = 2;
constexpr int kMaxQueryCode = 32;

EXACTKNN_INLINE I32 dot_bytes(I32 sums, const U32* items, const U32* query) {
  const __m256i partial_sums =
      _mm256_add_epi16(_mm256_maddubs_epi16(__m256i(items[0]), __m256i(query[0])),
                       _mm256_maddubs_epi16(__m256i(items[1]), __m256i(query[1])));
  // Inline assembly, so that the compiler cannot defer the additions and run out of registers.
  asm("vpaddd %1, %0, %0"
      : "+x"(sums)
      : "x"(_mm256_madd_epi16(partial_sums, _mm256_set1_epi16(1))));
  return sums;
}

}  // namespace exactknn::avx2
EXACTKNN_END_TARGET

#include "targets/kernel_table-inl.h"
#endif
