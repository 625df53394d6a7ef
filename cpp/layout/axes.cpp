#include "layout/layout_data.h"

namespace exactknn {
namespace {

// A centered vector with a larger squared norm cannot be bounded.
constexpr double kMaxSquaredNorm = 0x1p68;

FloatMatrix allocate_rows(size_t count, size_t width, Scratch& scratch) {
  return {scratch.allocate<float>(count * pad_dim(width)), count, pad_dim(width)};
}

double compute_multiplier(const Axes& axes, double squared_norm, VectorRole role) {
  const Metric& metric = axes.centering.metric;
  if (metric.normalizes)
    return squared_norm > 0x1p-500 ? axes.centering.scale / std::sqrt(squared_norm) : std::nan("");
  if (metric.is_euclidean || role != VectorRole::kQueries) return axes.centering.scale;
  // For dot, scaling a query does not change its ranking, so it is normalized.
  return squared_norm > 0x1p-500 ? 1 / std::sqrt(squared_norm) : std::nan("");
}

}  // namespace

TransformedVectors::TransformedVectors(const Axes& axes, Float64Vectors vectors, VectorRole role,
                                       size_t columns, Scratch& scratch)
    : remainders_(allocate_rows(vectors.count, axes.dim(), scratch)),
      rotated_(allocate_rows(vectors.count, columns, scratch)),
      projections_(axes.is_rotated() ? allocate_rows(vectors.count, axes.projection_dim, scratch)
                                     : remainders_),
      norms_(scratch.allocate<Norms>(vectors.count)) {
  const LayoutKernels& kernels = axes.kernels->layout;
  const size_t stride = pad_dim(axes.dim());
  double* buffer = scratch.allocate<double>(stride);
  for (size_t i = 0; i < vectors.count; ++i) {
    const double multiplier = compute_multiplier(axes, vectors.squared_norms[i], role);
    const auto [total, remainder] = kernels.center_vector(
        axes, vectors.values + i * stride, multiplier, projections_[i], remainders_[i], buffer);
    norms_[i] = {multiplier, std::sqrt(total), axes.is_rotated() ? remainder : 0, true};
    if (total <= kMaxSquaredNorm) continue;
    norms_[i] = {1, 0, 0, false};
    std::fill_n(remainders_[i], stride, 0.0f);
    std::fill_n(projections_[i], axes.exact_dim, 0.0f);
  }
  if (!axes.is_rotated()) return;
  const size_t leading_count = axes.projected_axis_count();
  kernels.multiply(remainders_, axes.dim(), axes.rotation, columns, rotated_);
  if (role == VectorRole::kCodedItems) return;
  const FloatMatrix leading_coordinates = allocate_rows(vectors.count, leading_count, scratch);
  kernels.multiply(remainders_, axes.dim(), axes.projection_axes, leading_count,
                   leading_coordinates);
  for (size_t i = 0; i < vectors.count; ++i) {
    std::copy_n(leading_coordinates[i], leading_count, projections_[i] + axes.exact_dim);
    projections_[i][axes.projection_dim - 1] = axes.bound_residual_norm(
        norms_[i].squared_norm,
        kernels.compute_squared_norm(leading_coordinates[i], leading_count));
  }
}

}  // namespace exactknn
