// Inputs that each make some error term of the bounds tight.
#pragma once

#include <bit>

#include "tests/support.h"

namespace exactknn::test {

using ValueFunction = std::function<double(size_t, size_t)>;

struct Case {
  const char* name;
  ValueFunction item, query;
  bool is_centered = true;
};

inline double get_sign(size_t a, size_t b) {
  return std::popcount((a + 1) * 2654435761u * (b + 7) >> 5) % 2 ? 1 : -1;
}

inline std::vector<Case> create_cases(bool is_float64) {
  const auto draw_around = [](double center, double spread) {
    return [=](size_t, size_t j) {
      return center * (1 + 0.3 * std::sin(double(j))) + spread * draw_normal();
    };
  };
  const auto clusters = [](size_t r, size_t j) {
    return (r % 2 ? 1000 : -1000) * (1 + 0.1 * double(j % 7)) + 0.01 * draw_normal();
  };
  const auto wide_magnitudes = [](size_t r, size_t) {
    return std::pow(10.0, double(r % 21) - 10) * draw_normal();
  };
  const auto ulp_neighbors = [](size_t r, size_t j) {
    return (1 + double(j % 5)) * (1 + 0x1p-23 * double((r >> j % 6) & 1));
  };
  const auto special_values = [](size_t r, size_t j) {
    const double values[] = {0, 1e-42, 1e37, j ? 1 : NAN, j ? 1 : INFINITY};
    return r % 9 < 5 ? values[r % 9] : draw_normal();
  };
  const double extreme = is_float64 ? 0x1p190 : 0x1p120;
  return {
      {"gaussian", draw_around(0, 1), draw_around(0, 1)},
      {"cone", draw_around(100, 1), draw_around(100, 1)},
      {"tight cone", draw_around(1, is_float64 ? 1e-15 : 1e-7), draw_around(1, 1e-15)},
      {"query on the axis", draw_around(1, 1e-3), draw_around(1, 0)},
      {"query at the center", draw_around(0, 1), draw_around(0, 1e-9), false},
      {"distant query", draw_around(0, 1), draw_around(1e17, 1e17)},
      {"very distant query", draw_around(0, 1e-30), draw_around(0, 1e50)},
      {"small query", draw_around(3, 1), draw_around(1e-3, 1e-3)},
      {"clusters", clusters, clusters},
      {"20 orders of magnitude", wide_magnitudes, wide_magnitudes},
      {"one ulp apart", ulp_neighbors, ulp_neighbors},
      {"huge", draw_around(0, extreme), draw_around(0, extreme)},
      {"tiny", draw_around(0, 1 / extreme), draw_around(0, 1 / extreme)},
      {"rows with NaN scores", special_values, draw_around(0, 1)},
      // Every addition to the float32 sum of squares rounds in the same direction.
      {"drifting sums",
       [](size_t r, size_t j) { return j < 4 ? 1 : std::sqrt((r % 2 ? 0.51 : 0.49) * 0x1p-23); },
       draw_around(0, 1e-9), false},
      // The int8 codes are exact, and every int7 code has an error.
      {"exact bytes",
       [](size_t r, size_t j) { return j ? 2 * get_sign(r, j) + (get_sign(j, r) + 1) / 2 : 127; },
       [](size_t q, size_t j) { return j ? 63 * get_sign(j, q) : 1e-3; }, false},
      // These items have exact codes, and each is parallel to one query's quantization error.
      {"query error", [](size_t r, size_t j) { return 127 * get_sign(r, j); },
       [](size_t q, size_t j) { return j       ? 0.49 * get_sign(q, j)
                                       : q % 2 ? 127
                                               : 64; }, false},
  };
}

}  // namespace exactknn::test
