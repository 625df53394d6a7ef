// Simulates searches on a layout under construction, to choose its level boundaries and to decide
// whether it is profitable. These are estimates: no bound depends on them.
#pragma once

#include "layout/build_context.h"
#include "layout/layout_data.h"

namespace exactknn {

// Each level ends at a multiple of this, or at the last axis.
inline constexpr size_t kLevelGranularity = 16;

// How many (query, block) and (query, row) pairs remain unpruned. Entry i is for the bound after
// the first i * kLevelGranularity coordinates.
struct PruningCurve {
  struct Fractions {
    double blocks = 0, rows = 0;
  };
  std::vector<Fractions> int8, int4;
};

// Stored rows that serve as queries, each with the signed score of its k-th nearest neighbor, where
// k is PruningStats::kResultCount. Finding those takes a search, so the caller provides them.
struct CalibrationQueries {
  static constexpr size_t kMaxCount = 64;

  std::vector<uint32_t> rows;
  std::vector<double> thresholds;
};

class Calibrator {
 public:
  Calibrator(const BuildContext& context, CalibrationQueries queries)
      : context_(context),
        rows_(std::move(queries.rows)),
        thresholds_(std::move(queries.thresholds)) {}

  // For each query, the sorted blocks that the tree does not prune.
  std::vector<std::vector<uint32_t>> traverse_tree(const Axes& axes, const Tree& tree) const;

  // Measures on a sample of each query's `visited_blocks`, or of all blocks if that is null.
  PruningCurve measure_pruning(const Axes& axes, std::span<const uint32_t> order,
                               const std::vector<std::vector<uint32_t>>* visited_blocks) const;

 private:
  TransformedVectors transform_queries(const Axes& axes, Scratch& scratch) const;

  const BuildContext& context_;
  std::vector<uint32_t> rows_;
  std::vector<double> thresholds_;
};

struct LevelPartition {
  std::vector<size_t> boundaries;
  PruningStats stats;
  double cost;  // For each row, in units of the time to screen one dimension.
};

// Finds the cheapest division of the leading axes into levels. The levels cover at most `max_axes`
// axes, or exactly that many if `uses_all_axes` is set.
LevelPartition select_level_boundaries(const PruningCurve& curve, size_t max_axes,
                                       bool uses_all_axes, size_t dim, double row_count,
                                       double visited_fraction, bool maximizes_level_count);

}  // namespace exactknn
