#include <bit>
#include <utility>

#include "codes/rounding.h"
#include "codes/score_map.h"
#include "layout/layout_data.h"

namespace exactknn {
namespace {

// Bounds the relative error of float32 arithmetic on projections, which have at most 64 dimensions.
constexpr float kProjectionRounding = 0x1p-15f;

std::vector<size_t> compute_level_offsets(size_t node_count) {
  std::vector<size_t> offsets{0};
  do {
    node_count = ceil_div(node_count, Tree::kFanOut);
    offsets.push_back(offsets.back() + node_count);
  } while (node_count > 1);
  return offsets;
}

float sqrt_rounded_up(float squared_norm) {
  return std::sqrt(squared_norm) * (1 + kProjectionRounding) + 0x1p-50f;
}

}  // namespace

Tree::Tree(const ExecutionContext& context, const Axes& axes, FloatMatrix projections,
           std::span<const uint32_t> order)
    : kernels_(axes.kernels),
      dim_(axes.projection_dim),
      block_count_(ceil_div(order.size(), kBlockRows)),
      uses_products_(axes.centering.metric.is_inner_product),
      is_rotated_(axes.is_rotated()),
      level_offsets_(compute_level_offsets(block_count_)),
      values_(level_offsets_.back() * floats_per_node()) {
  context.parallel_for(node_count(0), [&](size_t index) {
    std::fill_n(node(0, index).values, floats_per_node(), 0.0f);
    for (size_t block = index * kFanOut; block < std::min((index + 1) * kFanOut, block_count_);
         ++block) {
      const size_t first = block * kBlockRows;
      bound_block(block, projections,
                  order.subspan(first, std::min(kBlockRows, order.size() - first)));
    }
  });
  std::fill(&values_[level_offsets_[1] * floats_per_node()],
            &values_[level_offsets_.back() * floats_per_node()], 0.0f);
  for (size_t tree_level = 0; tree_level + 1 < level_count(); ++tree_level) {
    context.parallel_for(node_count(tree_level + 1), [&](size_t parent) {
      for (size_t index = parent * kFanOut;
           index < std::min((parent + 1) * kFanOut, node_count(tree_level)); ++index)
        bound_node(tree_level, index);
    });
  }
}

void Tree::bound_block(size_t block, FloatMatrix projections, std::span<const uint32_t> rows) {
  const Node parent = node(0, block / kFanOut);
  const size_t child = block % kFanOut;
  float squared_distances[kBlockRows] = {}, squared_norms[kBlockRows] = {};
  for (size_t j = 0; j < dim_; ++j) {
    float values[kBlockRows], min_value = kInfinity32, max_value = -kInfinity32, sum = 0;
    for (size_t i = 0; i < kBlockRows; ++i) {
      values[i] = projections[rows[std::min(i, rows.size() - 1)]][j];
      min_value = std::min(min_value, values[i]), max_value = std::max(max_value, values[i]),
      sum += values[i];
    }
    const float center = sum / kBlockRows;
    for (size_t i = 0; i < kBlockRows; ++i) {
      squared_distances[i] += (values[i] - center) * (values[i] - center);
      squared_norms[i] += values[i] * values[i];
    }
    parent.minima(j)[child] = min_value, parent.maxima(j)[child] = max_value,
    parent.centers(j)[child] = center;
  }
  parent.radii()[child] = sqrt_rounded_up(std::ranges::max(squared_distances));
  parent.norms()[child] = sqrt_rounded_up(std::ranges::max(squared_norms));
}

void Tree::bound_node(size_t tree_level, size_t index) {
  const Node current = node(tree_level, index), parent = node(tree_level + 1, index / kFanOut);
  const size_t child = index % kFanOut;
  const auto count = static_cast<size_t>(std::popcount(get_child_mask(tree_level, index, 0)));
  float squared_distances[kFanOut] = {}, radius = 0;
  for (size_t j = 0; j < dim_; ++j) {
    parent.minima(j)[child] = *std::min_element(current.minima(j), current.minima(j) + count);
    parent.maxima(j)[child] = *std::max_element(current.maxima(j), current.maxima(j) + count);
    float center = 0;
    for (size_t i = 0; i < count; ++i) center += current.centers(j)[i] / static_cast<float>(count);
    for (size_t i = 0; i < count; ++i)
      squared_distances[i] += (current.centers(j)[i] - center) * (current.centers(j)[i] - center);
    parent.centers(j)[child] = center;
  }
  for (size_t i = 0; i < count; ++i)
    radius = std::max(radius, sqrt_rounded_up(squared_distances[i]) + current.radii()[i]);
  parent.radii()[child] = radius * (1 + kProjectionRounding);
  parent.norms()[child] = *std::max_element(current.norms(), current.norms() + count);
}

unsigned Tree::get_child_mask(size_t tree_level, size_t index, size_t first_block) const {
  const size_t shift = tree_level * std::countr_zero(kFanOut), start = index * kFanOut;
  const size_t first = std::clamp(first_block >> shift, start, start + kFanOut) - start;
  const size_t end = std::min(((block_count_ - 1) >> shift) + 1 - start, kFanOut);
  return ((1u << end) - 1) & ~((1u << first) - 1);
}

void Tree::compute_affinities(Node parent, const float* projection, float* out) const {
  // In few dimensions, the box that contains the query is the best guess. In many, the centers are
  // more informative.
  kernels_->layout.compute_affinities(parent, projection, !is_rotated_, out);
}

size_t Tree::find_nearest_blocks(const float* projection, size_t first_block,
                                 std::span<uint32_t> out) const {
  // A beam search from the root, with a beam width of out.size().
  size_t count = 1;
  out[0] = 0;
  for (size_t tree_level = level_count(); tree_level-- > 0;) {
    uint32_t parents[kMaxNearestBlocks];
    float best_affinities[kMaxNearestBlocks];
    const size_t beam_width = std::exchange(count, 0);
    std::copy_n(out.begin(), beam_width, parents);
    for (const uint32_t index : std::span(parents, beam_width)) {
      float affinities[kFanOut];
      compute_affinities(node(tree_level, index), projection, affinities);
      for (unsigned bits = get_child_mask(tree_level, index, first_block); bits; bits &= bits - 1) {
        const auto child = static_cast<uint32_t>(std::countr_zero(bits));
        if (count == out.size() && !(affinities[child] > best_affinities[count - 1])) continue;
        count += count < out.size();
        size_t slot = count - 1;
        for (; slot > 0 && affinities[child] > best_affinities[slot - 1]; --slot)
          best_affinities[slot] = best_affinities[slot - 1], out[slot] = out[slot - 1];
        best_affinities[slot] = affinities[child], out[slot] = index * uint32_t{kFanOut} + child;
      }
    }
  }
  return count;
}

TreeThreshold compute_tree_threshold(const Axes& axes, const TransformedVectors::Norms& query,
                                     double threshold) {
  const Centering& centering = axes.centering;
  if (centering.metric.is_inner_product) {
    if (!query.is_boundable) return {-kInfinity32, 0, 0};
    const double min_product = threshold * query.multiplier * centering.scale,
                 norm = query.norm * (1 + 3 * axes.error) + 0x1p-49;
    return {ScoreMap::round_down_to_float(min_product - 0x1p-60, 0x1p127),
            static_cast<float>(norm * (1 + kProjectionRounding)),
            static_cast<float>(norm * (3 * axes.error + 2 * kProjectionRounding))};
  }
  if (!query.is_boundable) return {kInfinity32, 0, 0};
  const double relative_error = bound_float64_error(centering.dim);
  const double distance = centering.metric.is_euclidean
                              ? std::max(-threshold, 0.0)
                              : std::sqrt(std::max(2 - 2 * threshold, 0.0) + 4 * relative_error);
  // The exact coordinates were rounded to float32. The rotation's error is proportional to the
  // norms of both remainders, and the row's is at most the query's plus their distance.
  const double scaled_distance =
      distance * centering.scale * (1 + 0x1p-20) + 0x1p-22 * query.norm + 0x1p-48;
  const double squared_limit = scaled_distance * scaled_distance * (1 + 8 * axes.error) +
                               32 * axes.error * query.squared_norm;
  const double max_distance = std::sqrt(squared_limit) * (1 + 2 * kProjectionRounding);
  return {max_distance < 0x1p60 ? static_cast<float>(max_distance) : kInfinity32, 0, 0};
}

}  // namespace exactknn
