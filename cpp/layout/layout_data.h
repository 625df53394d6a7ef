// The contents of a Layout. It orders the rows into three ranges of positions:
//
//     [0, tree_end)               nearby rows share blocks, under the tree and encoded in levels
//     [tree_end, scored_end)      rows that are too large to bound
//     [scored_end, order.size())  rows whose scores are NaN
//
// Layouts are saved in files. After any change to the fields, or to their meaning, update
// serialization.cpp and increment kSerializationVersion.
#pragma once

#include "codes/blocks.h"
#include "exactknn/layout.h"
#include "layout/tree.h"

namespace exactknn {

// What the calibration measured, on searches for kResultCount neighbors.
struct PruningStats {
  static constexpr double kResultCount = 10;

  struct CodeStats {
    // For each level, the fraction of the visited blocks that reach it.
    std::vector<double> fractions;
    double candidate_count = 0;  // The rows that pass every level, for each query.
  };

  double visited_fraction = 1;  // The fraction of the blocks that the tree does not prune.
  CodeStats int8 = {}, int4 = {};
};

// How the rows fitted a layout's axes when those were found. Layouts that reuse the axes keep it,
// so that gradual drift adds up. See layout/reuse.h.
struct AxisFit {
  size_t row_count = 0;          // 0 if nothing was measured. The axes are then not reused.
  double squared_norm = 0;       // The geometric mean of |y'|^2.
  double residual_fraction = 0;  // The mean fraction of |y'|^2 that a projection leaves out.
};

struct LayoutData {
  Axes axes;
  std::vector<uint32_t> order;  // The row at each position.
  size_t tree_end, scored_end;
  Tree tree;
  // Each level encodes the next few rotated coordinates. In place of a row's bias, it stores the
  // residual norm: the norm of all later coordinates.
  std::vector<CodeBlocks> levels = {};
  // For each block, the kBlockRows initial terms of the rows' sums, which are -|y'|^2 / 2, or |y|
  // for dot. They are followed by kBlockRows values for each exact coordinate.
  float* initial_terms_data = nullptr;
  // Holds the levels and the initial terms, in one allocation so that it gets huge pages.
  AlignedBytes memory = {};
  PruningStats stats;
  // Describes a block whose rows are all equal. `representative` is the first position of the run
  // of such blocks that it belongs to, and `min_id` is its own smallest id.
  struct DuplicateBlock {
    static constexpr uint32_t kNone = UINT32_MAX;
    uint32_t representative = kNone;
    int64_t min_id = INT64_MAX;
  };
  // One for each block, or empty if no block qualifies.
  std::vector<DuplicateBlock> duplicates = {};
  AxisFit axis_fit = {};
  SharedBytes serialized_memory = {};  // In a deserialized layout, it replaces `memory`.

  std::span<const char> level_memory() const {
    return memory.size() ? std::span<const char>(memory.data(), memory.size())
                         : serialized_memory.bytes;
  }

  float* initial_terms(size_t block) const {
    return &initial_terms_data[block * (1 + axes.exact_dim) * kBlockRows];
  }

  size_t coded_dim() const {
    size_t dim = 0;
    for (const CodeBlocks& level : levels) dim += level.dim();
    return dim;
  }

  // The scratch memory that the level screens need for each query.
  size_t query_bytes() const {
    return TransformedVectors::bytes(axes, coded_dim()) + 64 * levels.size() +
           2 * kBlockRows * sizeof(float) + 128;
  }
};

struct LayoutKernels {
  struct SquaredNorms {
    double total, remainder;
  };
  // Centers a padded vector, and splits it into its exact coordinates and the remainder.
  SquaredNorms (*center_vector)(const Axes& axes, const double* vector, double multiplier,
                                float* exact_coordinates, float* remainder, double* buffer);
  // out = the first `depth` columns of `left`, times the first `depth` rows of `right`. It writes
  // pad_dim(columns) columns.
  void (*multiply)(FloatMatrix left, size_t depth, const PanelMatrix& right, size_t columns,
                   FloatMatrix out);
  double (*compute_squared_norm)(const float* values, size_t count);
  // Writes a mask for each listed query, with a bit for each child of `node` that it cannot prune.
  void (*test_children)(Tree::Node node, FloatMatrix projections, const TreeThreshold* thresholds,
                        std::span<const uint16_t> queries, uint16_t* child_masks);
  // Writes a heuristic score for each child, which is higher for a nearer center. With
  // `uses_boxes`, the distance to the box takes priority.
  void (*compute_affinities)(Tree::Node node, const float* projection, bool uses_boxes, float* out);
};

}  // namespace exactknn
