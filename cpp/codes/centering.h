// The coordinates that screens work in. An item x, first normalized if the metric normalizes,
// becomes y = scale * x - center. Subtracting the center spends the codes' bits on the differences
// between items, and the scale keeps |y| near 1, far from float32's overflow and underflow.
#pragma once

#include <vector>

#include "metrics/metric.h"

namespace exactknn {

struct Centering {
  // Estimates the center and scale from `sample`. They affect speed, but never results.
  Centering(const Vectors& sample, const Metric& metric, const Kernels& kernels);

  Metric metric;
  size_t dim;
  double scale = 1;  // A power of two, so scaling by it is exact.
  double center_norm = 0;
  // The dimension in which random rows would be as close to orthogonal as the centered items are.
  double effective_dim = 1;
  // The center, zero-padded, in two precisions. They are equal unless the items are float64.
  std::vector<double> center;
  std::vector<float> center32;
  std::vector<float> axis;  // The unit vector along the center, or zero.
};

}  // namespace exactknn
