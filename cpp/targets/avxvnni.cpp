// AVX2 with AVX-VNNI: Alder Lake, Zen 5 and later. portable.cpp documents the primitives.
#if defined(__x86_64__)
#define EXACTKNN_TARGET avxvnni
#define EXACTKNN_TARGET_LANES 8
#define EXACTKNN_TARGET_FEATURES "avx2,avxvnni,fma,f16c,bmi,bmi2,popcnt"

#include "simd/ymm-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::avxvnni {

constexpr size_t kTileVectors = 2, kTileQueries = 6, kDotWords = 1;
constexpr int kMaxQueryCode = 127;

EXACTKNN_INLINE I32 dot_bytes(I32 sums, const U32* items, const U32* query) {
  // With the intrinsic, GCC copies every sum to another register and back in each step.
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(*items), "x"(*query));
  return sums;
}

}  // namespace exactknn::avxvnni
EXACTKNN_END_TARGET

#include "targets/kernel_table-inl.h"
#endif
