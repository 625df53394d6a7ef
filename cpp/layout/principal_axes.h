// Approximates the principal axes of a sample. Any orthonormal axes give the same results, and axes
// in order of decreasing variance let a search prune soonest.
#pragma once

#include "layout/build_context.h"
#include "layout/layout_data.h"

namespace exactknn {

class PrincipalAxes {
 public:
  // Finds the exact axes, and the rotated axes that a projection needs.
  explicit PrincipalAxes(const BuildContext& context);

  // Finds more rotated axes, until there are `columns` of them.
  void extend(size_t columns);

  const Axes& axes() const { return axes_; }
  // Mixes the axes within each level, and moves the result out of this object.
  Axes release(std::span<const size_t> level_boundaries);

 private:
  void find_exact_axes(std::span<const uint32_t> sample);
  void measure_covariance(std::span<const uint32_t> sample);
  void orthonormalize(size_t first);
  void set_rotation();
  void multiply(FloatMatrix left, size_t depth, const PanelMatrix& right, size_t columns,
                FloatMatrix out) const;
  double measure_orthonormality_error() const;
  PanelMatrix copy_as_columns(size_t count) const;

  const BuildContext& context_;
  const size_t dim_, stride_;
  Axes axes_;
  PanelMatrix covariance_{0, 0};
  std::vector<float> axis_rows_;  // One padded row for each rotated axis.
};

// Returns min(row_count, sample_size) ascending rows, one at random from each of as many equal
// ranges, so that periodic data does not bias the sample. It is deterministic.
std::vector<uint32_t> sample_rows(size_t row_count, size_t sample_size);

}  // namespace exactknn
