// The coordinate system of a layout. A vector x is centered, y = multiplier * x - center, and then
// split into two parts:
//
//     a few exact coordinates, computed in float64
//     the remainder y', which is rotated onto the principal axes in float32
//
// The exact axes are those whose variance is far above the others', such as the mean for dot, or
// the line between two distant clusters. Up to kMaxUnrotatedDim dimensions, all coordinates are
// exact, and nothing is rotated.
#pragma once

#include "codes/centering.h"
#include "simd/matrix.h"

namespace exactknn {

inline constexpr size_t kMaxUnrotatedDim = 16, kMaxExactAxes = 8;

struct Axes {
  const Kernels* kernels;
  Centering centering;
  // centering.center, or zeros for dot, which is not invariant under translation.
  std::vector<double> center;
  std::vector<double> exact_axes;  // Orthonormal rows of pad_dim(dim) values.
  size_t exact_dim;                // The number of exact coordinates.
  // Both matrices have one column for each axis, and none if the layout is not rotated.
  // `projection_axes` are the axes of highest variance, for the tree. `rotation` gives the
  // coordinates that the levels encode. Its levels are in order of variance, but the axes within a
  // level are mixed, because coordinates of equal variance lose the least to a shared scale.
  PanelMatrix projection_axes, rotation;
  // The product of y' with either matrix is within error * |y'| of its coordinates on some exactly
  // orthonormal axes.
  double error;
  // A vector's projection is its exact coordinates, its leading rotated coordinates, and its
  // residual norm: the norm of all the others. The distance between two projections is at most that
  // between their vectors, and their inner product is at least that of their vectors.
  size_t projection_dim;

  size_t dim() const { return centering.dim; }
  bool is_rotated() const { return dim() > kMaxUnrotatedDim; }
  size_t projected_axis_count() const { return is_rotated() ? projection_dim - exact_dim - 1 : 0; }

  // An upper bound on the norm of y' without its leading coordinates. `squared_norm` is |y'|^2.
  float bound_residual_norm(double squared_norm, double leading_squared_norm) const {
    return static_cast<float>(
        std::sqrt(std::max(squared_norm * (1 + 3 * error) - leading_squared_norm, 0.0)) + 0x1p-50);
  }
};

// kCodedItems are only encoded into levels, so of their projections they need only the exact part.
enum class VectorRole { kItems, kCodedItems, kQueries };

// Vectors in the coordinate system of a layout. The data lives in scratch memory.
class TransformedVectors {
 public:
  struct Norms {
    double multiplier;
    double norm;          // |y|
    double squared_norm;  // |y'|^2
    // False if the vector is invalid or too large. All its coordinates are then zero.
    bool is_boundable;
  };

  // Computes the projections, and the first `columns` rotated coordinates.
  TransformedVectors(const Axes& axes, Float64Vectors vectors, VectorRole role, size_t columns,
                     Scratch& scratch);

  static size_t bytes(const Axes& axes, size_t columns) {
    return sizeof(float) * (pad_dim(axes.dim()) + pad_dim(columns) + pad_dim(axes.projection_dim)) +
           sizeof(Norms);
  }

  const Norms& norms(size_t i) const { return norms_[i]; }
  const float* projection(size_t i) const { return projections_[i]; }
  const float* rotated(size_t i) const { return rotated_[i]; }
  const float* remainder(size_t i) const { return remainders_[i]; }  // y'
  FloatMatrix projections() const { return projections_; }

 private:
  const FloatMatrix remainders_, rotated_, projections_;
  Norms* const norms_;
};

template <class Row>
Float64Vectors convert_rows(const Kernels& kernels, const Vectors& vectors,
                            std::span<const Row> rows, Scratch& scratch) {
  const size_t stride = pad_dim(vectors.dim);
  double* values = scratch.allocate<double>(rows.size() * stride);
  double* squared_norms = scratch.allocate<double>(rows.size());
  float* float_scratch = scratch.allocate<float>(stride);
  for (size_t i = 0; i < rows.size(); ++i) {
    const char* next_row = vectors.row(rows[std::min(i + 2, rows.size() - 1)]);
    for (size_t offset = 0; offset < std::min<size_t>(vectors.row_bytes(), 4096);
         offset += kCacheLine)
      __builtin_prefetch(next_row + offset);
    squared_norms[i] =
        kernels.convert_to_float64(vectors, rows[i], values + i * stride, float_scratch);
  }
  return {values, squared_norms, rows.size(), vectors.format};
}

}  // namespace exactknn
