// Converts between one query's signed scores and the approximate scores that its screen compares.
//
// A screen gives each row an interval [lower, upper] of approximate scores. If s is the row's
// signed score, it guarantees that
//
//     to_min_signed_score(lower) <= s   and   to_approximate_threshold(s) <= upper.
//
// Both functions are non-decreasing. So a row with upper < to_approximate_threshold(t) has s < t,
// and can be pruned at the threshold t.
#pragma once

#include "simd/kernels.h"

namespace exactknn {

struct LinearThresholdMap {
  float slope = 1;
  float base = -kInfinity32;
};

struct ScoreMap {
  // approximate_score = (s - offset) * multiplier. If is_distance, s = -d first becomes -d^2 / 2.
  bool is_distance = false;
  double offset = 0;
  double multiplier = 1;
  // A screen's intervals omit the error that depends only on the approximate score a, and the
  // conversions below apply it: absolute_error + sqrt_error * sqrt(|a|) + relative_error * |a|. If
  // sqrt_error is 0, relative_error is ignored too. The default, infinity, is for a query that the
  // screen cannot bound, and prunes nothing.
  double absolute_error = kInfinity;
  double sqrt_error = 0;
  double relative_error = 0;

  float to_approximate_threshold(double signed_score) const {
    const double approximate_score =
        ((is_distance ? -0.5 * signed_score * signed_score : signed_score) - offset) * multiplier;
    return round_down_to_float(subtract_error(approximate_score), 0x1p127);
  }

  double to_min_signed_score(float lower) const {
    const double value = subtract_error(lower) / multiplier + offset;
    if (!(value > -kInfinity)) return -kInfinity;
    return is_distance ? -std::sqrt(std::max(-2 * value, 0.0)) * (1 + 0x1p-50) : value;
  }

  // A row whose lower bound exceeds the result has a signed score strictly above `signed_score`.
  float to_upper_threshold(double signed_score) const {
    const double approximate_score = to_approximate_threshold(signed_score),
                 error = approximate_score - subtract_error(approximate_score);
    const auto upper_threshold = static_cast<float>(
        approximate_score + 3 * error + std::abs(approximate_score) * 0x1p-19 + 0x1p-90);
    return to_min_signed_score(upper_threshold) > signed_score ? upper_threshold : kInfinity32;
  }

  // In a symmetric search each row has a threshold too. This returns its query-independent form
  // t. For each query, the tile converts that to an approximate threshold, slope * t + base,
  // with the map from linearize(). Both t and base are lowered by more than the rounding error
  // of that formula.
  static float to_row_threshold(double signed_score, bool is_distance, double scale) {
    return round_down_to_float(
        (is_distance ? -0.5 * signed_score * signed_score : signed_score) * scale * scale, 0x1p60);
  }

  LinearThresholdMap linearize(double scale) const {
    // For a <= 0, sqrt_error * sqrt(-a) <= -a / 64 + 16 * sqrt_error^2, which is linear in a.
    const double signed_score_slope =
        multiplier * (sqrt_error == 0 ? 1 : 1 + relative_error + 0x1p-6);
    const double slope = signed_score_slope / scale / scale;
    if (!(slope > 0x1p-40 && slope < 0x1p40)) return {};
    const double base =
        -offset * signed_score_slope - absolute_error - 16 * sqrt_error * sqrt_error;
    return {static_cast<float>(slope), round_down_to_float(base, 0x1p100)};
  }

  // Rounds down, with a margin for a few more roundings. The result is at most `max_value`, and
  // -inf below -max_value.
  static float round_down_to_float(double value, double max_value) {
    const double lowered = value - std::abs(value) * 0x1p-21 - 0x1p-100;
    return lowered > -max_value ? static_cast<float>(std::min(lowered, max_value)) : -kInfinity32;
  }

 private:
  double subtract_error(double approximate_score) const {
    const double magnitude = std::abs(approximate_score);
    if (sqrt_error == 0) return approximate_score - absolute_error;
    return approximate_score -
           (absolute_error + sqrt_error * std::sqrt(magnitude) + relative_error * magnitude);
  }
};

}  // namespace exactknn
