#include "layout/builder.h"

#include <bit>
#include <set>
#include <utility>

#include "layout/ordering.h"
#include "layout/principal_axes.h"
#include "layout/reuse.h"

namespace exactknn {
namespace {

// The bounds assume a smaller rotation error than this. A larger one means that the axes are bad.
constexpr double kMaxRotationError = 1e-3;

// A layout is profitable if its levels leave at most this fraction of the work of a plain scan, or
// if its tree leaves at most this fraction of the blocks.
constexpr double kMaxRemainingWork = 0.88, kMaxVisitedFraction = 0.5;
// An early test, before the rows are ordered: on average, a single row must be pruned within this
// fraction of its dimensions. A whole block is never pruned sooner than that.
constexpr double kMaxRowDepth = 0.58;
// If the axes that fit in memory beside the plain codes leave more than this fraction of the rows
// as candidates, the layout encodes all axes and replaces the plain codes.
constexpr double kMaxCandidateFraction = 0.002;

// The number of axes that can be encoded within the memory budget, in addition to the plain codes.
// Up to 1/13 of the stored rows may be tombstones. A row already takes 4 * dim bytes for its
// vector, dim + 8 for its plain codes, and about 64 for the level headers, the tree and the order.
size_t count_affordable_axes(size_t dim) {
  const size_t budget = (4 * dim + get_max_derived_bytes(dim)) * 12 / 13,
               used_bytes = 4 * dim + dim + 8 + 64;
  return budget > used_bytes ? (budget - used_bytes) / kLevelGranularity * kLevelGranularity : 0;
}

struct RowProjections {
  Buffer<float> values;
  FloatMatrix rows;
  // Like LayoutData::order, but the rows of the tree are not yet sorted.
  std::vector<uint32_t> order;
  size_t tree_end, scored_end;
};

RowProjections project_rows(const BuildContext& context, const Axes& axes) {
  const Vectors& vectors = context.items.vectors;
  Buffer<float> values(vectors.rows * axes.projection_dim);
  const FloatMatrix projections{values.data(), vectors.rows, axes.projection_dim};
  enum RowClass : uint8_t { kInTree, kUnbounded, kNanScore };
  std::vector<RowClass> row_classes(vectors.rows);
  const size_t chunk_rows = axes.is_rotated() ? 72 : 512;
  context.parallel_for(ceil_div(vectors.rows, chunk_rows), [&](size_t chunk) {
    Scratch scratch;
    const size_t first = chunk * chunk_rows, count = std::min(chunk_rows, vectors.rows - first);
    uint32_t* rows = scratch.allocate<uint32_t>(count);
    for (size_t i = 0; i < count; ++i) rows[i] = static_cast<uint32_t>(first + i);
    const TransformedVectors transformed(
        axes,
        convert_rows(context.kernels, vectors, std::span<const uint32_t>(rows, count), scratch),
        VectorRole::kItems, 0, scratch);
    for (size_t i = 0; i < count; ++i) {
      for (size_t j = 0; j < axes.projection_dim; ++j)
        projections[first + i][j] = transformed.projection(i)[j];
      if (transformed.norms(i).is_boundable) continue;
      const Validity validity = context.kernels.validate_row(vectors, first + i);
      row_classes[first + i] = context.metric.has_nan_score(validity) ? kNanScore : kUnbounded;
    }
  });
  std::vector<uint32_t> order;
  order.reserve(vectors.rows);
  size_t class_ends[3];
  for (const RowClass row_class : {kInTree, kUnbounded, kNanScore}) {
    for (uint32_t row = 0; row < vectors.rows && order.size() < vectors.rows; ++row) {
      if (row_classes[row] == row_class) order.push_back(row);
    }
    class_ends[row_class] = order.size();
  }
  return {std::move(values), projections, std::move(order), class_ends[kInTree],
          class_ends[kUnbounded]};
}

// Orders the rows of the tree and bounds their blocks. It then frees the projections' values.
Tree build_tree(const BuildContext& context, const Axes& axes, RowProjections& projections) {
  const Buffer<float> values = std::move(projections.values);
  const std::span tree_rows(projections.order.data(), projections.tree_end);
  order_rows(context, axes, projections.rows, tree_rows);
  return Tree(context, axes, projections.rows, tree_rows);
}

// Encodes the first `count` rows of a block, and pads the block with the last of them.
void encode_block(const BuildContext& context, const LayoutData& layout,
                  std::span<const Centering> identity_centerings, size_t block, size_t count) {
  Scratch scratch;
  const Axes& axes = layout.axes;
  const size_t first = block * kBlockRows;
  const TransformedVectors rows(
      axes,
      convert_rows(context.kernels, context.items.vectors,
                   std::span(layout.order).subspan(first, count), scratch),
      VectorRole::kCodedItems, layout.coded_dim(), scratch);
  uint32_t row_indices[kBlockRows];
  float* block_terms = layout.initial_terms(block);
  for (uint32_t i = 0; i < kBlockRows; ++i) {
    const size_t row = row_indices[i] = std::min<uint32_t>(i, static_cast<uint32_t>(count - 1));
    const TransformedVectors::Norms& norms = rows.norms(row);
    block_terms[i] = static_cast<float>(
        context.metric.is_inner_product ? norms.norm + 0x1p-50 : -0.5 * norms.squared_norm);
    for (size_t a = 0; a < axes.exact_dim; ++a)
      block_terms[(1 + a) * kBlockRows + i] = rows.projection(row)[a];
  }
  float* values = scratch.allocate<float>(count * layout.coded_dim());
  float* float_scratch = scratch.allocate<float>(count_scratch_floats(layout.coded_dim()));
  double leading_squared_norms[kBlockRows] = {};
  size_t first_axis = 0;
  for (const CodeBlocks& level : layout.levels) {
    const size_t width = level.dim();
    for (size_t i = 0; i < count; ++i)
      std::copy_n(rows.rotated(i) + first_axis, width, values + i * width);
    level.quantizer().encode({values, Format::kFloat32, count, width},
                             identity_centerings[&level - layout.levels.data()],
                             {row_indices, count, count}, level[block], float_scratch);
    for (size_t i = 0; i < kBlockRows; ++i) {
      leading_squared_norms[i] +=
          context.kernels.layout.compute_squared_norm(values + row_indices[i] * width, width);
      level[block].coarse[i] = std::bit_cast<uint32_t>(axes.bound_residual_norm(
          rows.norms(row_indices[i]).squared_norm, leading_squared_norms[i]));
    }
    first_axis += width;
  }
}

void encode_levels(const BuildContext& context, LayoutData& layout,
                   std::span<const size_t> level_boundaries, const ReusedLayout* reused = nullptr) {
  const Quantizer& quantizer = select_quantizer(context.kernels, context.metric);
  const size_t block_count = layout.tree.block_count();
  size_t bytes = (1 + layout.axes.exact_dim) * kBlockRows * sizeof(float);
  for (size_t first_axis = 0; const size_t end : level_boundaries)
    bytes += quantizer.get_block_bytes(end - std::exchange(first_axis, end));
  layout.memory = AlignedBytes(block_count * bytes);
  char* next_level = layout.memory.data();
  std::vector<Centering> identity_centerings;
  for (size_t first_axis = 0; const size_t end : level_boundaries) {
    layout.levels.emplace_back(quantizer, 0, block_count, end - first_axis, next_level);
    next_level += block_count * quantizer.get_block_bytes(end - first_axis);
    identity_centerings.emplace_back(Vectors{nullptr, Format::kFloat32, 0, end - first_axis},
                                     kDotMetric, context.kernels);
    first_axis = end;
  }
  layout.initial_terms_data = reinterpret_cast<float*>(next_level);
  context.parallel_for(block_count, [&](size_t block) {
    const size_t first = block * kBlockRows;
    const auto rows =
        std::span(layout.order).subspan(first, std::min(kBlockRows, layout.tree_end - first));
    const size_t count = reused ? reused->count_unencoded_rows(rows) : rows.size();
    if (count > 0) encode_block(context, layout, identity_centerings, block, count);
    if (reused) reused->copy_codes(rows, layout, block);
    context.progress.advance(Progress::kStepsPerUnit / block_count);
  });
}

// Rows for which this is equal have equal scores. It is empty for a zero row, because the signs of
// its zeros make no difference.
std::string_view get_row_bytes(const BuildContext& context, size_t row) {
  const Vectors& vectors = context.items.vectors;
  return {vectors.row(row),
          context.kernels.validate_row(vectors, row) == Validity::kZero ? 0 : vectors.row_bytes()};
}

// Finds the blocks that consist of duplicates of one row. No bound can prune such ties, but one
// score is enough for all of them.
std::vector<LayoutData::DuplicateBlock> find_duplicates(const BuildContext& context,
                                                        std::span<const uint32_t> order) {
  const auto are_equal = [&](size_t a, size_t b) {
    return get_row_bytes(context, order[a]) == get_row_bytes(context, order[b]);
  };
  std::vector<LayoutData::DuplicateBlock> duplicates;
  for (size_t block = 0; block < order.size() / kBlockRows; ++block) {
    const size_t first = block * kBlockRows;
    if (block % 64 == 0) context.progress.poll();
    size_t equal_count = 1;
    while (equal_count < kBlockRows && are_equal(first, first + equal_count)) ++equal_count;
    if (equal_count < kBlockRows) continue;
    duplicates.resize(ceil_div(order.size(), kBlockRows));
    const uint32_t previous =
        block > 0 ? duplicates[block - 1].representative : LayoutData::DuplicateBlock::kNone;
    const bool continues_run =
        previous != LayoutData::DuplicateBlock::kNone && are_equal(previous, first);
    duplicates[block].representative = continues_run ? previous : static_cast<uint32_t>(first);
    for (size_t i = 0; i < kBlockRows; ++i) {
      duplicates[block].min_id =
          std::min(duplicates[block].min_id, context.items.get_id(order[first + i]));
    }
  }
  return duplicates;
}

bool has_many_duplicates(const BuildContext& context, std::span<const uint32_t> sample) {
  std::set<std::string_view> unique_rows;
  for (const uint32_t row : sample) unique_rows.insert(get_row_bytes(context, row));
  return 10 * unique_rows.size() < 9 * sample.size();
}

// Extends `principal_axes` to the axes that the levels will encode. Returns false if a sample
// already shows that the layout would be unprofitable.
bool find_level_axes(const BuildContext& context, const Calibrator& calibrator,
                     const LayoutOverrides& overrides, PrincipalAxes& principal_axes) {
  const Axes& axes = principal_axes.axes();
  const size_t dim = axes.dim(), budget = count_affordable_axes(dim);
  const std::vector<uint32_t> sample = sample_rows(context.items.vectors.rows, 1024);
  std::optional<PruningCurve> curve;
  if (budget >= 2 * kLevelGranularity) {
    principal_axes.extend(budget);
    curve = calibrator.measure_pruning(axes, sample, nullptr);
  }
  const bool prunes_enough = curve && curve->int8.back().rows <= kMaxCandidateFraction;
  if (overrides.encodes_all_axes.value_or(!prunes_enough && dim <= kMaxFullyRotatedDim)) {
    principal_axes.extend(dim);
    curve = calibrator.measure_pruning(axes, sample, nullptr);
  }
  if (!curve) return true;
  double depth = curve->int8.back().rows * static_cast<double>(dim);
  for (const PruningCurve::Fractions fraction : curve->int8)
    depth += fraction.rows * kLevelGranularity;
  return axes.exact_dim > 0 || has_many_duplicates(context, sample) ||
         depth - kLevelGranularity < kMaxRowDepth * static_cast<double>(dim);
}

// The mean fraction of the tree's blocks that a calibration query must screen. It removes the
// blocks of duplicates from `visited_blocks`, because they cost almost nothing.
double measure_visited_fraction(const Tree& tree,
                                std::span<const LayoutData::DuplicateBlock> duplicates,
                                std::vector<std::vector<uint32_t>>& visited_blocks) {
  double block_count = 0, query_count = 0;
  for (std::vector<uint32_t>& query_blocks : visited_blocks) {
    query_count += !query_blocks.empty();
    std::erase_if(query_blocks, [&](uint32_t block) {
      return !duplicates.empty() && duplicates[block].representative != duplicates[block].kNone;
    });
    block_count += static_cast<double>(query_blocks.size());
  }
  if (query_count == 0) return 1;
  return std::max(block_count / query_count, 1.0) / static_cast<double>(tree.block_count());
}

}  // namespace

bool supports_layout(const Items& items, const LayoutOverrides& overrides) {
  if (!items.codes || !get_metric(items.measure).supports(kLayoutScreens)) return false;
  if (overrides.always_builds) return items.vectors.rows > 0;
  const size_t dim = items.vectors.dim;
  return items.vectors.rows >= std::max(kMinLayoutRows, kMinLayoutRowsPerDim * dim) &&
         dim <= kMaxLayoutDim;
}

std::unique_ptr<LayoutData> build_layout_data(const BuildContext& context,
                                              const Calibrator& calibrator,
                                              const LayoutOverrides& overrides) {
  PrincipalAxes principal_axes(context);
  const Axes& axes = principal_axes.axes();
  const bool may_be_profitable =
      !axes.is_rotated() || find_level_axes(context, calibrator, overrides, principal_axes);
  if (!may_be_profitable && !overrides.always_builds) return nullptr;
  if (!(axes.error < kMaxRotationError)) return nullptr;

  RowProjections projections = project_rows(context, axes);
  if (projections.tree_end == 0) return nullptr;
  const std::span tree_rows(projections.order.data(), projections.tree_end);
  Tree tree = build_tree(context, axes, projections);

  std::vector<LayoutData::DuplicateBlock> duplicates = find_duplicates(context, tree_rows);
  std::vector<std::vector<uint32_t>> visited_blocks = calibrator.traverse_tree(axes, tree);
  const double visited_fraction = measure_visited_fraction(tree, duplicates, visited_blocks);
  bool is_profitable = visited_fraction <= kMaxVisitedFraction;
  LevelPartition partition{{}, {visited_fraction}, 0};
  if (axes.is_rotated()) {
    const size_t axis_count = axes.rotation.columns(), dim = axes.dim();
    partition = select_level_boundaries(
        calibrator.measure_pruning(axes, tree_rows, &visited_blocks), axis_count, axis_count == dim,
        dim, static_cast<double>(tree_rows.size()), visited_fraction,
        overrides.maximizes_level_count);
    is_profitable |= partition.cost <= kMaxRemainingWork * static_cast<double>(dim + 16);
  }
  if (!is_profitable && !overrides.always_builds) return nullptr;

  std::unique_ptr<LayoutData> layout(
      new LayoutData{.axes = principal_axes.release(partition.boundaries),
                     .order = std::move(projections.order),
                     .tree_end = projections.tree_end,
                     .scored_end = projections.scored_end,
                     .tree = std::move(tree),
                     .stats = partition.stats,
                     .duplicates = std::move(duplicates)});
  if (partition.boundaries.empty()) return layout;
  layout->axis_fit = measure_axis_fit(context, layout->axes);
  encode_levels(context, *layout, partition.boundaries);
  return layout;
}

std::unique_ptr<LayoutData> rebuild_layout_data(const BuildContext& context,
                                                const LayoutData& previous,
                                                std::span<const int64_t> previous_rows,
                                                const Calibrator& calibrator) {
  if (!can_reuse_axes(context, previous)) return nullptr;
  const ReusedLayout reused(context, previous, previous_rows);
  Axes axes = reused.copy_axes();
  RowProjections projections = project_rows(context, axes);
  const std::span tree_rows(projections.order.data(), projections.tree_end);
  Tree tree = build_tree(context, axes, projections);
  reused.move_unencoded_rows_first(tree_rows);

  std::vector<LayoutData::DuplicateBlock> duplicates = find_duplicates(context, tree_rows);
  std::vector<std::vector<uint32_t>> visited_blocks = calibrator.traverse_tree(axes, tree);
  PruningStats stats = previous.stats;
  stats.visited_fraction = measure_visited_fraction(tree, duplicates, visited_blocks);
  std::unique_ptr<LayoutData> layout(new LayoutData{.axes = std::move(axes),
                                                    .order = std::move(projections.order),
                                                    .tree_end = projections.tree_end,
                                                    .scored_end = projections.scored_end,
                                                    .tree = std::move(tree),
                                                    .stats = std::move(stats),
                                                    .duplicates = std::move(duplicates),
                                                    .axis_fit = previous.axis_fit});
  encode_levels(context, *layout, reused.list_level_boundaries(), &reused);
  return layout;
}

}  // namespace exactknn
