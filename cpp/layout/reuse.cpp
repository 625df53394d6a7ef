#include "layout/reuse.h"

#include "layout/principal_axes.h"

namespace exactknn {
namespace {

constexpr size_t kFitSampleRows = 1024;
// The limits of reuse, as ratios to the previous AxisFit. Its sampling error is about 2%.
constexpr double kMaxRowCountRatio = 2, kMaxSquaredNormRatio = 1.25, kMaxResidualRatio = 1.1;

bool is_within_ratio(double a, double b, double max_ratio) {
  return a <= max_ratio * b && b <= max_ratio * a;
}

PanelMatrix copy_matrix(const PanelMatrix& source) {
  PanelMatrix copy(source.rows(), source.columns());
  if (source.bytes() > 0) std::memcpy(&copy.at(0, 0), &source.at(0, 0), source.bytes());
  return copy;
}

// Gathers rows into a plane of `size` values, in which a row has every kBlockRows-th value.
// sources[i] points to the first value of row i, for each i from `first_row` on.
template <class T>
void gather_rows(const T* const* sources, size_t first_row, size_t size, T* plane) {
  for (size_t offset = 0; offset < size; offset += kBlockRows) {
    for (size_t i = first_row; i < kBlockRows; ++i) plane[offset + i] = sources[i][offset];
  }
}

}  // namespace

AxisFit measure_axis_fit(const BuildContext& context, const Axes& axes) {
  constexpr size_t kBatchRows = 128;  // Bounds the scratch memory.
  const Vectors& vectors = context.items.vectors;
  const std::vector<uint32_t> sample = sample_rows(vectors.rows, kFitSampleRows);
  double log_squared_norm_sum = 0, residual_fraction_sum = 0, row_count = 0;
  for (size_t first = 0; first < sample.size(); first += kBatchRows) {
    Scratch scratch;
    const auto batch =
        std::span(sample).subspan(first, std::min(kBatchRows, sample.size() - first));
    const TransformedVectors rows(axes, convert_rows(context.kernels, vectors, batch, scratch),
                                  VectorRole::kItems, 0, scratch);
    for (size_t i = 0; i < batch.size(); ++i) {
      const double squared_norm = rows.norms(i).squared_norm,
                   residual_norm = rows.projection(i)[axes.projection_dim - 1];
      if (!(squared_norm > 0)) continue;
      log_squared_norm_sum += std::log(squared_norm);
      residual_fraction_sum += std::min(residual_norm * residual_norm / squared_norm, 1.0);
      ++row_count;
    }
  }
  if (2 * row_count < static_cast<double>(sample.size())) return {};  // Mostly invalid rows.
  return {vectors.rows, std::exp(log_squared_norm_sum / row_count),
          residual_fraction_sum / row_count};
}

bool can_reuse_axes(const BuildContext& context, const LayoutData& previous) {
  const AxisFit& original = previous.axis_fit;
  if (original.row_count == 0 || previous.levels.empty()) return false;
  const AxisFit current = measure_axis_fit(context, previous.axes);
  return is_within_ratio(static_cast<double>(current.row_count),
                         static_cast<double>(original.row_count), kMaxRowCountRatio) &&
         is_within_ratio(current.squared_norm, original.squared_norm, kMaxSquaredNormRatio) &&
         current.residual_fraction <= kMaxResidualRatio * original.residual_fraction;
}

ReusedLayout::ReusedLayout(const BuildContext& context, const LayoutData& previous,
                           std::span<const int64_t> previous_rows)
    : previous_(previous), previous_positions_(context.items.vectors.rows, kNoPosition) {
  std::vector<uint32_t> positions(previous.order.size(), kNoPosition);
  for (uint32_t position = 0; position < previous.tree_end; ++position)
    positions[previous.order[position]] = position;
  for (size_t row = 0; row < previous_positions_.size(); ++row) {
    const size_t previous_row =
        previous_rows.empty() ? row : static_cast<size_t>(previous_rows[row]);
    if (previous_row < positions.size()) previous_positions_[row] = positions[previous_row];
  }
}

Axes ReusedLayout::copy_axes() const {
  const Axes& axes = previous_.axes;
  return {.kernels = axes.kernels,
          .centering = axes.centering,
          .center = axes.center,
          .exact_axes = axes.exact_axes,
          .exact_dim = axes.exact_dim,
          .projection_axes = copy_matrix(axes.projection_axes),
          .rotation = copy_matrix(axes.rotation),
          .error = axes.error,
          .projection_dim = axes.projection_dim};
}

std::vector<size_t> ReusedLayout::list_level_boundaries() const {
  std::vector<size_t> boundaries;
  for (size_t end = 0; const CodeBlocks& level : previous_.levels)
    boundaries.push_back(end += level.dim());
  return boundaries;
}

void ReusedLayout::move_unencoded_rows_first(std::span<uint32_t> order) const {
  for (size_t first = 0; first < order.size(); first += kBlockRows) {
    const std::span rows = order.subspan(first, std::min(kBlockRows, order.size() - first));
    std::partition(rows.begin(), rows.end(), [&](uint32_t row) { return is_unencoded(row); });
  }
}

size_t ReusedLayout::count_unencoded_rows(std::span<const uint32_t> rows) const {
  return static_cast<size_t>(
      std::ranges::count_if(rows, [&](uint32_t row) { return is_unencoded(row); }));
}

void ReusedLayout::copy_codes(std::span<const uint32_t> rows, const LayoutData& layout,
                              size_t block) const {
  const size_t first_row = count_unencoded_rows(rows);
  if (first_row == rows.size()) return;
  const auto copy_plane = [&]<class T>(T* plane, size_t size, const auto& get_previous_plane) {
    const T* sources[kBlockRows];
    for (size_t i = first_row; i < kBlockRows; ++i) {
      const size_t position = previous_positions_[rows[std::min(i, rows.size() - 1)]];
      sources[i] = get_previous_plane(position / kBlockRows) + position % kBlockRows;
    }
    gather_rows(sources, first_row, size, plane);
  };
  copy_plane(layout.initial_terms(block), (1 + layout.axes.exact_dim) * kBlockRows,
             [&](size_t source) { return previous_.initial_terms(source); });
  for (size_t level = 0; level < layout.levels.size(); ++level) {
    const CodeBlocks& sources = previous_.levels[level];
    const PlaneSizes sizes = sources.quantizer().get_plane_sizes(sources.dim());
    const CodeBlock out = layout.levels[level][block];
    copy_plane(out.coarse, sizes.coarse_words,
               [&](size_t source) { return sources[source].coarse; });
    copy_plane(out.fine, sizes.fine_words, [&](size_t source) { return sources[source].fine; });
  }
}

}  // namespace exactknn
