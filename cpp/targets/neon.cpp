// NEON with the dot product instruction: Apple silicon, Graviton 2 and later. The primitives are
// documented in portable.cpp.
#if defined(__aarch64__)
#define EXACTKNN_TARGET neon
#define EXACTKNN_TARGET_LANES 4

#include <arm_neon.h>

#include "simd/generic128-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::neon {

constexpr size_t kRegisters = 32, kTileVectors = 4, kTileQueries = 6, kDotWords = 1;
constexpr int kCodeZero = 0, kMaxQueryCode = 127;

EXACTKNN_INLINE I32 dot_bytes(I32 sums, const U32* items, const U32* query) {
  // This is the encoding of `sdot %0.4s, %1.16b, %2.16b`, the only instruction beyond the baseline.
  // The assembler accepts the mnemonic only after `.arch`, which would disable the other features
  // of the user's -mcpu for the rest of the file. The .irp loop maps register names to numbers.
  asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
      "\n.set .Lnumber_v\\n, \\n\n.endr\n"
      ".inst 0x4e809400 + .Lnumber_%0 + (.Lnumber_%1 << 5) + (.Lnumber_%2 << 16)"
      : "+w"(sums)
      : "w"(*items), "w"(*query));
  return sums;
}
EXACTKNN_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
  return F32(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}
EXACTKNN_INLINE F64 multiply_add(F64 a, F64 b, F64 c) {
  return F64(vfmaq_f64(float64x2_t(c), float64x2_t(a), float64x2_t(b)));
}

}  // namespace exactknn::neon
EXACTKNN_END_TARGET

#include "targets/kernel_table-inl.h"
#endif
