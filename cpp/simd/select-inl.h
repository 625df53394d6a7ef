// Branch-free selection and filtering of candidate lists.
#pragma once

#include <bit>

#include "simd/kernels.h"
#include "simd/lanes-inl.h"

EXACTKNN_BEGIN_TARGET
namespace exactknn::EXACTKNN_TARGET {

// Maps the bits of a float to an integer with the same order. It is its own inverse.
EXACTKNN_INLINE int32_t to_ordered_bits(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

// Adds to `greater_counts` the number of values that exceed each pivot. Comparing all pairs needs
// no branches, so for a few dozen values it is faster than sorting.
template <size_t kVectors>
EXACTKNN_INLINE void accumulate_greater_counts(const F32 (&pivots)[kVectors], const float* values,
                                               size_t count, I32 (&greater_counts)[kVectors]) {
  for (size_t j = 0; j < count; ++j) {
#pragma GCC unroll 2
    for (size_t v = 0; v < kVectors; ++v)
      greater_counts[v] =
          splat<F32>(values[j]) > pivots[v] ? greater_counts[v] + 1 : greater_counts[v];
  }
}

inline void count_greater(const float* values, size_t count, uint32_t* ranks) {
  for (size_t first = 0; first < count; first += 2 * kLanes) {
    F32 pivots[2];
    I32 greater_counts[2] = {};
    load_vectors(pivots, values + first);
    accumulate_greater_counts(pivots, values, count, greater_counts);
    store(ranks + first, greater_counts[0]), store(ranks + first + kLanes, greater_counts[1]);
  }
}

// The k-th largest of the two largest values of each lane. It is at most the true k-th largest, and
// usually close to it.
inline float estimate_kth_from_lanes(const float* values, size_t count, size_t k) {
  const F32 negative_infinity = splat<F32>(-kInfinity32);

  F32 best[2] = {negative_infinity, negative_infinity};
  for (size_t i = 0; i < count; i += kLanes) {
    const F32 loaded = get_lane_indices() < static_cast<uint32_t>(count - i) ? load<F32>(values + i)
                                                                             : negative_infinity;
    best[1] = vector_max(best[1], vector_min(best[0], loaded));
    best[0] = vector_max(best[0], loaded);
  }
  float lane_bests[2 * kLanes];
  store(lane_bests, best[0]), store(lane_bests + kLanes, best[1]);
  I32 greater_counts[2] = {};
  accumulate_greater_counts(best, lane_bests, std::min(count, 2 * kLanes), greater_counts);
  const auto max_rank = static_cast<int32_t>(k);
  return -reduce_max(vector_max(greater_counts[0] < max_rank ? -best[0] : negative_infinity,
                                greater_counts[1] < max_rank ? -best[1] : negative_infinity));
}

// Bisects on the number of values that reach a pivot. Each pass is a few vector comparisons, where
// a heap or quickselect would mispredict a branch for most values. Requires count >= k > 0.
inline float estimate_kth_largest(float* values, size_t count, size_t k) {
  if (k > 1 && k <= kLanes) return estimate_kth_from_lanes(values, count, k);
  store(values + count, splat<F32>(values[0]));
  F32 minima = load<F32>(values), maxima = minima;
  for (size_t i = kLanes; i < count; i += kLanes) {
    minima = vector_min(minima, load<F32>(values + i));
    maxima = vector_max(maxima, load<F32>(values + i));
  }
  if (k == 1) return reduce_max(maxima);
  store(values + count, splat<F32>(-kInfinity32));
  // Invariant: at least k values reach `low`.
  float low = -reduce_max(-minima), high = reduce_max(maxima);
  for (size_t count_above_low = count, round = 0; count_above_low > k + k / 8 && round < 40;
       ++round) {
    // The midpoint of the values converges fast for ordinary scores. The midpoint of their bit
    // patterns also converges for outliers and infinities.
    float pivot = 0.5f * low + 0.5f * high;
    if (round >= 8 || !(low < pivot && pivot < high)) {
      const int64_t sum = int64_t{to_ordered_bits(std::bit_cast<int32_t>(low))} +
                          to_ordered_bits(std::bit_cast<int32_t>(high));
      pivot = std::bit_cast<float>(to_ordered_bits(static_cast<int32_t>((sum + 1) >> 1)));
      if (pivot == low && pivot == high) break;
    }
    size_t count_above_pivot = 0;
    for (size_t i = 0; i < count; i += kLanes) {
      count_above_pivot +=
          static_cast<size_t>(std::popcount(compare_ge(load<F32>(values + i), splat<F32>(pivot))));
    }
    if (count_above_pivot < k && pivot == high) break;
    const bool has_k_values = count_above_pivot >= k;
    low = has_k_values ? pivot : low;
    high = has_k_values ? high : pivot;
    count_above_low = has_k_values ? count_above_pivot : count_above_low;
  }
  return low;
}

inline size_t filter_candidates(CandidateList& list, float min_upper, float extract_from,
                                uint32_t* extracted) {
  const CandidateList input = list;
  size_t kept_count = 0, extracted_count = 0;
  for (size_t i = 0; i < input.size; i += kLanes) {
    const unsigned valid_mask = (1u << std::min<size_t>(input.size - i, kLanes)) - 1;
    const F32 upper = load<F32>(input.upper + i);
    const U32 lower = load<U32>(input.lower + i), positions = load<U32>(input.positions + i);
    unsigned keep_mask = compare_ge(upper, splat<F32>(min_upper)) & valid_mask;
    if (extracted) {
      const unsigned extract_mask = compare_ge(upper, splat<F32>(extract_from)) & keep_mask;
      compress(extracted + extracted_count, positions, extract_mask);
      extracted_count += static_cast<size_t>(std::popcount(extract_mask));
      keep_mask &= ~extract_mask;
    }
    compress(input.lower + kept_count, lower, keep_mask);
    compress(input.upper + kept_count, U32(upper), keep_mask);
    compress(input.positions + kept_count, positions, keep_mask);
    kept_count += static_cast<size_t>(std::popcount(keep_mask));
  }
  list.size = static_cast<uint32_t>(kept_count);
  return extracted_count;
}

}  // namespace exactknn::EXACTKNN_TARGET
EXACTKNN_END_TARGET
