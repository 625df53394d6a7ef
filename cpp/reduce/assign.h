// A fast path for k = 1 with few items and many queries, as in the assignment step of k-means.
//
// A scan would spend more on setting up each query than on its products. This path computes float32
// approximate scores of all items, and accepts the best one if it leads by more than their errors.
// The few other queries are left to a scan.
#pragma once

#include <optional>

#include "scan/search_context.h"
#include "simd/matrix.h"

namespace exactknn {

// The approximate score of item x, normalized if the metric normalizes, is q.x + bias.
struct AssignmentItems {
  static constexpr uint32_t kUndecided = UINT32_MAX;
  // Within this range of squared norms, neither overflow nor underflow adds to the errors.
  static constexpr float kMinSquaredNorm = 0x1p-60f, kMaxSquaredNorm = 0x1p60f;

  PanelMatrix columns;        // One column for each item.
  std::vector<float> biases;  // Padded with -inf.
  // The best item must lead by product_error * |q| + bias_error + distance_error * |q|^2.
  float product_error, bias_error, distance_error;
};

// Returns nothing if the norm of an item is outside the supported range.
std::optional<AssignmentItems> prepare_assignment(const SearchContext& context);

// Writes the id and score of the best item of each query that it can decide. Returns the indices of
// the other queries.
std::vector<int64_t> assign_queries(const SearchContext& context, const AssignmentItems& items,
                                    int64_t* ids, double* scores);

}  // namespace exactknn
