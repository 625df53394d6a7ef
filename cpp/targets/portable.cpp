// The baseline of the architecture. This file and simd/generic128-inl.h document the constants and
// primitives that every instruction set must define.
#define EXACTKNN_TARGET portable
#define EXACTKNN_TARGET_LANES 4

#include "simd/generic128-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::portable {

// A tile's accumulators, its row vectors and one or two queries must fit in the registers.
constexpr size_t kRegisters = 16, kTileVectors = 2, kTileQueries = 4;
// The item byte that represents 0: 128 if dot_bytes reads item bytes as unsigned, and otherwise 0.
constexpr int kCodeZero = 128;
// The largest magnitude of a query byte for which dot_bytes is exact with any item byte. Here two
// products must fit in 16 bits. For item bytes below 16, dot_bytes must be exact up to 127.
constexpr int kMaxQueryCode = 64;

constexpr size_t kDotWords = 1;  // The vectors that one call of dot_bytes consumes: 1 or 2.

// Adds to each lane the dot product of its item bytes and its signed query bytes, over kDotWords
// vectors of each.
EXACTKNN_INLINE I32 dot_bytes(I32 sums, const U32* items, const U32* query) {
  using I16 = int16_t __attribute__((vector_size(16)));
  using U16 = uint16_t __attribute__((vector_size(16)));
  const I16 even = I16(U16(*items) & 255) * (I16(U16(*query) << 8) >> 8);
  const I32 pairs = I32(even + I16(U16(*items) >> 8) * (I16(*query) >> 8));
  return sums + (I32(U32(pairs) << 16) >> 16) + (pairs >> 16);
}

// Computes a * b + c, fused or not. The screens' bounds allow for both, and the exact score uses it
// only where the product is exact.
template <class Vector>
EXACTKNN_INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
  return a * b + c;
}

}  // namespace exactknn::portable
EXACTKNN_END_TARGET

#include "targets/kernel_table-inl.h"
