// The boundary between code that is compiled once and the kernels, which are compiled for each
// instruction set: the data types that they exchange, and the table of entry points.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "exactknn/vectors.h"
#include "platform/memory.h"

namespace exactknn {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr float kInfinity32 = std::numeric_limits<float>::infinity();

inline constexpr size_t kBlockRows = 64;  // Rows are encoded and screened in blocks of this size.
inline constexpr size_t kMaxLanes = 16;   // The number of 32-bit lanes in the widest SIMD vector.

// The length of a `dim`-dimensional vector after zero padding to whole SIMD vectors.
constexpr size_t pad_dim(size_t dim) { return round_up(dim, kMaxLanes); }

// The size, in floats, of the scratch buffer that the encoding, packing and scoring kernels take.
constexpr size_t count_scratch_floats(size_t dim) {
  return 2 * kMaxLanes * std::max(pad_dim(dim), kBlockRows);
}

enum class Validity { kValid, kZero, kNotFinite, kOutOfRange };

constexpr bool is_invalid(Validity validity) { return validity >= Validity::kNotFinite; }

// Row indices for a kernel. It processes the first `count` of them, and only prefetches those from
// there up to `listed_count`.
struct RowList {
  const uint32_t* rows;
  size_t count;
  size_t listed_count;
  bool is_contiguous = false;  // Whether the first `count` rows are consecutive.
};

struct Float64Vectors {
  const double* values;  // [count][pad_dim(dim)]
  const double* squared_norms;
  size_t count;
  Format format;  // The format before conversion.
};

// One query's candidates that have not been rescored, with the bounds on their approximate scores.
// Each array has kMaxLanes elements of padding.
struct CandidateList {
  float* lower;
  float* upper;
  uint32_t* positions;
  uint32_t size;
};

// When prefetched memory will be read. It selects the cache level: L2, L1, or non-temporal.
enum class PrefetchHint { kLater, kSoon, kOnce };

// Higher layers define these, and this layer only stores pointers to them.
struct AssignmentItems;
struct LayoutKernels;
struct MetricKernels;
struct Quantizer;
struct ScreenDescriptor;

// targets/kernel_table-inl.h fills in one of these for each instruction set.
struct Kernels {
  Validity (*validate_row)(const Vectors& vectors, size_t row);
  // Writes the row as zero-padded float64. Returns its squared norm, summed in the score's order.
  double (*convert_to_float64)(const Vectors& vectors, size_t row, double* out, float* scratch);

  // Sets ranks[i] to the number of values greater than values[i]. The capacity of both arrays must
  // be a multiple of 32.
  void (*count_greater)(const float* values, size_t count, uint32_t* ranks);
  // Returns a lower bound on the k-th largest value, usually a tight one. It may overwrite the
  // kMaxLanes elements after the last value.
  float (*estimate_kth_largest)(float* values, size_t count, size_t k);
  // Removes the candidates with upper < min_upper. If `extracted` is not null, it also moves the
  // positions of those with upper >= extract_from there, and returns their count.
  size_t (*filter_candidates)(CandidateList& list, float min_upper, float extract_from,
                              uint32_t* extracted);

  MetricKernels (*get_metric_kernels)(Measure measure);
  std::span<const Quantizer> quantizers;
  const LayoutKernels& layout;
  std::span<const ScreenDescriptor> screens;
  int max_query_code;  // The largest magnitude of a query's code in the int8 screen.
  // Writes the best row of each query, or AssignmentItems::kUndecided.
  void (*assign)(const Vectors& queries, const AssignmentItems& items, uint32_t* best_rows,
                 Scratch& scratch);
};

}  // namespace exactknn
