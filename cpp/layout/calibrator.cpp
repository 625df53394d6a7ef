#include "layout/calibrator.h"

#include <bit>

#include "layout/principal_axes.h"

namespace exactknn {
namespace {

// The number of blocks that measure_pruning samples before there is a tree.
constexpr size_t kUnorderedBlocks = 16;
// Typical quantization errors, relative to the product of the two norms.
constexpr float kInt8Error = 0.014f, kInt4Error = 0.115f;

// The costs that choose the level boundaries. Their unit is the time to screen one dimension of one
// row for one query.
constexpr double kLevelCost = 48;  // Reading a level's header and testing its bounds, for each row.
constexpr double kCandidateCost = 8;  // For each dimension of a rescored row.
// For each value of the rotation matrix, once for each query.
constexpr double kMatrixValueCost = 6;
constexpr double kTreeCost = 2;  // Traversing the tree, for each row.

void collect_blocks(const Kernels& kernels, const Tree& tree, size_t tree_level, size_t index,
                    FloatMatrix projection, TreeThreshold threshold,
                    std::vector<uint32_t>& blocks) {
  const uint16_t query = 0;
  uint16_t child_mask;
  kernels.layout.test_children(tree.node(tree_level, index), projection, &threshold, {&query, 1},
                               &child_mask);
  for (unsigned bits = child_mask & tree.get_child_mask(tree_level, index, 0); bits;
       bits &= bits - 1) {
    const size_t child = index * Tree::kFanOut + std::countr_zero(bits);
    tree_level ? collect_blocks(kernels, tree, tree_level - 1, child, projection, threshold, blocks)
               : blocks.push_back(static_cast<uint32_t>(child));
  }
}

// The norms of a vector's rotated coordinates before a level boundary, and after it.
struct SplitNorms {
  float leading, residual;
};

std::vector<SplitNorms> compute_split_norms(const Axes& axes, const TransformedVectors& vectors,
                                            size_t i, size_t step_count) {
  std::vector<SplitNorms> norms;
  double leading_squared_norm = 0;
  for (size_t step = 0; step <= step_count; ++step) {
    norms.push_back(
        {static_cast<float>(std::sqrt(leading_squared_norm)),
         axes.bound_residual_norm(vectors.norms(i).squared_norm, leading_squared_norm)});
    if (step < step_count)
      leading_squared_norm += axes.kernels->layout.compute_squared_norm(
          vectors.rotated(i) + step * kLevelGranularity, kLevelGranularity);
  }
  return norms;
}

// Simulates a level screen on one block, with a level every kLevelGranularity axes.
class BlockSimulator {
 public:
  BlockSimulator(const Axes& axes, const TransformedVectors& rows, size_t count, size_t step_count)
      : axes_(axes),
        rows_(rows),
        count_(count),
        step_count_(step_count),
        values_(step_count * kLevelGranularity * kBlockRows),
        leading_norms_((step_count + 1) * kBlockRows),
        residual_norms_(leading_norms_.size()) {
    for (size_t i = 0; i < count; ++i) {
      for (size_t j = 0; j < step_count * kLevelGranularity; ++j)
        values_[j * kBlockRows + i] = rows.rotated(i)[j];
      const std::vector<SplitNorms> norms = compute_split_norms(axes, rows, i, step_count);
      for (size_t step = 0; step <= step_count; ++step) {
        leading_norms_[step * kBlockRows + i] = norms[step].leading;
        residual_norms_[step * kBlockRows + i] = norms[step].residual;
      }
    }
  }

