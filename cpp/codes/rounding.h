// Bounds on the rounding errors that every screen allows for. docs/exactness.md calls the first two
// rho and gamma.
#pragma once

#include "metrics/metric.h"

namespace exactknn {

// Twice the worst error of a float32 sum of `dim` products, relative to the magnitudes of its
// terms. It includes the rounding of the inputs, and of the few operations after the sum.
constexpr float bound_float32_error(size_t dim) { return static_cast<float>(dim + 16) * 0x1p-23f; }

// The same for a float64 sum, such as the exact score.
constexpr double bound_float64_error(size_t dim) { return static_cast<double>(dim + 16) * 0x1p-50; }

// The unused half of the float32 bound covers the float64 error of the l2 bias and of a distance.
static_assert(4 * bound_float64_error(kMaxDim) < bound_float32_error(1) / 2);

// Converts a row's squared norm, which has `relative_error`, to its l2 bias, rounded up.
constexpr float get_l2_bias_factor(float relative_error) { return -0.5f * (1 - relative_error); }

// Items are normalized by a float32 factor, which moves a unit vector by less than this.
inline constexpr double kNormalizingError = 0x1p-20;

// Up to this dimension, the float32 screen packs rows with codes/pack_low_dim-inl.h.
inline constexpr size_t kMaxLowDim = 17;
inline bool is_low_dimensional(const Vectors& vectors, const Metric& metric) {
  return vectors.dim <= kMaxLowDim && (vectors.format == Format::kFloat32 ||
                                       (vectors.format == Format::kFloat64 && !metric.normalizes));
}
// That path normalizes in float32. The square root halves the error of the sum, and the root, the
// division and the product each round once.
static_assert((kMaxLowDim / 2.0 + 3) * 0x1p-24 < kNormalizingError);

}  // namespace exactknn
