// Basic types: measures, value formats, borrowed matrices and instruction sets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace exactknn {

// Selects a metric. docs/exactness.md gives the score formula of each.
enum class Measure { kCosine, kDot, kL2 };

enum class Format { kFloat16, kBfloat16, kFloat32, kFloat64, kInt8, kUint8 };

// The size of one value, in bytes.
constexpr size_t get_value_size(Format format) {
  constexpr size_t sizes[] = {2, 2, 4, 8, 1, 1};
  return sizes[static_cast<int>(format)];
}

constexpr const char* get_name(Format format) {
  constexpr const char* names[] = {"float16", "bfloat16", "float32", "float64", "int8", "uint8"};
  return names[static_cast<int>(format)];
}

inline constexpr size_t kMaxDim = size_t{1} << 16;
inline constexpr size_t kMaxRows = (size_t{1} << 31) - 1;

// A non-owning view of a row-major matrix without padding.
struct Vectors {
  const void* data = nullptr;
  Format format = Format::kFloat32;
  size_t rows = 0;
  size_t dim = 0;

  size_t row_bytes() const { return dim * get_value_size(format); }
  const char* row(size_t r) const { return static_cast<const char*>(data) + r * row_bytes(); }
};

// The function table of one instruction set. It is opaque to users of the library.
struct Kernels;

// The names of the instruction sets that this CPU supports, fastest first.
std::vector<std::string_view> list_instruction_sets();

// The kernels of the instruction set `name`, or by default of the fastest one. Throws
// std::invalid_argument if this CPU does not support `name`.
const Kernels& get_kernels(std::string_view name = {});

}  // namespace exactknn
