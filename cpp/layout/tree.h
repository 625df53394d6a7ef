// A bounding-volume tree over blocks. Each block has a box and a ball around the projections of its
// rows, and so has each run of 16 blocks, of 256, and so on. A node stores the bounds of its 16
// children as arrays, for SIMD:
//
//     for each dimension:  16 centers
//     for each dimension:  16 minima | 16 maxima
//     then:                16 radii | 16 maximum norms
#pragma once

#include "layout/axes.h"
#include "platform/execution_context.h"

namespace exactknn {

// A query's pruning threshold, converted to the space of projections.
struct TreeThreshold {
  float value;         // The minimum inner product for dot, and otherwise the maximum distance.
  float norm;          // For dot, the norm of the query's projection.
  float error_margin;  // For dot, the error for each unit of a row's norm.
};

class Tree {
 public:
  static constexpr size_t kFanOut = 16, kMaxNearestBlocks = 16;

  struct Node {
    float* values;
    size_t dim;
    bool uses_products;  // Whether projections are compared by inner product, or by distance.

    float* minima(size_t j) const { return values + (dim + 2 * j) * kFanOut; }
    float* maxima(size_t j) const { return minima(j) + kFanOut; }
    float* centers(size_t j) const { return values + j * kFanOut; }
    float* radii() const { return minima(dim); }
    float* norms() const { return maxima(dim); }
  };

  // `order` lists the row of `projections` at each position.
  Tree(const ExecutionContext& context, const Axes& axes, FloatMatrix projections,
       std::span<const uint32_t> order);
  // A tree over `row_count` rows whose nodes are uninitialized. They start at node(0, 0).values.
  Tree(const Axes& axes, size_t row_count);

  size_t block_count() const { return block_count_; }
  size_t bytes() const { return level_offsets_.back() * floats_per_node() * sizeof(float); }
  // The children of tree level 0 are blocks. The last level has one node, the root.
  size_t level_count() const { return level_offsets_.size() - 1; }
  size_t node_count(size_t tree_level) const {
    return level_offsets_[tree_level + 1] - level_offsets_[tree_level];
  }
  Node node(size_t tree_level, size_t index) const {
    return {&values_[(level_offsets_[tree_level] + index) * floats_per_node()], dim_,
            uses_products_};
  }
  // A bit for each child of the node that covers some block at or after `first_block`.
  unsigned get_child_mask(size_t tree_level, size_t index, size_t first_block) const;

  // Writes up to out.size() blocks, at or after `first_block`, that probably hold the best rows for
  // `projection`, the most promising first. Returns their count.
  size_t find_nearest_blocks(const float* projection, size_t first_block,
                             std::span<uint32_t> out) const;
  // Writes a heuristic score for each child of `node`. A more promising child gets a higher one.
  void compute_affinities(Node node, const float* projection, float* out) const;

 private:
  size_t floats_per_node() const { return (3 * dim_ + 2) * kFanOut; }
  void bound_block(size_t block, FloatMatrix projections, std::span<const uint32_t> rows);
  void bound_node(size_t tree_level, size_t index);

  const Kernels* kernels_;
  size_t dim_, block_count_;
  bool uses_products_, is_rotated_;
  // The index of the first node of each tree level, and then the node count.
  std::vector<size_t> level_offsets_;
  Buffer<float> values_;
};

// Converts a pruning threshold for LayoutKernels::test_children. A child that the test rejects
// holds no row whose signed score reaches `threshold`.
TreeThreshold compute_tree_threshold(const Axes& axes, const TransformedVectors::Norms& query,
                                     double threshold);

}  // namespace exactknn