  void run(const TransformedVectors& queries, size_t q, std::span<const SplitNorms> norms,
           double threshold, PruningCurve& curve) const {
    const Centering& centering = axes_.centering;
    const bool is_product = centering.metric.is_inner_product;
    const double squared_distance =
        centering.metric.is_euclidean ? threshold * threshold : 2 - 2 * threshold;
    const double approximate_threshold =
        centering.scale * (is_product ? threshold * queries.norms(q).multiplier
                                      : -0.5 * squared_distance * centering.scale);
    float sums[kBlockRows];
    for (size_t i = 0; i < kBlockRows; ++i) {
      if (i >= count_) {
        sums[i] = -kInfinity32;
        continue;
      }
      double initial_sum =
          is_product ? 0 : -0.5 * (rows_.norms(i).squared_norm + queries.norms(q).squared_norm);
      for (size_t a = 0; a < axes_.exact_dim; ++a) {
        const double x = rows_.projection(i)[a], y = queries.projection(q)[a];
        initial_sum += is_product ? x * y : -0.5 * (x - y) * (x - y);
      }
      sums[i] = static_cast<float>(initial_sum - approximate_threshold);
    }
    curve.int8[0].blocks += 1;
    for (size_t step = 1; step <= step_count_; ++step) {
      for (size_t j = (step - 1) * kLevelGranularity; j < step * kLevelGranularity; ++j) {
        const float value = queries.rotated(q)[j];
        for (size_t i = 0; i < kBlockRows; ++i) sums[i] += value * values_[j * kBlockRows + i];
      }
      int remaining8 = 0, remaining4 = 0;
      for (size_t i = 0, index = step * kBlockRows; i < kBlockRows; ++i, ++index) {
        const float bound = sums[i] + norms[step].residual * residual_norms_[index],
                    norm_product = norms[step].leading * leading_norms_[index];
        remaining8 += bound + kInt8Error * norm_product >= 0;
        remaining4 += bound + kInt4Error * norm_product >= 0;
      }
      if (remaining4 == 0) return;
      curve.int8[step].blocks += remaining8 > 0, curve.int8[step].rows += remaining8;
      curve.int4[step].blocks += 1, curve.int4[step].rows += remaining4;
    }
  }

