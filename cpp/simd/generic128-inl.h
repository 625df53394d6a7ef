// 128-bit primitives in portable C++, which targets/portable.cpp and targets/neon.cpp share. Their
// comments are the specification for every instruction set.
#pragma once

#include <array>
#include <cmath>

#include "simd/types-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

static_assert(kLanes == 4);

// A bit for each lane in which a >= b.
EXACTKNN_INLINE unsigned compare_ge(F32 a, F32 b) {
  const I32 bits = (a >= b) & I32{1, 2, 4, 8};
  return static_cast<unsigned>(bits[0] | bits[1] | bits[2] | bits[3]);
}

// Writes the lanes that `lane_mask` selects, contiguously. It may overwrite a whole vector.
EXACTKNN_INLINE void compress(void* out, U32 values, unsigned lane_mask) {
  char* destination = static_cast<char*>(out);
  for (size_t i = 0; i < kLanes; destination += 4 * (lane_mask >> i++ & 1))
    store(destination, uint32_t{values[i]});
}

// Lane i of the result is values[lanes[i] % kLanes].
EXACTKNN_INLINE F32 permute(F32 values, U32 lanes) {
  lanes %= kLanes;
  return F32{values[lanes[0]], values[lanes[1]], values[lanes[2]], values[lanes[3]]};
}

// A load that takes a count reads only that many values, and zeroes the other lanes.
EXACTKNN_INLINE F32 load_partial(const float* source, size_t count) {
  return F32{source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0,
             count > 3 ? source[3] : 0};
}
EXACTKNN_INLINE F64 load_as_double(const float* source) { return F64{source[0], source[1]}; }
template <class T>
EXACTKNN_INLINE F64 load_as_double(const T* source, size_t count) {
  return F64{source[0], count > 1 ? source[1] : 0};
}

// Loads float16 as float32. Multiplying by 2^112 rebiases the exponent and normalizes subnormals.
EXACTKNN_INLINE F32 load_float16(const void* source) {
  const auto halves = load<std::array<uint16_t, kLanes>>(source);
  const U32 bits = {halves[0], halves[1], halves[2], halves[3]}, magnitude = (bits & 0x7fff) << 13;
  const U32 finite_bits = U32(F32(magnitude) * 0x1p112f);
  return F32((magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite_bits) | (bits & 0x8000)
                                                                                    << 16);
}

EXACTKNN_INLINE F32 narrow_to_float(F64 first, F64 second) {
  return F32{static_cast<float>(first[0]), static_cast<float>(first[1]),
             static_cast<float>(second[0]), static_cast<float>(second[1])};
}

EXACTKNN_INLINE void store_bytes(int8_t* out, I32 values) {
  for (size_t i = 0; i < kLanes; ++i) out[i] = static_cast<int8_t>(values[i]);
}

// Correctly rounded.
template <class Vector>
EXACTKNN_INLINE Vector vector_sqrt(Vector values) {
  for (size_t i = 0; i < sizeof values / sizeof values[0]; ++i) values[i] = std::sqrt(values[i]);
  return values;
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
