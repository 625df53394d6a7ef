// Reads and validates stored rows. Formats narrower than float32 are first converted to float32,
// which is exact, so the other kernels are instantiated only for float and double.
#pragma once

#include <bit>
#include <type_traits>

#include "simd/kernels.h"
#include "simd/types-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

__attribute__((noinline)) inline const float* convert_to_float32(const Vectors& vectors, size_t row,
                                                                 float* __restrict out) {
  const char* source = vectors.row(row);
  const size_t dim = vectors.dim;
  switch (vectors.format) {
    case Format::kFloat16: {
      size_t j = 0;
      for (; j + kLanes <= dim; j += kLanes) store(out + j, load_float16(source + 2 * j));
      if (j == dim) return out;
      uint16_t tail[kLanes] = {};
      std::memcpy(tail, source + 2 * j, 2 * (dim - j));
      store(out + j, load_float16(tail));
      return out;
    }
    case Format::kBfloat16:
      for (size_t j = 0; j < dim; ++j)
        store(out + j, uint32_t{load<uint16_t>(source + 2 * j)} << 16);
      return out;
    case Format::kInt8:
      for (size_t j = 0; j < dim; ++j) out[j] = static_cast<int8_t>(source[j]);
      return out;
    case Format::kUint8:
      for (size_t j = 0; j < dim; ++j) out[j] = static_cast<uint8_t>(source[j]);
      return out;
    case Format::kFloat32:
    case Format::kFloat64:
      break;
  }
  return reinterpret_cast<const float*>(source);
}

// T is double for float64 rows, and float for all others. `scratch` must hold pad_dim(dim) floats.
template <class T>
EXACTKNN_INLINE const T* read_row(const Vectors& vectors, size_t row, float* scratch) {
  if (std::is_same_v<T, double> || vectors.format == Format::kFloat32) {
    return static_cast<const T*>(vectors.data) + row * vectors.dim;
  }
  return reinterpret_cast<const T*>(convert_to_float32(vectors, row, scratch));
}

// Loads the values from `j` on as float64. With kTail, those from `dim` on read as zero.
template <bool kTail, class T>
EXACTKNN_INLINE F64 load_as_double_at(const T* row, size_t j, size_t dim) {
  if constexpr (kTail) {
    return j < dim ? load_as_double(row + j, std::min(dim - j, kDoubleLanes)) : F64{};
  } else if constexpr (std::is_same_v<T, double>) {
    return load<F64>(row + j);
  } else {
    return load_as_double(row + j);
  }
}

EXACTKNN_INLINE void prefetch_line(const void* line, PrefetchHint hint) {
  if (hint == PrefetchHint::kOnce) return __builtin_prefetch(line, 0, 0);
  if (hint == PrefetchHint::kSoon) return __builtin_prefetch(line, 0, 3);
  __builtin_prefetch(line, 0, 2);
}

// Prefetches the next kRows rows of a list, one cache line of each at a time.
template <size_t kRows>
struct RowPrefetcher {
  const char* rows[kRows];

  RowPrefetcher() = default;
  EXACTKNN_INLINE RowPrefetcher(const Vectors& vectors, RowList list, size_t first) {
    for (size_t i = 0; i < kRows; ++i) {
      rows[i] = vectors.row(list.rows[std::min(first + i, list.listed_count - 1)]);
    }
  }

  EXACTKNN_INLINE void prefetch(size_t offset, PrefetchHint hint) const {
#pragma GCC unroll 16
    for (size_t i = 0; i < kRows; ++i) prefetch_line(rows[i] + offset, hint);
  }
};

// Non-negative floats have the same order as their bit patterns, with inf and NaN above all others.
template <class Bits>
inline Bits find_max_magnitude_bits(const char* values, size_t count) {
  Bits max_magnitude = 0;
  for (size_t j = 0; j < count; ++j) {
    const auto bits = static_cast<Bits>(load<Bits>(values + j * sizeof(Bits)) << 1);
    max_magnitude = bits > max_magnitude ? bits : max_magnitude;
  }
  return max_magnitude >> 1;
}

inline Validity classify_magnitude(uint64_t bits, uint64_t infinity) {
  return bits == 0 ? Validity::kZero : bits >= infinity ? Validity::kNotFinite : Validity::kValid;
}

__attribute__((noinline)) inline Validity validate_row(const Vectors& vectors, size_t row) {
  const char* values = vectors.row(row);
  const size_t dim = vectors.dim;
  switch (vectors.format) {
    case Format::kFloat16:
      return classify_magnitude(find_max_magnitude_bits<uint16_t>(values, dim), 0x7c00);
    case Format::kBfloat16:
      return classify_magnitude(find_max_magnitude_bits<uint16_t>(values, dim), 0x7f80);
    case Format::kFloat32:
      return classify_magnitude(find_max_magnitude_bits<uint32_t>(values, dim), 0x7f800000);
    case Format::kFloat64: {
      const uint64_t bits = find_max_magnitude_bits<uint64_t>(values, dim);
      const Validity validity = classify_magnitude(bits, std::bit_cast<uint64_t>(kInfinity));
      const double max_magnitude = std::bit_cast<double>(bits);
      const bool is_out_of_range = max_magnitude < 0x1p-200 || max_magnitude > 0x1p200;
      return validity == Validity::kValid && is_out_of_range ? Validity::kOutOfRange : validity;
    }
    case Format::kInt8:
    case Format::kUint8: {
      char combined_bits = 0;
      for (size_t j = 0; j < dim; ++j) combined_bits |= values[j];
      return combined_bits ? Validity::kValid : Validity::kZero;
    }
  }
  __builtin_unreachable();
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