 private:
  const Axes& axes_;
  const TransformedVectors& rows_;
  const size_t count_, step_count_;
  std::vector<float> values_, leading_norms_, residual_norms_;
};

}  // namespace

TransformedVectors Calibrator::transform_queries(const Axes& axes, Scratch& scratch) const {
  return {axes, convert_rows(context_.kernels, context_.items.vectors, std::span(rows_), scratch),
          VectorRole::kQueries, axes.rotation.columns(), scratch};
}

std::vector<std::vector<uint32_t>> Calibrator::traverse_tree(const Axes& axes,
                                                             const Tree& tree) const {
  Scratch scratch;
  const TransformedVectors queries = transform_queries(axes, scratch);
  std::vector<std::vector<uint32_t>> visited_blocks(rows_.size());
  context_.parallel_for(rows_.size(), [&](size_t q) {
    if (!queries.norms(q).is_boundable) return;
    collect_blocks(
        context_.kernels, tree, tree.level_count() - 1, 0, queries.projections().slice(q, 1),
        compute_tree_threshold(axes, queries.norms(q), thresholds_[q]), visited_blocks[q]);
  });
  return visited_blocks;
}

PruningCurve Calibrator::measure_pruning(
    const Axes& axes, std::span<const uint32_t> order,
    const std::vector<std::vector<uint32_t>>* visited_blocks) const {
  Scratch scratch;
  const TransformedVectors queries = transform_queries(axes, scratch);
  const size_t step_count = ceil_div(axes.rotation.columns(), kLevelGranularity);
  std::vector<std::vector<SplitNorms>> norms;
  for (size_t q = 0; q < rows_.size(); ++q)
    norms.push_back(compute_split_norms(axes, queries, q, step_count));

  // Samples one visited block for each query. It is simulated for every query that visits it.
  std::vector<uint32_t> blocks;
  for (size_t q = 0; visited_blocks && q < rows_.size(); ++q) {
    const std::vector<uint32_t>& query_blocks = (*visited_blocks)[q];
    if (!query_blocks.empty())
      blocks.push_back(query_blocks[(q * 2654435761u >> 8) % query_blocks.size()]);
  }
  if (!visited_blocks) blocks = sample_rows(ceil_div(order.size(), kBlockRows), kUnorderedBlocks);
  const PruningCurve empty_curve{std::vector<PruningCurve::Fractions>(step_count + 1),
                                 std::vector<PruningCurve::Fractions>(step_count + 1)};
  std::vector<PruningCurve> block_curves(blocks.size(), empty_curve);
  context_.parallel_for(blocks.size(), [&](size_t i) {
    Scratch block_scratch;
    const size_t first = blocks[i] * kBlockRows, count = std::min(kBlockRows, order.size() - first);
    const TransformedVectors rows(axes,
                                  convert_rows(context_.kernels, context_.items.vectors,
                                               order.subspan(first, count), block_scratch),
                                  VectorRole::kCodedItems, axes.rotation.columns(), block_scratch);
    const BlockSimulator simulator(axes, rows, count, step_count);
    for (size_t q = 0; q < rows_.size(); ++q) {
      if (!queries.norms(q).is_boundable ||
          (visited_blocks && !std::ranges::binary_search((*visited_blocks)[q], blocks[i])))
        continue;
      simulator.run(queries, q, norms[q], thresholds_[q], block_curves[i]);
    }
  });
  double pair_count = 0;
  for (const PruningCurve& block_curve : block_curves) pair_count += block_curve.int8[0].blocks;
  PruningCurve total = empty_curve;
  for (const auto codes : {&PruningCurve::int8, &PruningCurve::int4}) {
    for (size_t step = 0; step <= step_count; ++step) {
      PruningCurve::Fractions& fractions = (total.*codes)[step];
      for (const PruningCurve& block_curve : block_curves) {
        fractions.blocks += (block_curve.*codes)[step].blocks / pair_count;
        fractions.rows += (block_curve.*codes)[step].rows / (pair_count * kBlockRows);
      }
      if (step == 0 || pair_count == 0) fractions = {1, 1};
    }
  }
  return total;
}

LevelPartition select_level_boundaries(const PruningCurve& curve, size_t max_axes,
                                       bool uses_all_axes, size_t dim, double row_count,
                                       double visited_fraction, bool maximizes_level_count) {
  const size_t step_count = ceil_div(max_axes, kLevelGranularity);
  const auto get_boundary = [&](size_t step) {
    return std::min(step * kLevelGranularity, max_axes);
  };
  // Dynamic programming: min_costs[b] is the cost of the best levels that end at step b, the last
  // of which starts at previous_steps[b].
  std::vector<double> min_costs(step_count + 1, kInfinity);
  std::vector<size_t> previous_steps(step_count + 1);
  min_costs[0] = 0;
  LevelPartition partition{{}, {visited_fraction}, kInfinity};
  size_t last_step = step_count;
  for (size_t b = 1; b <= step_count; ++b) {
    for (size_t a = maximizes_level_count ? b - 1 : 0; a < b; ++a) {
      // The sample misses the few blocks nearest to a query, which stay active through all levels,
      // so about 8 blocks are added to the measured fraction.
      const double measured_fraction = 0.7 * curve.int8[a].blocks + 0.3 * curve.int4[a].blocks;
      const double fraction =
          std::min(1.0, measured_fraction + 8 * kBlockRows / (row_count * visited_fraction));
      const double cost =
          min_costs[a] +
          fraction * (static_cast<double>(get_boundary(b) - get_boundary(a)) + kLevelCost);
      if (cost < min_costs[b]) min_costs[b] = cost, previous_steps[b] = a;
    }
    const auto width = static_cast<double>(dim);
    const double cost =
        visited_fraction * (min_costs[b] + curve.int8[b].rows * kCandidateCost * width) +
        kTreeCost + kMatrixValueCost * width * static_cast<double>(get_boundary(b)) / row_count;
    if ((!(uses_all_axes || maximizes_level_count) || b == step_count) && cost < partition.cost)
      partition.cost = cost, last_step = b;
  }
  const auto summarize = [&](std::span<const PruningCurve::Fractions> fractions) {
    PruningStats::CodeStats summary{{}, fractions[last_step].rows * visited_fraction * row_count};
    for (size_t b = last_step; b > 0; b = previous_steps[b])
      summary.fractions.insert(summary.fractions.begin(), fractions[previous_steps[b]].blocks);
    return summary;
  };
  partition.stats = {visited_fraction, summarize(curve.int8), summarize(curve.int4)};
  for (size_t b = last_step; b > 0; b = previous_steps[b])
    partition.boundaries.insert(partition.boundaries.begin(), get_boundary(b));
  return partition;
}

}  // namespace exactknn
