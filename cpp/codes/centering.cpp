#include "codes/centering.h"

#include <algorithm>
#include <cmath>

namespace exactknn {
namespace {

constexpr size_t kSampleRows = 256;
constexpr size_t kSamplePairs = 64;
constexpr size_t kSampleValues = size_t{1} << 17;

double compute_median(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

Centering::Centering(const Vectors& sample, const Metric& item_metric, const Kernels& kernels)
    : metric(item_metric),
      dim(sample.dim),
      center(pad_dim(dim)),
      center32(pad_dim(dim)),
      axis(pad_dim(dim)) {
  const size_t stride = pad_dim(dim);
  const size_t sample_size = std::clamp<size_t>(kSampleValues / dim, 16, kSampleRows);
  const size_t row_step = std::max<size_t>(1, sample.rows / sample_size) | 1;
  const Buffer<double> rows(ceil_div(sample.rows, row_step) * stride);
  const Buffer<float> scratch(stride);
  std::vector<double> squared_norms, weights;
  for (size_t r = 0; r < sample.rows; r += row_step) {
    const double squared_norm =
        kernels.convert_to_float64(sample, r, &rows[squared_norms.size() * stride], scratch.data());
    if (!(squared_norm > 0x1p-400 && squared_norm < 0x1p420)) continue;
    weights.push_back(metric.normalizes ? 1 / std::sqrt(squared_norm) : 1);
    squared_norms.push_back(metric.normalizes ? 1 : squared_norm);
  }
  if (squared_norms.empty()) return;

  // Outliers are skipped, because one huge row would move the mean far from all the others.
  const double median_squared_norm = compute_median(squared_norms);
  double inlier_count = 0, mean_squared_norm = 0;
  for (size_t i = 0; i < squared_norms.size(); ++i) {
    if (squared_norms[i] > 100 * median_squared_norm) continue;
    for (size_t j = 0; j < dim; ++j) center[j] += weights[i] * rows[i * stride + j];
    mean_squared_norm += squared_norms[i];
    ++inlier_count;
  }
  double center_squared_norm = 0;
  for (double& value : center) {
    value /= inlier_count;
    center_squared_norm += value * value;
  }
  // Screens can bound norms from 2^-30 to 2^30 after scaling, so a rough estimate is enough.
  const double deviation = std::sqrt(std::max(
      mean_squared_norm / inlier_count - center_squared_norm, 0x1p-40 * median_squared_norm));

  // Estimates effective_dim. Random rows in d dimensions have a mean squared cosine of 1 / d.
  const size_t pair_count = std::min(squared_norms.size() / 2, kSamplePairs);
  double squared_cosine_sum = 0;
  for (size_t a = 0, b = squared_norms.size() / 2; a < pair_count; ++a, ++b) {
    double product = 0;
    for (size_t j = 0; j < dim; ++j) {
      product += (weights[a] * rows[a * stride + j] - center[j]) *
                 (weights[b] * rows[b * stride + j] - center[j]);
    }
    // Centering on the sample's own mean biases the cosine by -1 / inlier_count.
    const double cosine = product / deviation / deviation + 1 / inlier_count;
    squared_cosine_sum += cosine * cosine;
  }
  // The factor 1.3 covers the sampling error, so that isotropic items get their full dimension.
  if (squared_cosine_sum > 0)
    effective_dim = std::min<double>(1.3 * pair_count / squared_cosine_sum, dim);

  const bool is_float64 = sample.format == Format::kFloat64;
  const int max_exponent = is_float64 ? 250 : 100;
  scale = std::ldexp(1.0, std::clamp(-std::ilogb(deviation), -max_exponent, max_exponent));

  for (size_t j = 0; j < dim; ++j) {
    center32[j] = static_cast<float>(center[j] * scale);
    center[j] = is_float64 ? center[j] * scale : center32[j];
    center_norm += center[j] * center[j];
  }
  center_norm = std::sqrt(center_norm);
  if (center_norm < 0x1p-100) return;
  for (size_t j = 0; j < dim; ++j) axis[j] = static_cast<float>(center[j] / center_norm);
}

}  // namespace exactknn
