// The SIMD vector types of one instruction set, built on the compiler's vector extension.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/target.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

inline constexpr size_t kLanes = EXACTKNN_TARGET_LANES;

using F32 = float __attribute__((vector_size(4 * kLanes)));
using I32 = int32_t __attribute__((vector_size(4 * kLanes)));
using U32 = uint32_t __attribute__((vector_size(4 * kLanes)));
using F64 = double __attribute__((vector_size(4 * kLanes)));

inline constexpr size_t kDoubleLanes = kLanes / 2;

template <class Vector>
EXACTKNN_INLINE Vector load(const void* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
EXACTKNN_INLINE void store(void* destination, Vector vector) {
  __builtin_memcpy(destination, &vector, sizeof vector);
}

template <class Vector, class Value>
EXACTKNN_INLINE Vector splat(Value value) {
  // Subtracting zero changes no value, not even -0, so only the broadcast remains.
  return value - Vector{};
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
